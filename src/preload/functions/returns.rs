//! The thunks through which patched calls return: one for each place that makes such a call, for good.
//!
//! So the way back depends on no state of the call, the stack or the thread. Whatever the program does with its stacks
//! (`longjmp`, `vfork`, coroutines that move or are copied), a return arrives. The thunks' unwind information leads to
//! the table too, so exceptions and cancellation pass through under any unwinder.

use super::arch;
use crate::preload::memory;
use crate::unwind::arch::{SIGNAL_RETURN_CODE, code_address};
use crate::wire::plan::{THUNK_BYTES, THUNK_PAGE, THUNKS, stands_in};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A search that goes further finds the table as good as full.
const MOST_PROBES: usize = 512;

#[repr(C)]
pub struct Site {
    /// 0 while the place is free.
    address: AtomicU64,
    /// libgcc tells frames apart by their addresses, and a thunk takes no stack. So its frame is said to end one byte
    /// further up, less this. It is 1 for a signal's trampoline, whose context is found from that address.
    is_exact: AtomicU64,
}

pub static SITES: [Site; THUNKS] = [const { Site { address: AtomicU64::new(0), is_exact: AtomicU64::new(0) } }; THUNKS];

#[inline(always)]
fn first_thunk() -> u64 {
    arch::rprof_thunks as *const () as u64
}

#[inline(always)]
pub fn site_of(thunk: u64) -> Option<u64> {
    SITES.get((thunk.wrapping_sub(first_thunk()) / THUNK_BYTES) as usize).map(|site| site.address.load(Relaxed))
}

/// For rprof's own unwinder: the caller behind a return address.
#[inline(always)]
pub fn real(address: u64) -> u64 {
    site_of(address).filter(|_| stands_in(address)).unwrap_or(address)
}

/// The thunk for a return address, which is not 0.
#[inline(always)]
pub fn thunk_for(address: u64) -> Option<u64> {
    let first = (address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - THUNKS.ilog2())) as usize;
    let index = if SITES.get(first)?.address.load(Relaxed) == address { first } else { search(first, address)? };
    Some(first_thunk() + index as u64 * THUNK_BYTES)
}

#[cold]
#[inline(never)]
fn search(first: usize, address: u64) -> Option<usize> {
    let has_thunk = |index: &usize| !index.is_multiple_of((THUNK_PAGE / THUNK_BYTES) as usize);
    (first..first + MOST_PROBES).map(|index| index % THUNKS).filter(has_thunk).find(|index| {
        let Some(site) = SITES.get(*index) else { return false };
        if site.address.load(Relaxed) == 0 && site.address.compare_exchange(0, address, Relaxed, Relaxed).is_ok() {
            let code = code_address(address);
            // SAFETY: the kernel has just read these bytes.
            let next = memory::is_readable(code).then(|| unsafe { (code as *const u64).read_unaligned() });
            site.is_exact.store((next == Some(SIGNAL_RETURN_CODE)).into(), Relaxed);
        }
        site.address.load(Relaxed) == address
    })
}
