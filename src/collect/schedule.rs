//! When the collector's periodic jobs run: often at first, and then as seldom as their cost asks.

use crate::sys::clock::{self, Cpu, MILLISECOND, SECOND};

/// Jobs fall due on multiples of this, so that they share one wake-up.
const BEAT: u64 = 100 * MILLISECOND;

pub struct Job {
    due: u64,
    /// The pause before the next run, which doubles until it reaches `usual`.
    pause: u64,
    usual: u64,
    /// The job may take one part in so many of a core; 0 for no limit.
    share: u64,
    /// The pause also grows by one part in so many of the run's length, which keeps hours within the UI's reach.
    fade: u64,
    start: u64,
    /// Even in a hurry, the job takes no more than a twentieth of a core.
    not_before: u64,
}

pub struct Schedule {
    pub drain: Job,
    pub audit: Job,
    pub counters: Job,
    pub delivery: Job,
}

impl Schedule {
    pub fn new(start: u64) -> Self {
        let job = |first, usual, share, fade| Job {
            due: start + first,
            pause: first,
            usual,
            share,
            fade,
            start,
            not_before: 0,
        };
        Self {
            drain: job(50 * MILLISECOND, 2 * BEAT, 0, u64::MAX),
            audit: job(2 * MILLISECOND, 2 * BEAT, 1000, u64::MAX),
            counters: job(50 * MILLISECOND, BEAT, 1000, 6000),
            // With the drain's pause, this bounds what is lost if rprof itself is killed.
            delivery: job(50 * MILLISECOND, SECOND, 0, u64::MAX),
        }
    }

    pub fn next(&self) -> u64 {
        [&self.drain, &self.audit, &self.counters, &self.delivery].iter().map(|job| job.due).min().unwrap_or(0)
    }
}

impl Job {
    /// Starts again from a short pause.
    pub fn hurry(&mut self, now: u64, pause: u64) {
        (self.pause, self.due) = (pause, self.due.min((now + pause).max(self.not_before)));
    }

    /// Has it run now, whatever that costs.
    pub fn demand(&mut self, now: u64) {
        (self.pause, self.due) = (MILLISECOND, now);
    }

    /// Runs `work` if it is due, and tells whether it did.
    pub fn run(&mut self, now: u64, work: impl FnOnce()) -> bool {
        if now < self.due {
            return false;
        }
        let spent = || if self.share == 0 { 0 } else { clock::read(Cpu::Exact.of_thread(0)).unwrap_or(0) };
        let before = spent();
        work();
        let cost = spent() - before;
        self.not_before = now + 20 * cost;
        let age = now - self.start;
        self.due = if self.pause < self.usual {
            (now + self.pause).max(self.not_before)
        } else {
            // A short run deserves its points whatever they cost; a second apart is as sparse as cost should make them.
            let thrifty = (cost * self.share).min(SECOND).min(age / 8).max(cost * self.share / 10);
            let pause = self.usual.max(thrifty).max(age / self.fade);
            self.start + (age + pause + BEAT / 2) / BEAT * BEAT
        };
        self.pause = (2 * self.pause).min(self.usual);
        true
    }
}
