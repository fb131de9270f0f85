//! Reads the rings of one process image, believing nothing in them that could hurt the collector.

#![allow(unsafe_code)]

mod events;
mod frames;
mod heap;
mod journal;

pub use events::Counted;
pub use journal::{Report, Sums};

use super::context::Context;
use super::files::Files;
use super::labels::Label;
use super::recorder::{Feed, Sample};
use crate::perfetto::Call;
use crate::perfetto::proto::loss::Cause;
use crate::sys::clock::{self, SECOND};
use crate::unwind::Stack;
use crate::wire::{Block, FileId, Framed, Journal, MAX_RINGS, MAX_UNITS, RING_BYTES, Record, Ring, Tally};
use crate::wire::{ThreadState, Usage};
use frames::Frames;
use memmap2::{MmapOptions, MmapRaw, RemapOptions};
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

/// What the records come to.
pub enum Event {
    ThreadBegin(ThreadState),
    ThreadEnd(ThreadState),
    ThreadSeen(ThreadState),
    Sample {
        tid: u32,
        sample: Sample,
    },
    /// Periods that passed outside the capture windows.
    Hidden {
        tid: u32,
        count: u64,
    },
    /// Periods that passed in a call that waits.
    Spinning {
        tid: u32,
        count: u64,
    },
    Calls {
        tid: u32,
        calls: Vec<Call>,
    },
    /// A counter of the program's own, at a time.
    Value(u64, Label, f64),
    Report(Report),
    Counted(Counted),
    /// A thread's whole time in calls that wait.
    Waited {
        tid: u32,
        ticks: u64,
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
    unit: usize,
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
    unit_limit: usize,
    /// How many units have been looked at.
    units: usize,
    cursors: Vec<Cursor>,
    /// Each with its first unit.
    journals: Vec<(usize, journal::Reader)>,
    ranges: Option<usize>,
    call_counts: Vec<(usize, events::Reader)>,
    heap: heap::Reader,
    names: journal::Names,
    missed_calls: u64,
    frames: Frames,
    /// Ring 0's words, of which only the modules have been taken.
    held: Vec<u64>,
}

impl Inside {
    pub fn open(pid: u32, file: &File, files: &mut Files) -> Option<(Self, Start)> {
        // Without the seal, the target could shrink the file and fault the collector.
        SealFlag::from_bits_truncate(fcntl(file, FcntlArg::F_GET_SEALS).ok()?)
            .contains(SealFlag::F_SEAL_SHRINK)
            .then_some(())?;
        let unit_limit =
            Some(file.metadata().ok()?.len() as usize / RING_BYTES).filter(|units| *units >= 2)?.min(MAX_UNITS);
        let memory = MmapOptions::new().len(2 * RING_BYTES).map_raw(file).ok()?;
        let mut inside = Self {
            pid,
            started: 0,
            is_busy: false,
            memory,
            unit_limit,
            units: 1,
            cursors: vec![Cursor::default()],
            journals: Vec::new(),
            ranges: None,
            call_counts: Vec::new(),
            heap: heap::Reader::default(),
            names: journal::Names::default(),
            missed_calls: 0,
            frames: Frames::default(),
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

    fn ring(memory: &MmapRaw, unit: usize) -> Ring<'_> {
        // SAFETY: these are atomic words.
        let words: &[AtomicU64; RING_BYTES / 8] = unsafe { Self::block(memory, unit) };
        Ring::new(words).expect("a ring is larger than its header")
    }

    /// # Safety
    /// `T` is made of atomic words alone.
    unsafe fn block<T>(memory: &MmapRaw, unit: usize) -> &T {
        assert!(unit * RING_BYTES + size_of::<T>() <= memory.len());
        // SAFETY: the range is mapped and cannot shrink.
        unsafe { &*memory.as_ptr().add(unit * RING_BYTES).cast() }
    }

    fn journal(memory: &MmapRaw, unit: usize) -> &Journal {
        // SAFETY: a journal is all atomic words.
        unsafe { Self::block(memory, unit) }
    }

    pub fn first_ring(&self) -> Ring<'_> {
        Self::ring(&self.memory, 0)
    }

    pub fn label(&self, name: crate::wire::Name) -> Option<Label> {
        self.names.get(&name.index()).copied()
    }

    /// The sum of a total over all threads.
    pub fn tally(&self, tally: Tally) -> u64 {
        let of_thread = |cursor: &Cursor| Self::ring(&self.memory, cursor.unit).tally(tally);
        self.cursors[1..].iter().map(of_thread).fold(0, u64::saturating_add)
    }

    pub fn relieve(&self, tid: u32) {
        let cursor = self.cursors.iter().find(|cursor| cursor.tid == Some(tid));
        cursor.inspect(|cursor| Self::ring(&self.memory, cursor.unit).relieve(tid));
    }

    /// Drains ring 0, and tells whether its positions made sense.
    fn take_modules(&mut self, files: &mut Files) -> bool {
        let old = self.held.len();
        let sane = Self::ring(&self.memory, 0).drain(&mut self.cursors[0].tail, &mut self.held).is_ok();
        Record::decode_all(&self.held[old..]).flatten().for_each(|record| self.frames.learn(self.pid, record, files));
        sane
    }

