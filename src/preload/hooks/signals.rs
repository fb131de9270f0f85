//! Shares our signal with the program, which sees its own handler and masks for it.
//!
//! While the program has no use for the signal, it only believes that it has blocked it: a sample left
//! pending would interrupt `ppoll` or be taken by `sigwait`. Once it sets a handler, or someone else sends
//! the signal, masks are real, and a thread's timer rests while it is blocked there.

use super::{fail, seccomp};
use crate::preload::sync::Global;
use crate::preload::timer::SignalInfo;
use crate::preload::{arch, handler, lookup, process, thread};
use crate::sys::raw;
use crate::syscall;
use core::ffi::c_int;
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use libc::{SIG_BLOCK, SIG_DFL, SIG_IGN, SIG_SETMASK, SIG_UNBLOCK, sigset_t};

/// Ignored by default, so that a reset handler or an exec cannot kill the target.
pub const SIGNAL: c_int = libc::SIGURG;
const OURS: u64 = bit(SIGNAL);
/// The kernel, or glibc, quietly leaves these out of every mask.
const NEVER_BLOCKED: u64 = bit(libc::SIGKILL) | bit(libc::SIGSTOP) | bit(32) | bit(33);

static INSTALLED: AtomicBool = AtomicBool::new(false);
static PROGRAM_USES_IT: AtomicBool = AtomicBool::new(false);
static PROGRAM_ACTION: Global<Action> = Global::new(Action { handler: SIG_DFL, flags: 0, restorer: 0, mask: 0 });
/// The signals whose handlers, as the program believes, run with ours blocked.
static BELIEVED_TO_BLOCK: AtomicU64 = AtomicU64::new(0);

/// The kernel's `struct sigaction`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Action {
    handler: usize,
    flags: u64,
    restorer: usize,
    mask: u64,
}

const fn bit(signal: c_int) -> u64 {
    1 << (signal.wrapping_sub(1) & 63)
}

/// The part of a set that the kernel uses.
fn word(set: &mut sigset_t) -> &mut u64 {
    // SAFETY: a set is an array of words.
    unsafe { &mut *(&raw mut *set).cast() }
}

/// Changes the real mask, and returns what it was.
fn change_real_mask(how: c_int, set: u64) -> u64 {
    let mut old = 0;
    // SAFETY: the kernel reads one word and writes another.
    let _ = unsafe { syscall!(SYS_rt_sigprocmask, how, &raw const set, &raw mut old, 8) };
    old
}

/// Really blocks our signal, and tells whether that changed anything.
pub fn block() -> bool {
    !seccomp::is_confined() && change_real_mask(SIG_BLOCK, OURS) & OURS == 0
}

pub fn unblock() {
    change_real_mask(SIG_UNBLOCK, OURS);
}

/// The mask as the program sees it. A belief lapses when a jump or a handler's return has put an older mask back.
fn believed(real: u64) -> u64 {
    let belief = thread::local().believed_mask.get();
    if belief & !(OURS | NEVER_BLOCKED) & !real == 0 { real | belief & OURS } else { real }
}

fn believe(mask: u64) {
    thread::local().believed_mask.set(if mask & OURS == 0 { 0 } else { mask });
}

fn pause() {
    thread::local().slot().inspect(|slot| slot.timer.pause());
}

/// Runs `start` with the mask that the program believes it has, since a new program inherits it.
pub fn with_believed_mask<T>(start: impl FnOnce() -> T) -> T {
    let differs = thread::local().believed_mask.get() != 0 && !seccomp::is_confined();
    let blocked = differs && believed(change_real_mask(SIG_BLOCK, 0)) & OURS != 0 && block();
    let result = start();
    if blocked {
        unblock();
    }
    result
}

/// Lets our signal into a thread that is beginning, and tells whether it can get in.
pub fn accept_in_thread() -> bool {
    let real = change_real_mask(SIG_BLOCK, 0);
    if real & OURS != 0 && !PROGRAM_USES_IT.load(Relaxed) {
        believe(real);
        unblock();
        return !PROGRAM_USES_IT.load(Relaxed);
    }
    real & OURS == 0
}

pub fn install() {
    // SAFETY: the kernel writes one action, and no other thread exists yet.
    let _ = unsafe { syscall!(SYS_rt_sigaction, SIGNAL, 0, PROGRAM_ACTION.0.as_ptr(), 8) };
    set_program_action(PROGRAM_ACTION.get());
    INSTALLED.store(true, Relaxed);
}

