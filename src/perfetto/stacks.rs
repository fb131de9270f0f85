//! Interns names, frames and callstacks, so that the trace holds each once.

use super::proto::{Callstack, Frame, InternedData, InternedString, Mapping};
use crate::symbols::{Location, build_id_text};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// Callstacks are forgotten once they hold this many frames, so memory stays flat; they are then interned anew.
const CALLSTACK_WINDOW: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FrameId(pub(super) u32);

#[derive(Default)]
struct Strings(FxHashMap<Arc<str>, u64>, Vec<Arc<str>>);

impl Strings {
    fn intern(&mut self, text: &str, fresh: &mut Vec<InternedString>) -> u64 {
        self.0.get(text).copied().unwrap_or_else(|| {
            let iid = self.0.len() as u64 + 1;
            self.1.push(text.into());
            self.0.insert(self.1[iid as usize - 1].clone(), iid);
            fresh.push(InternedString { iid, text: text.to_owned() });
            iid
        })
    }
}

#[derive(Default)]
pub struct Stacks {
    /// What has been interned but not yet written.
    fresh: InternedData,
    functions: Strings,
    source_paths: Strings,
    path_parts: Strings,
    build_ids: Strings,
    mappings: FxHashMap<(String, Vec<u8>), u64>,
    /// By mapping, function, file and line. Addresses on one line share a frame, which keeps callstacks few.
    frames: FxHashMap<(u64, u64, Option<u64>, Option<u32>), FrameId>,
    function_of_frame: Vec<u32>,
    callstacks: FxHashMap<Box<[FrameId]>, u64>,
    callstack_count: u64,
    window: usize,
    /// What all callstacks cost the UI, in samples' worth of memory.
    pub(super) load: u64,
}

impl Stacks {
    pub fn mapping(&mut self, path: &str, build_id: &[u8]) -> u64 {
        let next = self.mappings.len() as u64 + 1;
        *self.mappings.entry((path.to_owned(), build_id.to_vec())).or_insert_with(|| {
            let parts = path.split('/').filter(|part| !part.is_empty());
            let path_string_ids =
                parts.map(|part| self.path_parts.intern(part, &mut self.fresh.mapping_paths)).collect();
            let hex = build_id_text(build_id);
            let build_id = (!hex.is_empty()).then(|| self.build_ids.intern(&hex, &mut self.fresh.build_ids));
            self.fresh.mappings.push(Mapping { iid: next, build_id, path_string_ids });
            next
        })
    }

    pub fn name(&mut self, text: &str) -> u64 {
        self.functions.intern(text, &mut self.fresh.function_names)
    }

    pub fn frame(&mut self, mapping_id: u64, rel_pc: u64, location: &Location) -> FrameId {
        let function_name_id = self.functions.intern(&location.function, &mut self.fresh.function_names);
        let source_path_iid =
            location.file.as_ref().map(|file| self.source_paths.intern(file, &mut self.fresh.source_paths));
        let key = (mapping_id, function_name_id, source_path_iid, location.line);
        self.frames.get(&key).copied().unwrap_or_else(|| {
            let id = self.add(Frame {
                iid: 0,
                function_name_id,
                mapping_id,
                rel_pc,
                source_path_iid,
                line_number: location.line,
            });
            *self.frames.entry(key).or_insert(id)
        })
    }

    /// A frame for this address alone, which can therefore be renamed later.
    pub fn unshared_frame(&mut self, mapping_id: u64, rel_pc: u64, name: &str) -> FrameId {
        let function_name_id = self.functions.intern(name, &mut self.fresh.function_names);
        self.add(Frame { function_name_id, mapping_id, rel_pc, ..Frame::default() })
    }

    fn add(&mut self, frame: Frame) -> FrameId {
        self.function_of_frame.push(frame.function_name_id as u32);
        self.fresh.frames.push(Frame { iid: self.function_of_frame.len() as u64, ..frame });
        FrameId(self.function_of_frame.len() as u32)
    }

    pub(super) fn function(&self, frame: FrameId) -> u32 {
        self.function_of_frame[frame.0 as usize - 1]
    }

    pub(super) fn function_name(&self, frame: FrameId) -> &str {
        &self.functions.1[self.function(frame) as usize - 1]
    }

    pub(super) fn is_full(&self) -> bool {
        self.window > CALLSTACK_WINDOW
    }

    pub(super) fn forget_callstacks(&mut self) {
        self.callstacks.clear();
        self.window = 0;
    }

    /// `frames` go outermost first.
    pub(super) fn callstack(&mut self, frames: &[FrameId]) -> u64 {
        self.callstacks.get(frames).copied().unwrap_or_else(|| {
            self.callstack_count += 1;
            self.window += frames.len() + 16;
            // The frames of very deep stacks are recursion, which they mostly share.
            self.load += (frames.len().min(128) + frames.len() / 32) as u64 / 3;
            self.callstacks.insert(frames.into(), self.callstack_count);
            let frame_ids = frames.iter().map(|frame| frame.0.into()).collect();
            self.fresh.callstacks.push(Callstack { iid: self.callstack_count, frame_ids });
            self.callstack_count
        })
    }

    /// Only a new callstack or name can use anything else that is new.
    pub(super) fn take_fresh(&mut self) -> Option<Box<InternedData>> {
        let is_any = !self.fresh.callstacks.is_empty() || !self.fresh.function_names.is_empty();
        let fresh = is_any.then(|| std::mem::take(&mut self.fresh))?;
        // Slices are named by the same numbers.
        Some(Box::new(InternedData { event_names: fresh.function_names.clone(), ..fresh }))
    }
}
