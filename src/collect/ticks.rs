//! Converts the readings of the processor's counter, which journals hold, to the trace's clock and back.
//!
//! The two are read together now and then, and times between such anchors are interpolated. A time is converted only
//! once an anchor lies beyond it, so it converts alike ever after, and calls stay nested as they were.

use crate::sys::clock::{self, TICKS_BY_CLOCK};

#[derive(Default)]
pub struct Ticks {
    /// See [`crate::wire::Session::tick_scale`].
    scale: u64,
    /// Ticks and nanoseconds, both rising.
    anchors: Vec<[u64; 2]>,
}

const TICKS: usize = 0;
const NANOSECONDS: usize = 1;

impl Ticks {
    pub fn new(scale: u64) -> Self {
        let mut ticks = Self { scale, anchors: Vec::new() };
        ticks.anchor();
        ticks
    }

    pub fn now(&self) -> u64 {
        if self.scale == 0 { clock::now() * TICKS_BY_CLOCK } else { clock::ticks(self.scale) }
    }

    /// Of a few tries, the quickest was not interrupted.
    fn anchor(&mut self) {
        let tries = [(); 3].map(|()| (self.now(), clock::now(), self.now()));
        let (before, time, after) = tries.into_iter().min_by_key(|it| it.2.wrapping_sub(it.0)).unwrap_or_default();
        let anchor = [before.midpoint(after), time];
        if self.anchors.last().is_none_or(|last| last[TICKS] < anchor[TICKS] && last[NANOSECONDS] < time) {
            self.anchors.push(anchor);
        }
    }

    /// What lies before the first anchor, or in the future, is taken for the start or for now.
    fn convert(&mut self, value: u64, from: usize, to: usize) -> u64 {
        if self.anchors.last().is_none_or(|last| last[from] < value) {
            self.anchor();
        }
        let next = self.anchors.partition_point(|anchor| anchor[from] < value);
        let (low, high) = (self.anchors[next.saturating_sub(1)], self.anchors[next.min(self.anchors.len() - 1)]);
        let share = value.saturating_sub(low[from]) as f64 / (high[from] - low[from]).max(1) as f64;
        low[to] + (share * (high[to] - low[to]) as f64) as u64
    }

    pub fn time_at(&mut self, ticks: u64) -> u64 {
        self.convert(ticks, TICKS, NANOSECONDS)
    }

    pub fn count_at(&mut self, time: u64) -> u64 {
        self.convert(time, NANOSECONDS, TICKS)
    }

    /// In nanoseconds, at the counter's mean rate.
    pub fn duration(&mut self, ticks: u64) -> u64 {
        let span = |anchors: &[[u64; 2]], of: usize| anchors[anchors.len() - 1][of] - anchors[0][of];
        if span(&self.anchors, TICKS) < ticks {
            self.anchor();
        }
        let rate = span(&self.anchors, NANOSECONDS) as f64 / span(&self.anchors, TICKS).max(1) as f64;
        (ticks as f64 * rate).round() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_follow_a_counter_whose_rate_changes() {
        let mut ticks = Ticks { scale: 1, anchors: vec![[1000, 100], [3000, 1100], [7000, 2100]] };
        assert_eq!([0, 1000, 2000, 3000, 5000].map(|at| ticks.time_at(at)), [100, 100, 600, 1100, 1600]);
        assert_eq!((ticks.count_at(1600), ticks.duration(3000)), (5000, 1000));
    }
}
