//! Registers and calling convention of x86-64, by DWARF register number.

use super::Rule;

pub const REGISTERS: usize = 17;
pub const FP: u16 = 6;
pub const SP: u16 = 7;
/// The column that holds the return address. Expressions read the program counter under this number.
pub const RETURN: u16 = 16;
/// At a function's first instruction: the size of the frame, and where the return address is.
pub const AT_ENTRY: (u32, i16) = (8, -8);
/// `mov $15, %rax; syscall`
pub const SIGNAL_RETURN_CODE: u64 = 0x0f00_0000_0fc0_c748;
pub const VENDOR: gimli::Vendor = gimli::Vendor::Default;

/// Where the `ucontext_t` lies above the stack pointer of the signal trampoline.
pub const CONTEXT_OFFSET: u64 = 0;
/// For each register and then the program counter, its word in a `ucontext_t`.
pub const IN_CONTEXT: [u8; REGISTERS + 1] = [18, 17, 19, 16, 14, 13, 15, 20, 5, 6, 7, 8, 9, 10, 11, 12, 21, 21];
/// Likewise in a `user_regs_struct`.
pub const IN_PTRACE: [u8; REGISTERS + 1] = [10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16, 16];
/// The registers to ask perf for, and likewise the place of each in its samples.
pub const PERF_MASK: u64 = 0xff_01ff;
pub const IN_PERF: [u8; REGISTERS + 1] = [0, 3, 2, 1, 4, 5, 6, 7, 9, 10, 11, 12, 13, 14, 15, 16, 8, 8];

/// The rule, if these next bytes of code are the end of `_init` or `_fini`, which have no unwind information.
pub fn epilogue(code: u64) -> Option<Rule> {
    // add $8, %rsp; ret
    (code & 0xff_ffff_ffff == 0xc3_08c4_8348).then_some(Rule::Simple {
        from_fp: false,
        frame_size: 16,
        return_at: -8,
        fp_at: 0,
    })
}

pub const fn code_address(return_address: u64) -> u64 {
    return_address
}
