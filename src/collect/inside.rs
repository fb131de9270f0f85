//! Reads the rings of one process image, believing nothing in them that could hurt the collector.

#![allow(unsafe_code)]

use super::context::Context;
use super::files::{Files, Module};
use super::recorder::{Feed, Sample};
use crate::perfetto::proto::loss::Cause;
use crate::sys::clock::{self, SECOND};
use crate::unwind::Stack;
use crate::wire::{FileId, Frame, MAX_RINGS, RING_BYTES, Record, Ring, Tally, ThreadState, Usage};
use memmap2::{MmapOptions, MmapRaw, RemapOptions};
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use rustc_hash::FxHashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::rc::Rc;
use std::sync::Arc;

/// What the records come to.
pub enum Event {
    ThreadBegin(ThreadState),
    ThreadEnd(ThreadState),
    ThreadSeen(ThreadState),
    Sample {
        tid: u32,
        sample: Sample,
    },
    /// Samples that a full ring refused.
    Missed {
        tid: u32,
        count: u64,
    },
    Exit {
        time: u64,
        status: u32,
        usage: Usage,
    },
}

/// The first record.
pub struct Start {
    /// What `/proc/PID/exe` led to, if the library could tell.
    pub executable: Option<FileId>,
    pub own_pid: u32,
    pub parent: u32,
    pub forked: bool,
    pub command: Vec<String>,
}

/// What the collector remembers of one ring.
#[derive(Default)]
struct Cursor {
    tail: u64,
    tid: Option<u32>,
    /// The last stack, which the next one builds on.
    stack: Arc<[u64]>,
    lost: [u64; 2],
}

pub struct Inside {
    pid: u32,
    pub started: u64,
    /// A drain has found a ring over a sixteenth full.
    pub is_busy: bool,
    memory: MmapRaw,
    ring_limit: usize,
    cursors: Vec<Cursor>,
    modules: FxHashMap<u32, Rc<Module>>,
    /// Ring 0's words, of which only the modules have been taken.
    held: Vec<u64>,
}

impl Inside {
    pub fn open(pid: u32, file: &File, files: &mut Files) -> Option<(Self, Start)> {
        // Without the seal, the target could shrink the file and fault the collector.
        SealFlag::from_bits_truncate(fcntl(file, FcntlArg::F_GET_SEALS).ok()?)
            .contains(SealFlag::F_SEAL_SHRINK)
            .then_some(())?;
        let ring_limit =
            Some(file.metadata().ok()?.len() as usize / RING_BYTES).filter(|rings| *rings >= 2)?.min(MAX_RINGS);
        let memory = MmapOptions::new().len(2 * RING_BYTES).map_raw(file).ok()?;
        let mut inside = Self {
            pid,
            started: 0,

            is_busy: false,
            memory,
            ring_limit,
            cursors: vec![Cursor::default()],
            modules: FxHashMap::default(),
            held: Vec::new(),
        };
        inside.take_modules(files).then_some(())?;
        let Record::Start { time, pid: own_pid, parent, forked, executable, arguments } =
            Record::decode_all(&inside.held).next()?.ok()?
        else {
            return None;
        };
        let command =
            String::from_utf8_lossy(arguments).trim_end_matches('\0').split('\0').map(str::to_owned).collect();
        inside.started = time.min(clock::now());
        let start =
            Start { executable: Some(executable).filter(|file| file.inode != 0), own_pid, parent, forked, command };
        Some((inside, start))
    }

