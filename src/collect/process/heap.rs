//! Passes a process's heap on to the trace: its size as a counter, and now and then a reading by stack.

use super::Process;
use crate::collect::context::Context;
use crate::collect::inside::Inside;
use crate::perfetto::proto::heap::{Reading, Unseen, unseen::Cause};
use crate::perfetto::proto::trace_packet::Data;
use crate::perfetto::{Counter, Group, Unit};
use crate::symbols::is_c_library;
use crate::sys::clock::{self, MILLISECOND};
use crate::wire::Source;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

const LIVE: Counter = Counter::new("Heap live", Unit::Bytes);
/// Keeps a record, and the callstacks that go before it, small.
const STACKS_IN_A_RECORD: usize = 64;

/// What the collector remembers of a program's heap.
#[derive(Default)]
pub struct Watch {
    /// When the counter was last read, and its latest point.
    polled: u64,
    drawn: Option<(u64, u64)>,
    /// The time of the last reading, and how much had been allocated by then.
    stored: (u64, u64),
    is_told_unseen: bool,
}

impl Process {
    /// Draws the highest value since the last look, so that no spike is missed, and the present one.
    pub(super) fn draw_heap(&mut self, is_last: bool, context: &mut Context) {
        let Some(Ok(ledger)) = self.image.inside.as_ref().and_then(Inside::ledger) else { return };
        let (from, now) = (self.image.heap.polled.max(self.image.started), clock::now());
        if now < from + 10 * MILLISECOND && !is_last {
            return;
        }
        let (highest, live) = (ledger.highest.swap(0, Acquire), ledger.live.load(Relaxed));
        self.image.heap.polled = now;
        let has_fallen = self.image.heap.drawn.is_some_and(|(_, drawn)| drawn != live);
        if highest > 0 || has_fallen && self.is_captured(context) {
            let [rose, changed] =
                [&ledger.highest_at, &ledger.changed_at].map(|at| context.ticks.time_at(at.get()).max(from));
            let spike = (highest > live).then_some((rose, highest));
            let present = (spike.map_or(changed, |_| changed.max(rose + 1)), live);
            self.image.heap.drawn = Some(present);
            self.introduce(context);
            let points = spike.into_iter().chain([present]).map(|(time, bytes)| (time, LIVE, bytes as f64));
            context.feed.points(Group::Process(self.number), points.collect());
        }
    }

    /// A reading lists every stack that holds anything, so readings come ever further apart, unless a window has
    /// closed or `--last` may keep only the latest.
    pub(super) fn store_heap(&mut self, time: u64, is_last: bool, context: &mut Context) {
        if !context.sources.has(Source::Heap) {
            return;
        }
        let allocated = match self.image.inside.as_ref().map(Inside::ledger) {
            Some(Some(Ok(ledger))) => ledger.allocated.get(),
            Some(Some(Err(cause))) => return self.tell_unseen(cause, context),
            Some(None) if is_last => return self.tell_unseen(Cause::NoMemory, context),
            // The loader, run by name, is about to load the library.
            None if is_c_library(&self.image.name) => return,
            None if self.image.judged || self.exit.is_some() => return self.tell_unseen(Cause::NoLibrary, context),
            _ => return,
        };
        let (stored, before) = self.image.heap.stored;
        let is_due = time.saturating_sub(stored) >= stored.saturating_sub(self.image.started) / 2;
        let has_closed = !context.capture.is_open && allocated != before;
        if is_last || is_due || has_closed || context.capture.keeps_only_last() {
            self.image.heap.stored = (time, allocated);
            self.write_reading(time, is_last, context);
        }
        if is_last {
            self.draw_heap(true, context);
            if let Some((drawn, _)) = self.image.heap.drawn {
                context.feed.counters(Group::Process(self.number), vec![(time.max(drawn + 1), LIVE, 0.0)]);
            }
        }
    }

    fn write_reading(&mut self, time: u64, is_last: bool, context: &mut Context) -> Option<()> {
        let sites = self.image.inside.as_ref()?.end_heap_period()?;
        self.drain(context);
        let stacks = self.image.inside.as_mut()?.read_heap(sites, &mut context.feed);
        stacks.iter().for_each(|(frames, _)| self.prepare_for(frames, context));
        let (pid, program) = (self.number, self.image.name.to_string());
        context.feed.push(move |recorder| {
            let (mut stacks, mut has_more) = (stacks.into_iter(), true);
            while has_more {
                let mut reading = Reading { pid, program: program.clone(), is_last, ..Reading::default() };
                for (frames, mut stack) in stacks.by_ref().take(STACKS_IN_A_RECORD) {
                    stack.callstack_iid = (!frames.is_empty()).then(|| recorder.callstack(pid, &frames));
                    reading.stacks.push(stack);
                }
                has_more = stacks.len() > 0;
                recorder.writer.record_at(time, Data::HeapReading(Reading { has_more, ..reading }));
            }
        });
        Some(())
    }

    fn tell_unseen(&mut self, cause: Cause, context: &mut Context) {
        if !std::mem::replace(&mut self.image.heap.is_told_unseen, true) {
            context.feed.record(Data::HeapUnseen(Unseen { program: self.image.name.to_string(), cause: cause.into() }));
        }
    }
}
