//! Gives each stack that allocates its site in the ledger.

use crate::preload::sync::Guard;
use crate::wire::Frame;
use crate::wire::heap::Ledger;
use core::cell::Cell;
use core::sync::atomic::Ordering::{Relaxed, Release};

const PLACES: usize = 2 * Ledger::SITES;
/// Once the ledger is three quarters full, new stacks are told apart by so many innermost frames.
const SHALLOW: usize = 6;

/// The sites' numbers by their hashes, with 0 for none. It is never over half full.
pub struct Index([Cell<u32>; PLACES]);

pub fn hash(frames: &[u64]) -> u64 {
    let mix = |hash: u64, frame: &u64| (hash ^ frame).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
    frames.iter().take(Ledger::DEEPEST).fold(0, mix)
}

impl Index {
    /// `None` if there are no frames, or no room for them.
    pub fn find_or_add(&self, ledger: &Ledger, frames: &[u64], whole_hash: u64, _: &Guard) -> Option<usize> {
        let last = ledger.last_site.load(Relaxed) as usize;
        let start = ledger.sites.get(last).filter(|_| !frames.is_empty())?.frames_end.get() as usize;
        let (mut kept, mut hash) = (frames.get(..Ledger::DEEPEST).unwrap_or(frames), whole_hash);
        let mut place = self.place(ledger, hash)?;
        if place.get() == 0 && (last > Ledger::SITES / 4 * 3 || start > Ledger::FRAMES / 4 * 3) {
            kept = frames.get(..SHALLOW).unwrap_or(frames);
            hash = self::hash(kept);
            place = self.place(ledger, hash)?;
        }
        if place.get() == 0 {
            let omitted = (kept.len() < frames.len()).then_some(Frame::Omitted.pack());
            let end = start.checked_add(kept.len() + omitted.iter().count())?;
            let (site, words) = (ledger.sites.get(last + 1)?, ledger.frames.get(start..end)?);
            words.iter().zip(kept.iter().copied().chain(omitted)).for_each(|(word, frame)| word.set(frame));
            site.hash.set(hash);
            site.frames_end.set(end as u64);
            ledger.last_site.store(last as u64 + 1, Release);
            place.set(last as u32 + 1);
        }
        Some(place.get() as usize)
    }

    /// The place that has this hash's site, or is free for it.
    fn place(&self, ledger: &Ledger, hash: u64) -> Option<&Cell<u32>> {
        let fits =
            |number: u32| number == 0 || ledger.sites.get(number as usize).is_some_and(|it| it.hash.get() == hash);
        let mut places = (0..PLACES).filter_map(|step| self.0.get((hash as usize).wrapping_add(step) % PLACES));
        places.find(|place| fits(place.get()))
    }
}
