//! One thread's open constructs, whichever runtime reports them: work, tasks and waits.

use super::sites::{self, Sites};
use super::team::{Member, Team};
use crate::preload::journal::{self, Pen};
use crate::preload::runtimes::common::{self, notify_with};
use crate::preload::{environment, memory, thread};
use crate::wire::{Construct, Kind, Name, Notice, Source, Tally};
use core::cell::Cell;

/// As deep as a lane.
pub const LEVELS: usize = 8192;
/// In ticks, about a microsecond. Reading the clock twice would distort what comes more often, and a lock that is
/// taken sooner was hardly waited for.
const BRIEF: u64 = 3000;

/// What an open call's end is known by: one of these, or the address of a task's data.
pub mod key {
    pub const NONE: usize = 0;
    pub const WORK: usize = 8;
    pub const TASKLOOP: usize = 16;
    pub const TARGET: usize = 24;
    /// Added to a task's key: a wait of that task's.
    pub const WAIT: usize = 1;
    /// Added to a task's key: it is untied, and may end on another thread with no word to this one.
    pub const UNTIED: usize = 2;
}

/// Tells whether events of one sort come too fast to be timed, by how long each batch of them takes.
pub struct Pace {
    count: Cell<u64>,
    batch_start: Cell<u64>,
    is_fast: Cell<bool>,
}

impl Pace {
    const BATCH: u64 = 4096;

    #[inline(always)]
    fn step(&self) -> bool {
        self.count.set(self.count.get().wrapping_add(1));
        if self.count.get().is_multiple_of(Self::BATCH) {
            self.judge();
        }
        self.is_fast.get()
    }

    #[cold]
    fn judge(&self) {
        let now = journal::now();
        let is_fast = now.wrapping_sub(self.batch_start.replace(now)) < Self::BATCH * BRIEF;
        self.is_fast.set(is_fast && !environment::wants(Source::Waits));
    }

    /// A batch that has taken long already is not waited for.
    #[inline(always)]
    pub fn look(&self, now: u64) {
        self.is_fast.set(self.is_fast.get() && now.wrapping_sub(self.batch_start.get()) < Self::BATCH * BRIEF);
    }
}

/// Mapped at a thread's first construct, and kept with its slot. All zero is valid.
pub struct State {
    tid: Cell<u64>,
    pub member: Cell<Member>,
    /// The own time of the waits that have ended.
    pub waited: Cell<u64>,
    /// How many open regions are too deep to have a team.
    pub too_deep: Cell<u64>,
    pub tasks: Pace,
    pub locks: Pace,
    /// When it asked for a lock, or 0 if that is not timed.
    asked: Cell<u64>,
    pub sites: Sites,
    /// By the depth of the call.
    keys: [Cell<usize>; LEVELS],
    pub teams: [Team; LEVELS],
}

#[derive(Clone, Copy)]
pub struct Thread {
    pub pen: Pen,
    pub state: &'static State,
}

#[inline(always)]
pub fn with<T>(write: impl FnOnce(Thread) -> T) -> Option<T> {
    journal::with(|pen| {
        let known = thread::local().slot()?.openmp.get().filter(|state| state.tid.get() == pen.journal.tid.get());
        Some(write(Thread { pen, state: known.or_else(|| take_state(pen))? }))
    })?
}

#[cold]
fn take_state(pen: Pen) -> Option<&'static State> {
    let place = &thread::local().slot()?.openmp;
    if place.get().is_none() {
        let address = memory::map(size_of::<State>()).or_else(|| journal::count(Tally::MissedCalls).and(None))?;
        memory::advise(address, size_of::<State>(), libc::MADV_NOHUGEPAGE);
        // SAFETY: the mapping is as large, is zero, and is never unmapped.
        place.set(Some(unsafe { &*(address as *const State) }));
    }
    let state = place.get()?;
    state.tid.set(pen.journal.tid.get());
    state.member.take();
    state.too_deep.take();
    Some(state)
}

impl Thread {
    #[inline(always)]
    pub fn depth(self) -> usize {
        self.pen.depth(Kind::OpenMp)
    }

    #[inline(always)]
    pub fn name(self, construct: Construct, address: usize) -> Name {
        self.name_as(Kind::OpenMp, construct, address)
    }

    #[inline(always)]
    fn name_as(self, kind: Kind, construct: Construct, address: usize) -> Name {
        self.state.sites.name(kind, construct, self.place(address))
    }

    /// Where a construct's own address is lost, the parallel region's stands in.
    #[inline(always)]
    pub fn place(self, address: usize) -> usize {
        if sites::is_in_program(address) { address } else { self.state.member.get().address() }
    }

