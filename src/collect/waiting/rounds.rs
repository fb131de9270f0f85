//! The collector's rounds over all processes, for their blocked threads and their threads' states.

use super::switches::Switches;
use crate::collect::schedule::Schedule;
use crate::collect::tree::Tree;
use crate::collect::{Waker, procfs};
use crate::sys::clock;
use crate::wire::Source;

impl Tree {
    /// For the processes that the run starts with, just before it does.
    pub fn start_waiting(&mut self, waker: &Waker) {
        let context = &mut self.context;
        if context.sources.has(Source::Waits) {
            let threads = |pid: &u32| Some(procfs::threads(*pid)).filter(|tids| !tids.is_empty()).unwrap_or(vec![*pid]);
            match Switches::open(&self.processes.keys().flat_map(threads).collect::<Vec<_>>(), waker) {
                Ok(switches) => context.waiting.switches = Some(switches),
                Err(refusal) => context.feed.note(format!("the timeline has no thread states, as {refusal}")),
            }
        }
        if context.sources.has(Source::Blocked) {
            context.waiting.start(clock::now());
        }
        if context.waiting.is_on {
            self.processes.values_mut().for_each(|process| process.join_lives(context));
        }
    }

    pub fn look_at_threads(&mut self) {
        self.processes.values_mut().for_each(|process| process.look_at_threads(&mut self.context));
    }

    /// Looks at the threads if that is due. Nothing hurries it before a delay is over, or after the duration.
    pub fn poll_waiting(&mut self, now: u64, schedule: &mut Schedule) {
        if schedule.blocked.run(now, || self.look_at_threads())
            && let Some(pause) = self.context.waiting.pause(now, schedule.cores)
            && !self.context.capture.is_held
        {
            schedule.blocked.hasten(now, pause);
        }
    }

    pub fn drain_switches(&mut self, is_last: bool) {
        let Some(mut switches) = self.context.waiting.switches.take() else { return };
        switches.drain(is_last, &mut self.context.feed);
        switches.write(is_last, &mut self.processes, &mut self.context);
        self.context.waiting.switches = Some(switches);
    }
}
