//! How well each OpenMP parallel region has kept its threads busy.

use super::calls::{Calls, Named};
use crate::wire::Construct;
use std::collections::BTreeMap;

/// Times are in nanoseconds, summed over the runs that have ended.
#[derive(Clone, Debug, Default)]
pub struct Parallel {
    /// As in [`Calls`].
    pub name: String,
    pub runs: u64,
    pub wall: u64,
    /// The busiest thread's lead over the mean: the wall time that an even load would save.
    pub imbalance: u64,
    /// The sizes of all its teams.
    pub threads: u64,
    /// Each run's wall time by its team's size, and the part of that in which threads did not wait.
    pub thread_time: u64,
    pub busy: u64,
}

/// Takes out the totals that stand for no calls, and gives the regions by falling imbalance.
pub(super) fn take(calls: &mut Calls) -> Vec<Parallel> {
    let mut regions = BTreeMap::<_, Parallel>::new();
    calls.names.retain(|Named { kind, name, count, total_time, self_time, .. }| {
        let place = |construct: Construct| Some((construct, name.strip_prefix(construct.word())?));
        let found = place(Construct::Runs).or(place(Construct::Threads)).filter(|_| kind == "openmp");
        let Some((construct, place)) = found else { return true };
        let region = regions.entry(format!("{}{place}", Construct::Parallel.word())).or_default();
        match construct {
            Construct::Runs => (region.runs, region.wall, region.imbalance) = (*count, *total_time, *self_time),
            _ => (region.threads, region.thread_time, region.busy) = (*count, *total_time, *self_time),
        }
        false
    });
    let mut regions: Vec<_> = regions.into_iter().map(|(name, region)| Parallel { name, ..region }).collect();
    regions.sort_by_key(|region| std::cmp::Reverse((region.imbalance, region.wall)));
    regions
}
