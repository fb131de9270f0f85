//! Keeps an alternate signal stack with room for a sample under every thread, whose own stack may have none.
//!
//! Ours stands in while the program has none, or one too small for its handler and a sample on top.

use super::{fail, signals};
use crate::preload::lookup;
use crate::preload::thread::{self, ALTSTACK_BYTES, Slot};
use crate::syscall;
use core::ffi::c_int;
use libc::{SS_DISABLE, SS_ONSTACK, stack_t};

const NONE: stack_t = stack_t { ss_sp: core::ptr::null_mut(), ss_flags: SS_DISABLE, ss_size: 0 };
/// Marks our stacks, those inherited through a fork too.
const OUR_SIZE: usize = ALTSTACK_BYTES - 48;

fn exchange(new: Option<&stack_t>) -> Result<stack_t, c_int> {
    let mut old = NONE;
    // SAFETY: the kernel reads one description and writes another.
    unsafe { syscall!(SYS_sigaltstack, new.map_or(core::ptr::null(), |new| new), &raw mut old) }.map(|_| old)
}

fn ours(slot: &Slot) -> stack_t {
    stack_t { ss_sp: slot.altstack() as _, ss_flags: 0, ss_size: OUR_SIZE }
}

fn has_room(stack: &stack_t) -> bool {
    const AT_MINSIGSTKSZ: u64 = 51;
    // SAFETY: reads the auxiliary vector. Older kernels lack the entry; their largest frame is under 4 KiB.
    let frame = (unsafe { libc::getauxval(AT_MINSIGSTKSZ) } as usize).max(4096);
    stack.ss_flags & SS_DISABLE == 0 && stack.ss_size >= 2 * frame + 8192
}

pub fn install(slot: &Slot) {
    match exchange(Some(&ours(slot))) {
        Ok(old) if old.ss_size == OUR_SIZE => {}
        Ok(old) if old.ss_size > 0 && has_room(&old) => _ = exchange(Some(&old)),
        Ok(old) => thread::local().believed_altstack.set(old),
        Err(_) => {}
    }
}

pub fn remove(slot: &Slot) {
    if let Ok(old) = exchange(Some(&NONE)) {
        let theirs = if old.ss_sp == ours(slot).ss_sp { thread::local().believed_altstack.get() } else { old };
        if theirs.ss_size > 0 {
            let _ = exchange(Some(&theirs));
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sigaltstack(new: *const stack_t, old: *mut stack_t) -> c_int {
    let Some(next) = lookup::sigaltstack::get() else { return fail(libc::ENOSYS) };
    let (believed, mut previous) = (&thread::local().believed_altstack, NONE);
    let was_believed = believed.get();
    // SAFETY: the pointers are the caller's, and may be the same.
    let stand_in = unsafe { new.as_ref() }.copied().filter(|new| !has_room(new)).zip(thread::local().slot());
    // libc judges the program's own request first, so errors are the same as ever. No sample may land meanwhile.
    let blocked = stand_in.is_some() && signals::block();
    // SAFETY: the caller's pointer.
    let result = unsafe { next(new, &raw mut previous) };
    if let Some((wanted, slot)) = stand_in.filter(|_| result == 0) {
        believed.set(if wanted.ss_flags & SS_DISABLE == 0 { wanted } else { NONE });
        let _ = exchange(Some(&stack_t { ss_flags: wanted.ss_flags & !(SS_DISABLE | SS_ONSTACK), ..ours(slot) }));
    }
    if blocked {
        signals::unblock();
    }
    // SAFETY: the caller's pointer.
    if let Some(old) = unsafe { old.as_mut() }.filter(|_| result == 0) {
        *old = match (previous.ss_size, was_believed.ss_size) {
            (OUR_SIZE, 0) => NONE,
            (OUR_SIZE, _) => stack_t { ss_flags: previous.ss_flags, ..was_believed },
            _ => previous,
        };
    }
    result
}
