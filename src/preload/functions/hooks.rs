//! The functions that patching must stand in front of: the hooks of `-finstrument-functions`, `longjmp` and `backtrace`.
//!
//! `rprof run` strikes their section's symbols from the library unless it patches functions.

use super::{arch, calls};
use crate::preload::arch::pass_on_unless;
use crate::preload::hooks::seccomp;
use crate::preload::memory::Scratch;
use crate::preload::{environment, lookup, modules};
use crate::wire::Source;
use core::ffi::{c_char, c_int};
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

macro_rules! instrumentation {
    ($($name:ident => $record:path),*) => {$(
        #[unsafe(no_mangle)]
        #[unsafe(link_section = "rprof_functions")]
        unsafe extern "C" fn $name(function: u64, caller: u64) {
            if environment::wants(Source::Functions) {
                modules::stub_of(function).map($record);
            }
            // SAFETY: the caller's arguments.
            lookup::$name::get().inspect(|next| unsafe { next(function, super::returns::real(caller)) });
        }
    )*};
}

instrumentation!(__cyg_profile_func_enter => calls::enter_inlined, __cyg_profile_func_exit => calls::leave_inlined);

macro_rules! jumps {
    ($($name:ident),*) => {$(
        #[unsafe(no_mangle)]
        #[unsafe(link_section = "rprof_functions")]
        unsafe extern "C" fn $name(buffer: *const u64, value: c_int) -> ! {
            // SAFETY: the caller's arguments.
            unsafe {
                if environment::wants(Source::Functions) {
                    jump_target(buffer).map(calls::jump);
                }
                lookup::$name::get().inspect(|next| next(buffer, value));
                libc::abort()
            }
        }
    )*};
}

jumps!(longjmp, _longjmp, siglongjmp, __longjmp_chk);

/// glibc scrambles the stack pointer in a `jmp_buf` with a secret, which a buffer with a known one gives away.
unsafe fn jump_target(buffer: *const u64) -> Option<u64> {
    let (mut known, (word, rotation)) = ([0; 64], arch::SP_IN_JUMP_BUFFER);
    // SAFETY: `known` is larger than a `jmp_buf`, and nothing jumps to it. `buffer` is one too.
    let (sp, theirs) = unsafe { (arch::set_jump(lookup::_setjmp::get()?, &mut known), *buffer.add(word)) };
    Some((theirs ^ known.get(word)?).rotate_right(rotation) ^ sp)
}

/// The real `backtrace`, in a run that patches nothing.
static PLAIN_BACKTRACE: AtomicUsize = AtomicUsize::new(0);

pub fn stand_aside() {
    PLAIN_BACKTRACE.store(lookup::backtrace::ADDRESS.load(Relaxed), Relaxed);
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "rprof_functions")]
#[unsafe(naked)]
unsafe extern "C" fn backtrace() {
    pass_on_unless!(0, 0, PLAIN_BACKTRACE, backtrace_without_thunks)
}

/// To an unwinder each thunk is two frames, and this function one.
unsafe extern "C" fn backtrace_without_thunks(buffer: *mut *const c_char, size: c_int) -> c_int {
    unsafe extern "C" {
        static __ehdr_start: c_char;
        static _etext: c_char;
    }
    let (Some(next), Ok(wanted @ 1..)) = (lookup::backtrace::get(), usize::try_from(size)) else { return 0 };
    let mut small = [0; 392];
    let room = (3 * wanted + 8).min(if seccomp::is_confined() { small.len() } else { c_int::MAX as usize });
    let mut scratch = Scratch::new(&mut small, 8 * room);
    // SAFETY: each buffer comes with its size.
    unsafe {
        let Some((all, _)) = scratch.as_mut().and_then(|it| it.split(room)) else { return next(buffer, size) };
        let (found, ours) =
            (next(all.as_mut_ptr(), room as c_int) as usize, &raw const __ehdr_start..&raw const _etext);
        let kept = all.iter().take(found).filter(|address| !ours.contains(address));
        kept.zip(0..wanted).map(|(address, index)| buffer.add(index).write(*address)).count() as c_int
    }
}
