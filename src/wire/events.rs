//! The perf events that each thread is to open, and where it keeps their counts for its calls.

use super::framing::{halves, pair};
use super::ring::CONTROL_WORDS;
use super::{MAX_NAMES, Word};
use crate::sys::perf::Attributes;
use crate::sys::pmu::Count;
use core::fmt;

/// The most events that `--counters` takes.
pub const MAX_EVENTS: usize = 8;
/// Room for those and a sampled one, on two kinds of core.
pub const MAX_PARTS: usize = 2 * (MAX_EVENTS + 1);

/// An event on one kind of core.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Part {
    /// The event's place in the run's list, or [`Self::SAMPLED`].
    pub event: u8,
    /// The lowest bits of [`Attributes::flags`], which say what is excluded.
    pub excluded: u8,
    /// The machine has cores of another kind too.
    pub is_hybrid: bool,
    pub kind: u32,
    pub config: [u64; 3],
}

impl Part {
    pub const SAMPLED: u8 = u8::MAX;

    pub fn attributes(&self, sample_period: u64, flags: u64) -> Attributes {
        let ([config, config1, config2], flags) = (self.config, flags | u64::from(self.excluded));
        let size = size_of::<Attributes>() as u32;
        Attributes { kind: self.kind, size, config, config1, config2, sample_period, flags, ..Attributes::default() }
    }
}

/// A part of the session. The parts of one event stand together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Events {
    /// How many of the sampled event make a sample, or 0 if CPU time is sampled.
    pub period: u64,
    used: usize,
    parts: [Part; MAX_PARTS],
}

impl Events {
    pub const NONE: Self = Self {
        period: 0,
        used: 0,
        parts: [Part { event: 0, excluded: 0, is_hybrid: false, kind: 0, config: [0; 3] }; MAX_PARTS],
    };

    /// `None` if there is no room.
    pub fn add(&mut self, part: Part) -> Option<()> {
        *self.parts.get_mut(self.used)? = part;
        self.used += 1;
        Some(())
    }

    pub fn counted(&self) -> impl Iterator<Item = &Part> {
        self.parts.iter().take(self.used).filter(|part| part.event != Part::SAMPLED)
    }

    pub fn sampled(&self) -> impl Iterator<Item = &Part> {
        self.parts.iter().take(self.used).filter(|part| part.event == Part::SAMPLED)
    }

    /// Its text is no longer than this.
    pub fn text_bytes(&self) -> usize {
        17 * (1 + 4 * self.used)
    }

    pub fn parse(text: &[u8]) -> Option<Self> {
        let number = |field| u64::from_str_radix(str::from_utf8(field).ok()?, 16).ok();
        let mut words = text.split(|byte| *byte == b':').map(number);
        let mut events = Self { period: words.next()??, ..Self::NONE };
        while let Some(head) = words.next() {
            let (low, kind) = halves(head?);
            let [event, excluded, is_hybrid, _] = low.to_le_bytes();
            let config = [words.next()??, words.next()??, words.next()??];
            events.add(Part { event, excluded, is_hybrid: is_hybrid != 0, kind, config })?;
        }
        Some(events)
    }
}

impl fmt::Display for Events {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:x}", self.period)?;
        self.parts.iter().take(self.used).try_for_each(|&Part { event, excluded, is_hybrid, kind, config }| {
            let head = pair(u32::from_le_bytes([event, excluded, is_hybrid.into(), 0]), kind);
            [head].iter().chain(&config).try_for_each(|word| write!(out, ":{word:x}"))
        })
    }
}

#[repr(transparent)]
pub struct SharedCount([Word; 3]);

impl SharedCount {
    #[inline(always)]
    pub fn get(&self) -> Count {
        Count::from(self.0.each_ref().map(Word::get))
    }

    #[inline(always)]
    pub fn set(&self, count: Count) {
        self.0.iter().zip(count.words()).for_each(|(word, value)| word.set(value));
    }
}

/// Lies beside a [`super::Journal`], and passes from thread to thread as that does.
#[repr(C)]
pub struct CallCounts {
    _control: [Word; CONTROL_WORDS],
    /// The captured counts at the latest reading, where the calls that a kill leaves open end.
    pub latest: [SharedCount; MAX_EVENTS],
    /// The indexes of the names whose rows are in use, and how many those are.
    pub used: Word,
    pub names: [Word; MAX_NAMES],
    pub rows: [Row; MAX_NAMES],
}

#[repr(C)]
pub struct Row {
    /// 0 until the name is listed; then 1, and one more for each open call.
    pub open: Word,
    /// For each event: its count when the outermost open call began, and the total of those that have ended.
    pub events: [[SharedCount; 2]; MAX_EVENTS],
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_parse_from_their_text_and_survive_fuzzing() {
        let mut events = Events { period: u64::MAX, ..Events::NONE };
        let part = Part { event: Part::SAMPLED, excluded: 0x60, is_hybrid: true, kind: !0, config: [!0, 2, 3] };
        while events.add(part).is_some() {}
        let (mut text, mut random) = (events.to_string().into_bytes(), fastrand::Rng::with_seed(4));
        assert!(Events::parse(&text) == Some(events) && text.len() <= events.text_bytes());
        for _ in 0..20_000 {
            let index = random.usize(..text.len());
            text[index] = b"::0f"[random.usize(..4)];
            let parsed = Events::parse(&text[..index]);
            assert!(parsed.is_none_or(|events| Events::parse(events.to_string().as_bytes()) == parsed));
        }
    }
}
