//! Registers and calling convention of aarch64, by DWARF register number.

use super::Rule;

pub const REGISTERS: usize = 32;
pub const FP: u16 = 29;
pub const SP: u16 = 31;
/// The column that holds the return address: the link register.
pub const RETURN: u16 = 30;
/// At a function's first instruction: the size of the frame, and where the return address is.
pub const AT_ENTRY: (u32, i16) = (0, 0);
/// `mov x8, #139; svc #0`
pub const SIGNAL_RETURN_CODE: u64 = 0xd400_0001_d280_1168;
pub const VENDOR: gimli::Vendor = gimli::Vendor::AArch64;

/// Where the `ucontext_t` lies above the stack pointer of the signal trampoline: after the `siginfo_t`.
pub const CONTEXT_OFFSET: u64 = 128;
/// For each register and then the program counter, its word in a `ucontext_t`.
pub const IN_CONTEXT: [u8; REGISTERS + 1] = in_order_from(23);
/// Likewise in a `user_regs_struct`.
pub const IN_PTRACE: [u8; REGISTERS + 1] = in_order_from(0);
/// The registers to ask perf for, and likewise the place of each in its samples.
pub const PERF_MASK: u64 = (1 << 33) - 1;
pub const IN_PERF: [u8; REGISTERS + 1] = in_order_from(0);

#[allow(clippy::indexing_slicing, reason = "evaluated at compile time")]
const fn in_order_from(first: u8) -> [u8; REGISTERS + 1] {
    let (mut places, mut index) = ([0; REGISTERS + 1], 0);
    while index < places.len() {
        places[index] = first + index as u8;
        index += 1;
    }
    places
}

/// The rule, if these next bytes of code are the end of `_init` or `_fini`, which have no unwind information.
pub fn epilogue(code: u64) -> Option<Rule> {
    // ldp x29, x30, [sp], #16; ret
    (code == 0xd65f_03c0_a8c1_7bfd).then_some(Rule::Simple {
        from_fp: false,
        frame_size: 16,
        return_at: -8,
        fp_at: -16,
    })
}

/// Strips the pointer authentication code.
pub const fn code_address(return_address: u64) -> u64 {
    return_address & ((1 << 48) - 1)
}
