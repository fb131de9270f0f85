//! Moves the first instructions of an x86-64 function into a stub.

use super::frame::Row;
use super::{Assembler, Machine, Reason, Reference, TOO_SHORT, UNMOVABLE};
use crate::wire::plan::Stub;
use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};
use std::ops::Range;

const JUMP_BYTES: usize = 5;
const END_BRANCH: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];
/// DWARF's numbers.
const RBP: u16 = 6;
const RSP: u16 = 7;

pub struct X86_64;

fn decoder(start: u64, code: &[u8]) -> Decoder<'_> {
    Decoder::with_ip(64, code, start, DecoderOptions::NONE)
}

impl Assembler {
    /// Makes the four bytes at `field` the distance from `base` in the stub to `target`.
    fn aim(&mut self, field: usize, base: usize, target: u64) -> Result<(), Reason> {
        self.stub.code[field..field + 4].copy_from_slice(&(target.wrapping_sub(base as u64) as u32).to_le_bytes());
        self.fix(field as u8)
    }

    fn branch(&mut self, opcode: &[u8], target: u64) -> Result<(), Reason> {
        self.put(&[opcode, &[0; 4]].concat())?;
        self.aim(self.length - 4, self.length, target)
    }

    /// `displacement` is the offset of that field in `bytes`.
    fn copy(&mut self, instruction: &Instruction, bytes: &[u8], displacement: usize) -> Result<(), Reason> {
        self.put(bytes)?;
        match instruction.memory_base() {
            Register::RIP => {
                self.aim(self.length - bytes.len() + displacement, self.length, instruction.ip_rel_memory_address())
            }
            Register::EIP => Err(UNMOVABLE),
            _ => Ok(()),
        }
    }

    /// Pushes the return address that the call would have, since exceptions and stack traces go by that. It takes a
    /// call to do so, or the processor would mispredict each return from here on.
    fn push_return_address(&mut self, call: &Instruction) -> Result<(), Reason> {
        // call +1; int3
        self.put(&[0xe8, 1, 0, 0, 0, 0xcc])?;
        let pushed = self.length - 1;
        self.step(self.stub.function)?;
        // add qword [rsp], distance
        self.put(&[0x48, 0x81, 0x04, 0x24, 0, 0, 0, 0])?;
        self.aim(self.length - 4, pushed, call.next_ip())
    }

    fn displace(&mut self, instruction: &Instruction, bytes: &[u8], displacement: usize) -> Result<(), Reason> {
        let target = instruction.near_branch_target();
        if instruction.is_jmp_short_or_near() {
            self.branch(&[0xe9], target)
        } else if instruction.is_jcc_short_or_near() {
            // iced numbers the conditions from 1, in the order of their opcodes.
            self.branch(&[0x0f, 0x80 + instruction.condition_code() as u8 - 1], target)
        } else if instruction.is_call_near() && target != instruction.next_ip() {
            self.push_return_address(instruction)?;
            self.branch(&[0xe9], target)
        } else if instruction.is_call_near_indirect() && instruction.memory_base() != Register::RSP {
            // After the opcode, 2 in the middle bits makes it a call, and 4 a jump.
            let mut jump = bytes.to_vec();
            jump[bytes.iter().position(|byte| *byte == 0xff).ok_or(UNMOVABLE)? + 1] ^= 6 << 3;
            self.push_return_address(instruction)?;
            self.copy(instruction, &jump, displacement)
        } else {
            match instruction.flow_control() {
                FlowControl::Next | FlowControl::Return | FlowControl::IndirectBranch => {
                    self.copy(instruction, bytes, displacement)
                }
                _ => Err(UNMOVABLE),
            }
        }
    }
}

impl Machine for X86_64 {
    fn jump_bytes(&self) -> u64 {
        JUMP_BYTES as u64
    }

    fn at_entry(&self) -> (u16, i64) {
        (RSP, 8)
    }