    #[inline(always)]
    pub fn key_at(self, depth: usize) -> Option<usize> {
        self.state.keys.get(depth).filter(|_| depth < self.depth()).map(Cell::get)
    }

    /// Begins a call, and returns how many were open before.
    #[inline(always)]
    pub fn open(self, name: Name, key: usize) -> usize {
        let depth = self.depth();
        self.state.keys.get(depth).inspect(|place| place.set(key));
        self.pen.begin(name);
        depth
    }

    #[inline(never)]
    pub fn close_down_to(self, depth: usize) {
        let before = self.pen.journal.waited.get();
        common::end_down_to(self.pen, Kind::OpenMp, depth);
        self.state.waited.set(self.state.waited.get().wrapping_add(self.pen.journal.waited.get().wrapping_sub(before)));
    }

    /// Ends the innermost call if it has this key. Runtimes report some ends that had no begin.
    #[inline(always)]
    pub fn close(self, key: usize) {
        let top = self.depth().wrapping_sub(1);
        match self.key_at(top) {
            Some(found) if found == key => self.close_down_to(top),
            Some(found) if found & key::UNTIED != 0 && self.key_at(top.wrapping_sub(1)) == Some(key) => {
                self.close_down_to(top - 1);
            }
            None if self.depth() > LEVELS && key != key::WORK => self.close_down_to(top),
            _ => {}
        }
    }

    /// Worksharing constructs do not nest, and the end of some is not reported.
    pub fn begin_work(self, construct: Construct, address: usize) {
        self.close(key::WORK);
        self.open(self.name(construct, address), key::WORK);
    }

    /// Whether a task or its wait may go untimed: its time then falls to the work around it, and so not to a wait.
    #[inline(always)]
    fn may_fold(self) -> bool {
        let around = || common::name_at(self.pen, Kind::OpenMp, self.depth().wrapping_sub(1));
        self.state.tasks.step() && around().is_some_and(|name| !name.has(Name::WAITING))
    }

    /// Counts a task or wait that is not timed, as a mark of its name.
    #[inline(always)]
    fn fold(self, construct: Construct, address: usize) {
        let totals = self.pen.totals(self.name_as(Kind::Mark, construct, address));
        if let Some(totals) = totals.filter(|_| self.pen.gate.read().is_open()) {
            totals.count.add(1);
            if totals.count.get() == 1 {
                notify_with(self.pen, Notice::TinyTasks);
            }
        }
    }

    /// Returns how many calls were open before, unless the task is only counted.
    #[inline(always)]
    pub fn begin_task(self, construct: Construct, address: usize, key: usize) -> Option<usize> {
        if construct == Construct::Task && self.may_fold() {
            self.fold(construct, address);
            return None;
        }
        let depth = self.open(self.name(construct, address), key);
        self.resume_late(depth);
        Some(depth)
    }

    #[inline(always)]
    pub fn end_task(self, depth: usize) {
        self.close_down_to(depth);
        self.pause_late(depth);
    }

    /// Returns how many calls were open before, unless the wait is only counted. `task` is the key of the one that waits.
    #[inline(always)]
    pub fn begin_wait(self, construct: Construct, address: usize, task: usize) -> Option<usize> {
        if construct == Construct::Barrier {
            self.close(key::WORK);
        } else if construct == Construct::Taskwait && self.may_fold() {
            self.fold(construct, address);
            return None;
        }
        Some(self.open(self.name(construct, address), task | key::WAIT))
    }

    /// A lock that is only tried may never be reported as taken, so its wait is recorded afterwards. False if
    /// it is not timed.
    #[inline(always)]
    pub fn ask_for_lock(self) -> bool {
        let is_fast = self.state.locks.step();
        if is_fast && self.state.asked.get() != 0 {
            notify_with(self.pen, Notice::BusyLocks);
        }
        self.state.asked.set(if is_fast { 0 } else { journal::now() });
        !is_fast
    }

    #[inline(always)]
    pub fn got_lock(self, construct: Construct, address: usize) {
        let asked = self.state.asked.get();
        if asked != 0 && journal::now().wrapping_sub(asked) > BRIEF {
            self.record_wait_since(asked, construct, address);
        }
    }

    #[inline(never)]
    fn record_wait_since(self, asked: u64, construct: Construct, address: usize) {
        let Pen { journal, gate } = self.pen;
        let start = asked.max(journal.latest.get().wrapping_add(crate::sys::clock::TICKS_APART));
        let depth = self.open(self.name(construct, address), key::NONE);
        if let Some(open) = journal.lanes.get(Kind::OpenMp as usize).and_then(|lane| lane.open.get(depth)) {
            open.start.set(start);
            open.captured.set(gate.read().captured(start));
        }
        self.close_down_to(depth);
    }
}
