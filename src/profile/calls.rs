//! Exact totals of regions, patched functions and other calls, over all threads and processes.

use super::functions::Functions;
use crate::perfetto::proto::calls::{Totals, Waited};
use rustc_hash::FxHashMap;

/// Times are in nanoseconds on the wall clock, summed over threads.
#[derive(Clone, Debug, Default)]
pub struct Named {
    /// As `proto/calls.proto` lists them.
    pub kind: String,
    pub name: String,
    pub count: u64,
    pub total_time: u64,
    pub self_time: u64,
    pub longest: u64,
}

#[derive(Default)]
pub struct Calls {
    /// By falling total time, once the profile is finished.
    pub names: Vec<Named>,
    places: FxHashMap<(String, u64), usize>,
    /// How many the timeline leaves out, and the longest of them.
    pub undrawn: u64,
    pub longest_undrawn: u64,
    /// By thread: its time in calls that wait for other threads.
    pub waited: FxHashMap<u32, u64>,
}

impl Calls {
    pub(super) fn add(&mut self, totals: &Totals, functions: &Functions) {
        for added in &totals.names {
            let place = *self.places.entry((added.kind.clone(), added.name_iid)).or_insert_with(|| {
                let (kind, name) = (added.kind.clone(), functions.name(added.name_iid).to_owned());
                self.names.push(Named { kind, name, ..Named::default() });
                self.names.len() - 1
            });
            let named = &mut self.names[place];
            named.count = named.count.saturating_add(added.count);
            named.total_time = named.total_time.saturating_add(added.total);
            named.self_time = named.self_time.saturating_add(added.own);
            named.longest = named.longest.max(added.longest);
        }
        self.undrawn = self.undrawn.saturating_add(totals.undrawn);
        self.longest_undrawn = self.longest_undrawn.max(totals.longest_undrawn);
    }

    pub(super) fn add_waited(&mut self, waited: &Waited) {
        let time = self.waited.entry(waited.tid).or_default();
        *time = time.saturating_add(waited.time);
    }

    pub(super) fn finish(mut self) -> Self {
        self.names.sort_by(|a, b| (b.total_time, &a.kind, &a.name).cmp(&(a.total_time, &b.kind, &b.name)));
        self
    }

    pub fn find(&self, kind: &str, name: &str) -> Option<&Named> {
        self.names.iter().find(|named| named.kind == kind && named.name == name)
    }
}
