//! A process's part in the capture windows.

use super::Process;
use crate::collect::context::Context;
use crate::collect::ticks::Ticks;
use crate::wire::{Closed, Gate, Tally};

/// What the collector remembers of a process's gate.
#[derive(Default)]
pub struct Watch {
    /// What it was last set to, so that a program's own change in between is not undone.
    paused: Option<bool>,
    /// The gate's clock, and the run's, when the two were last compared.
    base: Option<(u64, u64)>,
}

impl Process {
    pub fn gate(&self) -> Option<Gate<'_>> {
        self.image.inside.as_ref().map(|inside| inside.first_ring().gate())
    }

    /// A process with no library is captured when the run is.
    pub fn is_captured(&self, context: &Context) -> bool {
        self.gate().map_or(context.capture.is_open, |gate| gate.read().is_open())
    }

    /// If the program has taken to pausing and resuming itself: whether it is paused.
    pub fn own_pause(&self) -> Option<bool> {
        self.gate().filter(|_| self.has_switched() && self.exit.is_none()).map(|gate| gate.read().is(Closed::Paused))
    }

    pub fn has_switched(&self) -> bool {
        self.image.inside.as_ref().is_some_and(|inside| inside.first_ring().tally(Tally::Switched) > 0)
    }

    /// Brings the gate in line with the run's. With `overrule`, that holds against the program's own choice too.
    pub fn steer(&mut self, overrule: bool, context: &Context) {
        let (now, paused) = (context.ticks.now(), context.capture.others_paused);
        let is_news = self.image.watch.paused.replace(paused) != Some(paused);
        let Some(gate) = self.gate() else { return };
        gate.set(Closed::Held, context.capture.is_held, now);
        if overrule || is_news && self.own_pause().is_none() {
            gate.set(Closed::Paused, paused, now);
        }
    }

    /// The run's captured time by this process's account, in ticks. Its gate says nothing of the time after its end.
    pub fn account(&self, now: u64, ticks: &mut Ticks) -> Option<u64> {
        let ((own, run), gate) = (self.image.watch.base?, self.gate()?.read());
        Some(run.saturating_add(gate.since(own, self.exit.map_or(now, |(time, _)| ticks.count_at(time)))))
    }

    pub fn open_account(&mut self, now: u64, run: u64) {
        self.image.watch.base = self.gate().map(|gate| (gate.read().captured(now), run));
    }

    pub(super) fn close_account(&self, context: &mut Context) {
        if let Some(total) = self.account(context.ticks.now(), &mut context.ticks) {
            context.capture.credit(total, self.has_switched());
        }
    }

    /// For a process that has just said hello.
    pub fn join_capture(&mut self, context: &mut Context) {
        self.steer(false, context);
        let now = context.ticks.now();
        self.open_account(now, context.capture.ticks_at(now));
    }
}