    /// Finds the blocks that the process has added.
    fn grow(&mut self) {
        let count = self.first_ring().tally(Tally::Units).saturating_add(1).min(self.unit_limit as u64) as usize;
        let (size, anywhere) = (count * RING_BYTES, RemapOptions::new().may_move(true));
        // SAFETY: nothing borrows the mapping, and the file is at least this long.
        if size > self.memory.len() && unsafe { self.memory.remap(size, anywhere) }.is_err() {
            return;
        }
        while self.units < count {
            let (unit, block) =
                (self.units, Block::from_tally(Self::ring(&self.memory, self.units).tally(Tally::Block)));
            let block = block.filter(|block| unit + block.units() <= count).unwrap_or(Block::Ring);
            match block {
                Block::Ring => self.cursors.push(Cursor { unit, ..Cursor::default() }),
                Block::Journal => self.journals.push((unit, journal::Reader::default())),
                Block::CallCounts => self.call_counts.push((unit, events::Reader::default())),
                Block::Ranges => self.ranges = Some(unit),
                Block::Heap => self.heap.unit = Some(unit),
            }
            self.units += block.units();
        }
    }

    /// Whatever is drained later holds all that was written before it: a thread's journal is whole by the time that its
    /// ring tells of its end, and ring 0 has every module that the others name. So they are read the other way round.
    pub fn drain(&mut self, context: &mut Context) -> Vec<Event> {
        self.grow();
        let mut damaged = 0;
        let drain = |cursor: &mut Cursor| {
            let mut words = Vec::new();
            damaged += u64::from(Self::ring(&self.memory, cursor.unit).drain(&mut cursor.tail, &mut words).is_err());
            words
        };
        let mut contents: Vec<_> = self.cursors[1..].iter_mut().map(drain).collect();
        let rings = self.cursors.len();
        self.grow();
        let take = |(unit, reader): &mut (usize, journal::Reader)| {
            reader.take(Self::journal(&self.memory, *unit), &mut damaged)
        };
        let entries: Vec<_> = self.journals.iter_mut().map(take).collect();
        damaged += u64::from(!self.take_modules(&mut context.files));
        contents.push(std::mem::take(&mut self.held));
        self.is_busy |= contents.iter().any(|words| size_of_val(&**words) > RING_BYTES / 16)
            || entries.iter().any(journal::Words::is_many);

        let (mut events, now) = (Vec::new(), clock::now());
        for ((unit, reader), words) in self.journals.iter_mut().zip(&entries) {
            let journal = Self::journal(&self.memory, *unit);
            damaged += reader.read((journal, words), (&mut self.names, &self.frames), context, &mut events);
        }
        let &mut Context { ref mut feed, period, .. } = context;
        let missed = self.first_ring().tally(Tally::MissedCalls);
        feed.lose(Cause::CallsMissed, missed.saturating_sub(std::mem::replace(&mut self.missed_calls, missed)));
        for (index, words) in (1..rings).chain([0]).zip(&contents) {
            for record in Record::decode_all(words) {
                damaged += u64::from(
                    record.ok().and_then(|record| self.read(index, record, now, period, feed, &mut events)).is_none(),
                );
            }
            let cursor = &mut self.cursors[index];
            let lost = [Tally::LostSamples, Tally::LostRecords]
                .map(|tally| Self::ring(&self.memory, cursor.unit).tally(tally));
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

    /// Adds what is new in the journals' totals to `sums`.
    pub fn sum(&mut self, sums: &mut Sums, context: &mut Context) -> Vec<Event> {
        let sum = |(unit, reader): &mut (usize, journal::Reader)| {
            reader.sum(Self::journal(&self.memory, *unit), &self.names, sums, context)
        };
        self.journals.iter_mut().flat_map(sum).collect()
    }

    /// Ends every open call at `time`. Ranges are given to the thread `tid`.
    pub fn close(&self, time: u64, tid: u32, sums: &mut Sums, context: &mut Context) -> Vec<Event> {
        if self.journals.is_empty() {
            return Vec::new();
        }
        let (end, gate) = (context.ticks.count_at(time), self.first_ring().gate().read());
        let mut closer = journal::Closer { end, gate, names: &self.names, sums, context };
        let in_use =
            self.journals.iter().map(|(unit, _)| Self::journal(&self.memory, *unit)).filter(|it| it.tid.get() != 0);
        let mut events: Vec<_> = in_use.flat_map(|journal| closer.journal(journal)).collect();
        // SAFETY: ranges are all atomic words.
        events.extend(self.ranges.map(|unit| closer.ranges(unsafe { Self::block(&self.memory, unit) }, tid)));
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
                    let renumber = |word: &u64| self.frames.renumber(*word, feed);
                    cursor.stack = frames.iter().map(renumber).chain(shared.iter().copied()).collect();
                }
                Event::Sample {
                    tid: cursor.tid?,
                    sample: Sample { time: plausible(time), count, frames: cursor.stack.clone() },
                }
            }
            Record::Counted { since, time, is_sampled, counts } => {
                let (times, frames) = ([since, time].map(plausible), is_sampled.then(|| cursor.stack.clone()));
                Event::Counted(Counted { tid: cursor.tid?, times, counts: counts.into(), frames })
            }
            Record::Uncounted => {
                feed.lose(Cause::ThreadsUncounted, 1);
                return Some(());
            }
            Record::Hidden { count } => {
                let count = Some(count.into()).filter(|count| *count <= (now - started + SECOND) / period)?;
                Event::Hidden { tid: cursor.tid?, count }
            }
            Record::Spinning { count } => Event::Spinning { tid: cursor.tid?, count: count.into() },
            Record::Exit { time, status, usage } => {
                let age = now - started + SECOND;
                (usage.user.max(usage.system) / age < MAX_RINGS as u64 * 1024 && status < 256).then_some(())?;
                Event::Exit { time: plausible(time), status, usage }
            }
            Record::Start { .. } | Record::Module { .. } | Record::Python(_) => return Some(()),
        });
        Some(())
    }
}
