//! Reads a process's [`Ledger`] of its heap.

use super::Inside;
use crate::collect::recorder::Feed;
use crate::perfetto::proto::heap::{self, reading, unseen};
use crate::perfetto::proto::loss::Cause;
use crate::wire::heap::{Amount, Blind, Ledger};
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;

#[derive(Default)]
pub struct Reader {
    /// The ledger's first unit.
    pub(super) unit: Option<usize>,
    period: u64,
    /// Each site's frames, as a sample's, and what it had allocated at the last reading.
    sites: Vec<(Arc<[u64]>, Amount)>,
    frames_end: usize,
    lost: [u64; 2],
}

fn amount(Amount([bytes, blocks, variance]): Amount) -> Option<heap::Amount> {
    let (blocks, variance) =
        (blocks as f64 / Amount::BLOCK_PARTS as f64, variance as f64 * Amount::VARIANCE_UNIT as f64);
    (bytes > 0).then_some(heap::Amount { bytes, blocks, variance })
}

impl Inside {
    /// The ledger, or why nothing is in it. `None` until the process has made one.
    pub fn ledger(&self) -> Option<Result<&Ledger, unseen::Cause>> {
        // SAFETY: a ledger is all atomic words.
        let ledger: &Ledger = unsafe { Self::block(&self.memory, self.heap.unit?) };
        let causes = [
            (Blind::Shadowed, unseen::Cause::OwnAllocator),
            (Blind::Sanitizer, unseen::Cause::Sanitizer),
            (Blind::NoHooks, unseen::Cause::NoHooks),
            (Blind::NoMemory, unseen::Cause::NoMemory),
        ];
        Some(causes.iter().find(|(blind, _)| *blind as u64 == ledger.blind.get()).map_or(Ok(ledger), |it| Err(it.1)))
    }

    /// Begins a reading, and returns how many sites it has. A drain must follow, for the modules in their stacks.
    pub fn end_heap_period(&self) -> Option<usize> {
        let ledger = self.ledger()?.ok()?;
        ledger.end_period(self.heap.period);
        Some((ledger.last_site.load(Acquire) as usize).min(Ledger::SITES - 1) + 1)
    }

    /// Completes the reading: the stacks that have anything to tell, each with its frames.
    pub fn read_heap(&mut self, sites: usize, feed: &mut Feed) -> Vec<(Arc<[u64]>, reading::Stack)> {
        let (reader, mut stacks) = (&mut self.heap, Vec::new());
        let Some(unit) = reader.unit else { return stacks };
        // SAFETY: a ledger is all atomic words.
        let ledger: &Ledger = unsafe { Self::block(&self.memory, unit) };
        for site in ledger.sites.iter().take(sites).skip(reader.sites.len()) {
            let words = ledger.frames.get(reader.frames_end..site.frames_end.get() as usize);
            let words = words.filter(|words| words.len() <= Ledger::DEEPEST + 1).unwrap_or_default();
            reader.frames_end += words.len();
            let frames = words.iter().map(|word| self.frames.renumber(word.get(), feed)).collect();
            reader.sites.push((frames, Amount::default()));
        }
        for (site, (frames, last)) in ledger.sites.iter().zip(&mut reader.sites) {
            let now = site.allocated.get();
            let before = std::mem::replace(last, now);
            let allocated = Amount([0, 1, 2].map(|part| now.0[part].saturating_sub(before.0[part])));
            let [allocated, at_peak, live] =
                [allocated, ledger.at_peak(site, reader.period), site.live.get()].map(amount);
            if allocated.or(at_peak).or(live).is_some() {
                stacks.push((frames.clone(), reading::Stack { callstack_iid: None, allocated, at_peak, live }));
            }
        }
        reader.period += 1;
        let lost = [(Cause::HeapStacks, &ledger.without_stack), (Cause::HeapUntracked, &ledger.untracked)];
        for ((cause, now), last) in lost.into_iter().zip(&mut reader.lost) {
            feed.lose(cause, super::journal::growth(last, now.get()));
        }
        stacks
    }
}
