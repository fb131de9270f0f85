//! Follows a thread's list of Python frames, one call of the evaluator at a time.

use super::{Layout, Memory};

const MOST_FRAMES: usize = 1 << 20;

/// A place in the list.
#[derive(Clone, Copy, Default)]
pub struct Cursor {
    /// 0 at the end.
    pub frame: u64,
    /// In 3.11 and 3.12: the record of the call that runs `frame`, and the first frame beyond that call.
    c_frame: u64,
    beyond: u64,
    pub(super) steps: usize,
    /// A frame that was passed, which a list that runs in a circle comes back to.
    milestone: u64,
}

impl Cursor {
    /// At the innermost frame of a thread state.
    pub fn new(host: &mut impl Memory, layout: &Layout, state: u64) -> Option<Self> {
        let [_, _, current] = layout.thread;
        let mut cursor = Self { frame: host.member(state, current)?, ..Self::default() };
        cursor.enter(host, layout, cursor.frame)?;
        Some(cursor)
    }

    /// At the frame that is innermost but for those of the last C frame.
    pub(super) fn past_c_frame(host: &mut impl Memory, layout: &Layout, state: u64) -> Option<Self> {
        let ([_, _, current], [_, outer]) = (layout.thread, layout.c_frame?);
        let (c_frame, mut cursor) = (host.member(state, current)?, Self::default());
        host.member(c_frame, outer).and_then(|outer| cursor.enter(host, layout, outer))?;
        Some(cursor)
    }

    fn enter(&mut self, host: &mut impl Memory, layout: &Layout, c_frame: u64) -> Option<()> {
        if let Some([frame, outer]) = layout.c_frame {
            (self.c_frame, self.frame) = (c_frame, host.member(c_frame, frame)?);
            self.beyond = match host.member(c_frame, outer)? {
                0 => 0,
                outer => host.member(outer, frame)?,
            };
        }
        Some(())
    }

    /// Moves to the caller. Gives the frame that it leaves, unless that is a marker, and whether it is the last of
    /// its call of the evaluator.
    pub(super) fn advance(&mut self, host: &mut impl Memory, layout: &Layout) -> Option<(Option<u64>, bool)> {
        let (frame, [previous, _, _, owner]) = (self.frame, layout.frame);
        self.steps += 1;
        if self.steps.is_power_of_two() {
            self.milestone = frame;
        }
        self.frame = host.member(frame, previous).filter(|next| *next != self.milestone && self.steps < MOST_FRAMES)?;
        let is_marker = layout.minor >= 12 && host.small(frame.wrapping_add(owner), 1)? >= Layout::FIRST_MARKER_OWNER;
        let is_last = match layout.c_frame {
            Some([_, outer]) if self.frame == self.beyond => {
                if self.frame != 0 {
                    host.member(self.c_frame, outer).and_then(|outer| self.enter(host, layout, outer))?;
                }
                true
            }
            // A list that ends before it has joined the outer call's is a stale one.
            Some(_) => (self.frame != 0).then_some(false)?,
            None => is_marker || layout.minor < 11,
        };
        Some(((!is_marker).then_some(frame), is_last))
    }

    /// An address in the stack frame of the evaluator that runs the next frames, or 0.
    pub(super) fn anchor(mut self, host: &mut impl Memory, layout: &Layout) -> Option<u64> {
        if self.frame == 0 {
            return (self.beyond == 0).then_some(0);
        } else if layout.minor < 13 {
            return (self.frame != self.beyond).then_some(self.c_frame);
        }
        loop {
            let frame = self.frame;
            if self.advance(host, layout)?.1 {
                return Some(frame);
            }
        }
    }
}
