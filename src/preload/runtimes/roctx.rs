//! ROCTx, from either of AMD's libraries: its functions are defined here, ahead of theirs.

use super::{bytes, nvtx};
use crate::preload::{lookup, ranges, regions, window};
use core::ffi::{c_char, c_int};

/// Defines functions that run their bodies if regions are wanted, and otherwise pass the call on.
macro_rules! take_over {
    ($(fn $name:ident($($argument:ident: $kind:ty),*) -> $result:ty $body:block)*) => {$(
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe)]
        unsafe extern "C" fn $name($($argument: $kind),*) -> $result {
            if regions::are_wanted() {
                // SAFETY: a text is null or a C string.
                return unsafe { $body };
            }
            // AMD's library may have been loaded since the last look.
            let next = lookup::$name::get().or_else(|| { lookup::resolve(); lookup::$name::get() });
            // SAFETY: the caller's arguments.
            next.map_or(Default::default(), |next| unsafe { next($($argument),*) })
        }
    )*};
}

take_over! {
    fn roctxMarkA(name: *const c_char) -> () { regions::mark(bytes(name).into()) }
    fn roctxRangePushA(name: *const c_char) -> c_int { nvtx::push_text(name) }
    fn roctxRangePop() -> c_int { nvtx::pop() }
    fn roctxRangeStartA(name: *const c_char) -> u64 { regions::start(bytes(name).into()) }
    fn roctxRangeStop(range: u64) -> () { ranges::stop(range) }
    // The window is the whole process's, whichever thread is named.
    fn roctxProfilerPause(thread: u64) -> c_int { window::switch(true); 0 }
    fn roctxProfilerResume(thread: u64) -> c_int { window::switch(false); 0 }
}
