//! The account of one thread. The kernel's counters say how long it was blocked; stacks only share that time out.
//!
//! Between two readings with the same counters the thread has not moved, and the time is its stack's for certain.
//! Otherwise the blocked time goes to the stacks at the two ends. With none at either it is left unplaced, until
//! brief waits that are caught later claim it, each for no more than the time that its reading stands for.

use crate::wire::Moment;
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// Packed, innermost first. Empty if the stack may not be read.
pub type Frames = Arc<[u64]>;

/// A thread's totals at one moment, as far as they could be read.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reading {
    pub at: Moment,
    pub running: Option<u64>,
    /// Time spent waiting for a core.
    pub queued: Option<u64>,
    /// It was taken between capture windows.
    pub is_hidden: bool,
}

impl Reading {
    pub fn at_birth(at: Moment) -> Self {
        Self { at, running: Some(0), queued: Some(0), is_hidden: false }
    }
}

/// As in `proto/waiting.proto`: what is left of `life` is blocked time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Times {
    pub life: u64,
    pub running: u64,
    pub queued: u64,
    pub off_cpu: u64,
    pub unknown: u64,
    pub samples: u64,
    pub spinning_samples: u64,
}

impl Times {
    pub fn add(&mut self, more: Self) {
        self.life = self.life.saturating_add(more.life);
        self.running = self.running.saturating_add(more.running);
        self.queued = self.queued.saturating_add(more.queued);
        self.off_cpu = self.off_cpu.saturating_add(more.off_cpu);
        self.unknown = self.unknown.saturating_add(more.unknown);
        self.samples = self.samples.saturating_add(more.samples);
        self.spinning_samples = self.spinning_samples.saturating_add(more.spinning_samples);
    }

    fn blocked(self) -> i64 {
        let rest = [self.running, self.queued, self.off_cpu, self.unknown].into_iter().fold(0, u64::saturating_add);
        self.life as i64 - rest.min(1 << 61) as i64
    }

    /// Counters do not tell on which side of a window's edge they moved, so each state gets what it must have had
    /// within the window.
    fn between(last: Reading, next: Reading) -> Self {
        let (elapsed, life) = (next.at.time - last.at.time, next.at.captured_since(last.at));
        let growth = |now: Option<u64>, before: Option<u64>| Some(now?.saturating_sub(before?).min(1 << 60));
        let Some(running) = growth(next.running, last.running).filter(|_| life > 0) else {
            return Self { life, unknown: life, ..Self::default() };
        };
        let queued = growth(next.queued, last.queued);
        let rest = elapsed.saturating_sub(running + queued.unwrap_or(0));
        let [running, waiting, rest] = [running, queued.unwrap_or(0), rest].map(|it| it.saturating_sub(elapsed - life));
        let (off_cpu, unknown) =
            (if queued.is_none() { rest } else { 0 }, life.saturating_sub(running + waiting + rest));
        Self { life, running, queued: waiting, off_cpu, unknown, ..Self::default() }
    }
}

/// A stretch of the timeline.
pub struct Piece {
    pub end: u64,
    pub length: u64,
    pub frames: Frames,
}

/// What has not been written yet.
#[derive(Default)]
pub struct News {
    pub times: Times,
    /// Negative where time that was written has turned out to be spent waiting for a core.
    pub shares: FxHashMap<Frames, i64>,
    pub pieces: Vec<Piece>,
}

pub struct Wait {
    pub frames: Frames,
    pub lasted: u64,
    /// In how many readings the thread was in it.
    readings: u32,
    /// The time that its reading stands for, less what it has been given.
    claim: i64,
    /// It has been seen only between windows, so it may have no part in them.
    is_hidden: bool,
}

#[derive(Default)]
pub struct Life {
    last: Reading,
    pub wait: Option<Wait>,
    pub news: News,
    unplaced: i64,
    /// The latest part of that, which may be a wait for a core that the kernel has not counted yet.
    doubtful: i64,
    /// The stack that was given time last, and how much.
    given: Option<(Frames, i64)>,
}

impl Life {
    /// Counts from this reading on.
    pub fn new(last: Reading) -> Self {
        Self { last, ..Self::default() }
    }

