//! The libc functions that the library stands in front of. Each behaves, for the program, as libc's does.
//!
//! A hook holds nothing that needs dropping while it calls on, so exceptions and cancellation pass through.

pub mod altstack;
mod exec;
pub mod lifetime;
pub mod seccomp;
pub mod signals;

use core::ffi::c_int;

/// Sets `errno` and gives the value with which libc functions fail.
pub fn fail(error: c_int) -> c_int {
    // SAFETY: `errno` is the calling thread's.
    unsafe { *libc::__errno_location() = error };
    -1
}
