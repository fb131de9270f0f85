//! Reads a process's records of GPU work, and passes them to the recorder's [`crate::collect::gpu_work`].

use super::Process;
use crate::collect::context::Context;
use crate::collect::gpu_work::{Item, Launch};
use crate::collect::inside::Report;
use crate::perfetto::proto::{loss::Cause, trace_packet::Data};
use crate::sys::clock::{self, SECOND};
use crate::wire::gpu::{Api, Key, Record};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// What the collector's own thread keeps of a process's GPU work.
#[derive(Default)]
pub struct Texts {
    /// The short ones, among which are its devices' names.
    recent: FxHashMap<Key, Arc<str>>,
    pub has_any: bool,
}

impl Process {
    pub(super) fn take_gpu_reports(&mut self, reports: Vec<Report>, context: &mut Context) {
        if reports.is_empty() {
            return;
        }
        self.introduce(context);
        (self.image.gpu.has_any, context.capture.lag) = (true, SECOND / 2);
        let (now, count) = (clock::now(), reports.len());
        let items: Vec<_> = reports.into_iter().filter_map(|report| self.gpu_item(report, now, context)).collect();
        let (process, name, is_windowed) =
            (self.number, self.image.name.clone(), context.capture.is_windowed() || self.has_switched());
        context.feed.gpu_work(count, move |recorder| recorder.gpu_work((process, name), items, now, is_windowed));
    }

    fn gpu_item(
        &mut self,
        Report { tid, time, words, frames, .. }: Report,
        now: u64,
        context: &mut Context,
    ) -> Option<Item> {
        let plausible = self.image.started.saturating_sub(SECOND)..now + SECOND;
        match Record::decode(&words) {
            Some(Record::Text(key, text)) => {
                let text: Arc<str> = String::from_utf8_lossy(text).into();
                if text.len() <= 128 && self.image.gpu.recent.len() < 1 << 16 {
                    self.image.gpu.recent.insert(key, text.clone());
                }
                return Some(Item::Text(key, text));
            }
            Some(Record::Device(handle, identity)) => {
                let name = self.image.gpu.recent.get(&identity.name).map_or("device", |name| name);
                let api = match handle.api {
                    Api::Cuda => "CUDA",
                    Api::Hip => "HIP",
                    Api::OpenCl => "OpenCL",
                };
                let member = context.roster.join(handle.api, &identity, name);
                return Some(Item::Device(handle, member, format!("{api} device {}", handle.index)));
            }
            Some(Record::Launch(launch)) => {
                let label = |name| self.image.inside.as_ref()?.label(name).map(|label| label.number);
                let (call, region) = (label(launch.call)?, Some(launch.region).filter(|it| it.0 != 0).and_then(label));
                if !frames.is_empty() {
                    self.prepare_for(&frames, context);
                }
                let (thread, start) = (self.thread_in_trace(tid, context), context.ticks.time_at(launch.start));
                let stack = Some((launch.weight, frames)).filter(|(_, frames)| !frames.is_empty());
                let (window, is_several) = (launch.window, launch.is_several);
                return Some(Item::Launch(
                    launch.id,
                    Launch { thread, call, region, start, end: time, window, is_several },
                    stack,
                ));
            }
            Some(Record::Operation(it)) if plausible.contains(&it.start) && plausible.contains(&it.end) => {
                return Some(Item::Operation(it));
            }
            Some(Record::Operation(_)) => context.feed.lose(Cause::GpuDropped, 1),
            Some(Record::Memory { device, time: 0, change }) => return Some(Item::Memory(device, time, change, false)),
            Some(Record::Memory { device, time, change }) => {
                return Some(Item::Memory(device, time.clamp(self.image.started, now), change, true));
            }
            Some(Record::Untraced(reason)) => {
                context.feed.record(Data::GpuUntraced(String::from_utf8_lossy(reason).into()));
            }
            Some(Record::Dropped(count)) => context.feed.lose(Cause::GpuDropped, count),
            None => context.feed.lose(Cause::RingOverwritten, 1),
        }
        None
    }
}
