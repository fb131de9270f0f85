//! Passes on what a process's threads have counted: to their tracks, their samples and their calls.

use super::Process;
use crate::collect::context::Context;
use crate::collect::inside::Counted;
use crate::collect::recorder::Point;
use crate::perfetto::Group;
use crate::perfetto::proto::events::{Call, Share};
use crate::perfetto::proto::{loss::Cause, trace_packet::Data};

impl Process {
    pub(super) fn show_counted(&mut self, Counted { tid, times, counts, frames }: Counted, context: &mut Context) {
        if counts.iter().all(|word| *word == 0) {
            return;
        }
        let points = self.event_tracks.entry(tid).or_default().add(times, &counts, &context.events);
        self.show_rates(tid, points, context);
        if context.feed.is_behind() {
            return context.feed.lose(Cause::EntriesDropped, 1);
        }
        frames.iter().for_each(|frames| self.prepare_for(frames, context));
        let process = self.number;
        context.feed.push(move |recorder| {
            let callstack_iid = frames.map(|frames| recorder.callstack(process, &frames));
            recorder.writer.record_at(times[1], Data::EventShare(Share { counts, callstack_iid }));
        });
    }

    pub(super) fn end_event_tracks(&mut self, key: u32, context: &mut Context) {
        if let Some(mut track) = self.event_tracks.remove(&key) {
            self.show_rates(key, track.finish(&context.events), context);
        }
    }

    fn show_rates(&mut self, key: u32, points: Vec<Point>, context: &mut Context) {
        if !points.is_empty() {
            let thread = self.thread_in_trace(key, context);
            context.feed.points(Group::Thread(thread), points);
        }
    }

    pub(super) fn store_call_counts(&mut self, time: u64, is_last: bool, context: &mut Context) {
        let Some(inside) = &mut self.image.inside else { return };
        for (label, counts) in inside.call_counts(context.events.len(), is_last) {
            context.feed.write(move |writer| {
                let (name_iid, kind) = writer.label(label.number);
                writer.record_at(time, Data::EventCall(Call { counts: counts.words(), name_iid, kind: kind.into() }));
            });
        }
    }
}
