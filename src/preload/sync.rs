//! Sharing between the target's threads, without libc.

use super::arch;
use crate::sys::clock;
use crate::syscall;
use core::cell::Cell;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// A value that is set before other threads can read it, or under a [`Lock`].
pub struct Global<T>(pub Cell<T>);

// SAFETY: each use keeps the rule above.
unsafe impl<T> Sync for Global<T> {}

impl<T: Copy> Global<T> {
    pub const fn new(value: T) -> Self {
        Self(Cell::new(value))
    }

    pub fn get(&self) -> T {
        self.0.get()
    }

    pub fn set(&self, value: T) {
        self.0.set(value);
    }
}

/// Holds its owner's thread pointer, or 0.
pub struct Lock(AtomicUsize);

pub struct Guard<'a>(&'a Lock);

impl Lock {
    pub fn try_lock(&self) -> Option<Guard<'_>> {
        self.0.compare_exchange(0, arch::thread_pointer(), Acquire, Relaxed).ok().map(|_| Guard(self))
    }

    /// Gives up where waiting would hang the program: when one of its signal handlers has interrupted the
    /// owner, on this thread or (for over a second) on another.
    pub fn lock(&self) -> Option<Guard<'_>> {
        const SPINS: u32 = 200;
        let pause = clock::timespec(50_000);
        for attempt in 0..SPINS + 20_000 {
            if let Some(guard) = self.try_lock() {
                return Some(guard);
            } else if self.0.load(Relaxed) == arch::thread_pointer() {
                break;
            } else if attempt < SPINS {
                core::hint::spin_loop();
            } else {
                // SAFETY: the kernel reads one timespec.
                let _ = unsafe { syscall!(SYS_nanosleep, &raw const pause, 0) };
            }
        }
        None
    }
}

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        self.0.0.store(0, Release);
    }
}