/// Installs our handler by system call, so that a sanitizer does not defer it, to restart calls as theirs would.
fn set_program_action(theirs: Action) {
    let handles = theirs.handler > SIG_IGN;
    PROGRAM_ACTION.set(theirs);
    PROGRAM_USES_IT.fetch_or(handles, Relaxed);
    let restart = if handles { theirs.flags } else { !0 } & libc::SA_RESTART as u64;
    let (flags, restorer) = arch::restorer();
    let flags = flags | restart | (libc::SA_SIGINFO | libc::SA_ONSTACK) as u64;
    let ours = Action { handler: handler::on_signal as *const () as usize, flags, restorer, mask: !0 };
    // SAFETY: the kernel reads one action.
    let _ = unsafe { syscall!(SYS_rt_sigaction, SIGNAL, &raw const ours, 0, 8) };
}

/// In a handler: if the signal now matters and this thread believes it blocked, makes that true from the return on.
pub fn settle_mask(context: &mut libc::ucontext_t) -> bool {
    let mask = word(&mut context.uc_sigmask);
    let block = PROGRAM_USES_IT.load(Relaxed) && believed(*mask) & OURS != 0 && *mask & OURS == 0;
    if block {
        pause();
        believe(0);
        *mask |= OURS;
    }
    block
}

/// Gives the program a signal that is not a sample.
#[inline(never)]
pub fn forward(info: &mut SignalInfo, context: &mut libc::ucontext_t) {
    PROGRAM_USES_IT.store(true, Relaxed);
    let action = PROGRAM_ACTION.get();
    if settle_mask(context) {
        let pid = raw::getpid();
        // SAFETY: the signal goes back to where it was sent, to wait there. Only the first thread may keep its sender.
        let _ = unsafe {
            match info.code {
                libc::SI_TKILL => syscall!(SYS_rt_tgsigqueueinfo, pid, raw::gettid(), SIGNAL, &raw const *info),
                _ => syscall!(SYS_rt_sigqueueinfo, pid, SIGNAL, &raw const *info)
                    .or_else(|_| syscall!(SYS_kill, pid, SIGNAL)),
            }
        };
    } else if action.handler > SIG_IGN {
        let has = |flag: c_int| action.flags & u64::from(flag as u32) != 0;
        if has(libc::SA_RESETHAND) {
            PROGRAM_ACTION.set(Action { handler: SIG_DFL, ..action });
        }
        let own = if has(libc::SA_NODEFER) { 0 } else { OURS };
        change_real_mask(SIG_SETMASK, *word(&mut context.uc_sigmask) | action.mask | own);
        type Handler = extern "C" fn(c_int, &mut SignalInfo, &mut libc::ucontext_t);
        // SAFETY: the program gave this address as a handler; one that takes fewer arguments ignores the rest.
        unsafe { core::mem::transmute::<usize, Handler>(action.handler)(SIGNAL, info, context) };
    }
}

type MaskFunction = unsafe extern "C" fn(c_int, *const sigset_t, *mut sigset_t) -> c_int;

