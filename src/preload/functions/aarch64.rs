//! The way into and out of a patched function on aarch64. `x86_64.rs` describes each item.
//!
//! A write to a vector register clears the rest of its SVE register, so those are saved whole where they exist.

use super::{calls, returns};
use crate::wire::plan::{MARK, THUNK_BYTES, THUNK_PAGE, THUNKS};
use core::arch::{asm, global_asm};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub const REACH: usize = 1 << 27;
pub const SP_IN_JUMP_BUFFER: (usize, u32) = (13, 0);

static HAS_SVE: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    pub fn rprof_enter();
    pub fn rprof_thunks();
    pub fn rprof_relay();
}

/// In a thunk's frame the link register points into the thunk. The callee may have signed it, in the top bits.
macro_rules! site {
    () => {
        "0x8e, 0, 0x0e, 0xf0, 0xff, 0xff, 0xff, 0xff, 0xff, 0, 0, 0x1a, 0x12, 0x0b, 0, 0xf0, 0x1a, 0x06, 0x22"
    };
}

global_asm!(
    ".arch_extension sve",
    ".macro rprof_registers pair, one",
    "\\pair x0, x1, [x29, 16]", "\\pair x2, x3, [x29, 32]", "\\pair x4, x5, [x29, 48]", "\\pair x6, x7, [x29, 64]",
    "\\pair x8, x9, [x29, 80]", "\\pair x10, x11, [x29, 96]", "\\pair x12, x13, [x29, 112]",
    "\\pair x14, x15, [x29, 128]", "\\pair x17, x18, [x29, 144]",
    "cbnz w16, 2f",
    ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
    "\\one q\\n, [sp, 16 * \\n]", ".endr", "b 3f", "2:",
    ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15", "\\one p\\n, [sp, \\n, mul vl]", ".endr",
    ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
    "\\one z\\n, [sp, 2 + \\n, mul vl]", ".endr", "3:",
    ".endm",
    ".macro rprof_has_sve", "adrp x16, {has_sve}", "ldrb w16, [x16, :lo12:{has_sve}]", ".endm",
    ".macro rprof_save",
    "stp x29, x30, [sp, -160]!", ".cfi_def_cfa_offset 160", ".cfi_offset x29, -160", ".cfi_offset x30, -152",
    "mov x29, sp", ".cfi_def_cfa_register x29",
    "rprof_has_sve", "sub sp, sp, 512", "cbz w16, 1f", "addvl sp, x29, -17", "addvl sp, sp, -17", "1:",
    "rprof_registers stp, str",
    ".endm",
    ".macro rprof_restore",
    "rprof_has_sve", "rprof_registers ldp, ldr", "mov sp, x29", "ldp x29, x30, [sp], 160",
    ".cfi_def_cfa sp, 0", ".cfi_restore x29", ".cfi_restore x30",
    ".endm",

    // A stub jumps here, with the address at which it goes on in x17.
    ".text", ".balign 64", ".globl rprof_enter", ".hidden rprof_enter", "rprof_enter:", ".cfi_startproc",
    "rprof_save",
    "mov x0, x17", "mov x1, x30", "add x2, x29, 160", "bl {enter}", "cbz x0, 4f", "str x0, [x29, 8]", "4:",
    "rprof_restore", "br x17", ".cfi_endproc",

    ".balign 64", "rprof_leave:", ".cfi_startproc",
    "rprof_save",
    "mov x0, x30", "add x1, x29, 160", "bl {leave}", "str x0, [x29, 8]",
    "rprof_restore", "ret", ".cfi_endproc",

    ".balign {page}", ".globl rprof_thunks", ".hidden rprof_thunks", "rprof_thunks:", ".Lthunks:",
    ".cfi_startproc", ".cfi_escape 0x0f, 2, 0x8f, 1",
    concat!(".cfi_escape 0x16, 31, 29, 0x8f, 1, ", site!(), ", 0x23, 8, 0x06, 0x31, 0x1a, 0x31, 0x24, 0x22"),
    ".cfi_escape 0x10, 30, 17, 0x8e, 0, 0x0e, 0, 0xf0, 0xff, 0xff, 0xff, 0xff, 0, 0, 0x1a, 0x12, 0x06, 0x22, 0x23, 8",
    concat!(".cfi_escape 0x10, 17, 21, ", site!(), ", 0x23, 8"),
    ".rept {pages}", ".quad {sites} - .Lthunks, {mark}", ".rept {each}", "bl rprof_leave", ".zero 12", ".endr", ".endr",
    ".cfi_endproc",

    ".cfi_startproc", ".cfi_personality 0x1b, {unwind}", ".cfi_escape 0x0f, 2, 0x8f, 0x7f",
    ".cfi_escape 0x16, 31, 9, 0x8f, 0x7f, 0x81, 0, 0x31, 0x1a, 0x31, 0x24, 0x1c",
    ".cfi_escape 0x10, 30, 5, 0x81, 0, 0x09, 0xfe, 0x1a",
    ".zero 4", ".globl rprof_relay", ".hidden rprof_relay", "rprof_relay:", ".zero 12", ".cfi_endproc",
    enter = sym calls::enter, leave = sym calls::leave, unwind = sym calls::unwind, sites = sym returns::SITES,
    mark = const MARK, page = const THUNK_PAGE, pages = const THUNKS as u64 * THUNK_BYTES / THUNK_PAGE,
    each = const THUNK_PAGE / THUNK_BYTES - 1, has_sve = sym HAS_SVE,
);

pub fn prepare() -> bool {
    const HWCAP_SVE: u64 = 1 << 22;
    // SAFETY: reads the auxiliary vector.
    HAS_SVE.store(unsafe { libc::getauxval(libc::AT_HWCAP) } & HWCAP_SVE != 0, Relaxed);
    true
}

/// The thunks' rules read only ordinary registers here, which every version knows.
pub fn has_old_unwinder() -> bool {
    false
}

pub fn jump(from: usize, to: usize) -> [u8; 4] {
    lengthen(0x1400_0000, to.wrapping_sub(from) as u64).to_le_bytes()
}

pub fn lengthen(field: u32, distance: u64) -> u32 {
    const WORDS: u32 = 0x03ff_ffff;
    field & !WORDS | field.wrapping_add((distance >> 2) as u32) & WORDS
}

pub unsafe fn set_jump(function: unsafe extern "C" fn(*mut u64) -> i32, buffer: &mut [u64; 64]) -> u64 {
    let sp: u64;
    // SAFETY: an ordinary call.
    unsafe {
        asm!("blr {}", "mov x0, sp", in(reg) function, inout("x0") buffer.as_mut_ptr() as u64 => sp, clobber_abi("C"))
    };
    sp
}
