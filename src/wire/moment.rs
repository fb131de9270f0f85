//! One moment by the three clocks that measure a thread's life.

/// All zero if unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Moment {
    /// In nanoseconds.
    pub time: u64,
    /// The processor's counter, and what the process's [`super::Gate`] makes of it.
    pub ticks: u64,
    pub captured: u64,
}

impl Moment {
    /// How many of the nanoseconds since `earlier` lie within capture windows.
    pub fn captured_since(self, earlier: Self) -> u64 {
        let (elapsed, ticks) = (self.time.saturating_sub(earlier.time), self.ticks.saturating_sub(earlier.ticks));
        let captured = (self.captured.wrapping_sub(earlier.captured) as i64).max(0) as u64;
        if captured >= ticks { elapsed } else { (elapsed as f64 * captured as f64 / ticks as f64) as u64 }
    }

    /// The moment at `time`, if capture was spread evenly between `earlier` and this one.
    pub fn back_to(self, time: u64, earlier: Self) -> Self {
        let time = time.min(self.time).max(earlier.time);
        let part = (time - earlier.time) as f64 / self.time.saturating_sub(earlier.time).max(1) as f64;
        let between = |from: u64, to: u64| from.wrapping_add((to.wrapping_sub(from) as i64 as f64 * part) as u64);
        Self { time, ticks: between(earlier.ticks, self.ticks), captured: between(earlier.captured, self.captured) }
    }
}
