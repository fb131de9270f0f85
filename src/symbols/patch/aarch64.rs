//! Moves the first instruction of an aarch64 function into a stub.

use super::frame::Row;
use super::{Assembler, Machine, Reason, Reference, TOO_SHORT, UNMOVABLE};
use crate::wire::plan::Stub;
use std::ops::Range;

const NOP: u32 = 0xd503_201f;
/// `bti c`, which marks the target of an indirect call.
const LANDING: u32 = 0xd503_245f;
/// `xpaclri`, with which compilers begin `__builtin_return_address`.
const STRIP_RETURN_ADDRESS: u32 = 0xd503_20ff;
const BRANCH: u32 = 0x1400_0000;
const LOAD_LITERAL: u32 = 0x5800_0000;
/// DWARF's number.
const SP: u16 = 31;

pub struct Aarch64;

/// The instructions that depend on where they lie.
enum Relative {
    Branch(u64),
    /// `cbz`, `tbz` and their opposites, with the bits that hold the distance.
    Test(u64, u32),
    Conditional(u64),
    Call(u64),
    Address(u64),
    Page(u64),
    Literal,
}

fn words(code: &[u8]) -> impl Iterator<Item = u32> {
    code.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word))
}

fn relative(address: u64, word: u32) -> Option<Relative> {
    let signed = |low: u32, bits: u32| i64::from((word << (32 - low - bits)) as i32 >> (32 - bits));
    let target = |low, bits| address.wrapping_add_signed(4 * signed(low, bits));
    let bytes = signed(5, 19) << 2 | i64::from(word >> 29 & 3);
    Some(match word >> 24 {
        0x14..=0x17 => Relative::Branch(target(0, 26)),
        0x94..=0x97 => Relative::Call(target(0, 26)),
        0x54 => Relative::Conditional(target(5, 19)),
        top if top & 0x7e == 0x34 => Relative::Test(target(5, 19), 0x7ffff << 5),
        top if top & 0x7e == 0x36 => Relative::Test(target(5, 14), 0x3fff << 5),
        top if top & 0x9f == 0x10 => Relative::Address(address.wrapping_add_signed(bytes)),
        top if top & 0x9f == 0x90 => Relative::Page((address & !0xfff).wrapping_add_signed(bytes << 12)),
        top if top & 0x3b == 0x18 => Relative::Literal,
        _ => return None,
    })
}

/// The slot that `adrp x16, page; ldr x17, [x16, offset]` loads, as a PLT entry does.
pub fn plt_slot(start: u64, code: &[u8]) -> Option<u64> {
    let mut words = words(code);
    let (first, load) = (words.next().filter(|word| word & 31 == 16)?, words.next()?);
    let Relative::Page(page) = relative(start, first)? else { return None };
    (load & 0xffc0_03ff == 0xf940_0211).then_some(page.wrapping_add(u64::from(load >> 10 & 0xfff) * 8))
}

impl Assembler {
    fn word(&mut self, word: u32) -> Result<(), Reason> {
        self.put(&word.to_le_bytes())
    }

    fn go_to(&mut self, target: u64) -> Result<(), Reason> {
        self.fix(self.length as u8)?;
        self.word(BRANCH | (target.wrapping_sub(self.length as u64) >> 2) as u32 & 0x03ff_ffff)
    }
}

impl Machine for Aarch64 {
    fn jump_bytes(&self) -> u64 {
        4
    }

    fn at_entry(&self) -> (u16, i64) {
        (SP, 0)
    }

    fn scan(&self, start: u64, code: &[u8], found: &mut dyn FnMut(Reference)) {
        for (offset, word) in (0..).step_by(4).zip(words(code)) {
            let from = start + offset as u64;
            match relative(from, word) {
                Some(Relative::Branch(to) | Relative::Test(to, _) | Relative::Conditional(to)) => {
                    found(Reference::Jump(to))
                }
                Some(Relative::Call(to) | Relative::Address(to)) => found(Reference::Address(to)),
                Some(Relative::Page(_)) => {
                    plt_slot(from, &code[offset..])
                        .into_iter()
                        .for_each(|slot| found(Reference::Through { from, slot }));
                }
                _ => {}
            }
        }
    }

    fn relocate(&self, function: &Range<u64>, code: &[u8]) -> Result<Stub, Reason> {
        let patch_at = if words(code).next() == Some(LANDING) { 4 } else { 0 };
        let address = function.start + patch_at as u64;
        let word = words(&code[patch_at..]).next().filter(|_| address + 4 <= function.end).ok_or(TOO_SHORT)?;
        let mut out = Assembler::new(function.start, patch_at, &word.to_le_bytes());
        // adr x17, +12; ldr x16, enter; br x16. Any call may change these two registers.
        [0x1000_0071, LOAD_LITERAL | ((Stub::ENTER as u32 - 4) / 4) << 5 | 16, 0xd61f_0200]
            .into_iter()
            .try_for_each(|word| out.word(word))?;
        let (mut taken, mut literal) = (None, None);
        match relative(address, word) {
            // `blr` and its likes would return to the stub.
            None if word & 0xfe7f_0000 == 0xd63f_0000 => return Err(UNMOVABLE),
            None => out.word(word)?,
            Some(Relative::Branch(target)) => out.go_to(target)?,
            Some(Relative::Test(target, distance)) => {
                taken = Some(target);
                out.word(word & !distance | 2 << 5)?;
            }
            Some(Relative::Address(value) | Relative::Page(value)) => {
                literal = Some(value);
                out.word(LOAD_LITERAL | 3 << 5 | word & 31)?;
            }
            Some(Relative::Conditional(_) | Relative::Call(_) | Relative::Literal) => return Err(UNMOVABLE),
        }
        out.step(address + 4)?;
        out.go_to(address + 4)?;
        match taken {
            Some(target) => out.go_to(target)?,
            None => out.word(NOP)?,
        }
        if let Some(value) = literal {
            out.fix(out.length as u8 | Stub::ABSOLUTE)?;
            out.put(&value.to_le_bytes())?;
        }
        Ok(out.stub)
    }

    fn starts_with_nop(&self, code: &[u8]) -> bool {
        words(code).find(|word| *word != LANDING) == Some(NOP)
    }

    fn reads_return_address(&self, _: u64, code: &[u8], _: &[Row]) -> bool {
        words(code).any(|word| word == STRIP_RETURN_ADDRESS)
    }
}
