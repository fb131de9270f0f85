//! Reads the counts of events that a process's threads keep for their calls.

use super::Inside;
use crate::collect::labels::Label;
use crate::profile::Counts;
use crate::sys::pmu::Count;
use crate::wire::{CallCounts, MAX_EVENTS, MAX_NAMES};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// What a thread has counted between two times.
pub struct Counted {
    pub tid: u32,
    pub times: [u64; 2],
    pub counts: Vec<u64>,
    /// Those of the sample that it took at the end, if it did.
    pub frames: Option<Arc<[u64]>>,
}

#[derive(Default)]
pub struct Reader {
    /// By the index of a name: its totals as last read.
    read: FxHashMap<usize, Vec<Count>>,
}

impl Inside {
    /// What each name's calls have added. With `is_last`, those that are open end at their thread's last reading.
    pub fn call_counts(&mut self, events: usize, is_last: bool) -> FxHashMap<Label, Counts> {
        let mut sums: FxHashMap<_, Counts> = FxHashMap::default();
        for (unit, reader) in &mut self.call_counts {
            // SAFETY: the counts are all atomic words.
            let calls: &CallCounts = unsafe { Self::block(&self.memory, *unit) };
            for index in calls.names.iter().take(calls.used.get() as usize).map(|it| it.get() as usize % MAX_NAMES) {
                let (Some(label), row) = (self.names.get(&index), &calls.rows[index]) else { continue };
                let last = reader.read.entry(index).or_insert_with(|| vec![Count::default(); events.min(MAX_EVENTS)]);
                let is_cut_short = is_last && row.open.get() > 1;
                let added =
                    last.iter_mut().zip(&row.events).zip(&calls.latest).map(|((last, [start, total]), latest)| {
                        let open = if is_cut_short { latest.get().since(start.get()) } else { Count::default() };
                        let now = total.get().plus(open);
                        now.since(std::mem::replace(last, now)).words()
                    });
                let added: Vec<_> = added.flatten().collect();
                if added.iter().any(|word| *word != 0) {
                    sums.entry(*label).or_default().add(&added);
                }
            }
        }
        sums
    }
}
