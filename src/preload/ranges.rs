//! Regions that any thread may end, by a handle.

use super::journal::{self, Pen};
use super::process;
use crate::wire::{Block, Name, Range, Ranges, Tally, Value};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// Private memory, so that a forked child never gives out a handle that it has inherited.
static LAST_HANDLE: AtomicU64 = AtomicU64::new(0);

fn place(handle: u64) -> Option<&'static Range> {
    let process = process::current()?;
    let make = || process.new_block(&process.lock.lock()?, Block::Ranges);
    // SAFETY: any words are valid ranges.
    let Ranges { all, .. } = unsafe { process.ranges.get_or(make) }?;
    all.get(handle as usize % all.len())
}

/// Runs `work` on an open range, which then has the handle that `work` returns.
fn hold(handle: u64, work: impl FnOnce(Pen, &Range) -> u64) -> Option<()> {
    journal::with(|pen| {
        let is_held = |range: &&Range| range.handle.compare_exchange(handle, Range::BUSY, Acquire, Relaxed).is_ok();
        let range = place(handle).filter(|_| ![0, NONE].contains(&handle)).filter(is_held)?;
        range.handle.store(work(pen, range), Release);
        Some(())
    })?
}

/// The handle of a range that is not recorded. Not 0, which stands for the innermost region.
const NONE: u64 = Range::BUSY;

pub fn start(name: Name) -> u64 {
    const TRIES: usize = 256;
    let handles = core::iter::repeat_with(|| LAST_HANDLE.fetch_add(1, Relaxed) + 1).take(TRIES);
    let start = |pen: Pen| {
        let mut places = handles.filter_map(|handle| Some((handle, place(handle)?)));
        let free = places.find(|(_, range)| range.handle.compare_exchange(0, Range::BUSY, Acquire, Relaxed).is_ok());
        let Some((handle, range)) = free else { return journal::count(Tally::MissedCalls).map_or(NONE, |()| NONE) };
        pen.totals(name);
        pen.start(&range.open, name, 0);
        range.handle.store(handle, Release);
        handle
    };
    journal::with(start).unwrap_or(NONE)
}

pub fn stop(handle: u64) {
    let finish = |pen: Pen, range: &Range| {
        let details = || range.details.get(..range.open.inner.get() as usize).unwrap_or_default();
        pen.totals(Name(range.open.name.get() as u32)).map(|totals| pen.finish(&range.open, totals, 0, 0, details));
        0
    };
    if ![0, NONE].contains(&handle) && hold(handle, finish).is_none() {
        journal::count(Tally::Unmatched);
    }
}

pub fn detail(handle: u64, key: &[u8], value: Value) {
    hold(handle, |pen, range| {
        pen.append(&range.details, &range.open.inner, key, value);
        handle
    });
}
