//! Reads the Python frames of another process's thread, while that is stopped or blocked.

use super::space::read_remote;
use crate::collect::procfs;
use crate::collect::python::Line;
use crate::collect::recorder::Feed;
use crate::unwind::python::{Cursor, Host, Layout, Memory, Python};
use crate::wire::PythonLine;
use rustc_hash::FxHashMap;

const CHUNK: usize = 1024;
/// Enough for the deepest stack that is kept whole.
const MOST_CHUNKS: usize = 1 << 15;
const MOST_THREADS: usize = 1 << 14;
/// Where glibc and musl keep a thread's tid, in the structure that a `pthread_t` points to.
const TID_IN_PTHREAD: [u64; 2] = if cfg!(target_arch = "x86_64") { [720, 48] } else { [208, 32] };

/// By tid: a thread's number in its own namespace, and the state that it last had.
pub type States = FxHashMap<u32, (u32, u64)>;

/// A thread, for one walk.
pub struct OtherThread<'a> {
    python: &'a Python,
    tid: u32,
    states: &'a mut States,
    feed: &'a mut Feed,
    /// Nothing is read twice: should the thread wake, a name's hash and its text still come from the same bytes.
    chunks: FxHashMap<u64, Option<Box<[u8; CHUNK]>>>,
}

impl<'a> OtherThread<'a> {
    pub fn new(python: &'a Python, tid: u32, states: &'a mut States, feed: &'a mut Feed) -> Self {
        Self { python, tid, states, feed, chunks: FxHashMap::default() }
    }

    /// Whether a thread state is this thread's, and has frames. One that was freed has none.
    fn is_running(&mut self, state: u64, tid: u32) -> bool {
        let (layout, tid) = (self.python.interpreter.layout, Some(tid.into()));
        let [pthread, native, _] = layout.thread;
        // Early releases of 3.11 leave a stale tid after a fork, and older versions have none.
        let is_own = layout.minor >= 11 && self.member(state, native) == tid
            || self.member(state, pthread).is_some_and(|pthread| {
                TID_IN_PTHREAD.iter().any(|offset| self.small(pthread.wrapping_add(*offset), 4) == tid)
            });
        is_own && Cursor::new(self, layout, state).is_none_or(|cursor| cursor.frame != 0)
    }

    /// Goes through the threads of every interpreter.
    fn search(&mut self, tid: u32) -> Option<u64> {
        let (layout, mut steps) = (self.python.interpreter.layout, 0..MOST_THREADS);
        let runtime = self.python.bias.wrapping_add(self.python.interpreter.runtime);
        let offsets =
            layout.lists.map(|place| if layout.minor < 13 { Some(place) } else { self.member(runtime, place) });
        let [Some(first), Some(next), Some(threads)] = offsets else { return None };
        let mut interpreter = self.member(runtime, first)?;
        while interpreter != 0 {
            let mut state = self.member(interpreter, threads)?;
            while state != 0 {
                if self.is_running(state, tid) {
                    return Some(state);
                }
                state = steps.next().and_then(|_| self.member(state, Layout::NEXT_THREAD))?;
            }
            interpreter = steps.next().and_then(|_| self.member(interpreter, next))?;
        }
        Some(0)
    }
}

impl Memory for OtherThread<'_> {
    fn word(&mut self, address: u64) -> Option<u64> {
        let (start, tid) = (address & !(CHUNK as u64 - 1), self.tid);
        (self.chunks.len() < MOST_CHUNKS).then_some(())?;
        let chunk = self.chunks.entry(start).or_insert_with(|| {
            let mut bytes = Box::new([0; CHUNK]);
            (read_remote(tid, &[start], &mut *bytes) == CHUNK).then_some(bytes)
        });
        crate::sys::elf::field(&**chunk.as_ref()?, (address - start) as usize).map(u64::from_le_bytes)
    }
}

impl Host for OtherThread<'_> {
    fn thread_state(&mut self, _: bool) -> Option<u64> {
        if self.states.len() > MOST_THREADS {
            self.states.clear();
        }
        let tid = self.tid;
        let (own, last) = *self.states.entry(tid).or_insert_with(|| (procfs::inner_tid(tid, tid).unwrap_or(tid), 0));
        let state = if last != 0 && self.is_running(last, own) { last } else { self.search(own)? };
        self.states.insert(tid, (own, state));
        Some(state)
    }

    fn tell(&mut self, line: PythonLine) -> bool {
        Line::new(line).map(|line| line.introduce(self.feed)).is_some()
    }

    /// The recorder keeps every line for the whole run.
    fn epoch(&self) -> u64 {
        u64::MAX
    }
}
