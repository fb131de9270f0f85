//! The thunks through which patched calls return: one for each place that makes such a call, for good.
//!
//! So the way back depends on no state of the call, the stack or the thread. Whatever the program does with its stacks
//! (`longjmp`, `vfork`, coroutines that move or are copied), a return arrives. The thunks' unwind information leads to
//! the table too, so exceptions and cancellation pass through under any unwinder.
//!
//! A thunk takes no stack, but unwinders tell frames apart by the stack. So it unwinds in two steps, by way of a relay
//! that never runs, with the thunk's [`Site`] in a scratch register. Where the caller's stack pointer is X:
//!
//! | Step     | Frame address (CFA) | Stack pointer |
//! |----------|---------------------|---------------|
//! | to relay | X + 1               | X + 3         |
//! | to caller| stack pointer - 1   | less 3        |
//!
//! libgcc needs three different frame addresses, and gets X, X + 1 and X + 2. LLVM's libunwind needs a stack pointer of
//! its own for a frame with a personality routine, which the relay has. The other libunwind takes the frame address for
//! the stack pointer, and so comes back to X too. Below a signal's trampoline, whose context libgcc finds from the frame
//! address, each 3 is a 1. Each rule that leads to the caller names a place in memory, as some unwinders need.

use super::arch;
use crate::preload::memory;
use crate::unwind::arch::{SIGNAL_RETURN_CODE, code_address};
use crate::wire::plan::{THUNK_BYTES, THUNK_PAGE, THUNKS, stands_in};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// A search that goes further finds the table as good as full.
const MOST_PROBES: usize = 512;

const TAKEN: u64 = u64::MAX;

#[repr(C)]
pub struct Site {
    /// 0 while the place is free, and `TAKEN` until it is filled in.
    address: AtomicU64,
    /// This site's own address, plus 1 unless it is for a signal's trampoline. The first site of a page has no thunk,
    /// and holds the relay's address here.
    link: AtomicU64,
}

pub static SITES: [Site; THUNKS] = [const { Site { address: AtomicU64::new(0), link: AtomicU64::new(0) } }; THUNKS];

#[inline(always)]
fn first_thunk() -> u64 {
    arch::rprof_thunks as *const () as u64
}

#[inline(always)]
fn site_at(thunk: u64) -> Option<&'static Site> {
    SITES.get((thunk.wrapping_sub(first_thunk()) / THUNK_BYTES) as usize)
}

#[inline(always)]
pub fn site_of(thunk: u64) -> Option<u64> {
    site_at(thunk).map(|site| site.address.load(Relaxed))
}

/// For rprof's own unwinder: the caller behind a return address.
#[inline(always)]
pub fn real(address: u64) -> u64 {
    site_of(address).filter(|_| stands_in(address)).unwrap_or(address)
}

/// For a call at `place` that an exception is leaving: puts its real return address on the stack again. The other
/// libunwind writes a handler's address to wherever it has read that from, which must not be the table.
pub fn put_back(place: u64) -> Option<()> {
    const PUT_BACK: u64 = 2;
    let slot = Some(place.wrapping_sub(8)).filter(|slot| cfg!(target_arch = "x86_64") && memory::is_readable(*slot))?;
    // SAFETY: the word can be read, and only a stack holds the address of a thunk.
    unsafe {
        let site = site_at(*(slot as *const u64))?;
        site.link.fetch_or(PUT_BACK, Relaxed);
        *(slot as *mut u64) = site.address.load(Relaxed);
    }
    Some(())
}

/// The thunk for a return address, which is not 0.
#[inline(always)]
pub fn thunk_for(address: u64) -> Option<u64> {
    let first = (address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - THUNKS.ilog2())) as usize;
    let index = if SITES.get(first)?.address.load(Acquire) == address { first } else { search(first, address)? };
    Some(first_thunk() + index as u64 * THUNK_BYTES)
}

#[cold]
#[inline(never)]
fn search(first: usize, address: u64) -> Option<usize> {
    const IN_PAGE: usize = (THUNK_PAGE / THUNK_BYTES) as usize;
    let has_thunk = |index: &usize| !index.is_multiple_of(IN_PAGE);
    (first..first + MOST_PROBES).map(|index| index % THUNKS).filter(has_thunk).find(|index| {
        let Some(site) = SITES.get(*index) else { return false };
        if site.address.load(Relaxed) == 0 && site.address.compare_exchange(0, TAKEN, Relaxed, Relaxed).is_ok() {
            let code = code_address(address);
            // SAFETY: the kernel has just read these bytes.
            let next = memory::is_readable(code).then(|| unsafe { (code as *const u64).read_unaligned() });
            site.link.store((&raw const *site).addr() as u64 + u64::from(next != Some(SIGNAL_RETURN_CODE)), Relaxed);
            let relay = arch::rprof_relay as *const () as u64;
            SITES.get(index / IN_PAGE * IN_PAGE).inspect(|first| first.link.store(relay, Relaxed));
            // Release: a thread that finds the address may unwind through the thunk.
            site.address.store(address, Release);
        }
        site.address.load(Acquire) == address
    })
}
