//! What all the processes of a run share.

use super::Settings;
use super::capture::Capture;
use super::files::Files;
use super::labels::Labels;
use super::patching::Patcher;
use super::recorder::Feed;
use super::ticks::Ticks;
use crate::wire::{Source, Sources, Usage};
use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct Context {
    pub feed: Feed,
    pub files: Files,
    pub labels: Labels,
    pub patcher: Patcher,
    pub ticks: Ticks,
    pub capture: Capture,
    pub roster: super::roster::Roster,
    pub numbers: Numbers,
    pub totals: Totals,
    pub waiting: super::waiting::Waiting,
    pub period: u64,
    pub has_perf_clock: bool,
    pub keep_arguments: bool,
    pub sources: Sources,
    pub events: Vec<crate::perfetto::proto::events::Event>,
    /// Samples stand for one of them, not for CPU time.
    pub samples_event: bool,
}

impl Context {
    pub fn new(settings: &Settings) -> Self {
        Self {
            feed: Feed::new(!settings.windows.starts_closed()),
            files: Files::new(settings.sources.has(Source::Python)),
            labels: Labels::new(),
            patcher: Patcher::new(settings.functions.clone()),
            ticks: Ticks::new(settings.tick_scale),
            period: settings.period,
            has_perf_clock: settings.period < settings.tick,
            keep_arguments: settings.keep_arguments,
            sources: settings.sources,
            events: settings.events.list.clone(),
            samples_event: settings.events.is_sampling(),
            ..Self::default()
        }
    }
}

#[derive(Default)]
pub struct Totals {
    pub usage: Usage,
    /// The part of `usage` that is of processes still running at the end.
    pub running: Usage,
    pub root_status: Option<u32>,
    pub processes: u64,
    pub threads: u64,
    pub handler_calls: u64,
    pub handler_time: u64,
}

/// Hands out the numbers by which the trace knows processes and threads: the kernel's own, unless it has
/// used one before, as Perfetto would then fuse the two.
#[derive(Default)]
pub struct Numbers {
    used: FxHashMap<u32, u64>,
    spare: u32,
}

impl Numbers {
    pub fn claim(&mut self, real: Option<u32>) -> u32 {
        const LARGEST_PID: u32 = 1 << 22;
        if let Some(real) = real.filter(|real| (1..LARGEST_PID).contains(real) && !self.is_used(*real)) {
            *self.used.entry(real / 64).or_default() |= 1 << (real % 64);
            return real;
        }
        self.spare += 1;
        LARGEST_PID + self.spare
    }

    pub fn is_used(&self, real: u32) -> bool {
        self.used.get(&(real / 64)).is_some_and(|bits| bits >> (real % 64) & 1 == 1)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_pid_that_comes_round_again_gets_a_number_of_its_own() {
        let mut numbers = super::Numbers::default();
        let claimed = [Some(70), Some(71), Some(70), None, Some(u32::MAX)].map(|real| numbers.claim(real));
        assert_eq!(claimed, [70, 71, 4_194_305, 4_194_306, 4_194_307]);
    }
}
