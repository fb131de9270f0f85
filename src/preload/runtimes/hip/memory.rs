//! The memory that a process holds on each device. A free comes with only an address, so the rest is kept here.

use super::devices;
use super::ffi::{self, Allocation, Event};
use crate::preload::sync::Late;
use crate::preload::{gpu, handler, memory};
use crate::wire::gpu::Record;
use crate::wire::hash;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

const BUCKETS: usize = 1 << 14;

struct Held {
    /// Or 0. Release when the place is given up, after the rest has been read.
    address: AtomicU64,
    agent: AtomicU64,
    bytes: AtomicU64,
}

type Table = [[Held; 64]; BUCKETS];
static TABLE: Late<Table> = Late::new();

fn bucket(address: u64) -> Option<&'static [Held; 64]> {
    // SAFETY: all zero is an empty table.
    let table = unsafe { TABLE.get_or(|| memory::map_unless_confined(size_of::<Table>())) }?;
    table.get(hash(&address.to_le_bytes()) as usize % BUCKETS)
}

/// A free counts as it begins, since another thread may be given the address before it ends.
pub fn on_allocation(event: &Event, it: &Allocation) -> Option<()> {
    let address = Some(it.address).filter(|address| *address != 0)?;
    let (device, change) = if event.phase == ffi::EXIT && ffi::ALLOCATE.contains(&event.operation) {
        devices::describe();
        let device = devices::handle(it.agent)?;
        let claim = |held: &&Held| held.address.compare_exchange(0, address, Acquire, Relaxed).is_ok();
        let Some(held) = bucket(address).and_then(|bucket| bucket.iter().find(claim)) else {
            return gpu::report(&Record::Dropped(1));
        };
        held.agent.store(it.agent, Relaxed);
        held.bytes.store(it.bytes, Relaxed);
        (device, it.bytes as i64)
    } else if event.phase == ffi::ENTER && ffi::FREE.contains(&event.operation) {
        let held = bucket(address)?.iter().find(|held| held.address.load(Relaxed) == address)?;
        let (agent, bytes) = (held.agent.load(Relaxed), held.bytes.load(Relaxed));
        held.address.store(0, Release);
        (devices::handle(agent)?, (bytes as i64).wrapping_neg())
    } else {
        return None;
    };
    gpu::report(&Record::Memory { device, time: handler::now(), change })
}
