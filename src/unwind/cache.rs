//! Remembers, for each code address, its frame and the rule that finds its caller.
//!
//! Handlers on many threads read and write it at once, with no lock. An entry is three words, the first
//! of which is a hash of the address, the epoch and the other two: a torn or stale entry is just a miss.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// The caller's stack pointer is `frame_size` above the frame or stack pointer. The return address and
    /// the caller's frame pointer lie at these offsets from it; 0 means still in their registers.
    Simple {
        from_fp: bool,
        frame_size: u32,
        return_at: i16,
        fp_at: i16,
    },
    /// Needs the full call frame information.
    Complex,
    /// The signal trampoline, where no call frame information describes it.
    SignalReturn,
    Outermost,
    Unknown,
}

impl Rule {
    pub const MAX_FRAME_SIZE: u32 = (1 << 29) - 1;

    fn pack(self) -> u64 {
        match self {
            Self::Simple { from_fp, frame_size, return_at, fp_at } => {
                let offsets = u64::from(return_at as u16) << 32 | u64::from(fp_at as u16) << 48;
                u64::from(from_fp) | u64::from(frame_size << 3) | offsets
            }
            Self::Complex => 2,
            Self::SignalReturn => 3,
            Self::Outermost => 4,
            Self::Unknown => 5,
        }
    }

    #[inline(always)]
    fn unpack(word: u64) -> Self {
        match word & 7 {
            kind @ (0 | 1) => Self::Simple {
                from_fp: kind == 1,
                frame_size: word as u32 >> 3,
                return_at: (word >> 32) as i16,
                fp_at: (word >> 48) as i16,
            },
            2 => Self::Complex,
            3 => Self::SignalReturn,
            4 => Self::Outermost,
            _ => Self::Unknown,
        }
    }
}

/// Two entries in one cache line.
#[repr(align(64))]
struct Set([[AtomicU64; 3]; 2]);

pub struct Cache<const SETS: usize>([Set; SETS]);

const MIX: u64 = 0x9e37_79b9_7f4a_7c15;

#[inline(always)]
fn seal(key: u64, epoch: u64, frame: u64, rule: u64) -> u64 {
    !key ^ epoch.wrapping_mul(MIX) ^ frame.rotate_left(23) ^ rule.rotate_left(41)
}

impl<const SETS: usize> Default for Cache<SETS> {
    fn default() -> Self {
        Self::new()
    }
}

impl<const SETS: usize> Cache<SETS> {
    pub const fn new() -> Self {
        Self([const { Set([const { [const { AtomicU64::new(0) }; 3] }; 2]) }; SETS])
    }

    #[inline(always)]
    fn set(&self, key: u64) -> Option<&Set> {
        self.0.get((key.wrapping_mul(MIX) >> 40) as usize % SETS)
    }

    #[inline(always)]
    pub(super) fn get(&self, key: u64, epoch: u64) -> Option<(u64, Rule)> {
        self.set(key)?.0.iter().find_map(|entry| {
            let [check, frame, rule] = entry.each_ref().map(|word| word.load(Relaxed));
            (check == seal(key, epoch, frame, rule) && frame != 0).then(|| (frame, Rule::unpack(rule)))
        })
    }

    pub(super) fn put(&self, key: u64, epoch: u64, frame: u64, rule: Rule) {
        let Some(Set([newer, older])) = self.set(key) else { return };
        let words = [seal(key, epoch, frame, rule.pack()), frame, rule.pack()];
        for ((newer, older), word) in newer.iter().zip(older).zip(words) {
            older.store(newer.load(Relaxed), Relaxed);
            newer.store(word, Relaxed);
        }
    }
}
