//! Lets the collector live when a file that it has mapped is cut short, as `cp` and `>` do.

#![allow(unsafe_code)]

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use std::ffi::{c_int, c_void};

/// From now on, a page that its file no longer has reads as zeros.
pub fn survive() {
    static ONCE: std::sync::Once = std::sync::Once::new();
    ONCE.call_once(|| {
        let action = SigAction::new(SigHandler::SigAction(replace_page), SaFlags::empty(), SigSet::empty());
        // SAFETY: the handler makes only system calls.
        unsafe { sigaction(Signal::SIGBUS, &action) }.expect("SIGBUS can be handled");
    });
}

extern "C" fn replace_page(_: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes a valid description, and the page replaced is one that cannot be read any more.
    unsafe {
        let page = (*info).si_addr().map_addr(|address| address & !(libc::getauxval(libc::AT_PAGESZ) as usize - 1));
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
        if (*info).si_code != libc::BUS_ADRERR || libc::mmap(page, 1, libc::PROT_READ, flags, -1, 0) != page {
            libc::signal(libc::SIGBUS, libc::SIG_DFL);
        }
    }
}
