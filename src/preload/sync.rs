//! Sharing between the target's threads, without libc.

use super::arch;
use crate::sys::clock;
use crate::syscall;
use core::cell::Cell;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicUsize};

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

/// A value in memory that is mapped at its first use. All zero before that.
pub struct Late<T>(AtomicPtr<T>);

impl<T> Late<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(core::ptr::null_mut()))
    }

    #[inline(always)]
    pub fn get(&self) -> Option<&'static T> {
        // SAFETY: see `get_or`.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    /// Of two threads that race, one's mapping stays unused.
    ///
    /// # Safety
    /// `map` gives the address of a valid `T` that is never unmapped.
    #[inline(always)]
    pub unsafe fn get_or(&self, map: impl FnOnce() -> Option<usize>) -> Option<&'static T> {
        #[cold]
        fn fill<T>(late: &Late<T>, map: impl FnOnce() -> Option<usize>) -> Option<&'static T> {
            let _ = late.0.compare_exchange(core::ptr::null_mut(), map()? as _, AcqRel, Acquire);
            late.get()
        }
        self.get().or_else(|| fill(self, map))
    }
}

/// Holds its owner's thread pointer, or 0.
pub struct Lock(AtomicUsize);

pub struct Guard<'a>(&'a Lock);

impl Lock {
    pub const fn new() -> Self {
        Self(AtomicUsize::new(0))
    }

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
