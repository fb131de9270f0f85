//! When the collector's periodic jobs run: often at first, and then as seldom as their cost asks.

use crate::sys::clock::{self, Cpu, MILLISECOND, SECOND};

/// Usual pauses are this times a power of two, and start on their own multiples, so that jobs share a wake-up.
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
    /// When half a percent of a core will have paid for all its runs.
    paid: u64,
}

pub struct Schedule {
    pub drain: Job,
    pub audit: Job,
    pub counters: Job,
    pub totals: Job,
    pub delivery: Job,
    pub blocked: Job,
    /// How many rprof, and so the job, may run on.
    pub cores: usize,
}

impl Schedule {
    /// `last` is how much of its end the trace keeps, which is cut where totals were stored.
    pub fn new(start: u64, last: Option<u64>) -> Self {
        let job = |pause, usual, share, fade| Job {
            due: start + pause,
            pause,
            usual,
            share,
            fade,
            start,
            not_before: 0,
            paid: 0,
        };
        // Each polling job gets a four-thousandth of the cores, and at most a thousandth of one.
        let cores = nix::sched::sched_getaffinity(nix::unistd::Pid::from_raw(0)).map_or(1, |allowed| {
            (0..nix::sched::CpuSet::count()).filter(|core| allowed.is_set(*core) == Ok(true)).count()
        });
        let share = 4000 / cores.clamp(1, 4) as u64;
        Self {
            drain: job(50 * MILLISECOND, 2 * BEAT, 0, u64::MAX),
            audit: job(2 * MILLISECOND, 2 * BEAT, share, u64::MAX),
            counters: job(50 * MILLISECOND, BEAT, share, 6000),
            totals: match last {
                Some(last) => job(BEAT, (last / 32).clamp(BEAT, 8 * BEAT), 0, u64::MAX),
                None => job(8 * BEAT, 8 * BEAT, share, 200),
            },
            // With the drain's pause, this bounds what is lost if rprof itself is killed.
            delivery: job(50 * MILLISECOND, 8 * BEAT, 0, u64::MAX),
            blocked: job(8 * MILLISECOND, 2 * BEAT, share, u64::MAX),
            cores,
        }
    }

    pub fn next(&self) -> u64 {
        let jobs = [&self.drain, &self.audit, &self.counters, &self.totals, &self.delivery, &self.blocked];
        jobs.iter().map(|job| job.due).min().unwrap_or(0)
    }
}

impl Job {
    /// Starts again from a short pause.
    pub fn hurry(&mut self, now: u64, pause: u64) {
        (self.pause, self.due) = (pause, self.due.min((now + pause).max(self.not_before)));
    }

    /// Has it run once more after `pause`, if it stays within half a percent of a core.
    pub fn hasten(&mut self, now: u64, pause: u64) {
        self.due = self.due.min((now + pause).max(self.paid));
    }

    /// Has it run once more as soon as a twentieth of a core allows.
    pub fn bring_forward(&mut self) {
        self.due = self.due.min(self.not_before);
    }

    /// Has it run now, whatever that costs.
    pub fn demand(&mut self, now: u64) {
        (self.pause, self.due) = (MILLISECOND, now);
    }

    pub fn is_due(&self, now: u64) -> bool {
        now >= self.due
    }

    /// Runs `work` if it is due, and tells whether it did.
    pub fn run(&mut self, now: u64, work: impl FnOnce()) -> bool {
        if !self.is_due(now) {
            return false;
        }
        let spent = || if self.share == 0 { 0 } else { clock::read(Cpu::Exact.of_thread(0)).unwrap_or(0) };
        let before = spent();
        work();
        self.plan(now, spent() - before);
        true
    }

    fn plan(&mut self, now: u64, cost: u64) {
        self.not_before = now + 20 * cost;
        // A quiet second saves up for a burst, such as the first look at a program's libraries.
        self.paid = self.paid.max(now.saturating_sub(SECOND)) + 200 * cost;
        self.due = if self.pause < self.usual {
            (now + self.pause).max(self.not_before)
        } else {
            // A short run deserves its points, and no run wants them over a second apart, unless they cost far more.
            let age = now - self.start;
            let thrifty = (cost * self.share).min(SECOND / 2).min(age / 16).max(cost * 100);
            let pause = self.usual.max(thrifty).max(age / self.fade).div_ceil(BEAT).next_power_of_two() * BEAT;
            self.start + (age + pause / 2).next_multiple_of(pause)
        };
        self.pause = (2 * self.pause).min(self.usual);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How often the counters are read in a run of so many seconds, if a reading has this cost.
    fn readings(seconds: u64, cost: u64) -> usize {
        let mut job = Job { share: 1000, ..Schedule::new(0, None).counters };
        std::iter::from_fn(|| (job.due < seconds * SECOND).then(|| job.plan(job.due, cost))).count()
    }

    #[test]
    fn haste_stays_within_half_a_percent_of_a_core() {
        let runs = |cost| {
            let mut job = Schedule::new(0, None).blocked;
            let run = || {
                let now = Some(job.due).filter(|now| *now < 60 * SECOND)?;
                job.plan(now, cost);
                job.hasten(now, 10 * MILLISECOND);
                Some(())
            };
            std::iter::from_fn(run).count()
        };
        assert!((5900..6700).contains(&runs(20_000)));
        assert!((280..500).contains(&runs(MILLISECOND)));
    }

    #[test]
    fn readings_thin_out_with_cost_and_with_hours() {
        assert_eq!(readings(60, 50_000), 600);
        assert!((60..150).contains(&readings(60, MILLISECOND)));
        assert!(readings(600, 50 * MILLISECOND) < 100);
        assert!(readings(24 * 3600, 50_000) < 40_000);
    }
}
