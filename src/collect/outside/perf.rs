//! Perf events that copy a thread's registers and stack into one ring for each CPU.

#![allow(unsafe_code)]

use super::space::Mapping;
use crate::collect::perf_rings::{Rings, borrow};
use crate::collect::{Waker, try_perf};
use crate::sys::perf::{self, Attributes, flag, record, sample};
use crate::sys::raw::Fd;
use crate::unwind::{Registers, arch};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use rustc_hash::FxHashMap;
use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;

/// The kernel copies this much of a stack, or up to its end. A deeper one is cut, and counted.
const STACK_BYTES: u32 = 60 << 10;
/// Tried in turn: any user may lock 512 KiB for each CPU, and more only within `ulimit -l`.
const RING_BYTES: [usize; 3] = [4 << 20, 512 << 10, 256 << 10];

pub enum Record<'a> {
    Sample { attachment: u32, kernel: &'a [u64], user: Option<(Registers, &'a [u8])> },
    Mapping(Mapping<'a>),
    Fork { parent: u32 },
    Exec(String),
    Name(String),
    Exit,
    Lost(u64),
}

/// The events that were opened on one thread.
struct Attachment {
    tid: u32,
    /// One for each CPU, with its id.
    events: Vec<(Fd, u64)>,
    /// Other threads are sampled through it too.
    inherited: bool,
    unwanted: bool,
}

pub struct Perf {
    attributes: Attributes,
    rings: Rings,
    attachments: Vec<Attachment>,
    attachment_of: FxHashMap<u64, u32>,
    closed: Vec<u64>,
    count: u32,
    words: Vec<u64>,
}

impl Perf {
    pub fn open(period: u64, waker: &Waker) -> Result<Self, String> {
        let with_kernel = try_perf(0).map(|event| (event, 0));
        let (_probe, scope) =
            with_kernel.or_else(|_| try_perf(flag::EXCLUDE_KERNEL).map(|event| (event, flag::EXCLUDE_KERNEL)))?;
        let common = scope | flag::USE_CLOCKID;
        let rings = Rings::open(common, &RING_BYTES, waker)?;

        let tracking = flag::MMAP | flag::MMAP2 | flag::COMM | flag::COMM_EXEC | flag::TASK | flag::SAMPLE_ID_ALL;
        let attributes = Attributes {
            sample_type: sample::TID
                | sample::TIME
                | sample::ID
                | sample::CALLCHAIN
                | sample::REGS_USER
                | sample::STACK_USER,
            sample_regs_user: arch::PERF_MASK,
            sample_stack_user: STACK_BYTES,
            clock: libc::CLOCK_MONOTONIC,
            ..Attributes::task_clock(period, common | tracking | flag::INHERIT | flag::EXCLUDE_CALLCHAIN_USER)
        };
        Ok(Self {
            attributes,
            rings,
            attachments: Vec::new(),
            attachment_of: FxHashMap::default(),
            closed: Vec::new(),
            count: 0,
            words: Vec::new(),
        })
    }

    pub fn attach(&mut self, tid: u32) -> Result<(), String> {
        match self.rings.connect(&self.attributes, tid) {
            Ok(events) => {
                self.count += 1;
                self.attachment_of.extend(events.iter().map(|(_, id)| (*id, self.count)));
                self.attachments.push(Attachment { tid, events, inherited: false, unwanted: false });
            }
            Err(libc::ESRCH) => {}
            Err(error) => return Err(format!("perf events on it are refused ({})", Errno::from_raw(error).desc())),
        }
        Ok(())
    }

    /// The library has taken over this thread, so its events can go, unless others depend on them.
    pub fn detach(&mut self, tid: u32) {
        self.attachments.iter_mut().filter(|attachment| attachment.tid == tid).for_each(|it| it.unwanted = true);
    }

