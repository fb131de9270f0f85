//! A ring of 64-bit words in shared memory, with one writer (the target) and one reader (the collector).
//!
//! `HEAD` and `TAIL` count the words ever written and ever read. The word at position `p` is stored at
//! `(p - BASE) % capacity`. The writer moves `BASE` up to `HEAD` whenever it finds the ring empty, so a
//! ring that is drained in time only ever touches its first pages. A full ring refuses; it never waits.
//! Either side may find any value in any word, and must stay within the ring all the same.

use super::{Framed, Gate};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// Room for twenty seconds of ordinary samples, or for the deepest stack.
pub const RING_BYTES: usize = 512 << 10;
/// Each ring costs the target two of its 65,530 mappings. Further threads are sampled from outside.
pub const MAX_RINGS: usize = 8192;
/// The memory file is counted in rings' lengths, and has room for a journal beside each ring.
pub const MAX_UNITS: usize = MAX_RINGS * (2 + size_of::<super::Journal>() / RING_BYTES);

const HEAD: usize = 0;
const BASE: usize = 1;
const TAIL: usize = 8;
/// The tid of a thread that the collector now samples from outside.
const RELIEVED: usize = 9;
const GATE: usize = 10;
pub(super) const CONTROL_WORDS: usize = 16;

/// Running totals that the writer keeps beside the records, where they cannot be dropped.
#[derive(Clone, Copy)]
pub enum Tally {
    /// In ring 0: how many more units of the file are in use.
    Units = 2,
    LostSamples = 3,
    LostRecords = 4,
    HandlerCalls = 5,
    HandlerTime = 6,
    /// In the first words of each unit: the [`super::Block`] that starts there.
    Block = 7,
    /// In ring 0: calls of which nothing at all could be recorded.
    MissedCalls = 11,
    /// In ring 0: not 0 once the program has paused or resumed the capture itself.
    Switched = 12,
    /// In ring 0: ends of regions that had not begun.
    Unmatched = 13,
}

/// The positions make no sense: the target has written over them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Corrupt;

#[derive(Clone, Copy)]
pub struct Ring<'a> {
    control: &'a [AtomicU64; CONTROL_WORDS],
    data: &'a [AtomicU64],
}

impl<'a> Ring<'a> {
    pub fn new(words: &'a [AtomicU64]) -> Option<Self> {
        let (control, data) = words.split_first_chunk().filter(|(_, data)| !data.is_empty())?;
        Some(Self { control, data })
    }

    pub fn tally(&self, tally: Tally) -> u64 {
        self.control.get(tally as usize).map_or(0, |word| word.load(Acquire))
    }

    /// For the writer only.
    pub fn count(&self, tally: Tally, amount: u64) {
        if let Some(word) = self.control.get(tally as usize) {
            // Release: the collector that sees more units sees what they hold.
            word.store(word.load(Relaxed).wrapping_add(amount), Release);
        }
    }

    /// For a total that any thread may add to.
    pub fn count_shared(&self, tally: Tally) {
        if let Some(word) = self.control.get(tally as usize) {
            word.fetch_add(1, Relaxed);
        }
    }

