//! Where a thread keeps its calls: those that are open, exact totals by name, and a ring of those worth drawing.
//!
//! All of it is shared memory that starts as zeros, and of which only the pages in use exist. So the collector can
//! close the calls of a killed job, and totals do not depend on its keeping up. Times are in ticks. A journal
//! passes from thread to thread with its totals.

use super::ring::CONTROL_WORDS;
use super::{Kind, MAX_NAMES, NAME_TEXT_BYTES, RING_BYTES, Ring};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Perfetto stops at 512 levels.
pub const DEEPEST_DRAWN: usize = 500;

/// What a part of the memory file holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Block {
    Ring,
    Journal,
    Ranges,
    CallCounts,
    Heap,
}

impl Block {
    pub fn from_tally(tally: u64) -> Option<Self> {
        [Self::Ring, Self::Journal, Self::Ranges, Self::CallCounts, Self::Heap].get(tally as usize).copied()
    }

    /// Its size, in rings.
    pub const fn units(self) -> usize {
        match self {
            Self::Ring => 1,
            Self::Journal => size_of::<Journal>().div_ceil(RING_BYTES),
            Self::CallCounts => size_of::<super::CallCounts>().div_ceil(RING_BYTES),
            Self::Ranges => size_of::<Ranges>().div_ceil(RING_BYTES),
            Self::Heap => size_of::<super::heap::Ledger>().div_ceil(RING_BYTES),
        }
    }
}

/// A word with one writer.
#[repr(transparent)]
pub struct Word(AtomicU64);

impl Word {
    #[inline(always)]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    #[inline(always)]
    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    #[inline(always)]
    pub fn add(&self, amount: u64) {
        self.set(self.get().wrapping_add(amount));
    }

    #[inline(always)]
    pub fn raise(&self, least: u64) {
        self.set(self.get().max(least));
    }
}

#[repr(C)]
pub struct Journal {
    entries: [AtomicU64; Self::RING_BYTES / 8],
    /// Has room for every name that a process can have, so it never refuses one.
    names: [AtomicU64; (NAME_TEXT_BYTES + 33 * MAX_NAMES) / 8],
    /// The thread that has it, or 0.
    pub tid: Word,
    /// That thread's time in calls that wait, less the calls inside them.
    pub waited: Word,
    /// The latest time that it has recorded.
    pub latest: Word,
    /// Calls, marks and counter values that were not put in the ring, and the longest of them.
    pub undrawn: Word,
    pub longest_undrawn: Word,
    /// Calls that were counted but not timed, as their lane was full.
    pub too_deep: Word,
    /// Arguments for which there was no room.
    pub lost_details: Word,
    /// Calls of patched functions whose end was not seen, and is only known to lie before another's.
    pub abandoned: Word,
    /// By kind, and written by the collector: what a call must last, or marks be apart, to be drawn.
    pub shortest: [Word; Kind::ALL.len()],
    pub lanes: [Lane; Kind::LANES],
    /// For each open call of a patched function: where on the stack it is.
    pub places: [Word; 8192],
    /// By name.
    pub totals: [Totals; MAX_NAMES],
}

impl Journal {
    pub const RING_BYTES: usize = 2 << 20;

    pub fn entries(&self) -> Option<Ring<'_>> {
        Ring::new(&self.entries)
    }

    pub fn names(&self) -> Option<Ring<'_>> {
        Ring::new(&self.names)
    }
}

/// The open calls of one kind, outermost first, and their arguments.
#[repr(C)]
pub struct Lane {
    /// May be more than `open` holds.
    pub depth: Word,
    pub details_used: Word,
    pub open: [Open; 8192],
    pub details: [Word; 4096],
}

#[repr(C)]
pub struct Open {
    /// The name, and in the upper half where its details start.
    pub name: Word,
    pub start: Word,
    /// The gate's clock at the start.
    pub captured: Word,
    /// The captured time of the calls that it has made.
    pub inner: Word,
}

/// For a mark or counter, `own` is when one was last drawn; for a counter, `total` and `longest` are the latest
/// time and value.
#[repr(C)]
pub struct Totals {
    /// 0 until the name is in the ring of names; then 1, and one more for each open call.
    pub open: Word,
    pub count: Word,
    /// Recursion counts once.
    pub total: Word,
    pub own: Word,
    pub longest: Word,
}

/// A process's open ranges. Each lies at its handle's remainder.
#[repr(C)]
pub struct Ranges {
    _control: [AtomicU64; CONTROL_WORDS],
    pub all: [Range; 4095],
}

#[repr(C)]
pub struct Range {
    /// 0 if the place is free. Any thread may take or free it.
    pub handle: AtomicU64,
    /// Its `inner` is how many words of `details` are used.
    pub open: Open,
    pub details: [Word; 27],
}

impl Range {
    /// The handle of a place that a thread is filling or emptying.
    pub const BUSY: u64 = u64::MAX;

    pub fn is_open(&self) -> bool {
        ![0, Self::BUSY].contains(&self.handle.load(Relaxed))
    }
}
