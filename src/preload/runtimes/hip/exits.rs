//! Keeps the SDK's exit handlers out of forked children, where they would wait for threads and kernels that are the
//! parent's. Without rprof the SDK would not be in the program at all.

use crate::preload::lookup::{self, Object};
use crate::preload::objects;
use crate::preload::sync::Global;
use crate::sys::raw;
use core::ffi::c_int;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

type Routine = unsafe extern "C" fn(usize);

/// Each with its argument, and the process that has registered it.
static HANDLERS: [Global<Option<(Routine, usize, u32)>>; 1024] = [const { Global::new(None) }; 1024];

unsafe extern "C" fn run(index: usize) {
    if let Some((routine, argument, _)) = HANDLERS.get(index).and_then(Global::get).filter(|it| it.2 == raw::getpid()) {
        // SAFETY: the SDK has asked for this call.
        unsafe { routine(argument) }
    }
}

unsafe extern "C" fn register(routine: Routine, argument: usize, library: usize) -> c_int {
    static USED: AtomicUsize = AtomicUsize::new(0);
    let index = USED.fetch_add(1, Relaxed);
    let (routine, argument) = HANDLERS.get(index).map_or((routine, argument), |place| {
        place.set(Some((routine, argument, raw::getpid())));
        (run, index)
    });
    // SAFETY: the caller's arguments, or a routine that calls its own.
    lookup::__cxa_atexit::get().map_or(-1, |next| unsafe { next(routine, argument, library) })
}

/// For the handlers that the SDK registers from now on.
pub fn guard(sdk: &Object) {
    for (_, place) in objects::imports(*sdk, b"_").filter(|(name, _)| *name == "__cxa_atexit") {
        // SAFETY: the two functions have one type.
        unsafe { objects::replace(Some(sdk), place.addr(), register as *const () as usize) };
    }
}
