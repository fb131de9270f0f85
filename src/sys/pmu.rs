//! Reads a thread's own counter from a perf event's first page, with no descriptor and no system call.
//!
//! The layout and the steps are those of `perf_event_mmap_page` in `linux/perf_event.h`.

#![allow(unsafe_code)]

use core::arch::asm;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU16, AtomicU32, AtomicU64, compiler_fence};

/// Values of `perf_event_attr::type`.
pub mod kind {
    pub const HARDWARE: u32 = 0;
    pub const SOFTWARE: u32 = 1;
    pub const CACHE: u32 = 3;
    pub const RAW: u32 = 4;
}

/// The software events up to this one count nanoseconds.
pub const LAST_CLOCK: u64 = 1;
/// The bit of `config1` by which an event asks to be readable from its page. x86 needs none.
pub const USER_ACCESS: u64 = if cfg!(target_arch = "aarch64") { 2 } else { 0 };

const CAN_READ: u64 = 1 << 2;
const HAS_TIME: u64 = 1 << 3;
const HAS_SHORT_TIME: u64 = 1 << 5;

/// What was counted, for how long the event was wanted, and for how much of that it had a counter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Count {
    pub value: u64,
    pub enabled: u64,
    pub running: u64,
}

impl From<[u64; 3]> for Count {
    fn from([value, enabled, running]: [u64; 3]) -> Self {
        Self { value, enabled, running }
    }
}

impl Count {
    pub fn words(self) -> [u64; 3] {
        [self.value, self.enabled, self.running]
    }

    /// The counts that [`Self::words`] has laid end to end.
    pub fn all_in(words: &[u64]) -> impl Iterator<Item = Self> {
        words.as_chunks().0.iter().map(|words| Self::from(*words))
    }

    fn combine(self, other: Self, how: impl Fn(u64, u64) -> u64) -> Self {
        Self::from([how(self.value, other.value), how(self.enabled, other.enabled), how(self.running, other.running)])
    }

    pub fn plus(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }

    pub fn since(self, earlier: Self) -> Self {
        self.combine(earlier, u64::saturating_sub)
    }

    /// Joins one event's counts on two kinds of core. Each was wanted all along, and ran only on its own kind.
    pub fn beside(self, other: Self) -> Self {
        Self { enabled: self.enabled.max(other.enabled), ..self.plus(other) }
    }
}

#[repr(C)]
#[derive(Default)]
pub struct Page {
    _versions: [u32; 2],
    lock: AtomicU32,
    index: AtomicU32,
    offset: AtomicU64,
    enabled: AtomicU64,
    running: AtomicU64,
    capabilities: AtomicU64,
    width: AtomicU16,
    time_shift: AtomicU16,
    time_factor: AtomicU32,
    time_offset: AtomicU64,
    _time_zero_and_size: [u64; 2],
    time_cycles: AtomicU64,
    time_mask: AtomicU64,
}

impl Page {
    pub fn is_readable(&self) -> bool {
        self.capabilities.load(Relaxed) & CAN_READ != 0
    }

    /// The count, and whether its value is known; its times always are.
    ///
    /// # Safety
    /// The page is that of an event on the calling thread. `is_hybrid` is true if the cores are not all alike.
    #[inline(always)]
    pub unsafe fn read(&self, is_hybrid: bool) -> (Count, bool) {
        // SAFETY: the kernel has said that this counter may be read.
        self.read_with(|counter| unsafe { read_counter(counter, is_hybrid) }, || super::clock::ticks(1))
    }

    #[inline(always)]
    fn read_with(&self, mut counter: impl FnMut(u32) -> Option<u64>, cycles: impl Fn() -> u64) -> (Count, bool) {
        loop {
            // The kernel writes the page on this thread's own core, so only the compiler could reorder the loads.
            let before = self.lock.load(Relaxed);
            compiler_fence(SeqCst);
            let (index, capabilities) = (self.index.load(Relaxed), self.capabilities.load(Relaxed));
            let passed = if capabilities & HAS_TIME == 0 { 0 } else { self.time_passed(cycles(), capabilities) };
            let unused_bits = 64_u32.wrapping_sub(self.width.load(Relaxed).into());
            let extend = |bits: u64| (bits.wrapping_shl(unused_bits) as i64).wrapping_shr(unused_bits) as u64;
            let live = self.is_readable().then(|| index.checked_sub(1).map_or(Some(0), &mut counter)).flatten();
            let count = Count {
                value: self.offset.load(Relaxed).wrapping_add(live.map_or(0, extend)),
                enabled: self.enabled.load(Relaxed).wrapping_add(passed),
                running: self.running.load(Relaxed).wrapping_add(if index == 0 { 0 } else { passed }),
            };
            compiler_fence(SeqCst);
            if self.lock.load(Relaxed) == before {
                return (count, live.is_some());
            }
        }
    }