unsafe fn change_mask(next: MaskFunction, how: c_int, set: *const sigset_t, old: *mut sigset_t) -> c_int {
    // SAFETY: the pointers are the caller's, and may be the same.
    unsafe {
        if !INSTALLED.load(Relaxed) {
            return next(how, set, old);
        }
        let (honest, mut passed) = (PROGRAM_USES_IT.load(Relaxed), core::mem::zeroed());
        let asked = set.cast::<u64>().as_ref().copied();
        *word(&mut passed) = asked.unwrap_or(0);
        match *word(&mut passed) & OURS != 0 && how != SIG_UNBLOCK {
            true if honest => pause(),
            true => *word(&mut passed) &= !OURS,
            false => {}
        }
        let mut previous = core::mem::zeroed();
        let result = next(how, asked.map_or(core::ptr::null(), |_| &raw const passed), &raw mut previous);
        if result != 0 {
            return result;
        }
        let before = believed(*word(&mut previous));
        let after = match (asked, how) {
            (Some(set), SIG_BLOCK) => before | set,
            (Some(set), SIG_UNBLOCK) => before & !set,
            (Some(set), _) => set,
            (None, _) => before,
        };
        believe(if honest { 0 } else { after });
        if after & OURS == 0 {
            thread::local().slot().inspect(|slot| slot.timer.resume());
        } else if honest && before != *word(&mut previous) {
            pause();
            block();
        }
        if let Some(old) = old.cast::<u64>().as_mut() {
            *old = before;
        }
        0
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sigprocmask(how: c_int, set: *const sigset_t, old: *mut sigset_t) -> c_int {
    // SAFETY: the caller's arguments.
    lookup::sigprocmask::get().map_or_else(|| fail(libc::ENOSYS), |next| unsafe { change_mask(next, how, set, old) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_sigmask(how: c_int, set: *const sigset_t, old: *mut sigset_t) -> c_int {
    if lookup::pthread_sigmask::get().is_none() {
        lookup::resolve();
    }
    // SAFETY: the caller's arguments.
    lookup::pthread_sigmask::get().map_or(libc::ENOSYS, |next| unsafe { change_mask(next, how, set, old) })
}

/// Replaces the program's action for our signal. A `vfork` child shares its parent's variables, and leaves them be.
fn exchange(new: Option<Action>) -> Action {
    let old = PROGRAM_ACTION.get();
    if let Some(new) =
        new.filter(|_| process::current().is_none() || seccomp::is_confined() || process::own().is_some())
    {
        set_program_action(new);
    }
    old
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sigaction(signal: c_int, new: *const libc::sigaction, old: *mut libc::sigaction) -> c_int {
    let Some(next) = lookup::sigaction::get() else { return fail(libc::ENOSYS) };
    // SAFETY: the pointers are the caller's, and may be the same.
    unsafe {
        if !INSTALLED.load(Relaxed) {
            return next(signal, new, old);
        }
        let mut new = new.as_ref().copied();
        if signal == SIGNAL {
            let previous = exchange(new.map(|mut new| Action {
                handler: new.sa_sigaction,
                flags: (new.sa_flags as u32).into(),
                restorer: 0,
                mask: *word(&mut new.sa_mask),
            }));
            if let Some(old) = old.as_mut() {
                *old = libc::sigaction {
                    sa_sigaction: previous.handler,
                    sa_flags: previous.flags as c_int,
                    ..core::mem::zeroed()
                };
                *word(&mut old.sa_mask) = previous.mask;
            }
            return 0;
        }
        // Our signal stays out of the handler's mask, so that time in the handler is sampled there.
        let hide = new.as_mut().map(|new| *word(&mut new.sa_mask) & OURS != 0 && !PROGRAM_USES_IT.load(Relaxed));
        if let Some(new) = new.as_mut().filter(|_| hide == Some(true)) {
            *word(&mut new.sa_mask) &= !OURS;
        }
        let result = next(signal, new.as_ref().map_or(core::ptr::null(), |new| new), old);
        if result == 0 {
            let hidden = match hide {
                Some(true) => BELIEVED_TO_BLOCK.fetch_or(bit(signal), Relaxed),
                Some(false) => BELIEVED_TO_BLOCK.fetch_and(!bit(signal), Relaxed),
                None => BELIEVED_TO_BLOCK.load(Relaxed),
            };
            if let Some(old) = old.as_mut().filter(|_| hidden & bit(signal) != 0) {
                *word(&mut old.sa_mask) |= OURS;
            }
        }
        result
    }
}

macro_rules! signal_hooks {
    ($($name:ident => $next:ident, $flags:expr;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(signal: c_int, handler: usize) -> usize {
            if signal == SIGNAL && handler != libc::SIG_ERR && INSTALLED.load(Relaxed) {
                return exchange(Some(Action { handler, flags: ($flags as u32).into(), restorer: 0, mask: 0 })).handler;
            }
            BELIEVED_TO_BLOCK.fetch_and(!bit(signal), Relaxed);
            // SAFETY: the caller's arguments.
            lookup::$next::get().map_or(libc::SIG_ERR, |next| unsafe { next(signal, handler) })
        }
    )*};
}

signal_hooks! {
    signal => signal, libc::SA_RESTART;
    bsd_signal => signal, libc::SA_RESTART;
    sysv_signal => __sysv_signal, libc::SA_RESETHAND | libc::SA_NODEFER;
    __sysv_signal => __sysv_signal, libc::SA_RESETHAND | libc::SA_NODEFER;
}
