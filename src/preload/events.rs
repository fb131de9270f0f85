//! A thread's own counts of the events of `--counters`, for its calls and its samples.
//!
//! No descriptor is kept: each event lives on through a mapping. A hardware counter is read through its page. A
//! software event writes an empty record each time to a ring that nobody drains, so that the ring's head is its count.
//! The two clock events are the thread's CPU clock.

use super::hooks::seccomp;
use super::memory::page_size;
use super::sync::Global;
use super::{environment, handler, journal, memory, process, thread};
use crate::sys::clock::{self, Cpu};
use crate::sys::perf;
use crate::sys::pmu::{self, Count, Page};
use crate::syscall;
use crate::wire::{Block, CallCounts, MAX_EVENTS, MAX_PARTS, Name, Part, Record, Ring, Row, Source, Tally};
use core::cell::Cell;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU64, compiler_fence};

/// Whether threads count anything.
pub static IS_ON: Global<bool> = Global::new(false);

/// How an event is read. Each number is the address of its mapping.
#[derive(Clone, Copy, Default)]
enum Gauge {
    #[default]
    Closed,
    Clock,
    Head(usize),
    Counter(usize, bool),
}

impl Gauge {
    fn open(part: &Part) -> Option<Self> {
        let map = |period, pages: usize| {
            let event = part.attributes(period, 0).open(0, -1).ok()?;
            // SAFETY: the mapping is new. As it cannot be written, the kernel does not wait for a reader.
            unsafe { syscall!(SYS_mmap, 0, pages * page_size(), libc::PROT_READ, libc::MAP_SHARED, event.0, 0) }.ok()
        };
        Some(match (part.kind, part.config) {
            (pmu::kind::SOFTWARE, [..=pmu::LAST_CLOCK, ..]) => Self::Clock,
            (pmu::kind::SOFTWARE, _) => Self::Head(map(1, 2)?),
            _ => Self::Counter(map(0, 1)?, part.is_hybrid),
        })
    }

    fn close(self) {
        // SAFETY: the mapping is ours, and is read no more.
        unsafe {
            match self {
                Self::Head(address) => memory::unmap(address, 2 * page_size()),
                Self::Counter(address, _) => memory::unmap(address, 1),
                Self::Closed | Self::Clock => {}
            }
        }
    }

    /// The count, whether its value is known, and whether the event is counting now.
    #[inline(always)]
    fn read(self) -> (Count, bool, bool) {
        let plain =
            |value: Option<u64>| (Count { value: value.unwrap_or(0), ..Count::default() }, value.is_some(), true);
        match self {
            Self::Clock if !seccomp::is_confined() => plain(clock::read(Cpu::Exact.of_thread(0))),
            Self::Head(address) => {
                // SAFETY: the head is an aligned word of the mapping, which a relaxed load may read.
                let head = unsafe { &*((address + perf::DATA_HEAD) as *const AtomicU64) };
                plain(Some(head.load(Relaxed) / 8))
            }
            // SAFETY: the page is mapped, and its event is this thread's.
            Self::Counter(address, is_hybrid) => unsafe {
                let page = &*(address as *const Page);
                let (count, is_known) = page.read(is_hybrid);
                (count, is_known, page.is_running())
            },
            Self::Closed | Self::Clock => plain(None),
        }
    }
}

#[derive(Default)]
struct Input {
    event: Cell<usize>,
    gauge: Cell<Gauge>,
    last: Cell<(Count, bool)>,
}

impl Input {
    /// What has been added since the last step. Each step also lasts a nanosecond, which tells a count of 0 from one
    /// that is unknown where the event has no times of its own, or only stale ones.
    #[inline(always)]
    fn step(&self) -> Count {
        let (now, is_known, is_running) = self.gauge.get().read();
        let (before, was_known) = self.last.replace((now, is_known));
        let added = now.since(before);
        if is_known && was_known { added.plus([0, 1, is_running.into()].into()) } else { [0, added.enabled, 0].into() }
    }
}

#[derive(Default)]
pub struct Meter {
    inputs: [Input; MAX_PARTS],
    used: Cell<usize>,
    /// The number of the last event that it counts, plus one.
    width: Cell<usize>,
    /// A reading is being taken, which a signal handler must leave alone.
    is_busy: Cell<bool>,
    /// By event: clocks that stand still outside the capture windows and in our signal handler.
    captured: [Cell<Count>; MAX_EVENTS],
    /// How much of that the ring has been told, and from what time on the rest has been counted.
    told: [Cell<Count>; MAX_EVENTS],
    since: Cell<u64>,
    calls: Cell<Option<&'static CallCounts>>,
}

fn is_captured() -> bool {
    process::current().and_then(|process| process.first_ring()).is_some_and(|ring| ring.gate().read().is_open())
}

impl Meter {
    /// For a thread that is not sampled yet.
    pub fn open(&self, ring: Ring) -> Option<()> {
        let events = environment::wants(Source::Counters).then(environment::session)??.events;
        let width = events.counted().last()?.event;
        IS_ON.set(true);
        let mut is_whole = true;
        for (input, part) in self.inputs.iter().zip(events.counted()) {
            let gauge = Gauge::open(part);
            is_whole &= gauge.is_some();
            input.event.set(part.event.into());
            input.gauge.set(gauge.unwrap_or_default());
        }
        self.used.set(events.counted().count());
        self.width.set(usize::from(width) + 1);
        self.since.set(handler::now());
        self.read(false);
        (!is_whole).then(|| _ = ring.push(&Record::Uncounted))
    }

