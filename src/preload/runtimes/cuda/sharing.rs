//! Gives CUPTI up to a program that turns to it itself, as `torch.profiler` does. CUPTI serves one client only.
//!
//! Programs reach it through `dlsym` too, where no exported function can stand in front. So each function with which a
//! client may begin starts with a jump to here, until the first of them is called.

use super::ffi;
use crate::preload::sync::{Global, Lock};
use crate::preload::{arch, memory};
use core::ffi::{CStr, c_int, c_void};

const ENTRANCES: [(&CStr, Trap); 8] = [
    (c"cuptiSubscribe", trap::<0>),
    (c"cuptiSubscribe_v2", trap::<1>),
    (c"cuptiActivityRegisterCallbacks", trap::<2>),
    (c"cuptiActivityRegisterTimestampCallback", trap::<3>),
    (c"cuptiActivityEnable", trap::<4>),
    (c"cuptiActivitySetAttribute", trap::<5>),
    (c"cuptiProfilerInitialize", trap::<6>),
    (c"cuptiFinalize", trap::<7>),
];

type Trap = unsafe extern "C" fn(usize, usize, usize, usize) -> c_int;

/// Each function's address or 0, and its first bytes while they are replaced.
static SAVED: [Global<(usize, Option<arch::Jump>)>; ENTRANCES.len()] =
    [const { Global::new((0, None)) }; ENTRANCES.len()];
static LOCK: Lock = Lock::new();

pub fn watch(library: *mut c_void) -> Option<()> {
    let mut present = ENTRANCES
        .iter()
        .zip(&SAVED)
        .filter_map(|((name, trap), saved)| Some((ffi::symbol(library, name)?, trap, saved)));
    let watched = present.try_for_each(|(address, trap, saved)| {
        // SAFETY: CUPTI's functions are aligned to more than a jump's length, and no client is in them yet.
        unsafe {
            saved.set((address, Some((address as *const arch::Jump).read())));
            memory::write_code(address, &arch::jump_to(*trap as usize))
        }
    });
    watched.or_else(|| restore().and(None))
}

/// Tells whether there was anything to put back.
fn restore() -> Option<()> {
    let replaced = SAVED.iter().filter_map(|saved| Some((saved, saved.get().0, saved.get().1?)));
    replaced.fold(None, |_, (saved, address, bytes)| {
        saved.set((address, None));
        // SAFETY: these are the function's own bytes.
        unsafe { memory::write_code(address, &bytes) };
        Some(())
    })
}

unsafe extern "C" fn trap<const INDEX: usize>(a: usize, b: usize, c: usize, d: usize) -> c_int {
    let guard = LOCK.lock();
    if restore().is_some() {
        super::give_up(b"the program has turned to CUPTI itself, as torch.profiler does; its later kernels are only in its own profile");
    }
    drop(guard);
    // SAFETY: the function is whole again, and none takes more arguments than these.
    SAVED.get(INDEX).map_or(0, |saved| unsafe { core::mem::transmute::<usize, Trap>(saved.get().0)(a, b, c, d) })
}