    fn scan(&self, start: u64, code: &[u8], found: &mut dyn FnMut(Reference)) {
        let (mut decoder, mut it) = (decoder(start, code), Instruction::default());
        while decoder.can_decode() {
            decoder.decode_out(&mut it);
            let is_relative = it.memory_base() == Register::RIP;
            found(match (it.op0_kind(), it.op1_kind()) {
                (OpKind::NearBranch64, _) if it.is_call_near() => Reference::Address(it.near_branch64()),
                (OpKind::NearBranch64, _) => Reference::Jump(it.near_branch64()),
                _ if is_relative && it.code() == Code::Jmp_rm64 => {
                    Reference::Through { from: it.ip(), slot: it.memory_displacement64() }
                }
                _ if is_relative && it.mnemonic() == Mnemonic::Lea => Reference::Address(it.memory_displacement64()),
                (_, OpKind::Immediate32 | OpKind::Immediate32to64 | OpKind::Immediate64) => {
                    Reference::Constant(it.immediate(1))
                }
                _ => continue,
            });
        }
    }

    fn relocate(&self, function: &Range<u64>, code: &[u8]) -> Result<Stub, Reason> {
        let patch_at = if code.starts_with(&END_BRANCH) { END_BRANCH.len() } else { 0 };
        let (start, code) = (function.start + patch_at as u64, &code[patch_at..]);
        let mut out = Assembler::new(function.start, patch_at, code.get(..JUMP_BYTES).ok_or(TOO_SHORT)?);
        // call [enter]; jmp [rsp - 32], where the library has put the address of a thunk, or of what follows here.
        out.put(&[0xff, 0x15, Stub::ENTER as u8 - 6, 0, 0, 0, 0xff, 0x64, 0x24, 0xe0])?;
        let (mut decoder, mut goes_on) = (decoder(start, code), true);
        while decoder.position() < JUMP_BYTES {
            let (from, instruction) = (decoder.position(), decoder.decode());
            if instruction.ip() >= function.end {
                // The jump may spill into the padding after the function.
                let is_padding = matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3);
                (is_padding && !goes_on).then_some(()).ok_or(TOO_SHORT)?;
                continue;
            }
            // What follows a call or a return is reached in ways that no scan sees: a return, or an exception.
            (goes_on && instruction.next_ip() <= function.end).then_some(()).ok_or(UNMOVABLE)?;
            out.step(instruction.ip())?;
            let displacement = decoder.get_constant_offsets(&instruction).displacement_offset();
            out.displace(&instruction, &code[from..decoder.position()], displacement)?;
            goes_on = matches!(instruction.flow_control(), FlowControl::Next | FlowControl::ConditionalBranch);
        }
        if goes_on {
            out.step(decoder.ip())?;
            out.branch(&[0xe9], decoder.ip())?;
        }
        Ok(out.stub)
    }

    fn starts_with_nop(&self, code: &[u8]) -> bool {
        decoder(0, code.strip_prefix(&END_BRANCH).unwrap_or(code)).decode().mnemonic() == Mnemonic::Nop
    }

    fn reads_return_address(&self, start: u64, code: &[u8], rows: &[Row]) -> bool {
        decoder(start, code).iter().any(|it| {
            let frame = rows.get(rows.partition_point(|row| row.end <= it.ip())).and_then(|row| row.frame);
            let place = match (it.mnemonic(), it.memory_base()) {
                // With no frame left to pop, it takes the return address.
                (Mnemonic::Pop, _) => (RSP, 0),
                (Mnemonic::Mov | Mnemonic::Push | Mnemonic::Movq, base @ (Register::RSP | Register::RBP))
                    if it.memory_index() == Register::None =>
                {
                    (if base == Register::RSP { RSP } else { RBP }, it.memory_displacement64() as i64)
                }
                _ => return false,
            };
            frame == Some((place.0, place.1.wrapping_add(8)))
        })
    }
}
