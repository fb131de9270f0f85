//! Draws a thread's samples as a flame chart: one slice for as long as a function stays on its stack.

/// Perfetto stops at 512 levels, and a screen long before.
const DEEPEST: usize = 128;
/// Each time that a trace has gained so many slices, its charts get half as fine, so that it still opens.
const SLICES_PER_STEP: u64 = 250_000;

pub enum Edge {
    Begin(u32),
    End,
}

#[derive(Default)]
pub struct Chart {
    open: Vec<u32>,
    /// Where the open slices end, unless the next sample carries them on.
    until: u64,
    /// CPU time of the samples that a coarse chart has passed over.
    passed: u64,
}

/// How many periods one step of a chart takes, once a trace has so many slices.
pub fn stride(slices: u64) -> u64 {
    1 << (slices / SLICES_PER_STEP).min(32)
}

impl Chart {
    /// Adds a sample that stands for `cpu` up to `time`. A step is at least `step` long.
    pub fn add(
        &mut self,
        time: u64,
        cpu: u64,
        step: u64,
        stack: impl Iterator<Item = u32>,
        mut draw: impl FnMut(u64, Edge),
    ) {
        self.passed += cpu;
        if self.passed < step {
            return;
        }
        let cpu = std::mem::take(&mut self.passed);
        let mut start = time.saturating_sub(cpu);
        // A gap of over half a step is time off the CPU, and stays empty.
        if self.open.is_empty() || start > self.until + step / 2 {
            self.close(&mut draw);
            start = start.max(self.until);
        } else {
            start = self.until;
        }
        let mut stack = stack.take(DEEPEST).peekable();
        let shared = self.open.iter().take_while(|open| stack.next_if_eq(*open).is_some()).count();
        self.open.drain(shared..).for_each(|_| draw(start, Edge::End));
        self.open.extend(stack.inspect(|function| draw(start, Edge::Begin(*function))));
        self.until = time.max(start + 1);
    }

    pub fn close(&mut self, mut draw: impl FnMut(u64, Edge)) {
        self.open.drain(..).for_each(|_| draw(self.until, Edge::End));
    }

    pub fn until(&self) -> u64 {
        self.until
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn slices(step: u64, samples: &[(u64, &[u32])]) -> Vec<(u32, u64, u64)> {
        let (mut chart, mut open, mut done) = (Chart::default(), Vec::new(), Vec::new());
        let mut draw = |time, edge| match edge {
            Edge::Begin(function) => open.push((function, time)),
            Edge::End => done.extend(open.pop().map(|(function, start)| (function, start, time))),
        };
        samples.iter().for_each(|(time, stack)| chart.add(*time, 10, step, stack.iter().copied(), &mut draw));
        chart.close(&mut draw);
        done
    }

    #[test]
    fn slices_merge_while_the_thread_runs_and_break_while_it_sleeps() {
        let samples: [(u64, &[u32]); 4] = [(110, &[1, 2]), (121, &[1, 2]), (130, &[1, 3]), (200, &[1, 3])];
        assert_eq!(slices(10, &samples), [(2, 100, 121), (3, 121, 130), (1, 100, 130), (3, 190, 200), (1, 190, 200)]);
    }

    #[test]
    fn a_coarse_chart_covers_the_same_time() {
        let samples: [(u64, &[u32]); 4] = [(110, &[1]), (120, &[2]), (130, &[3]), (140, &[4])];
        assert_eq!(slices(20, &samples), [(2, 100, 120), (4, 120, 140)]);
    }
}
