//! The registers of one frame, and which of them are known.

use super::arch::{self, FP, REGISTERS, SP};

#[derive(Clone, Copy, Default)]
pub struct Registers {
    pub pc: u64,
    values: [u64; REGISTERS],
    known: u64,
}

impl Registers {
    /// Gathers the registers by one of the tables in [`arch`]; `word` gives the word at a place.
    pub fn gather(places: &[u8; REGISTERS + 1], mut word: impl FnMut(usize) -> Option<u64>) -> Self {
        let mut registers = Self { pc: word(places[REGISTERS].into()).unwrap_or(0), ..Self::default() };
        for (register, place) in (0..).zip(places.iter().take(REGISTERS)) {
            registers.set(register, word((*place).into()));
        }
        registers
    }

    /// `read` takes an offset from the signal trampoline's stack pointer.
    pub(super) fn from_signal_frame(mut read: impl FnMut(u64) -> Option<u64>) -> Self {
        Self::gather(&arch::IN_CONTEXT, |place| read(arch::CONTEXT_OFFSET + 8 * place as u64))
    }

    #[inline(always)]
    pub fn get(&self, register: u16) -> Option<u64> {
        self.values.get(usize::from(register)).copied().filter(|_| self.known >> register & 1 == 1)
    }

    #[inline(always)]
    pub fn set(&mut self, register: u16, value: Option<u64>) {
        if let Some(place) = self.values.get_mut(usize::from(register)) {
            *place = value.unwrap_or(0);
            self.known = self.known & !(1 << register) | u64::from(value.is_some()) << register;
        }
    }

    /// Forgets all but these three.
    #[inline(always)]
    pub fn reset(&mut self, pc: u64, sp: u64, fp: Option<u64>) {
        (self.pc, self.known) = (pc, 0);
        self.set(SP, Some(sp));
        self.set(FP, fp);
    }
}
