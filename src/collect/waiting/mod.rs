//! What threads do when they are not running: the stacks that they are blocked in, and their states.
//!
//! Blocked threads are polled through `/proc`, as a signal would cut their system calls short.

pub mod frame_pointer;
pub mod life;
pub mod probe;
mod rounds;
mod switches;

use super::outside::space::Unwinder;
use super::procfs::{self, Schedstat};
use super::recorder::{Feed, Recorder};
use crate::perfetto::Thread;
use crate::perfetto::proto::trace_packet::Data;
use crate::perfetto::proto::waiting::{Account, account::Blocked};
use crate::sys::clock::MILLISECOND;
use life::{Frames, News, Times};
use probe::Descriptors;
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// The mean pause between polls while threads come and go from waits: at first, and once the run has had enough of
/// them. In between it is one part in so many of the run's length.
const PAUSES: [u64; 2] = [10 * MILLISECOND, 50 * MILLISECOND];
const FADE: u64 = 128;
/// While nothing changes, the pause is one part in so many of that time, and so is the error in a wait's length.
const PRECISION: u64 = 32;

/// What the processes of a run share.
#[derive(Default)]
pub struct Waiting {
    pub is_on: bool,
    pub started: u64,
    pub descriptors: Descriptors,
    pub unwinder: Option<Unwinder>,
    /// By program: how many short threads have ended since the last record, and their times.
    pools: FxHashMap<Arc<str>, (u64, Times)>,
    /// In this poll: whether a thread has entered or left a wait, and the CPU time that the job has used.
    pub has_changed: bool,
    pub demand: u64,
    switches: Option<switches::Switches>,
    polled: u64,
    changed: u64,
}

/// What is to be written of one thread.
pub struct Statement {
    pub news: News,
    pub is_blocked: bool,
    pub last_wait: Option<(Frames, u64)>,
    pub was_killed: bool,
    pub is_denied: bool,
}

fn account(Times { life, running, queued, off_cpu, unknown, samples, spinning_samples }: Times) -> Account {
    Account { life, running, queued, off_cpu, unknown, samples, spinning_samples, ..Account::default() }
}

impl Waiting {
    /// Does nothing on a kernel that keeps no scheduler statistics.
    fn start(&mut self, now: u64) {
        let own = procfs::of_process(std::process::id(), "schedstat");
        self.is_on = own.and_then(|text| Schedstat::parse(&text)).is_some_and(|totals| totals.turns > 0);
        (self.started, self.polled, self.changed) = (now, now, now);
    }

    /// Ends a poll, and tells how soon the next is wanted. A job that keeps every core busy is not disturbed for it.
    fn pause(&mut self, now: u64, cores: usize) -> Option<u64> {
        let elapsed = now - std::mem::replace(&mut self.polled, now);
        if std::mem::take(&mut self.has_changed) {
            self.changed = now;
        }
        let has_spare_core = std::mem::take(&mut self.demand) < cores as u64 * elapsed - elapsed / 4;
        let mean = ((now - self.started) / FADE).clamp(PAUSES[0], PAUSES[1]).max((now - self.changed) / PRECISION);
        // Uneven, so that it cannot keep step with a loop in the program.
        let jitter = (now.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 16) % mean;
        (self.is_on && has_spare_core).then_some(mean / 2 + jitter)
    }

    pub fn pool(&mut self, program: &Arc<str>, times: Times) {
        let (threads, sum) = self.pools.entry(program.clone()).or_default();
        *threads += 1;
        sum.add(times);
    }

    pub fn store_pools(&mut self, time: u64, feed: &mut Feed) {
        for (program, (threads, times)) in self.pools.drain() {
            let (pooled_program, pooled_threads) = (Some(program.to_string()), Some(threads));
            let data = Data::Account(Account { pooled_program, pooled_threads, ..account(times) });
            feed.write(move |writer| writer.record_at(time, data));
        }
    }
}

impl Statement {
    pub fn write(mut self, time: u64, thread: Thread, recorder: &mut Recorder) {
        self.news.shares.retain(|frames, _| !frames.is_empty());
        self.last_wait.take_if(|(frames, _)| frames.is_empty());
        for piece in &self.news.pieces {
            let frames = recorder.namer.name(thread.pid, &piece.frames, &mut recorder.writer.stacks);
            recorder.gpu.observe(thread, piece.end, piece.length, false, frames);
            recorder.writer.blocked(thread, piece.end, piece.length, frames);
        }
        if !self.is_blocked {
            recorder.writer.end_blocked(thread);
        }
        let mut blocked =
            |frames: Frames, time| Blocked { callstack_iid: recorder.callstack(thread.pid, &frames), time };
        let account = Account {
            pid: thread.pid,
            tid: thread.tid,
            shares: self.news.shares.into_iter().map(|(frames, time)| blocked(frames, time)).collect(),
            last_wait: self.last_wait.map(|(frames, lasted)| blocked(frames, lasted as i64)),
            was_killed: self.was_killed,
            is_denied: self.is_denied,
            ..account(self.news.times)
        };
        recorder.writer.record_at(time, Data::Account(account));
    }
}
