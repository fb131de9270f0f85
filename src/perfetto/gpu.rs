//! Draws a device's work on its streams, and the calls that launched it, with a flow between the two.

use super::calls::titles;
use super::output::{Rows, annotate};
use super::proto::TrackEvent;
use super::{FrameId, Group, Observer, Thread, Writer};
use crate::wire::Kind;
use crate::wire::gpu::Handle;
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Stream {
    pub device: u32,
    pub pid: u32,
    pub handle: Handle,
    pub number: u32,
}

/// A launch that is yet to be drawn, by when its thread may have ended.
pub struct LaunchSlice {
    track: u64,
    name_iid: u64,
    times: [u64; 2],
    stack: Option<String>,
}

#[derive(Default)]
pub struct Streams {
    /// Each one's title, its device's track, and its own.
    pub(super) all: FxHashMap<Stream, (String, u64, Rows)>,
    flows: u64,
}

impl<O: Observer> Writer<O> {
    /// `frames` go outermost first.
    pub fn prepare_launch(
        &mut self,
        thread: Thread,
        call: u32,
        times: [u64; 2],
        frames: Option<&[FrameId]>,
    ) -> LaunchSlice {
        const DEEPEST: usize = 64;
        let lines = |frames: &[FrameId]| {
            let names = frames.iter().rev().take(DEEPEST).map(|frame| self.stacks.function_name(*frame));
            names.map(|name| &name[..name.floor_char_boundary(160)]).collect::<Vec<_>>().join("\n")
        };
        let stack = frames.map(lines);
        LaunchSlice {
            track: self.thread_track(thread, titles(Kind::Gpu).1),
            name_iid: self.label(call).0,
            times,
            stack,
        }
    }

    /// Returns the flow that its operations are to join.
    pub fn launch(&mut self, LaunchSlice { track, name_iid, times: [start, end], stack }: LaunchSlice) -> u64 {
        self.streams.flows += 1;
        let (flow_ids, debug_annotations) =
            (vec![self.streams.flows], stack.map(|it| annotate("stack", it)).into_iter().collect());
        if !self.out.file.is_jammed() {
            self.write_fresh();
            self.out.slice(
                track,
                start,
                end,
                TrackEvent { name_iid: Some(name_iid), flow_ids, debug_annotations, ..Default::default() },
            );
        }
        self.streams.flows
    }

    /// `titles` gives those of the device and of the stream.
    pub fn operation(
        &mut self,
        stream: Stream,
        titles: impl FnOnce() -> (String, String),
        times: [u64; 2],
        event: TrackEvent,
    ) {
        if self.out.file.is_jammed() {
            return self.unwritten_calls += 1;
        }
        self.write_fresh();
        if !self.streams.all.contains_key(&stream) {
            let (device, title) = titles();
            let parent = self.group_track(&Group::Gpu(device));
            self.streams.all.insert(stream, (title, parent, Rows::default()));
        }
        if let Some((title, parent, rows)) = self.streams.all.get_mut(&stream) {
            rows.draw(&mut self.out, (title, Some(*parent)), times, event);
        }
    }
}
