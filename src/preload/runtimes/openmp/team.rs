//! A run of a parallel region: the share of each thread, and how evenly they were loaded.
//!
//! No runtime tells a worker when the region is over. So all its time from the end of its share to its next one is
//! one wait, and the balance is worked out by the thread that forked, from what each has been busy for.

use super::thread::{Thread, key};
use crate::preload::{arch, journal, names};
use crate::wire::{Construct, Kind, Name};
use core::cell::Cell;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

/// The runtime's own fork and join order every access.
pub struct Team {
    /// The thread pointer of the one that forked.
    owner: AtomicUsize,
    address: AtomicUsize,
    name: AtomicU32,
    /// The owner's own: the gate's clock at the fork, and its part in the region around this one.
    start: Cell<u64>,
    outer: Cell<Member>,
    /// Several, so that a large team does not queue for one cache line.
    loads: [Load; 8],
}

#[repr(align(64))]
struct Load {
    threads: AtomicU64,
    sum: AtomicU64,
    most: AtomicU64,
}

/// A thread's part in its innermost region. All zero if it is in none.
#[derive(Clone, Copy, Default)]
pub struct Member {
    team: Option<&'static Team>,
    /// How many calls are open around the region's.
    depth: usize,
    /// Its [`Thread::work_clock`] when it last took up work.
    resumed: u64,
    busy: u64,
    /// Its share is over, though it may still run tasks.
    is_done: bool,
}

impl Member {
    pub fn address(self) -> usize {
        self.team.map_or(0, |team| team.address.load(Relaxed))
    }
}

impl Team {
    pub fn is_own(&self) -> bool {
        self.owner.load(Relaxed) == arch::thread_pointer()
    }
}

impl Thread {
    /// The gate's clock at the latest begin or end, which saves reading the time again.
    fn clock(self) -> u64 {
        self.pen.gate.read().captured(self.pen.journal.latest.get())
    }

    /// Stands still while the thread waits.
    fn work_clock(self) -> u64 {
        self.clock().wrapping_sub(self.state.waited.get())
    }

    pub fn is_worker(self) -> bool {
        self.state.member.get().team.is_some_and(|team| !team.is_own())
    }

    /// Begins a region on the thread that meets it. `None` if that is too deep to be timed.
    pub fn fork(self, construct: Construct, address: usize) -> Option<&'static Team> {
        let (name, address) = (self.name(construct, address), self.place(address));
        let Some(team) = self.state.teams.get(self.open(name, key::NONE)) else {
            self.state.too_deep.update(|count| count + 1);
            return None;
        };
        // Workers keep the line in their caches while it does not change.
        if (team.address.load(Relaxed), team.name.load(Relaxed), team.is_own()) != (address, name.0, true) {
            team.owner.store(arch::thread_pointer(), Relaxed);
            team.address.store(address, Relaxed);
            team.name.store(name.0, Relaxed);
        }
        team.start.set(self.clock());
        team.outer.set(self.state.member.get());
        self.become_member(team);
        Some(team)
    }

    /// Begins this thread's share. For the one that forked, starting the others was no work.
    pub fn begin_share(self, team: &'static Team) {
        if team.is_own() {
            self.pen.journal.latest.raise(journal::now());
        } else {
            self.close_down_to(0);
            self.open(Name(team.name.load(Relaxed)), key::NONE);
        }
        self.become_member(team);
    }

    fn become_member(self, team: &'static Team) {
        let (depth, resumed) = (self.depth().saturating_sub(1), self.work_clock());
        self.state.member.set(Member { team: Some(team), depth, resumed, busy: 0, is_done: false });
        [&self.state.tasks, &self.state.locks].iter().for_each(|pace| pace.look(self.pen.journal.latest.get()));
    }

    /// Ends a worker's share, once.
    pub fn end_share(self) {
        if self.is_worker() && !self.state.member.get().is_done {
            self.close_down_to(0);
            self.report_load();
            self.open(names::intern(Kind::OpenMp, b"wait for work").with(Name::WAITING), key::NONE);
        }
    }

    /// A task that a worker runs after its share is more work for the same region.
    #[inline(always)]
    pub fn resume_late(self, depth: usize) {
        if depth == 1 && self.state.member.get().is_done {
            self.state.member.set(Member { resumed: self.work_clock(), ..self.state.member.get() });
        }
    }

    #[inline(always)]
    pub fn pause_late(self, depth: usize) {
        if depth == 1 && self.state.member.get().is_done {
            self.report_load();
        }
    }

    fn report_load(self) -> Option<()> {
        let member = self.state.member.get();
        let loads = &member.team?.loads;
        let load = loads.get(self.pen.journal.tid.get() as usize % loads.len())?;
        let more = (self.work_clock().wrapping_sub(member.resumed) as i64).max(0) as u64;
        let busy = member.busy.wrapping_add(more);
        if !member.is_done {
            load.threads.fetch_add(1, Relaxed);
        }
        load.sum.fetch_add(more, Relaxed);
        load.most.fetch_max(busy, Relaxed);
        self.state.member.set(Member { busy, is_done: true, ..member });
        Some(())
    }

    /// Ends the innermost region that this thread has forked, and adds it to the region's totals.
    pub fn join(self) -> Option<()> {
        if let Some(count) = self.state.too_deep.get().checked_sub(1) {
            self.state.too_deep.set(count);
            self.close_down_to(self.depth().saturating_sub(1));
            return None;
        }
        let member = self.state.member.get();
        let team = member.team.filter(|team| team.is_own())?;
        self.close_down_to(member.depth);
        self.state.member.set(team.outer.get());
        let wall = self.pen.gate.read().since(team.start.get(), self.pen.journal.latest.get());
        let own = (self.work_clock().wrapping_sub(member.resumed) as i64).max(0) as u64;
        let (mut threads, mut sum, mut most) = (1_u64, own, own);
        for load in team.loads.iter().filter(|load| load.threads.load(Relaxed) > 0) {
            let [count, busy, longest] = [&load.threads, &load.sum, &load.most].map(|word| word.swap(0, Relaxed));
            (threads, sum, most) = (threads.saturating_add(count), sum.saturating_add(busy), most.max(longest));
        }
        let address = team.address.load(Relaxed);
        (wall > 0 && self.name(Construct::Parallel, address).0 == team.name.load(Relaxed)).then_some(())?;
        let (whole, lead) = (wall.saturating_mul(threads), most.min(wall).saturating_sub(sum.checked_div(threads)?));
        for (construct, count, total, own) in
            [(Construct::Runs, 1, wall, lead), (Construct::Threads, threads, whole, sum.min(whole))]
        {
            let totals = self.pen.totals(self.name(construct, address))?;
            totals.count.add(count);
            totals.total.add(total);
            totals.own.add(own);
        }
        Some(())
    }
}
