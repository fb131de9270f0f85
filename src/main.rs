//! The `rprof` command.
//!
//! It has C's `main`, not Rust's, which would ignore `SIGPIPE` and fill closed standard streams: the profiled
//! command must inherit both as they were.

#![no_main]

#[allow(unsafe_code)]
#[unsafe(no_mangle)]
extern "C" fn main() -> std::ffi::c_int {
    rprof::cli::main().into()
}
