//! When the run is captured: the options, the user's `rprof start` and `stop`, and what its programs decide.
//!
//! A process that pauses and resumes itself has its own way. All else (other processes, counters, GPUs) is captured
//! while any such process is, or where there is none, as the user says.

use super::Windows;
use super::context::Context;
use super::process::Process;
use crate::perfetto::proto::{Captured, trace_packet::Data};
use crate::sys::clock::{self, MILLISECOND};
use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct Capture {
    windows: Windows,
    /// When `--delay` ends.
    begins: u64,
    user_paused: bool,
    pub is_held: bool,
    /// How the processes stand that do not decide for themselves.
    pub others_paused: bool,
    /// Something is being captured, or has been since the last look.
    pub is_open: bool,
    /// How long something has been captured, and when that was last worked out.
    ticks: u64,
    looked: u64,
    /// What processes that have ended since then made of it, and whether any decided for itself.
    credited: (u64, bool),
    /// Only the programs' own gates have run since then.
    gates_decide: bool,
    /// The captured nanoseconds at which `--duration` is used up, and whether it is.
    limit: Option<u64>,
    pub is_over: bool,
    /// When to look again for the sake of `--delay` or `--duration`.
    pub due: u64,
    /// How long after a window has closed the last of its GPU work may come.
    pub lag: u64,
    /// When the present window opened.
    opened: u64,
    /// The nanoseconds that the trace has been told of, if any part of the run is left out.
    stored: Option<u64>,
}

impl Capture {
    pub fn new(windows: &Windows, ticks: u64) -> Self {
        let (now, is_held, paused) = (clock::now(), windows.delay.is_some(), windows.start_paused);
        let is_open = !windows.starts_closed();
        Self {
            windows: windows.clone(),
            begins: now.saturating_add(windows.delay.unwrap_or(0)),
            user_paused: paused,
            limit: windows.duration,
            gates_decide: windows.only_region.is_some(),
            is_held,
            others_paused: paused,
            is_open,
            looked: ticks,
            opened: now,
            stored: (!is_open || windows.last.is_some()).then_some(0),
            ..Self::default()
        }
    }

    /// The captured time, as far as the collector's own decisions tell it.
    pub fn ticks_at(&self, now: u64) -> u64 {
        self.ticks + if self.is_open && !self.gates_decide { now.saturating_sub(self.looked) } else { 0 }
    }

    pub fn keeps_only_last(&self) -> bool {
        self.windows.last.is_some()
    }

    pub fn is_windowed(&self) -> bool {
        self.stored.is_some()
    }

    pub fn credit(&mut self, total: u64, decided: bool) {
        self.credited = (self.credited.0.max(total), self.credited.1 || decided);
    }

    /// `rprof start` also ends a delay, and gives a duration that is used up its time again.
    pub fn command(&mut self, paused: bool) {
        self.user_paused = paused;
        if !paused {
            self.begins = 0;
            if std::mem::take(&mut self.is_over) {
                self.limit = self.limit.zip(self.windows.duration).map(|(limit, more)| limit.saturating_add(more));
            }
        }
    }
}

/// Works out how long the run has been captured and whether it is to be now, and sets every gate. With `overrule`,
/// the user has just spoken. True if a window has closed.
pub fn steer(processes: &mut FxHashMap<u32, Process>, overrule: bool, context: &mut Context) -> bool {
    let (now, ticks, capture) = (clock::now(), context.ticks.now(), &mut context.capture);
    let (before, elapsed) = (capture.ticks, ticks.saturating_sub(capture.looked));
    let (credited, had_deciders) = std::mem::take(&mut capture.credited);
    let has_deciders = had_deciders || processes.values().any(Process::has_switched);
    let counts = |process: &&Process| !has_deciders || process.has_switched();
    let accounts = processes.values().filter(counts).filter_map(|process| process.account(ticks, &mut context.ticks));
    let least = if has_deciders { before } else { capture.ticks_at(ticks) };
    capture.ticks = accounts.fold(credited, u64::max).clamp(least, before + elapsed);
    capture.looked = ticks;
    let captured = context.ticks.duration(capture.ticks);

    let left = capture.limit.map(|limit| limit.saturating_sub(captured));
    capture.is_over |= left == Some(0);
    capture.is_held = capture.is_over || now < capture.begins;
    let own_pause = processes.values().filter_map(Process::own_pause).min().filter(|_| !overrule);
    capture.others_paused = own_pause.unwrap_or(capture.user_paused);
    capture.gates_decide = own_pause.is_some() || capture.windows.only_region.is_some();
    let total = capture.ticks;
    for process in processes.values_mut() {
        process.steer(overrule, context);
        process.open_account(ticks, total);
    }

    let capture = &mut context.capture;
    let is_open = if capture.gates_decide {
        // A region that is entered and left many times between two looks makes one window of the counters'.
        let any_open = || {
            processes
                .values()
                .filter(|it| it.exit.is_none())
                .filter_map(Process::gate)
                .any(|gate| gate.read().is_open())
        };
        !capture.is_held && (any_open() || capture.windows.only_region.is_some() && total > before)
    } else {
        !capture.is_held && !capture.others_paused
    };
    capture.due = match left {
        _ if now < capture.begins => capture.begins,
        Some(left @ 1..) => now.saturating_add(left.max(if is_open { MILLISECOND } else { 10 * MILLISECOND })),
        _ => u64::MAX,
    };
    let was_open = std::mem::replace(&mut capture.is_open, is_open);
    if !is_open || has_deciders {
        capture.stored.get_or_insert(0);
    }
    context.feed.is_capturing = is_open;
    match (was_open, is_open) {
        (false, true) => capture.opened = now,
        (true, false) => draw_window(now, context),
        _ => {}
    }
    was_open && !is_open
}

fn draw_window(end: u64, context: &mut Context) {
    let start = context.capture.opened;
    context.feed.write(move |writer| writer.window(start, end));
}

/// Tells the trace how much more has been captured, if that is not simply all of the run.
pub fn store(time: u64, is_last: bool, context: &mut Context) {
    let Capture { stored: Some(stored), is_open, ticks, .. } = context.capture else { return };
    let captured = context.ticks.duration(ticks).max(stored);
    let data = Data::Captured(Captured { time: captured - stored, is_open });
    context.feed.write(move |writer| writer.record_at(time, data));
    context.capture.stored = Some(captured);
    if is_last && is_open {
        draw_window(time, context);
    }
}
