//! One perf ring for each CPU, into which events on any number of threads write.

#![allow(unsafe_code)]

use super::Waker;
use crate::sys::perf::{self, Attributes, flag, record};
use crate::sys::raw::Fd;
use crate::syscall;
use memmap2::{MmapOptions, MmapRaw};
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicU64, Ordering};

/// Rings of more than the 512 KiB that any user may lock for each CPU must together stay under this.
const ALL_RINGS_BYTES: usize = 16 << 20;

pub struct Ring {
    pub cpu: i32,
    /// An idle event of our own, which keeps the ring whatever happens to the threads that write to it.
    owner: Fd,
    memory: MmapRaw,
    page: usize,
}

pub struct Rings(Vec<Ring>);

pub fn borrow(fd: &Fd) -> BorrowedFd<'_> {
    // SAFETY: the descriptor is open for as long as it is borrowed.
    unsafe { BorrowedFd::borrow_raw(fd.0) }
}

impl Rings {
    /// `flags` are those that all its events share, which must ask for the monotonic clock. `sizes` are tried in turn.
    pub fn open(flags: u64, sizes: &[usize], waker: &Waker) -> Result<Self, &'static str> {
        let number = |variable| nix::unistd::sysconf(variable).ok().flatten().unwrap_or(1) as usize;
        let (cpus, page) =
            (number(nix::unistd::SysconfVar::_NPROCESSORS_CONF), number(nix::unistd::SysconfVar::PAGE_SIZE));
        let rings = |bytes: usize| -> Option<Vec<Ring>> {
            let idle = Attributes::task_clock(0, flags | flag::DISABLED | flag::WATERMARK);
            let idle = Attributes { clock: libc::CLOCK_MONOTONIC, wakeup: bytes as u32 / 4, ..idle };
            // A CPU that is offline gives no event.
            let owners = (0..cpus as i32).filter_map(|cpu| Some((cpu, idle.open(0, cpu).ok()?)));
            owners
                .map(|(cpu, owner)| {
                    Some(Ring { memory: MmapOptions::new().len(page + bytes).map_raw(owner.0).ok()?, cpu, owner, page })
                })
                .collect()
        };
        let sizes = sizes.iter().copied().filter(|bytes| *bytes <= 512 << 10 || bytes * cpus <= ALL_RINGS_BYTES);
        let rings =
            sizes.into_iter().find_map(rings).ok_or("perf's buffers cannot be locked in memory (raise ulimit -l)")?;
        rings.iter().for_each(|ring| waker.watch(borrow(&ring.owner)));
        Ok(Self(rings))
    }

    /// Opens an event on a thread for each CPU, and gives them with their ids.
    pub fn connect(&self, attributes: &Attributes, tid: u32) -> Result<Vec<(Fd, u64)>, i32> {
        let open = |ring: &Ring| {
            let (event, mut id) = (attributes.open(tid, ring.cpu)?, 0_u64);
            // SAFETY: both descriptors are ours, and the kernel writes one word.
            unsafe {
                syscall!(SYS_ioctl, event.0, perf::IOC_SET_OUTPUT, ring.owner.0)?;
                syscall!(SYS_ioctl, event.0, perf::IOC_ID, &raw mut id)?;
            }
            Ok((event, id))
        };
        self.0.iter().map(open).collect()
    }

    /// Passes on every record in the order of their times: its time, its ring, and its place and length in words.
    /// Events must have `TID`, `TIME` and `ID` as the first of their sample type, and `SAMPLE_ID_ALL`.
    pub fn drain(&self, mut take: impl FnMut(u64, &Ring, u64, u64)) {
        // All the heads first: a record that one CPU wrote before another's is then never left for the next round.
        let heads: Vec<_> = self.0.iter().map(|ring| ring.position(perf::DATA_HEAD).load(Ordering::Acquire)).collect();
        let mut places = Vec::new();
        for (ring, head) in self.0.iter().zip(&heads) {
            let mut at = ring.position(perf::DATA_TAIL).load(Ordering::Relaxed) / 8;
            while at < head / 8 {
                let (kind, words) = (ring.word(at) as u32, (ring.word(at) >> 51).max(1));
                places.push((ring.word(if kind == record::SAMPLE { at + 2 } else { at + words - 2 }), ring, at, words));
                at += words;
            }
        }
        places.sort_by_key(|(time, ..)| *time);
        places.into_iter().for_each(|(time, ring, at, words)| take(time, ring, at, words));
        for (ring, head) in self.0.iter().zip(heads) {
            // Release: the kernel may write over what has been read.
            ring.position(perf::DATA_TAIL).store(head, Ordering::Release);
        }
    }
}

impl Ring {
    fn position(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: both positions are aligned words in the first page.
        unsafe { AtomicU64::from_ptr(self.memory.as_mut_ptr().add(offset).cast()) }
    }

    pub fn word(&self, index: u64) -> u64 {
        let offset = (8 * index as usize) & (self.memory.len() - self.page - 1);
        // SAFETY: the data follow the first page, and their size is a power of two.
        unsafe { self.memory.as_ptr().add(self.page + offset).cast::<u64>().read_volatile() }
    }
}
