//! The sampled blocks that are still held, by address. Every `free` asks here, so a search takes no lock.
//!
//! It is a hash table whose entries never leave their chain: a freed one waits there to be used again.

use crate::preload::sync::Guard;
use crate::wire::heap::Amount;
use core::cell::Cell;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicUsize};

const CHAINS: usize = 1 << 17;
const ENTRIES: usize = 1 << 20;
/// A chain's head holds the number of its first entry, and above that how many of its entries are in use.
const ONE_USED: u32 = ENTRIES as u32;

#[derive(Clone, Copy)]
pub struct Sample {
    pub site: usize,
    pub amount: Amount,
}

pub struct Entry {
    /// 0 if it is unused. Release after `sample` is written; whoever frees the block acquires it.
    address: AtomicUsize,
    next: Cell<u32>,
    sample: Cell<Sample>,
}

/// All zero is empty. Entry 0 ends a chain.
#[repr(C)]
pub struct Blocks {
    last_entry: Cell<u32>,
    heads: [AtomicU32; CHAINS],
    entries: [Entry; ENTRIES],
}

impl Blocks {
    /// Blocks of one page have heads side by side, which spares the cache.
    #[inline(always)]
    fn head(&self, address: usize) -> Option<&AtomicU32> {
        let page = (address >> 12).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - CHAINS.ilog2());
        self.heads.get((page + (address >> 4 & 255)) % CHAINS)
    }

    #[inline(always)]
    pub fn may_have(&self, address: usize) -> bool {
        self.head(address).is_some_and(|head| head.load(Relaxed) >= ONE_USED)
    }

    fn search(&self, head: &AtomicU32, address: usize) -> Option<&Entry> {
        let entry = |number: u32| self.entries.get(number as usize).filter(|_| number != 0);
        core::iter::successors(entry(head.load(Acquire) % ONE_USED), |last| entry(last.next.get()))
            .find(|entry| entry.address.load(Acquire) == address)
    }

    pub fn find(&self, address: usize) -> Option<&Entry> {
        self.search(self.head(address).filter(|_| address != 0)?, address)
    }

    /// `None` if the table is full.
    pub fn insert(&self, address: usize, sample: Sample, _: &Guard) -> Option<()> {
        let head = self.head(address).filter(|head| head.load(Relaxed).checked_add(ONE_USED).is_some())?;
        let entry = self.search(head, 0).or_else(|| {
            let (number, first) = (self.last_entry.get() + 1, head.load(Relaxed) % ONE_USED);
            let entry = self.entries.get(number as usize)?;
            self.last_entry.set(number);
            entry.next.set(first);
            head.fetch_add(number - first, Release);
            Some(entry)
        })?;
        entry.sample.set(sample);
        entry.address.store(address, Release);
        head.fetch_add(ONE_USED, Release);
        Some(())
    }

    pub fn remove(&self, entry: &Entry, address: usize) -> Option<Sample> {
        let sample = entry.sample.get();
        entry.address.compare_exchange(address, 0, Release, Relaxed).ok()?;
        self.head(address)?.fetch_sub(ONE_USED, Relaxed);
        Some(sample)
    }
}
