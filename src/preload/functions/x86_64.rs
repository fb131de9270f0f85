//! The way into and out of a patched function on x86-64.
//!
//! A caller that knows its callee (`-fipa-ra`) may keep anything in any register, so all are saved. The library is
//! built without AVX and x87 code, which leaves the upper parts of vectors, the masks and long doubles as they are.
//! Calls and returns stay paired, so the processor predicts each return.

use super::{calls, returns};
use crate::preload::lookup;
use crate::wire::plan::{MARK, THUNK_BYTES, THUNK_PAGE, THUNKS};
use core::arch::{asm, global_asm};

/// How far a jump goes.
pub const REACH: usize = 1 << 31;
/// The word of a `jmp_buf` that holds the stack pointer, and by how many bits it is turned.
pub const SP_IN_JUMP_BUFFER: (usize, u32) = (6, 17);

unsafe extern "C" {
    pub fn rprof_enter();
    pub fn rprof_thunks();
    pub fn rprof_relay();
}

/// A DWARF expression for the thunk's entry in the table: `(rip & -16) + *(rip & -4096)`.
macro_rules! site {
    () => {
        "0x80, 0, 0x09, 0xf0, 0x1a, 0x12, 0x0b, 0, 0xf0, 0x1a, 0x06, 0x22"
    };
}

/// For the caller's stack pointer: `rsp`, and 8 more at the offsets 0 and 13, where the return address is on the stack.
macro_rules! caller_sp {
    () => {
        "0x77, 0, 0x0a, 0x01, 0x20, 0x80, 0, 0x3f, 0x1a, 0x25, 0x31, 0x1a, 0x33, 0x24, 0x22"
    };
}

global_asm!(
    // The caller may have left the stack unaligned, for a callee that it knows not to mind.
    ".macro rprof_save",
    "push rbp", ".cfi_adjust_cfa_offset 8", ".cfi_rel_offset rbp, 0", "mov rbp, rsp", ".cfi_def_cfa_register rbp",
    "sub rsp, 352", "and rsp, -32",
    ".set .Lat, 256", ".irp r, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11",
    "mov [rsp + .Lat], \\r", ".set .Lat, .Lat + 8", ".endr",
    ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15", "movaps [rsp + 16 * \\n], xmm\\n", ".endr",
    ".endm",
    ".macro rprof_restore",
    ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15", "movaps xmm\\n, [rsp + 16 * \\n]", ".endr",
    ".set .Lat, 256", ".irp r, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11",
    "mov \\r, [rsp + .Lat]", ".set .Lat, .Lat + 8", ".endr",
    "leave", ".cfi_restore rbp",
    ".endm",

    // Is called by a stub, and leaves in the red zone where that is to jump, and what a thunk is to call. A stub has
    // no unwind information, so this passes for having been called by the function's caller.
    ".text", ".balign 64", ".globl rprof_enter", ".hidden rprof_enter", "rprof_enter:", ".cfi_startproc", ".cfi_def_cfa_offset 16",
    "rprof_save",
    "mov rdi, [rbp + 8]", "mov rsi, [rbp + 16]", "lea rdx, [rbp + 24]", "call {enter}",
    "mov rcx, [rbp + 8]", "add rcx, 4", "test rax, rax", "cmovz rax, rcx", "mov [rbp - 8], rcx", "mov [rbp - 16], rax",
    "rprof_restore", ".cfi_def_cfa rsp, 16", "ret", ".cfi_endproc",

    // Is called by a thunk, and returns to it with the real return address on the stack.
    ".balign 64", "rprof_leave:", ".cfi_startproc", ".cfi_def_cfa_offset 0", ".cfi_offset rip, 0",
    "push [rsp]", ".cfi_def_cfa_offset 8", ".cfi_offset rip, -8",
    "rprof_save",
    "mov rdi, [rbp + 8]", "lea rsi, [rbp + 24]", "call {leave}", "mov [rbp + 16], rax",
    "rprof_restore", ".cfi_def_cfa rsp, 8", "ret", ".cfi_endproc",

    ".balign {page}", ".globl rprof_thunks", ".hidden rprof_thunks", "rprof_thunks:", ".Lthunks:",
    // The rules of `returns.rs`: for the frame's address, the stack pointer, the return address and r11.
    ".cfi_startproc",
    concat!(".cfi_escape 0x0f, 17, ", caller_sp!(), ", 0x23, 1"),
    concat!(".cfi_escape 0x16, 7, 37, ", caller_sp!(), ", ", site!(), ", 0x23, 8, 0x06, 0x31, 0x1a, 0x31, 0x24, 0x22, 0x23, 1"),
    ".cfi_escape 0x10, 16, 11, 0x80, 0, 0x0b, 0, 0xf0, 0x1a, 0x12, 0x06, 0x22, 0x23, 8",
    concat!(".cfi_escape 0x10, 11, 14, ", site!(), ", 0x23, 8"),
    ".rept {pages}", ".quad {sites} - .Lthunks, {mark}", ".rept {each}",
    "add rsp, 8", "call [rsp - 32]", "call rprof_leave", "ret", "int3", "int3",
    ".endr", ".endr", ".cfi_endproc",

    ".cfi_startproc", ".cfi_personality 0x1b, {unwind}", ".cfi_escape 0x0f, 2, 0x77, 0x7f",
    ".cfi_escape 0x16, 7, 9, 0x77, 0x7f, 0x7b, 0, 0x31, 0x1a, 0x31, 0x24, 0x1c",
    // The return address is in the site, or if `returns::put_back` has been there and the two agree, on the stack.
    ".cfi_escape 0x10, 16, 31, 0x7b, 0, 0x09, 0xfc, 0x1a, 0x7b, 0, 0x32, 0x1a, 0x30, 0x29, 0x28, 17, 0",
    ".cfi_escape 0x77, 0, 0x09, 0xfc, 0x1a, 0x38, 0x1c, 0x14, 0x06, 0x14, 0x06, 0x2e, 0x28, 1, 0, 0x16, 0x13",
    ".fill 4, 1, 0xcc", ".globl rprof_relay", ".hidden rprof_relay", "rprof_relay:", ".fill 12, 1, 0xcc", ".cfi_endproc",
    enter = sym calls::enter, leave = sym calls::leave, unwind = sym calls::unwind, sites = sym returns::SITES,
    mark = const MARK, page = const THUNK_PAGE, pages = const THUNKS as u64 * THUNK_BYTES / THUNK_PAGE,
    each = const THUNK_PAGE / THUNK_BYTES - 1,
);

