//! Threads' states, from the records that perf writes each time that one takes or leaves a core.

use crate::collect::context::Context;
use crate::collect::perf_rings::Rings;
use crate::collect::process::Process;
use crate::collect::recorder::Feed;
use crate::collect::{Waker, try_perf};
use crate::perfetto::proto::loss::Cause;
use crate::perfetto::proto::trace_packet::Data;
use crate::perfetto::proto::waiting::{TaskState, task_state::State};
use crate::sys::clock::{self, SECOND};
use crate::sys::perf::{self, Attributes, flag, record, sample};
use crate::sys::raw::Fd;
use nix::errno::Errno;
use rustc_hash::FxHashMap;

/// The UI still opens a trace with so many.
const MOST_CHANGES: usize = 1_000_000;
/// Tried in turn. Neither takes all that any user may lock, as the outside sampler may need a ring too.
const RING_BYTES: [usize; 2] = [1 << 20, 128 << 10];

/// Pids are those of the collector's namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Change {
    time: u64,
    pid: u32,
    tid: u32,
    cpu: u32,
    state: State,
}

/// Keeps changes consistent where records were lost, as Perfetto drops rows if two threads run on one core.
#[derive(Default)]
struct States {
    /// Each thread's latest change, and by core the thread that runs on it.
    threads: FxHashMap<u32, Change>,
    cores: FxHashMap<u32, u32>,
    changes: Vec<Change>,
}

impl States {
    fn change(&mut self, mut change: Change) {
        if change.state == State::Running {
            for tid in [self.cores.get(&change.cpu).copied(), Some(change.tid)].into_iter().flatten() {
                if let Some(&last) = self.threads.get(&tid).filter(|last| last.state == State::Running) {
                    self.change(Change { time: change.time, state: State::Runnable, ..last });
                }
            }
            self.cores.insert(change.cpu, change.tid);
        }
        let last = match change.state {
            State::Destroyed => self.threads.remove(&change.tid),
            _ => self.threads.insert(change.tid, change),
        };
        if let Some(last) = last.filter(|last| last.state == State::Running) {
            self.cores.remove(&last.cpu);
            change.cpu = last.cpu;
        }
        self.changes.extend((last.is_some() || change.state != State::Destroyed).then_some(change));
    }

    /// Nothing is known of any thread from `time` on.
    fn end(&mut self, time: u64) {
        let all: Vec<_> = self.threads.values().copied().collect();
        all.into_iter().for_each(|last| self.change(Change { time, state: State::Destroyed, ..last }));
    }
}

pub struct Switches {
    rings: Rings,
    events: Vec<(Fd, u64)>,
    states: States,
    /// As the trace knows them. The last records of a thread come after its process has forgotten it.
    numbers: FxHashMap<u32, u32>,
    written: usize,
}

impl Switches {
    /// Follows these threads and all that they start. The error says why that is refused.
    pub fn open(tids: &[u32], waker: &Waker) -> Result<Self, String> {
        let (_probe, common) = (try_perf(flag::EXCLUDE_KERNEL)?, flag::EXCLUDE_KERNEL | flag::USE_CLOCKID);
        let flags = common | flag::INHERIT | flag::CONTEXT_SWITCH | flag::TASK | flag::SAMPLE_ID_ALL;
        let attributes = Attributes {
            config: perf::DUMMY,
            sample_type: sample::TID | sample::TIME | sample::ID,
            clock: libc::CLOCK_MONOTONIC,
            ..Attributes::task_clock(0, flags)
        };
        let (rings, mut events) = (Rings::open(common, &RING_BYTES, waker)?, Vec::new());
        for tid in tids {
            match rings.connect(&attributes, *tid).map_err(Errno::from_raw) {
                Ok(opened) => events.extend(opened),
                Err(Errno::ESRCH) => {}
                Err(error) => return Err(format!("perf cannot follow thread {tid} ({})", error.desc())),
            }
        }
        Ok(Self { rings, events, states: States::default(), numbers: FxHashMap::default(), written: 0 })
    }

    /// Takes what the rings hold. With `is_last`, every state then ends.
    pub fn drain(&mut self, is_last: bool, feed: &mut Feed) {
        let is_wanted = feed.is_capturing && !self.events.is_empty();
        self.rings.drain(|time, ring, at, words| {
            let (kind, misc) = (ring.word(at) as u32, (ring.word(at) >> 32) as u16);
            let (ids, cpu) = (ring.word(at + words - 3), ring.cpu as u32);
            let change = |state| Change { time, pid: ids as u32, tid: (ids >> 32) as u32, cpu, state };
            let change = match kind {
                _ if !is_wanted => return,
                record::LOST => return feed.lose(Cause::SwitchesDropped, ring.word(at + 2)),
                record::FORK => {
                    Change { pid: ring.word(at + 1) as u32, tid: ring.word(at + 2) as u32, ..change(State::Runnable) }
                }
                record::EXIT => change(State::Destroyed),
                record::SWITCH if misc & record::MISC_SWITCH_OUT == 0 => change(State::Running),
                record::SWITCH if misc & record::MISC_SWITCH_OUT_PREEMPT != 0 => change(State::Runnable),
                record::SWITCH => change(State::Sleeping),
                _ => return,
            };
            self.states.change(change);
        });
        if self.written >= MOST_CHANGES && !std::mem::take(&mut self.events).is_empty() {
            feed.note(format!("thread states stop after {MOST_CHANGES} changes; capture a part with --delay"));
        }
        if is_last || !is_wanted || self.events.is_empty() {
            self.states.end(clock::now());
        }
    }

    /// Writes the changes, but for recent ones of processes that have not been found yet.
    pub fn write(&mut self, is_last: bool, processes: &mut FxHashMap<u32, Process>, context: &mut Context) {
        let mut find = |pid, tid| Some(processes.get_mut(&pid)?.known_as(tid, context).tid);
        let (mut ready, mut strays, now) = (Vec::new(), 0, clock::now());
        self.states.changes.retain(|&Change { time, pid, tid, cpu, state }| {
            let Some(number) = self.numbers.get(&tid).copied().or_else(|| find(pid, tid)) else {
                let is_hopeless = is_last || now.saturating_sub(time) > SECOND;
                strays += u64::from(is_hopeless);
                return !is_hopeless;
            };
            match state {
                State::Destroyed => self.numbers.remove(&tid),
                _ => self.numbers.insert(tid, number),
            };
            ready.push((time, TaskState { cpu, tid: number, state: state.into(), priority: 120 }));
            false
        });
        self.written += ready.len();
        context.feed.lose(Cause::SwitchesOfStrangers, strays);
        if !ready.is_empty() {
            context
                .feed
                .write(|writer| ready.into_iter().for_each(|(time, it)| writer.record_at(time, Data::TaskState(it))));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_records_are_lost_no_core_has_two_threads_and_no_thread_two_cores() {
        let (mut random, mut states) = (fastrand::Rng::with_seed(5), States::default());
        for time in 0..5000 {
            let state = random.choice([State::Running, State::Running, State::Sleeping, State::Destroyed]).unwrap();
            states.change(Change { time, pid: 1, tid: random.u32(..5), cpu: random.u32(..3), state });
        }
        states.end(5000);
        let mut cores = [None; 3];
        for Change { tid, cpu, state, .. } in states.changes {
            cores[cpu as usize].take_if(|running| *running == tid && state != State::Running);
            assert!(!cores.contains(&Some(tid)));
            assert!(state != State::Running || cores[cpu as usize].replace(tid).is_none());
        }
        assert_eq!(cores, [None; 3]);
    }
}