    pub fn read_at(&self) -> Moment {
        self.last.at
    }

    /// What the news hold of blocked time.
    pub fn blocked(&self) -> i64 {
        self.news.times.blocked()
    }

    /// Whether the thread is still in the wait that it was last seen in.
    pub fn is_still(&self, next: &Reading) -> bool {
        self.wait.is_some() && next.running == self.last.running
    }

    /// The thread has not run up to this moment. That says nothing unless it was in a wait.
    pub fn stay(&mut self, at: Moment) {
        let Some(wait) = self.wait.as_mut().filter(|_| at.time > self.last.at.time) else { return };
        let life = at.captured_since(std::mem::replace(&mut self.last.at, at));
        (wait.lasted, wait.readings) = (wait.lasted + life, wait.readings.saturating_add(1));
        wait.is_hidden &= life == 0;
        let frames = wait.frames.clone();
        self.news.times.life += life;
        self.unplaced += life as i64;
        self.place(frames, at.time, life);
    }

    /// `blocked_in` is the stack of a new wait.
    pub fn advance(&mut self, next: Reading, blocked_in: Option<Frames>) {
        if self.is_still(&next) || next.at.time < self.last.at.time {
            return self.stay(next.at);
        }
        let (last, mut times) = (self.last, Times::between(self.last, next));
        self.last = Reading { running: next.running.or(last.running), queued: next.queued.or(last.queued), ..next };
        if next.queued.is_none() {
            times.off_cpu += self.doubtful.min(self.unplaced).max(0) as u64;
        }
        self.news.times.add(times);
        let blocked = times.blocked();
        self.unplaced = self.unplaced.saturating_add(blocked);
        let longest = if times.running == 0 { i64::MAX } else { times.life.saturating_sub(times.running) as i64 };
        let may_be_queued = blocked_in.is_none() && next.queued.is_some();
        self.doubtful = if may_be_queued { (self.doubtful + blocked).clamp(0, longest) } else { 0 };
        self.take_back();

        let ended = self.wait.take().filter(|wait| !wait.is_hidden);
        let ends = i64::from(ended.is_some()) + i64::from(blocked_in.is_some() && !next.is_hidden);
        let share = (blocked.min(self.unplaced).max(0) / ends.max(1)) as u64;
        let claim = times.life as i64 / 2 - share as i64;
        ended.iter().for_each(|wait| self.place(wait.frames.clone(), last.at.time + share, share));
        if let Some(frames) = blocked_in {
            let lasted = if next.is_hidden { 0 } else { share };
            self.place(frames.clone(), next.at.time, lasted);
            self.wait = Some(Wait { frames, lasted, readings: 1, claim, is_hidden: next.is_hidden });
        }
        if let Some(wait) = ended.filter(|wait| wait.readings == 1) {
            self.give(&wait.frames, (wait.claim + claim).min(self.unplaced).max(0));
        }
    }

    /// The kernel counts a wait for a core only when it is over, so until then it looks like blocked time.
    fn take_back(&mut self) {
        if let Some((frames, given)) = self.given.take_if(|_| self.unplaced < 0) {
            let surplus = self.unplaced.max(-given);
            self.give(&frames, surplus);
            self.given = Some((frames, given + surplus));
        }
    }

    fn give(&mut self, frames: &Frames, time: i64) {
        if time != 0 {
            *self.news.shares.entry(frames.clone()).or_default() += time;
            self.unplaced -= time;
        }
    }

