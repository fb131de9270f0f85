//! Walks CPython's frames beside the native stack, and puts each in the place of the native frame that runs it.
//!
//! From 3.11 on, one call of the evaluator runs several Python frames, and keeps a record in its own stack frame:
//! that address says which native frame it is. Before, each call runs one, and they are paired by counting.
//! The thread may have been stopped between any two instructions, so no pointer that is read here is believed.

mod chain;
mod code;
mod interpreter;
mod layout;
mod lines;
#[cfg(test)]
mod tests;

pub use chain::Cursor;
pub use interpreter::{Image, Interpreter, Unknown};
pub use layout::Layout;
pub use lines::line_at;

use super::{Cache, Registers, Sink, Space, Stack, walk_into};
use crate::wire::{Frame, PythonLine};
use code::Code;
use core::ops::Range;

/// Reading a code object takes about as long as so many native steps.
const STEPS_PER_CODE: usize = 6;
/// Within so many bytes from its start, the evaluator has filled in its C frame.
const PROLOGUE_BYTES: u64 = 1024;

/// An interpreter in a process.
#[derive(Clone, Copy)]
pub struct Python {
    pub interpreter: Interpreter,
    /// Its module's number, as [`Space::code`] gives it.
    pub module: u32,
    pub bias: u64,
}

impl Python {
    /// Whether these packed frames are a whole native stack with the evaluator in it.
    pub fn may_run_in(&self, frames: &[u64]) -> bool {
        frames.last() != Some(&Frame::Cut.pack()) && frames.iter().any(|frame| self.is_evaluator(*frame))
    }

    fn is_evaluator(&self, frame: u64) -> bool {
        matches!(Frame::unpack(frame), Frame::InModule { module, address } if module == self.module
            && self.interpreter.evaluator.iter().any(|(start, end)| (*start..*end).contains(&address)))
    }
}

/// Memory at addresses that may be wrong.
pub trait Memory {
    /// The word at an aligned address, or `None` where it cannot be read.
    fn word(&mut self, address: u64) -> Option<u64>;

    #[inline(always)]
    fn member(&mut self, object: u64, offset: u64) -> Option<u64> {
        Some(object.wrapping_add(offset)).filter(|address| address % 8 == 0).and_then(|address| self.word(address))
    }

    /// A number of `bytes` bytes, which lies within one aligned word.
    #[inline(always)]
    fn small(&mut self, address: u64, bytes: u64) -> Option<u64> {
        Some(self.word(address & !7)? >> (address % 8 * 8) & u64::MAX >> (64 - 8 * bytes))
    }
}

/// The process and thread whose Python frames are wanted.
pub trait Host: Memory {
    /// Like [`Memory::word`], for a word that is mapped as long as the thread stands still.
    fn owned_word(&mut self, address: u64) -> Option<u64> {
        self.word(address)
    }
    /// The thread's state, 0 if it has none, or `None` if that cannot be told. `is_inside` says that the thread is
    /// running the interpreter's code; otherwise, its stack is cut.
    fn thread_state(&mut self, is_inside: bool) -> Option<u64>;
    /// Passes on what an id stands for, and tells whether that worked.
    fn tell(&mut self, line: PythonLine) -> bool;
    /// A line is told once in each epoch, as far as the cache remembers.
    fn epoch(&self) -> u64;
}

/// Like [`super::unwind`], with the Python frames. Where they make no sense, the stack is the native one, under
/// [`Frame::PYTHON_UNREAD`].
pub fn unwind<const SETS: usize>(
    space: &mut impl Space,
    (python, host): (&Python, &mut impl Host),
    cache: &Cache<SETS>,
    start: &Registers,
    stack: &mut Stack,
) -> usize {
    let mut weaver = Weaver { python, host, cache, stack, first_share: 1, progress: Progress::default() };
    let (is_woven, is_whole) = loop {
        let is_whole = walk_into(space, cache, start, &mut weaver);
        weaver.place_last();
        match weaver.better_share(start.pc, is_whole).filter(|_| weaver.first_share == 1) {
            Some(share) => weaver.first_share = share,
            None => break (weaver.finish(is_whole).is_some(), is_whole),
        }
    };
    let codes = weaver.progress.codes;
    if !is_woven {
        walk_into(space, cache, start, stack);
        stack.push(if is_whole { Frame::PYTHON_UNREAD } else { Frame::Cut }.pack());
    }
    stack.finish() + codes * STEPS_PER_CODE
}

#[derive(Default)]
struct Progress {
    /// Whether the thread's frames have been looked for, which waits for a native frame of the interpreter's.
    has_begun: bool,
    has_failed: bool,
    cursor: Cursor,
    anchor: u64,
    code: Code,
    /// The last native frame and its stack pointer. Only the next one tells where it ends.
    held: Option<(u64, u64)>,
    evaluators: usize,
    codes: usize,
}

