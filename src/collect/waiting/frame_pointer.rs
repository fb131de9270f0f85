//! Recovers the frame pointer of a blocked thread, which `/proc` does not give, from its function's machine code.
//!
//! Searching the stack for something like a return address will not do: locals hold those of earlier calls.

use crate::collect::files::Module;
use crate::symbols::Binary;
use crate::unwind::Recipe;
use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};
use std::ops::Range;

/// Nothing larger is decoded.
const LARGEST_FUNCTION: u64 = 256 << 10;

/// The frame pointer of the frame that is at `address` with this stack pointer. `locate` gives the module and the
/// file address of code, and `read` a word of the stack.
pub fn recover<'a>(
    address: u64,
    sp: u64,
    locate: impl Fn(u64) -> Option<(&'a Module, u64)>,
    read: impl FnOnce(u64) -> Option<u64>,
) -> Option<u64> {
    let (module, address) = locate(address).filter(|_| cfg!(target_arch = "x86_64"))?;
    let measure = || {
        let binary = module.binary.as_ref()?;
        let Recipe::Cfi(entry) = binary.recipe(address) else { return None };
        let function = entry.function().filter(|function| function.end - function.start <= LARGEST_FUNCTION)?;
        distance(&code(binary, function.clone()), address - function.start)
    };
    let fp = sp.checked_add((*module.frame_sizes.borrow_mut().entry(address).or_insert_with(measure))?)?;
    // What lies above it must be an address that a call returns to.
    let (caller, call_end) = locate(read(fp.checked_add(8)?)?.checked_sub(1)?)?;
    ends_with_call(caller.binary.as_ref()?.word_at(call_end.checked_sub(7)?)?.to_le_bytes()).then_some(fp)
}

/// From the file, as the loaded code may be patched.
fn code(binary: &Binary, function: Range<u64>) -> Vec<u8> {
    let length = (function.end - function.start) as usize;
    function.step_by(8).map_while(|address| binary.word_at(address)).flat_map(u64::to_le_bytes).take(length).collect()
}

fn ends_with_call(bytes: [u8; 8]) -> bool {
    (2..=7).any(|length| {
        let instruction = Decoder::new(64, &bytes[8 - length..], DecoderOptions::NONE).decode();
        instruction.mnemonic() == Mnemonic::Call && instruction.len() == length
    })
}

/// How far an instruction lowers the stack pointer. `None` if that depends on what registers hold.
fn growth(instruction: &Instruction) -> Option<i64> {
    let on_sp = instruction.op0_kind() == OpKind::Register && instruction.op0_register() == Register::RSP;
    match instruction.mnemonic() {
        Mnemonic::Push | Mnemonic::Pop => Some((-instruction.stack_pointer_increment()).into()),
        Mnemonic::Sub if on_sp => instruction.try_immediate(1).ok().map(|size| size as i64),
        Mnemonic::Add if on_sp => instruction.try_immediate(1).ok().map(|size| -(size as i64)),
        // An alignment, or the end of a loop that probes each page of a large frame.
        Mnemonic::And | Mnemonic::Cmp if on_sp => None,
        Mnemonic::Mov if on_sp && instruction.op1_register() != Register::RBP => None,
        Mnemonic::Lea if on_sp && instruction.memory_base() != Register::RBP => None,
        _ => Some(0),
    }
}

/// How far the frame pointer is above the stack pointer, at offset `at` of a function that starts with `code`.
/// `None` if a part of the frame has a size that is known only as it runs.
fn distance(code: &[u8], at: u64) -> Option<u64> {
    let mut instructions = Decoder::new(64, code, DecoderOptions::NONE).into_iter();
    instructions.find(|it| {
        (it.mnemonic(), it.op0_register(), it.op1_register()) == (Mnemonic::Mov, Register::RBP, Register::RSP)
    })?;
    // The prologue's size is fixed at its first call or jump. What is pushed later is a call's arguments.
    let (mut depth, mut fixed, mut found) = (0_i64, None, None);
    for instruction in instructions {
        if instruction.next_ip() > at {
            found.get_or_insert(depth);
        }
        depth += growth(&instruction)?;
        if instruction.op0_kind() == OpKind::NearBranch64 || instruction.mnemonic() == Mnemonic::Call {
            fixed.get_or_insert(depth);
        }
        if matches!(instruction.mnemonic(), Mnemonic::Ret | Mnemonic::Jmp) {
            depth = fixed.unwrap_or(depth);
        }
    }
    u64::try_from(found?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// push %rbp; mov %rsp, %rbp; push %rbx; sub $24, %rsp
    const PROLOGUE: [u8; 9] = [0x55, 0x48, 0x89, 0xe5, 0x53, 0x48, 0x83, 0xec, 24];
    const CALL: [u8; 5] = [0xe8, 0, 0, 0, 0];

    #[test]
    fn the_distance_follows_pushed_arguments_and_starts_afresh_after_a_return() {
        // push %rax; push %rax, and later: add $40, %rsp; pop %rbx; pop %rbp; ret
        let (arguments, epilogue) = ([0x50, 0x50], [0x48, 0x83, 0xc4, 40, 0x5b, 0x5d, 0xc3]);
        let code = [&PROLOGUE[..], &CALL, &arguments, &CALL, &epilogue, &CALL].concat();
        assert_eq!([13, 20, 32].map(|at| distance(&code, at)), [32, 48, 32].map(Some));
    }

    #[test]
    fn an_array_of_varying_length_leaves_the_distance_unknown() {
        // sub %rax, %rsp
        let code = [&PROLOGUE[..], &CALL, &[0x48, 0x29, 0xc4], &CALL].concat();
        assert_eq!(distance(&code, 13), None);
    }

    #[test]
    fn fuzzed_code_gives_no_distance_beyond_what_it_could_reserve() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..5000 {
            let code: Vec<_> = PROLOGUE.into_iter().chain((0..64).map(|_| random.u8(..))).collect();
            if let Some(size) = distance(&code, random.u64(..80)) {
                assert!(size < 10 << 31);
            }
        }
    }
}
