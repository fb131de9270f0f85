//! The frames that a walk finds, innermost first, in a buffer of fixed size.

use super::Sink;
use crate::wire::Frame;

/// A stack deeper than its buffer keeps both ends, with [`Frame::Omitted`] between them.
pub struct Stack<'a> {
    buffer: &'a mut [u64],
    next: usize,
    /// How often the outer half of the buffer has been filled, and reused as a ring.
    laps: usize,
}

impl<'a> Stack<'a> {
    /// The size of the buffer that the samplers use.
    pub const DEPTH: usize = 32768;

    pub fn new(buffer: &'a mut [u64]) -> Self {
        Self { buffer, next: 0, laps: 0 }
    }

    pub fn frames(&self) -> &[u64] {
        self.buffer.get(..self.next).unwrap_or_default()
    }

    pub(super) fn cut_unless(&mut self, is_whole: bool) {
        if !is_whole {
            self.push(Frame::Cut.pack());
        }
    }

    #[inline(always)]
    pub(super) fn push(&mut self, frame: u64) {
        if self.next == self.buffer.len() {
            (self.next, self.laps) = (self.buffer.len() / 2, self.laps + 1);
        }
        if let Some(place) = self.buffer.get_mut(self.next) {
            *place = frame;
            self.next += 1;
        }
    }

    /// Puts the frames in order, and returns how many were pushed.
    pub(super) fn finish(&mut self) -> usize {
        let half = self.buffer.len() / 2;
        let pushed = self.next + self.laps * half;
        if let Some(outer) = self.buffer.get_mut(half..).filter(|_| self.laps > 0) {
            outer.rotate_left(self.next.saturating_sub(half).min(outer.len()));
            outer.iter_mut().take(1).for_each(|first| *first = Frame::Omitted.pack());
            self.next = self.buffer.len();
        }
        pushed
    }
}

impl Sink for Stack<'_> {
    fn restart(&mut self) {
        (self.next, self.laps) = (0, 0);
    }

    #[inline(always)]
    fn add(&mut self, frame: u64, _: u64) {
        self.push(frame);
    }
}