struct Weaver<'a, 'b, H, const SETS: usize> {
    python: &'a Python,
    host: &'a mut H,
    cache: &'a Cache<SETS>,
    stack: &'a mut Stack<'b>,
    /// How many calls, as the list of frames has them, the innermost evaluator stands for.
    first_share: usize,
    progress: Progress,
}

impl<H: Host, const SETS: usize> Sink for Weaver<'_, '_, H, SETS> {
    fn restart(&mut self) {
        self.stack.restart();
        self.progress = Progress::default();
    }

    fn add(&mut self, frame: u64, sp: u64) {
        if let Some((held, start)) = self.progress.held.replace((frame, sp))
            && !self.progress.has_failed
        {
            self.progress.has_failed = self.place(held, start..sp).is_none();
        }
    }
}

impl<H: Host, const SETS: usize> Weaver<'_, '_, H, SETS> {
    fn place_last(&mut self) {
        self.add(0, self.progress.held.map_or(0, |(_, sp)| sp));
    }

    fn begin(&mut self, is_inside: bool) -> Option<()> {
        let layout = self.python.interpreter.layout;
        if !core::mem::replace(&mut self.progress.has_begun, true)
            && let state @ 1.. = self.host.thread_state(is_inside)?
        {
            self.progress.cursor = match (layout.c_frame, self.first_share) {
                (Some(_), 0) => Cursor::past_c_frame(self.host, layout, state),
                _ => Cursor::new(self.host, layout, state),
            }?;
            self.progress.anchor = self.progress.cursor.anchor(self.host, layout)?;
        }
        Some(())
    }

    /// Pushes a native frame that has this part of the stack, or else the Python frames that it runs.
    fn place(&mut self, frame: u64, extent: Range<u64>) -> Option<()> {
        let mut calls = 0;
        if matches!(Frame::unpack(frame), Frame::InModule { module, .. } if module == self.python.module) {
            self.begin(true)?;
            let is_counted = self.python.interpreter.layout.minor < 11 && self.python.is_evaluator(frame);
            if is_counted || extent.contains(&self.progress.anchor) {
                self.progress.evaluators += 1;
                calls = if is_counted && self.progress.evaluators == 1 { self.first_share } else { 1 };
            }
        }
        if calls == 0 || self.progress.cursor.frame == 0 {
            self.stack.push(frame);
        }
        (0..calls).try_for_each(|_| self.push_call())
    }

    /// Pushes the frames of one call of the evaluator.
    fn push_call(&mut self) -> Option<()> {
        let (layout, progress) = (self.python.interpreter.layout, &mut self.progress);
        while progress.cursor.frame != 0 {
            let (frame, is_last) = progress.cursor.advance(self.host, layout)?;
            if let Some(frame) = frame {
                let last = progress.code.address;
                match progress.code.locate(self.host, self.python, self.cache, frame) {
                    Some(Some(offset)) => {
                        self.stack.push(progress.code.name(self.host, layout, self.cache, offset)?);
                        progress.codes += usize::from(progress.code.address != last);
                    }
                    // The innermost frame may have let go of its code already, or not have its instruction yet.
                    None if progress.cursor.steps > 1 => return None,
                    _ => {}
                }
            }
            if is_last {
                break;
            }
        }
        progress.anchor = progress.cursor.anchor(self.host, layout)?;
        Some(())
    }

    /// In 3.11 and 3.12, the evaluator links its C frame before it fills it in. Before 3.11, frames and evaluators may
    /// not pair up: the innermost has not linked its frame yet or any more, or frames are linked that none runs, as
    /// while an exception is thrown into a generator.
    fn better_share(&mut self, pc: u64, is_whole: bool) -> Option<usize> {
        let Progress { mut cursor, evaluators, has_failed, .. } = self.progress;
        let Interpreter { layout, evaluator: [(start, _), _], .. } = self.python.interpreter;
        if layout.c_frame.is_some() {
            return (has_failed && pc.wrapping_sub(self.python.bias).wrapping_sub(start) < PROLOGUE_BYTES).then_some(0);
        }
        (layout.minor < 11 && evaluators > 0 && is_whole && !has_failed).then_some(())?;
        while cursor.frame != 0 {
            cursor.advance(self.host, layout)?;
        }
        (cursor.steps + 1).checked_sub(evaluators).filter(|share| *share != 1)
    }

    /// Frames that are left over lie beyond a cut, or on another stack than a coroutine's.
    fn finish(&mut self, is_whole: bool) -> Option<()> {
        (!self.progress.has_failed).then_some(())?;
        if !is_whole {
            self.begin(false)?;
        }
        if self.progress.cursor.frame != 0 {
            self.stack.push(Frame::Omitted.pack());
        }
        while self.progress.cursor.frame != 0 {
            self.push_call()?;
        }
        self.stack.cut_unless(is_whole);
        Some(())
    }
}