    /// Closes the events that are done with, once all that they wrote has been read.
    pub fn release_idle(&mut self) {
        // An event hangs up when its thread, and all that inherited it, have ended.
        let hung_up =
            |(event, _): &(Fd, u64)| poll(&mut [PollFd::new(borrow(event), PollFlags::empty())], 0_u8) == Ok(1);
        let done = |it: &Attachment| it.unwanted && !it.inherited || it.events.first().is_none_or(hung_up);
        let ended: Vec<_> = self.attachments.extract_if(.., |attachment| done(attachment)).collect();
        // Their ids stay known until the next time, as their last samples may still be in the rings.
        let ids = ended.iter().flat_map(|attachment| &attachment.events).map(|(_, id)| *id).collect();
        std::mem::replace(&mut self.closed, ids).iter().for_each(|id| _ = self.attachment_of.remove(id));
    }

    /// Passes on every record, in the order of their times, with its pid, tid and time.
    pub fn drain(&mut self, mut take: impl FnMut(u32, u32, u64, Record)) {
        self.rings.drain(|time, ring, at, words| {
            // Most of a sample is the unused room for its stack, and its last word says how much is used.
            let is_sample = ring.word(at) as u32 == record::SAMPLE;
            let unused = if is_sample && words > u64::from(STACK_BYTES) / 8 {
                (u64::from(STACK_BYTES).saturating_sub(ring.word(at + words - 1))) / 8 + 1
            } else {
                0
            };
            self.words.clear();
            self.words.extend((at..at + words - unused).map(|at| ring.word(at)));
            if ring.word(at) as u32 == record::FORK {
                let parent = (ring.word(at + 2) >> 32) as u32;
                self.attachments
                    .iter_mut()
                    .filter(|attachment| attachment.tid == parent)
                    .for_each(|it| it.inherited = true);
            }
            if let Some((ids, record)) = parse(&self.words, &self.attachment_of) {
                take(ids as u32, (ids >> 32) as u32, time, record);
            }
        });
    }
}

/// A record, with its pid and tid in one word.
fn parse<'a>(words: &'a [u64], attachment_of: &FxHashMap<u64, u32>) -> Option<(u64, Record<'a>)> {
    // SAFETY: any word is eight valid bytes.
    let bytes = |words: &'a [u64]| unsafe { words.align_to::<u8>() }.1;
    let text = |words| CStr::from_bytes_until_nul(bytes(words)).ok();
    let (header, body) = words.split_first()?;
    Some(match (*header as u32, body) {
        (record::SAMPLE, [ids, _time, id, depth, rest @ ..]) => {
            let (chain, rest) = rest.split_at_checked(*depth as usize)?;
            let kernel = &chain[chain.iter().take_while(|entry| **entry >= perf::CONTEXT_MAX).count()..];
            let user = match rest {
                [abi, rest @ ..] if *abi != 0 => rest.split_at_checked(arch::PERF_MASK.count_ones() as usize),
                _ => None,
            };
            let user = user.map(|(registers, stack)| {
                (
                    Registers::gather(&arch::IN_PERF, |place| registers.get(place).copied()),
                    bytes(stack.get(1..).unwrap_or_default()),
                )
            });
            (user.is_some() || !kernel.is_empty()).then_some(())?;
            (*ids, Record::Sample { attachment: *attachment_of.get(id)?, kernel, user })
        }
        (record::MMAP2, [ids, start, length, offset, _device, inode, _generation, _flags, name @ ..]) => {
            let path = text(name)?.to_bytes();
            let path = OsStr::from_bytes(path.strip_suffix(b" (deleted)").unwrap_or(path)).as_ref();
            (
                *ids,
                Record::Mapping(Mapping {
                    start: *start,
                    end: start.checked_add(*length)?,
                    offset: *offset,
                    inode: *inode,
                    path,
                }),
            )
        }
        (record::COMM, [ids, name @ ..]) => {
            let (name, is_exec) =
                (text(name)?.to_string_lossy().into_owned(), (header >> 32) as u16 & record::MISC_COMM_EXEC != 0);
            (*ids, if is_exec { Record::Exec(name) } else { Record::Name(name) })
        }
        (record::FORK, [pids, tids, ..]) => {
            (pids & 0xffff_ffff | tids << 32, Record::Fork { parent: (pids >> 32) as u32 })
        }
        (record::EXIT, [pids, tids, ..]) => (pids & 0xffff_ffff | tids << 32, Record::Exit),
        (record::LOST, [_id, count, ..]) => (0, Record::Lost(*count)),
        _ => return None,
    })
}
