//! The kernel's clocks, in nanoseconds, among them the CPU clocks of other processes and threads.

#![allow(unsafe_code)]

use crate::syscall;

pub const MILLISECOND: u64 = 1_000_000;
pub const SECOND: u64 = 1_000_000_000;

/// What a CPU clock counts. The values are the low bits of the kernel's clock ids.
#[derive(Clone, Copy)]
pub enum Cpu {
    /// User and system time, a whole tick at a time.
    Ticks = 0,
    /// User time, a whole tick at a time.
    UserTicks = 1,
    /// The scheduler's exact total.
    Exact = 2,
}

impl Cpu {
    /// The clock of a whole process; 0 is the caller's.
    pub const fn of_process(self, pid: u32) -> i32 {
        (!pid << 3 | self as u32) as i32
    }

    /// The clock of a thread of this process; 0 is the caller's.
    pub const fn of_thread(self, tid: u32) -> i32 {
        self.of_process(tid) | 4
    }
}

pub const fn nanoseconds(time: libc::timespec) -> u64 {
    time.tv_sec as u64 * SECOND + time.tv_nsec as u64
}

pub const fn from_timeval(time: libc::timeval) -> u64 {
    time.tv_sec as u64 * SECOND + time.tv_usec as u64 * 1000
}

pub const fn timespec(nanoseconds: u64) -> libc::timespec {
    libc::timespec { tv_sec: (nanoseconds / SECOND) as i64, tv_nsec: (nanoseconds % SECOND) as i64 }
}

pub fn read(clock: i32) -> Option<u64> {
    let mut time = timespec(0);
    // SAFETY: the kernel writes one timespec.
    unsafe { syscall!(SYS_clock_gettime, clock, &raw mut time) }.ok().map(|_| nanoseconds(time))
}

/// Every time stamp in rprof is on this clock.
pub fn now() -> u64 {
    read(libc::CLOCK_MONOTONIC).unwrap_or(0)
}

/// The length of the kernel's tick. A sandbox such as gVisor claims a finer one than it keeps.
pub fn tick() -> u64 {
    let mut resolution = timespec(0);
    // SAFETY: the kernel writes one timespec.
    let _ = unsafe { syscall!(SYS_clock_getres, Cpu::Ticks.of_thread(0), &raw mut resolution) };
    Some(nanoseconds(resolution)).filter(|tick| *tick >= MILLISECOND).unwrap_or(10 * MILLISECOND)
}

/// The processor's own counter, which costs half of what [`now`] does through the vDSO. It is multiplied by `scale`,
/// so that it gains between one and [`TICKS_APART`] a nanosecond.
#[inline(always)]
pub fn ticks(scale: u64) -> u64 {
    let count: u64;
    // SAFETY: reads a register.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        {
            count = core::arch::x86_64::_rdtsc();
        }
        #[cfg(target_arch = "aarch64")]
        core::arch::asm!("mrs {}, cntvct_el0", out(reg) count, options(nostack, nomem, preserves_flags));
    }
    count.wrapping_mul(scale)
}

/// Readings of [`ticks`] that are this far apart fall in different nanoseconds.
pub const TICKS_APART: u64 = 8;
/// Where the counter cannot be trusted, nanoseconds times this stand in for it.
pub const TICKS_BY_CLOCK: u64 = 4;

/// The scale for [`ticks`].
pub fn tick_scale() -> u64 {
    #[cfg(target_arch = "aarch64")]
    {
        let rate: u64;
        // SAFETY: reads a register.
        unsafe { core::arch::asm!("mrs {}, cntfrq_el0", out(reg) rate, options(nostack, nomem, preserves_flags)) };
        (2 * SECOND).div_ceil(rate.max(1))
    }
    #[cfg(target_arch = "x86_64")]
    1
}