    /// For a thread that is sampled no more.
    pub fn close(&self, ring: Ring) {
        self.settle(ring);
        self.inputs.iter().take(self.used.take()).for_each(|input| input.gauge.take().close());
    }

    /// Moves the clocks on, or without `keep` passes over what has been counted since the last reading.
    fn read(&self, keep: bool) {
        self.is_busy.set(true);
        compiler_fence(SeqCst);
        let inputs = self.inputs.get(..self.used.get()).unwrap_or_default();
        for parts in inputs.chunk_by(|one, next| one.event == next.event) {
            let added = parts.iter().fold(Count::default(), |sum, input| sum.beside(input.step()));
            let event = parts.first().map_or(0, |input| input.event.get());
            if let Some(captured) = self.captured.get(event).filter(|_| keep) {
                captured.set(captured.get().plus(added));
                self.calls.get().and_then(|calls| calls.latest.get(event)).inspect(|it| it.set(captured.get()));
            }
        }
        compiler_fence(SeqCst);
        self.is_busy.set(false);
    }

    fn is_free(&self) -> bool {
        IS_ON.get() && !self.is_busy.get()
    }

    /// Runs the signal handler's work, whose own events belong to no call and no sample.
    #[inline(always)]
    pub fn around(&self, work: impl FnOnce()) {
        let is_free = self.is_free();
        if is_free {
            let keep = is_captured();
            self.read(keep);
            if !keep {
                self.since.set(handler::now());
            }
        }
        work();
        if is_free {
            self.read(false);
        }
    }

    /// Gives the sample that the ring has just taken all that has been counted since the one before.
    #[inline(always)]
    pub fn tell(&self, ring: Ring, time: u64) {
        if IS_ON.get() {
            self.send(ring, time, true);
        }
    }

    #[inline(never)]
    fn send(&self, ring: Ring, time: u64, is_sampled: bool) -> Option<()> {
        let (mut words, clocks) = ([[0; 3]; MAX_EVENTS], || self.captured.iter().zip(&self.told));
        words.iter_mut().zip(clocks()).for_each(|(words, (now, told))| *words = now.get().since(told.get()).words());
        let counts = words.get(..self.width.get())?.as_flattened();
        ring.push(&Record::Counted { since: self.since.get(), time, is_sampled, counts }).then_some(())?;
        clocks().for_each(|(now, told)| told.set(now.get()));
        self.since.set(time);
        Some(())
    }

    /// The thread, or its program, is about to end. No sample may come meanwhile.
    pub fn settle(&self, ring: Ring) {
        if self.is_free() {
            self.read(is_captured());
            self.send(ring, handler::now(), false);
        }
    }

    fn row(&self, name: Name) -> Option<&'static Row> {
        if self.calls.get().is_none() {
            let process = process::current()?;
            let block = process.new_block(&process.lock.lock()?, Block::CallCounts)?;
            // SAFETY: the block is as large, is never unmapped, and any words are valid counts.
            self.calls.set(Some(unsafe { &*(block as *const CallCounts) }));
        }
        let calls = self.calls.get()?;
        let row = calls.rows.get(name.index())?;
        if row.open.get() == 0 {
            calls.names.get(calls.used.get() as usize)?.set(name.index() as u64);
            calls.used.add(1);
            // The first touch of a page is a fault, which must not fall inside the call.
            let cells = row.events.iter().take(self.width.get()).flatten();
            cells.chain(&calls.latest).for_each(|cell| cell.set(cell.get()));
            row.open.set(1);
        }
        Some(row)
    }
}

fn meter() -> Option<&'static Meter> {
    thread::local().slot().map(|slot| &slot.meter)
}

/// A call has begun. Of those of one name that nest, only the outermost is measured.
#[inline(never)]
pub fn begin(name: Name) -> Option<()> {
    let meter = meter()?;
    let Some(row) = meter.row(name) else { return journal::count(Tally::MissedCalls) };
    if row.open.get() == 1 {
        meter.read(is_captured());
        let starts = row.events.iter().zip(&meter.captured).take(meter.width.get());
        starts.for_each(|([start, _], now)| start.set(now.get()));
    }
    row.open.add(1);
    Some(())
}

/// A call is about to end.
#[inline(never)]
pub fn end(name: Name) -> Option<()> {
    let meter = meter()?;
    let row = meter.calls.get()?.rows.get(name.index()).filter(|row| row.open.get() > 1)?;
    let is_outermost = row.open.get() == 2;
    if is_outermost {
        meter.read(is_captured());
    }
    row.open.add(u64::MAX);
    let totals = row.events.iter().zip(&meter.captured).take(if is_outermost { meter.width.get() } else { 0 });
    totals.for_each(|([start, total], now)| total.set(total.get().plus(now.get().since(start.get()))));
    Some(())
}

/// This thread is about to open or close a capture window.
pub fn before_switch() {
    meter().filter(|meter| meter.is_free()).inspect(|meter| meter.read(is_captured()));
}