    /// In ring 0: whether the process is being captured.
    pub fn gate(&self) -> Gate<'a> {
        Gate(&self.control[GATE])
    }

    /// For the reader: tells this thread to stop its timers, as its samples are no longer wanted.
    pub fn relieve(&self, tid: u32) {
        self.control[RELIEVED].store(tid.into(), Relaxed);
    }

    pub fn is_relieved(&self, tid: u32) -> bool {
        self.control[RELIEVED].load(Relaxed) == u64::from(tid)
    }

    /// How many bytes wait to be read.
    pub fn unread(&self) -> usize {
        (self.control[HEAD].load(Relaxed).wrapping_sub(self.control[TAIL].load(Relaxed)) as usize).saturating_mul(8)
    }

    /// Writes a record, or counts it as lost. Samples leave an eighth of the ring to the other records.
    pub fn push<'r>(&self, record: &impl Framed<'r>) -> bool {
        let (capacity, length, loss) = (self.data.len() as u64, record.words() as u64, record.loss());
        let room = if matches!(loss.0, Tally::LostSamples) { capacity - capacity / 8 } else { capacity };
        let head = self.control[HEAD].load(Relaxed);
        // Acquire: the collector has finished with the words below its tail.
        let used = head.wrapping_sub(self.control[TAIL].load(Acquire));
        if used.saturating_add(length) > room {
            self.count(loss.0, loss.1);
            return false;
        }
        if used == 0 {
            self.control[BASE].store(head, Relaxed);
        }
        let mut at = self.index_of(head);
        record.encode(|word| {
            self.data.get(at).inspect(|cell| cell.store(word, Relaxed));
            at = if at + 1 < self.data.len() { at + 1 } else { 0 };
        });
        // Release: the collector that sees this head sees the words and the base.
        self.control[HEAD].store(head.wrapping_add(length), Release);
        true
    }

    /// Moves every unread word to `words`. The reader keeps `tail` where the target cannot reach it.
    pub fn drain(&self, tail: &mut u64, words: &mut impl Extend<u64>) -> Result<(), Corrupt> {
        // Acquire: pairs with the writer's store of the head.
        let head = self.control[HEAD].load(Acquire);
        let unread = head.wrapping_sub(*tail);
        let sane = unread <= self.data.len() as u64;
        if sane {
            words.extend(self.cells_from(*tail).take(unread as usize).map(|cell| cell.load(Relaxed)));
        }
        *tail = head;
        // Release: the writer that sees this tail may write over what was just copied.
        self.control[TAIL].store(head, Release);
        if sane { Ok(()) } else { Err(Corrupt) }
    }

    fn index_of(&self, position: u64) -> usize {
        let offset = position.wrapping_sub(self.control[BASE].load(Relaxed));
        offset.checked_rem(self.data.len() as u64).unwrap_or(0) as usize
    }

    fn cells_from(&self, position: u64) -> impl Iterator<Item = &'a AtomicU64> + use<'a> {
        self.data.get(self.index_of(position)..).unwrap_or_default().iter().chain(self.data)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::Record;

    fn memory(words: usize) -> Vec<AtomicU64> {
        (0..CONTROL_WORDS + words).map(|_| AtomicU64::new(0)).collect()
    }

    fn push(ring: &Ring, serial: u64) -> bool {
        let frames: Vec<u64> = (0..serial % 23).map(|index| serial ^ index).collect();
        ring.push(&Record::Sample { time: serial, count: 1, shared: 0, frames: &frames })
    }

    #[test]
    fn every_record_arrives_whole_and_in_order_or_is_counted() {
        const RECORDS: u64 = 200_000;
        let memory = memory(97);
        let ring = Ring::new(&memory).unwrap();
        let (mut tail, mut seen) = (0, Vec::new());
        let accepted = std::thread::scope(|scope| {
            let writer = scope.spawn(|| (0..RECORDS).filter(|serial| push(&ring, *serial)).collect::<Vec<_>>());
            let mut last_round = false;
            while !std::mem::replace(&mut last_round, writer.is_finished()) {
                let mut words = Vec::new();
                ring.drain(&mut tail, &mut words).unwrap();
                for record in Record::decode_all(&words) {
                    let Ok(Record::Sample { time, frames, .. }) = record else { panic!("{record:?}") };
                    assert!(frames.iter().copied().eq((0..time % 23).map(|index| time ^ index)));
                    seen.push(time);
                }
            }
            writer.join().unwrap()
        });
        assert_eq!(seen, accepted);
        assert_eq!(ring.tally(Tally::LostSamples), RECORDS - seen.len() as u64);
    }

    #[test]
    fn a_ring_that_is_drained_in_time_stays_on_its_first_words() {
        let memory = memory(1000);
        let (ring, mut tail) = (Ring::new(&memory).unwrap(), 0);
        for serial in 0..1000 {
            assert!(push(&ring, serial));
            ring.drain(&mut tail, &mut Vec::new()).unwrap();
        }
        assert!(memory[CONTROL_WORDS + 32..].iter().all(|word| word.load(Relaxed) == 0));
    }

    #[test]
    fn a_ring_full_of_samples_still_takes_other_records() {
        let memory = memory(200);
        let ring = Ring::new(&memory).unwrap();
        while push(&ring, 0) {}
        assert!(ring.push(&Record::ThreadEnd(Default::default())));
    }

    #[test]
    fn both_sides_survive_scribbling_and_recover() {
        let mut random = fastrand::Rng::with_seed(1);
        let memory = memory(64);
        let (ring, mut tail) = (Ring::new(&memory).unwrap(), 0);
        for serial in 0..50_000 {
            memory[random.usize(..memory.len())].store(random.u64(..) >> random.u32(..64), Relaxed);
            push(&ring, serial);
            let mut words = Vec::new();
            let _ = ring.drain(&mut tail, &mut words);
            assert!(words.len() <= 64);
            assert!(push(&ring, 5));
            words.clear();
            assert_eq!(ring.drain(&mut tail, &mut words), Ok(()));
            assert!(matches!(Record::decode_all(&words).next(), Some(Ok(Record::Sample { time: 5, .. }))));
        }
    }
}