/// Whether patching is safe with this build of the library.
pub fn prepare() -> bool {
    !cfg!(target_feature = "avx")
}

/// Before version 14, LLVM's libunwind aborts at a rule that reads `rip`, as those of the thunks do.
pub fn has_old_unwinder() -> bool {
    const RIP: i32 = 16;
    let mut found = false;
    lookup::each_object(|object| {
        let (Some(init), Some(get)) = (object.function("unw_init_local"), object.function("unw_get_reg")) else {
            return;
        };
        let (mut cursor, mut context) = ([0_u64; 64], [0_u64; 64]);
        // SAFETY: only LLVM's library has these names. Both buffers are larger than it needs, and a context of zeros
        // is the end of a stack to it.
        found |= unsafe {
            let init: extern "C" fn(*mut u64, *mut u64) -> i32 = core::mem::transmute(init);
            let get: extern "C" fn(*mut u64, i32, *mut u64) -> i32 = core::mem::transmute(get);
            init(cursor.as_mut_ptr(), context.as_mut_ptr()) == 0 && get(cursor.as_mut_ptr(), RIP, &mut 0) != 0
        };
    });
    found
}

pub fn jump(from: usize, to: usize) -> [u8; 5] {
    let [a, b, c, d] = (to.wrapping_sub(from + 5) as u32).to_le_bytes();
    [0xe9, a, b, c, d]
}

/// Makes the field of a relative jump or operand reach further.
pub fn lengthen(field: u32, distance: u64) -> u32 {
    field.wrapping_add(distance as u32)
}

/// Calls `_setjmp`, and returns the stack pointer that it has stored.
pub unsafe fn set_jump(function: unsafe extern "C" fn(*mut u64) -> i32, buffer: &mut [u64; 64]) -> u64 {
    let sp;
    // SAFETY: an ordinary call.
    unsafe { asm!("call {}", "mov rax, rsp", in(reg) function, in("rdi") buffer, out("rax") sp, clobber_abi("C")) };
    sp
}