    fn place(&mut self, frames: Frames, end: u64, length: u64) {
        if length == 0 {
            return;
        }
        self.give(&frames, length as i64);
        let before = self.given.take().filter(|(last, _)| *last == frames).map_or(0, |(_, given)| given);
        self.given = Some((frames.clone(), before + length as i64));
        match self.news.pieces.last_mut() {
            Some(last) if last.end + length == end && last.frames == frames => {
                (last.end, last.length) = (end, last.length + length);
            }
            _ => self.news.pieces.push(Piece { end, length, frames }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RUN: u64 = 0;
    const QUEUE: u64 = 1;

    fn reading(time: u64, captured: u64, running: u64, queued: u64) -> Reading {
        let at = Moment { time, ticks: time, captured };
        Reading { at, running: Some(running), queued: Some(queued), is_hidden: false }
    }

    /// Reads a thread that goes through these phases (a length, and one of the above or a stack), about so often.
    fn watch(phases: &[(u64, u64)], pause: u64) -> News {
        let (mut random, mut life) = (fastrand::Rng::with_seed(1), Life::new(reading(0, 0, 0, 0)));
        let (mut time, mut running, mut queued, mut due) = (0, 0, 0, pause);
        for &(length, phase) in phases {
            while due < time + length {
                let running = running + if phase == RUN { due - time } else { 0 };
                life.advance(reading(due, due, running, queued), (phase > QUEUE).then(|| [phase].into()));
                due += random.u64(pause / 2..pause * 3 / 2);
            }
            time += length;
            running += if phase == RUN { length } else { 0 };
            queued += if phase == QUEUE { length } else { 0 };
        }
        life.advance(reading(time, time, running, queued), None);
        life.news
    }

    #[test]
    fn long_waits_between_work_are_exact_and_a_wait_for_a_core_is_no_part_of_them() {
        let news = watch(&[(70, RUN), (3000, 2), (550, QUEUE), (400, RUN), (1000, 3), (5, RUN)], 100);
        assert_eq!(news.times, Times { life: 5025, running: 475, queued: 550, ..Times::default() });
        assert_eq!((news.shares[&[2][..]], news.shares[&[3][..]], news.pieces.len()), (3000, 1000, 2));
    }

    #[test]
    fn brief_waits_share_the_blocked_time_of_their_own_phase() {
        let phases = [[(90, RUN), (10, 2)].repeat(100_000), [(10, RUN), (90, 3)].repeat(100_000)].concat();
        let shares = watch(&phases, 1000).shares;
        assert!((920_000..=1_000_000).contains(&shares[&[2][..]]), "{shares:?}");
        assert!((8_800_000..=9_080_000).contains(&shares[&[3][..]]), "{shares:?}");
    }

    #[test]
    fn one_wait_that_was_caught_does_not_stand_for_all_that_were_missed() {
        let phases = [[(9, RUN), (1, 2)].repeat(9), vec![(10, RUN), (2, 3), (900, RUN)]].concat();
        let shares = watch(&phases, 101).shares;
        assert_eq!((shares.len(), shares[&[3][..]]), (1, 11));
    }

    #[test]
    fn time_outside_windows_is_not_counted() {
        let mut life = Life::new(reading(0, 0, 0, 0));
        life.advance(reading(100, 0, 30, 0), None);
        life.advance(reading(200, 100, 40, 0), Some([2].into()));
        life.stay(reading(300, 150, 0, 0).at);
        life.advance(reading(400, 240, 100, 0), None);
        assert_eq!(life.news.times, Times { life: 240, running: 60, unknown: 10, ..Times::default() });
        assert_eq!(life.news.shares[&[2][..]], 170);
    }

    #[test]
    fn a_wait_that_began_between_windows_has_no_part_in_the_last() {
        let mut life = Life::new(reading(0, 0, 0, 0));
        life.advance(reading(100, 100, 1, 0), Some([2].into()));
        life.advance(Reading { is_hidden: true, ..reading(200, 150, 2, 0) }, Some([3].into()));
        life.advance(reading(300, 200, 3, 0), Some([2].into()));
        assert_eq!((life.news.shares.len(), life.news.shares[&[2][..]]), (1, 197));
    }

    #[test]
    fn a_wait_for_a_core_that_was_never_counted_does_not_pass_for_blocked_time() {
        let mut life = Life::new(reading(0, 0, 0, 0));
        life.advance(reading(100, 100, 10, 0), None);
        life.advance(reading(200, 200, 10, 0), None);
        life.advance(Reading { queued: None, ..reading(300, 300, 20, 0) }, None);
        assert_eq!(life.news.times, Times { life: 300, running: 20, off_cpu: 280, ..Times::default() });
    }
}