    fn ring(memory: &MmapRaw, index: usize) -> Ring<'_> {
        assert!((index + 1) * RING_BYTES <= memory.len());
        // SAFETY: the range is mapped and cannot shrink, and is only ever accessed as atomics.
        let words =
            unsafe { std::slice::from_raw_parts(memory.as_ptr().add(index * RING_BYTES).cast(), RING_BYTES / 8) };
        Ring::new(words).expect("a ring is larger than its header")
    }

    /// The sum of a total over all threads.
    pub fn tally(&self, tally: Tally) -> u64 {
        (1..self.cursors.len()).fold(0, |sum, index| sum.saturating_add(Self::ring(&self.memory, index).tally(tally)))
    }

    pub fn relieve(&self, tid: u32) {
        let index = self.cursors.iter().position(|cursor| cursor.tid == Some(tid));
        index.inspect(|index| Self::ring(&self.memory, *index).relieve(tid));
    }

    /// Drains ring 0, and tells whether its positions made sense.
    fn take_modules(&mut self, files: &mut Files) -> bool {
        let old = self.held.len();
        let sane = Self::ring(&self.memory, 0).drain(&mut self.cursors[0].tail, &mut self.held).is_ok();
        for record in Record::decode_all(&self.held[old..]) {
            if let Ok(Record::Module { id, file, build_id, path }) = record {
                self.modules.insert(id, files.announced(self.pid, file, build_id, OsStr::from_bytes(path).as_ref()));
            }
        }
        sane
    }

    fn grow(&mut self) {
        let count =
            Self::ring(&self.memory, 0).tally(Tally::Rings).saturating_add(1).min(self.ring_limit as u64) as usize;
        let (size, anywhere) = (count * RING_BYTES, RemapOptions::new().may_move(true));
        // SAFETY: nothing borrows the mapping, and the file is at least this long.
        if size <= self.memory.len() || unsafe { self.memory.remap(size, anywhere) }.is_ok() {
            self.cursors.resize_with(count.max(self.cursors.len()), Cursor::default);
        }
    }

    pub fn drain(&mut self, &mut Context { ref mut feed, ref mut files, period, .. }: &mut Context) -> Vec<Event> {
        self.grow();
        // A module is announced before any sample names it, so ring 0 is drained last and read first.
        let mut damaged = 0;
        let mut drain = |(index, cursor): (usize, &mut Cursor)| {
            let mut words = Vec::new();
            damaged += u64::from(Self::ring(&self.memory, index).drain(&mut cursor.tail, &mut words).is_err());
            words
        };
        let mut contents: Vec<_> = self.cursors.iter_mut().enumerate().skip(1).map(&mut drain).collect();
        damaged += u64::from(!self.take_modules(files));
        contents.push(std::mem::take(&mut self.held));
        self.is_busy |= contents.iter().any(|words| size_of_val(&**words) > RING_BYTES / 16);

        let (mut events, now) = (Vec::new(), clock::now());
        for (index, words) in (1..self.cursors.len()).chain([0]).zip(&contents) {
            for record in Record::decode_all(words) {
                damaged += u64::from(
                    record.ok().and_then(|record| self.read(index, record, now, period, feed, &mut events)).is_none(),
                );
            }
            let (ring, cursor) = (Self::ring(&self.memory, index), &mut self.cursors[index]);
            let lost = [Tally::LostSamples, Tally::LostRecords].map(|tally| ring.tally(tally));
            let [samples, records] = [0, 1].map(|kind| lost[kind].wrapping_sub(cursor.lost[kind]));
            cursor.lost = lost;
            if samples.max(records) > now - self.started + SECOND {
                damaged += 1;
                continue;
            }
            feed.lose(Cause::RingFull, samples);
            feed.lose(Cause::RecordsDropped, records);
            events.extend(cursor.tid.filter(|_| samples > 0).map(|tid| Event::Missed { tid, count: samples }));
        }
        feed.lose(Cause::RingOverwritten, damaged);
        events
    }

    /// `None` for a record that the library cannot have written.
    fn read(
        &mut self,
        ring: usize,
        record: Record,
        now: u64,
        period: u64,
        feed: &mut Feed,
        events: &mut Vec<Event>,
    ) -> Option<()> {
        let cursor = &mut self.cursors[ring];
        // A process in another time namespace has a clock of its own.
        let (started, plausible) = (self.started, |time| if (self.started..=now).contains(&time) { time } else { now });
        events.push(match record {
            Record::ThreadBegin(state) => {
                cursor.tid = Some(state.tid);
                Event::ThreadBegin(state)
            }
            Record::ThreadEnd(state) => {
                cursor.tid = None;
                Event::ThreadEnd(state)
            }
            Record::ThreadSeen(state) => Event::ThreadSeen(state),
            Record::Sample { time, count, shared, frames } => {
                let shared = &cursor.stack[cursor.stack.len().checked_sub(shared as usize)?..];
                let fits = (1..=Stack::DEPTH).contains(&(frames.len() + shared.len()))
                    && u64::from(count) <= (now - started + SECOND) / period;
                fits.then_some(())?;
                if !frames.is_empty() || shared.len() != cursor.stack.len() {
                    let renumber = |word: &u64| match Frame::unpack(*word) {
                        Frame::InModule { module, address } => match self.modules.get(&module) {
                            Some(module) => module.frame(address, feed).pack(),
                            None => Frame::InModule { module: 0, address: 2 }.pack(),
                        },
                        _ => *word,
                    };
                    cursor.stack = frames.iter().map(renumber).chain(shared.iter().copied()).collect();
                }
                Event::Sample {
                    tid: cursor.tid?,
                    sample: Sample { time: plausible(time), count, frames: cursor.stack.clone() },
                }
            }
            Record::Exit { time, status, usage } => {
                let age = now - started + SECOND;
                (usage.user.max(usage.system) / age < MAX_RINGS as u64 * 1024 && status < 256).then_some(())?;
                Event::Exit { time: plausible(time), status, usage }
            }
            Record::Start { .. } | Record::Module { .. } => return Some(()),
        });
        Some(())
    }
}