    /// Whether the event has a counter at this moment.
    pub fn is_running(&self) -> bool {
        self.index.load(Relaxed) != 0
    }

    /// The nanoseconds since the kernel wrote the page's times.
    #[inline(always)]
    fn time_passed(&self, mut cycles: u64, capabilities: u64) -> u64 {
        if capabilities & HAS_SHORT_TIME != 0 {
            let base = self.time_cycles.load(Relaxed);
            cycles = base.wrapping_add(cycles.wrapping_sub(base) & self.time_mask.load(Relaxed));
        }
        let product = u128::from(cycles) * u128::from(self.time_factor.load(Relaxed));
        self.time_offset.load(Relaxed).wrapping_add(product.wrapping_shr(self.time_shift.load(Relaxed).into()) as u64)
    }
}

/// A thread can move to another kind of core just before the instruction, which faults on a counter that this core
/// lacks. So only those are read that every core of Intel's hybrid processors has: six general and three fixed ones.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
unsafe fn read_counter(counter: u32, is_hybrid: bool) -> Option<u64> {
    (!is_hybrid || matches!(counter, 0..6 | 0x4000_0000..0x4000_0003)).then(|| {
        let (low, high): (u32, u32);
        // SAFETY: the caller's counter.
        unsafe { asm!("rdpmc", in("ecx") counter, out("eax") low, out("edx") high, options(nostack, preserves_flags)) };
        u64::from(high) << 32 | u64::from(low)
    })
}

/// The kernel allows no reading by a thread that may move between kinds of core.
#[cfg(target_arch = "aarch64")]
unsafe fn read_counter(counter: u32, is_hybrid: bool) -> Option<u64> {
    let value: u64;
    macro_rules! read {
        ($($number:literal)*) => {
            match counter {
                _ if is_hybrid => return None,
                // SAFETY: the caller's counter.
                $($number => unsafe { asm!(concat!("mrs {}, pmevcntr", $number, "_el0"), out(reg) value) },)*
                // SAFETY: likewise.
                31 => unsafe { asm!("mrs {}, pmccntr_el0", out(reg) value) },
                _ => return None,
            }
        };
    }
    read!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30);
    Some(value)
}

#[cfg(test)]
mod tests {
    use super::*;
    use core::mem::offset_of;

    /// Its times were written at cycle 1000, and a cycle is half a nanosecond.
    fn page(index: u32, capabilities: u64) -> Page {
        Page {
            index: index.into(),
            offset: 5000.into(),
            enabled: 400.into(),
            running: 100.into(),
            capabilities: capabilities.into(),
            width: 48.into(),
            time_shift: 10.into(),
            time_factor: 512.into(),
            time_offset: (-500_i64 as u64).into(),
            time_cycles: 1000.into(),
            time_mask: 255.into(),
            ..Page::default()
        }
    }

    #[test]
    fn the_fields_lie_where_the_kernel_has_them() {
        let places = [offset_of!(Page, lock), offset_of!(Page, width), offset_of!(Page, time_cycles)];
        assert_eq!(places, [8, 48, 80]);
    }

    #[test]
    fn a_running_counter_is_sign_extended_and_its_times_go_on() {
        let minus_seven = |counter| (counter == 2).then_some((1 << 48) - 7);
        let read = |capabilities, cycles: u64| page(3, capabilities).read_with(minus_seven, || cycles);
        assert_eq!(read(CAN_READ | HAS_TIME, 1060), ([4993, 430, 130].into(), true));
        assert_eq!(read(CAN_READ | HAS_TIME | HAS_SHORT_TIME, 1060 % 256), ([4993, 430, 130].into(), true));
        assert_eq!(read(CAN_READ, 1060), ([4993, 400, 100].into(), true));
    }

    #[test]
    fn a_counter_that_is_switched_out_or_forbidden_is_not_touched() {
        let read = |index, capabilities| page(index, capabilities).read_with(|_| panic!("it would fault"), || 1060);
        assert_eq!(read(0, CAN_READ | HAS_TIME), ([5000, 430, 100].into(), true));
        assert!(!read(3, HAS_TIME).1);
    }

    #[test]
    fn a_reading_that_the_kernel_interrupts_is_taken_again() {
        let page = page(1, CAN_READ);
        let counter = |_| Some(if page.lock.swap(2, Relaxed) == 0 { 999 } else { 1 });
        assert_eq!(page.read_with(counter, || 0).0.value, 5001);
    }
}
