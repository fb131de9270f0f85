//! Totals come from exact CPU clocks; samples only share them out.
//!
//! A loop on absolute deadlines can lock to the kernel's tick, and be sampled never, or at many times its true
//! share. So each thread's samples are scaled to its clock, span by span, and set aside where the two disagree.

use crate::perfetto::proto::CpuSpan;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::sync::Arc;

/// Function numbers, outermost first.
pub type Stack = Arc<[u32]>;

#[derive(Clone, Copy, Default)]
pub struct Time {
    pub own: f64,
    pub total: f64,
}

/// By function number.
pub type Times = FxHashMap<u32, Time>;

/// A span that should have fewer samples than this says little alone, and is pooled with its program's others.
const FEWEST_ALONE: u64 = 25;

/// Samples by function, and the CPU time that they are to share.
#[derive(Default)]
struct Tally {
    counts: Times,
    samples: u64,
    /// Samples that were not taken, as they fell outside the capture windows.
    hidden: u64,
    cpu: u64,
}

#[derive(Default)]
pub struct Shares {
    pub period: u64,
    /// By thread: its samples since its last span.
    open: FxHashMap<u32, Tally>,
    pools: BTreeMap<String, Tally>,
    times: Times,
    distrusted: u64,
    /// By function: the last sample that had it, so that recursion counts once.
    seen: Vec<u64>,
    serial: u64,
}

/// Whether `samples` is a plausible count for `cpu`: within four standard deviations, plus what ticks miss of
/// short bursts.
pub fn agrees(samples: u64, cpu: u64, period: u64) -> bool {
    let expected = cpu as f64 / period as f64;
    (samples as f64 - expected).abs() <= 4.0 * expected.sqrt() + 0.15 * expected + 2.0
}

fn add(sum: &mut Times, counts: &Times, weight: f64) {
    for (function, count) in counts {
        let time = sum.entry(*function).or_default();
        time.own += count.own * weight;
        time.total += count.total * weight;
    }
}

impl Shares {
    pub fn sample(&mut self, tid: u32, stack: Stack) {
        let tally = self.open.entry(tid).or_default();
        tally.samples += 1;
        self.serial += 1;
        for (depth, function) in stack.iter().rev().enumerate() {
            self.seen.resize(self.seen.len().max(*function as usize + 1), 0);
            if std::mem::replace(&mut self.seen[*function as usize], self.serial) != self.serial {
                let count = tally.counts.entry(*function).or_default();
                count.total += 1.0;
                count.own += f64::from(depth == 0);
            }
        }
    }

    pub fn hide(&mut self, tid: u32, count: u64) {
        let tally = self.open.entry(tid).or_default();
        tally.hidden = tally.hidden.saturating_add(count);
    }

    pub fn close(&mut self, span: &CpuSpan) {
        let tally = self.open.remove(&span.tid).unwrap_or_default();
        match span.cpu {
            None => add(&mut self.times, &tally.counts, self.period as f64),
            Some(cpu) if cpu / FEWEST_ALONE >= self.period => self.settle(Tally { cpu, ..tally }),
            Some(cpu) => {
                let pool = self.pools.entry(span.program.clone()).or_default();
                add(&mut pool.counts, &tally.counts, 1.0);
                pool.samples += tally.samples;
                pool.hidden = pool.hidden.saturating_add(tally.hidden);
                pool.cpu = pool.cpu.saturating_add(cpu);
            }
        }
    }

    fn settle(&mut self, tally: Tally) {
        let all = tally.samples.saturating_add(tally.hidden);
        let weight = tally.cpu as f64 / all as f64;
        if agrees(all, tally.cpu, self.period) {
            add(&mut self.times, &tally.counts, weight);
        } else if tally.samples > 0 {
            self.distrusted = self.distrusted.saturating_add((weight * tally.samples as f64).round() as u64);
        }
    }

    /// Each function's times, and the CPU time whose samples were set aside.
    pub fn finish(mut self) -> (Times, u64) {
        std::mem::take(&mut self.pools).into_values().for_each(|pool| self.settle(pool));
        self.open.values().for_each(|tally| add(&mut self.times, &tally.counts, self.period as f64));
        (self.times, self.distrusted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each thread has so many samples of a stack, and then a span.
    fn share(threads: &[(u64, &[u32], Option<u64>)]) -> (Times, u64) {
        let mut shares = Shares { period: 10, ..Shares::default() };
        for (tid, (samples, stack, cpu)) in (1..).zip(threads) {
            (0..*samples).for_each(|_| shares.sample(tid, (*stack).into()));
            shares.close(&CpuSpan { tid, cpu: *cpu, program: "app".into() });
        }
        shares.finish()
    }

    #[test]
    fn samples_are_scaled_to_their_own_threads_clock() {
        let (times, distrusted) =
            share(&[(90, &[0, 1, 0, 2], Some(1000)), (110, &[0, 3], Some(1000)), (5, &[4], None)]);
        assert_eq!([2, 3, 4].map(|function| times[&function].own.round()), [1000.0, 1000.0, 50.0]);
        assert_eq!((times[&0].own, times[&0].total.round(), distrusted), (0.0, 2000.0, 0));
    }

    #[test]
    fn a_thread_locked_to_the_tick_is_not_believed() {
        let (times, distrusted) = share(&[(500, &[1], Some(1000)), (20, &[2], Some(1000))]);
        assert_eq!((times.len(), distrusted), (0, 2000));
    }

    #[test]
    fn short_threads_that_were_never_sampled_still_count() {
        let mut threads = vec![(0, &[1][..], Some(1)); 900];
        threads.extend([(1, &[1][..], Some(1)); 100]);
        assert_eq!(share(&threads).0[&1].own, 1000.0);
    }
}
