//! Notices when the program restricts its own system calls, so that none of ours gets it killed.
//!
//! A confined process is still sampled, since the handler needs no call, but is not followed further.

use super::fail;
use crate::preload::arch::pass_on_unless;
use crate::preload::{lookup, process, thread};
use crate::sys::seccomp::{allows, is_harmless};
use core::ffi::{c_int, c_long};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use libc::*;

static CONFINED: AtomicBool = AtomicBool::new(false);

/// Every call that the library makes.
#[rustfmt::skip]
const OUR_CALLS: &[c_long] = &[
    SYS_clock_gettime, SYS_close, SYS_connect, SYS_faccessat, SYS_fcntl, SYS_ftruncate, SYS_geteuid, SYS_getpid,
    SYS_getppid, SYS_getrusage, SYS_getsockopt, SYS_gettid, SYS_madvise, SYS_memfd_create, SYS_mmap, SYS_mremap,
    SYS_munmap, SYS_nanosleep, SYS_newfstatat, SYS_openat, SYS_perf_event_open, SYS_ppoll, SYS_prctl, SYS_pread64,
    SYS_prlimit64, SYS_rt_sigaction, SYS_sendmsg, SYS_sigaltstack, SYS_socket, SYS_timer_create, SYS_timer_delete,
    SYS_timer_settime, SYS_mprotect,
];

pub fn is_confined() -> bool {
    CONFINED.load(Relaxed)
}

/// Called before `prctl(option, mode, filter)`, or its equivalent.
#[inline(never)]
unsafe fn prepare(option: c_int, mode: usize, filter: usize) {
    let (harmless, can_sample) = match (option, mode as u32) {
        (PR_SET_SECCOMP, SECCOMP_MODE_FILTER) => {
            // SAFETY: the caller's filter. A null one only asks whether filters are supported.
            let Some(program) = (unsafe { (filter as *const sock_fprog).as_ref() }).filter(|it| !it.filter.is_null())
            else {
                return;
            };
            // SAFETY: likewise.
            let filter = unsafe { core::slice::from_raw_parts(program.filter, program.len.into()) };
            // A failure of rt_sigprocmask could be taken for a readable page.
            let harmless = OUR_CALLS.iter().all(|call| is_harmless(filter, *call as u32));
            (harmless && allows(filter, SYS_rt_sigprocmask as u32), allows(filter, SYS_rt_sigreturn as u32))
        }
        // Both take away the cycle counter, which the vDSO's clock reads.
        (PR_SET_SECCOMP, SECCOMP_MODE_STRICT) => (false, false),
        (PR_SET_TSC, mode) if mode == PR_TSC_SIGSEGV as u32 => (false, false),
        _ => return,
    };
    // A perf event's first period is short, and could not be put right any more.
    if !harmless && let Some(slot) = thread::local().slot().filter(|_| !is_confined()) {
        slot.timer.stop_perf();
    }
    if !can_sample
        && let Some(process) = process::own()
        && let Some(guard) = process.lock.lock()
    {
        thread::running(process, &guard).for_each(|(slot, _)| slot.timer.pause());
    }
    CONFINED.fetch_or(!(harmless && can_sample), Relaxed);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn prctl(option: c_int, a: usize, b: usize, c: usize, d: usize) -> c_int {
    let Some(next) = lookup::prctl::get() else { return fail(ENOSYS) };
    // SAFETY: the caller's arguments.
    unsafe {
        if matches!(option, PR_SET_SECCOMP | PR_SET_TSC) {
            prepare(option, a, b);
        }
        next(option, a, b, c, d)
    }
}

/// libseccomp goes through here. Any other call is passed on by a jump, as `clone` must find no frame of ours.
#[unsafe(no_mangle)]
#[unsafe(naked)]
unsafe extern "C" fn syscall() {
    pass_on_unless!(SYS_seccomp, SYS_prctl, lookup::syscall::ADDRESS, watched_syscall)
}

unsafe extern "C" fn watched_syscall(
    number: c_long,
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
) -> c_long {
    let Some(next) = lookup::syscall::get() else { return fail(ENOSYS).into() };
    // SAFETY: the caller's arguments.
    unsafe {
        match (number, a as u32, b) {
            (libc::SYS_prctl, ..) => prepare(a as c_int, b, c),
            // With flags, libseccomp's call for strict mode is meant to fail.
            (libc::SYS_seccomp, SECCOMP_SET_MODE_STRICT, 0) => prepare(PR_SET_SECCOMP, SECCOMP_MODE_STRICT as usize, 0),
            (libc::SYS_seccomp, SECCOMP_SET_MODE_FILTER, _) => prepare(PR_SET_SECCOMP, SECCOMP_MODE_FILTER as usize, c),
            _ => {}
        }
        next(number, a, b, c, d, e, f)
    }
}
