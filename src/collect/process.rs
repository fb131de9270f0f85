//! One process of the run: its current program, its threads, and who samples each.

use super::counters::Counters;
use super::files::Files;
use super::inside::{Event, Inside};
use super::recorder::Feed;
use super::{privacy, procfs};
use crate::perfetto::Thread as TraceThread;
use crate::profile::agrees;
use crate::symbols::JitMap;
use crate::sys::clock::{self, MILLISECOND};
use crate::wire::{FileId, Frame, Tally, ThreadState, Usage};
use rustc_hash::FxHashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

/// A thread's samples are settled against its clock after so many periods.
const SPAN_PERIODS: u64 = 250;
/// A thread that nobody samples is worth the trouble once it has been seen to use this much CPU.
const WORTH_SAMPLING: u64 = 4 * MILLISECOND;

/// The loader may take this long to reach the library, in a program with a hundred others.
const LONGEST_LOAD: u64 = 40 * MILLISECOND;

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

/// What every process needs from the run.
pub struct Context<'a> {
    pub feed: &'a mut Feed,
    pub files: &'a mut Files,
    pub numbers: &'a mut Numbers,
    pub totals: &'a mut Totals,
    pub period: u64,
    pub keep_arguments: bool,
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

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Sampler {
    #[default]
    Nobody,
    Inside,
    /// Once samples have come: the attachment that they came through, as a thread may inherit a second.
    Outside(Option<u32>),
}

#[derive(Default)]
struct Thread {
    /// Given at its first sample.
    number: Option<u32>,
    name: String,
    sampler: Sampler,
    counted: bool,
    missed: bool,
    /// Its clock at the end of its last span, and the samples taken since.
    span_start: u64,
    samples: u64,
    switches: u64,
}

/// The program that a process runs, until it calls exec.
#[derive(Default)]
pub struct Image {
    pub started: u64,
    pub command: Vec<String>,
    /// A copy of its parent's.
    pub forked: bool,
    pub inside: Option<Inside>,
    pub executable: Option<FileId>,
    /// The library cannot be in it, and the outside sampler has been asked.
    pub judged: bool,
    named: bool,
    sampled: bool,
    has_jit_map: bool,
}

impl Image {
    pub fn new(started: u64, command: Vec<String>, forked: bool, inside: Option<Inside>) -> Self {
        Self { started, command, forked, inside, ..Self::default() }
    }

    pub fn name(&self) -> String {
        let first = self.command.first().map_or("", |word| word.trim_start_matches('-'));
        privacy::mask_text(first.rsplit('/').next().filter(|name| !name.is_empty()).unwrap_or("?"))
    }
}

pub struct Process {
    pub pid: u32,
    /// Its pid in its own namespace.
    pub own_pid: u32,
    pub number: u32,
    pub parent: Option<u32>,
    pub image: Image,
    /// When, and with what status if the library saw it.
    pub exit: Option<(u64, Option<u32>)>,
    /// When the outside sampler last saw one of its threads end.
    pub last_thread_end: Option<u64>,
    pub usage: Usage,
    /// What it had used before rprof attached.
    pub baseline: Usage,
    pub counters: Counters,
    /// Its clock at the last audit.
    pub audited_cpu: u64,
    switches: u64,
    /// By the number that each has in the process's namespace.
    threads: FxHashMap<u32, Thread>,
    inner_tids: FxHashMap<u32, u32>,
}

/// What an audit of the threads has found.
#[derive(Default)]
pub struct Findings {
    pub unsampled: Vec<u32>,
    /// A thread has appeared that the library has not told of yet.
    pub look_again: bool,
}

impl Process {
    pub fn new(pid: u32, parent: Option<u32>, image: Image, context: &mut Context) -> Self {
        context.totals.processes += 1;
        context.totals.threads += 1;
        let (exit, last_thread_end, usage, baseline, audited_cpu, switches, threads, inner_tids) = Default::default();
        let (number, counters) = (context.numbers.claim(Some(pid)), Counters::new(image.started));
        Self {
            pid,
            own_pid: pid,
            number,
            parent,
            image,
            exit,
            last_thread_end,
            usage,
            baseline,
            counters,
            audited_cpu,
            switches,
            threads,
            inner_tids,
        }
    }

    /// Gives the trace this program's name. Most short processes never need one.
    pub fn introduce(&mut self, context: &mut Context) {
        if !std::mem::replace(&mut self.image.named, true) {
            let (time, number, parent, name) = (self.image.started, self.number, self.parent, self.image.name());
            let (command, keep) = (self.image.command.clone(), context.keep_arguments);
            context.feed.write(move |writer| {
                let words = [name].into_iter().chain(privacy::mask(&command, keep).into_iter().skip(1));
                writer.name_process(time, number, parent, words.collect());
            });
        }
    }

    pub fn drain(&mut self, context: &mut Context) {
        let Some(inside) = &mut self.image.inside else { return };
        for event in inside.drain(context.period, context.files, context.feed) {
            match event {
                Event::ThreadBegin(ThreadState { tid, cpu, .. }) => {
                    let thread = self.thread(tid, context);
                    (thread.sampler, thread.span_start, thread.samples) = (Sampler::Inside, cpu, 0);
                }
                Event::ThreadSeen(state) => self.settle(state, context),
                Event::ThreadEnd(state) => {
                    self.settle(state, context);
                    self.end_thread(state.tid, context);
                }
                Event::Sample { tid, time, count, frames } => {
                    if self.threads.get(&tid).is_some_and(|thread| thread.sampler == Sampler::Inside) {
                        self.sample(tid, time, count, frames, context);
                    }
                }
                Event::Missed { tid, count } => self.thread(tid, context).samples += count,
                Event::Exit { time, status, usage } => {
                    self.exit = Some((time, Some(status)));
                    self.update_usage(usage);
                }
            }
        }
    }

    pub fn update_usage(&mut self, usage: Usage) {
        let peak_memory = usage.peak_memory.max(self.usage.peak_memory);
        let later = if usage.user + usage.system >= self.usage.user + self.usage.system { usage } else { self.usage };
        self.usage = Usage { peak_memory, ..later };
    }

    fn thread(&mut self, tid: u32, context: &mut Context) -> &mut Thread {
        let thread = self.threads.entry(tid).or_default();
        context.totals.threads += u64::from(!std::mem::replace(&mut thread.counted, true) && tid != self.own_pid);
        thread
    }

    /// The key of the thread that the collector's namespace calls `tid`.
    fn key(&mut self, tid: u32) -> u32 {
        match tid {
            _ if self.own_pid == self.pid => tid,
            _ if tid == self.pid => self.own_pid,
            _ => *self.inner_tids.entry(tid).or_insert_with(|| procfs::inner_tid(self.pid, tid).unwrap_or(tid)),
        }
    }

    fn sample(&mut self, key: u32, time: u64, count: u32, frames: Arc<[u64]>, context: &mut Context) {
        self.introduce(context);
        self.image.sampled = true;
        if !self.image.has_jit_map && frames.iter().any(|frame| matches!(Frame::unpack(*frame), Frame::Bare(_))) {
            self.image.has_jit_map = true;
            let (number, map) = (self.number, JitMap::new(self.pid, self.own_pid, self.birth()));
            context.feed.push(move |recorder| recorder.add_jit_map(number, map));
        }
        let (pid, own_pid, process, program) = (
            self.pid,
            self.own_pid,
            self.number,
            self.threads.get(&key).is_none_or(|it| it.number.is_none()).then(|| self.image.name()),
        );
        let thread = self.thread(key, context);
        thread.samples += u64::from(count);
        if let Some(program) = program {
            thread.number =
                Some(if key == own_pid { process } else { context.numbers.claim((pid == own_pid).then_some(key)) });
            let name = procfs::thread_name(pid, key).filter(|_| pid == own_pid && key != pid);
            thread.rename(process, name.unwrap_or(program), context.feed);
        }
        context.feed.sample(time, TraceThread { pid: process, tid: thread.number.unwrap_or(0) }, count, frames);
    }

    /// A little before the process began, by the clock that dates files.
    fn birth(&self) -> SystemTime {
        let since_boot = procfs::Stat::of(self.pid).map(|stat| stat.started * 10 * MILLISECOND);
        let age = since_boot.and_then(|start| clock::read(libc::CLOCK_BOOTTIME)?.checked_sub(start));
        SystemTime::now()
            - Duration::from_nanos(age.unwrap_or(clock::now() - self.image.started))
            - Duration::from_secs(1)
    }

    pub fn sample_from_outside(
        &mut self,
        tid: u32,
        attachment: u32,
        time: u64,
        count: u32,
        frames: Arc<[u64]>,
        context: &mut Context,
    ) {
        let key = self.key(tid);
        let thread = self.thread(key, context);
        if matches!(thread.sampler, Sampler::Nobody | Sampler::Outside(None)) {
            thread.sampler = Sampler::Outside(Some(attachment));
        }
        if thread.sampler == Sampler::Outside(Some(attachment)) {
            self.sample(key, time, count, frames, context);
        }
    }

    /// Notes that the outside sampler covers a thread, and tells whether that is news.
    pub fn cover(&mut self, tid: u32, context: &mut Context) -> bool {
        let key = self.key(tid);
        let thread = self.thread(key, context);
        let news = thread.sampler == Sampler::Nobody;
        if news {
            thread.sampler = Sampler::Outside(None);
        }
        news
    }

    pub fn rename_thread(&mut self, tid: u32, name: String, context: &mut Context) {
        let (key, process) = (self.key(tid), self.number);
        self.thread(key, context).rename(process, name, context.feed);
    }

    /// Ends a thread's span at the given reading of its clock.
    fn settle(&mut self, state: ThreadState, context: &mut Context) {
        let Some(thread) = self.threads.get_mut(&state.tid) else { return };
        self.switches = self.switches.saturating_add(state.switches.saturating_sub(thread.switches));
        thread.switches = thread.switches.max(state.switches);
        let name = state.name.split(|byte| *byte == 0).next().filter(|name| !name.is_empty());
        // The kernel cuts names at 15 bytes, so the program's whole name is better if that is all it is.
        if let Some(name) = name.map(String::from_utf8_lossy).filter(|name| !thread.name.starts_with(&**name)) {
            thread.rename(self.number, name.into_owned(), context.feed);
        }
        if thread.sampler == Sampler::Inside {
            let (tid, cpu, program) =
                (thread.number.unwrap_or(0), state.cpu.saturating_sub(thread.span_start), self.image.name());
            (thread.span_start, thread.samples) = (thread.span_start.max(state.cpu), 0);
            context.feed.write(move |writer| writer.span(tid, Some(cpu), program));
        }
    }

    pub fn end_thread(&mut self, key: u32, context: &mut Context) {
        let Some(Thread { number: Some(tid), samples, .. }) = self.threads.remove(&key) else { return };
        let thread = TraceThread { pid: self.number, tid };
        context.feed.write(move |writer| {
            if samples > 0 {
                writer.span(tid, None, String::new());
            }
            writer.end_thread(thread);
        });
    }

    /// The outside sampler has seen a thread end. If the library samples it, its own record is still to come.
    pub fn end_outside_thread(&mut self, tid: u32, context: &mut Context) {
        let key = self.key(tid);
        if self.threads.get(&key).is_some_and(|thread| thread.sampler != Sampler::Inside) {
            self.end_thread(key, context);
        }
    }

    /// Compares each thread's samples with its clock. The rings must have just been drained.
    pub fn audit_threads(&mut self, closing: bool, context: &mut Context) -> Findings {
        let (mut findings, pid, period) = (Findings::default(), self.pid, context.period);
        let (tids, still_loading) = (procfs::threads(pid), self.image.inside.is_none() && !self.image.judged);
        let mut keys = Vec::with_capacity(tids.len());
        for &tid in &tids {
            let key = self.key(tid);
            keys.push(key);
            let Some((cpu, switches)) = procfs::thread_totals(pid, tid) else { continue };
            // Not counted yet: it may be one that the library is just about to tell of, or has just seen end.
            let Some(thread) = self.threads.get_mut(&key) else {
                self.threads.insert(key, Thread { span_start: cpu, switches, ..Thread::default() });
                if self.image.inside.is_none() {
                    self.thread(key, context);
                }
                findings.look_again |= cpu > WORTH_SAMPLING / 4 && !still_loading || cpu >= LONGEST_LOAD;
                continue;
            };
            self.switches += switches.saturating_sub(std::mem::replace(&mut thread.switches, switches));
            let (sampler, used) = (thread.sampler, cpu.saturating_sub(thread.span_start));
            let unsampled = match sampler {
                Sampler::Nobody if still_loading => cpu >= LONGEST_LOAD,
                Sampler::Nobody => used >= WORTH_SAMPLING,
                Sampler::Inside => !agrees(thread.samples, used, period),
                Sampler::Outside(_) => false,
            };
            if sampler != Sampler::Nobody && (unsampled || closing && used > 0 || used >= SPAN_PERIODS * period) {
                let mut name = [0; 16];
                name.iter_mut()
                    .zip(procfs::thread_name(pid, tid).unwrap_or_default().bytes())
                    .for_each(|(place, byte)| *place = byte);
                self.settle(ThreadState { tid: key, cpu, switches, name }, context);
                self.thread(key, context).span_start = cpu;
            }
            if unsampled && !closing {
                self.thread(key, context).sampler = Sampler::Outside(None);
                findings.unsampled.push(tid);
            }
        }
        if !tids.is_empty() {
            keys.sort_unstable();
            // The second time that one is missed, its last samples have come in.
            let absent = self
                .threads
                .iter_mut()
                .filter(|(key, thread)| thread.sampler != Sampler::Inside && keys.binary_search(key).is_err());
            let gone = absent.filter_map(|(key, thread)| std::mem::replace(&mut thread.missed, true).then_some(*key));
            gone.collect::<Vec<_>>().into_iter().for_each(|key| self.end_thread(key, context));
            self.inner_tids.retain(|_, key| keys.binary_search(key).is_ok());
            self.counters.switches = self.switches;
        }
        findings
    }

    /// Ends the current program, at an exec or at the end of the process.
    pub fn replace_image(&mut self, next: Image, context: &mut Context) {
        self.drain(context);
        self.threads.keys().copied().collect::<Vec<_>>().into_iter().for_each(|key| self.end_thread(key, context));
        self.inner_tids.clear();
        let (is_exec, end) = (!next.command.is_empty(), next.started);
        let old = std::mem::replace(&mut self.image, next);
        if let Some(inside) = &old.inside {
            context.totals.handler_calls =
                context.totals.handler_calls.saturating_add(inside.tally(Tally::HandlerCalls));
            context.totals.handler_time = context.totals.handler_time.saturating_add(inside.tally(Tally::HandlerTime));
        }
        // The moment between fork and exec, or before the library has started, is part of the next program.
        if is_exec && (old.forked && !old.sampled || old.inside.is_none() && old.name() == self.image.name()) {
            self.image.started = old.started.min(end);
        } else {
            let (name, keep, pid) = (old.name(), context.keep_arguments, self.pid);
            let status = self.exit.and_then(|(_, status)| status).map(|status| ("exit_status", status.to_string()));
            context.feed.write(move |writer| {
                let details = [("command", privacy::mask(&old.command, keep).join(" ")), ("pid", pid.to_string())];
                writer.command(old.started, end, &name, details.into_iter().chain(status).collect());
            });
        }
        if is_exec && old.named {
            self.introduce(context);
        }
    }

    pub fn end_time(&self) -> u64 {
        self.exit
            .map(|(time, _)| time)
            .or(self.last_thread_end.filter(|_| self.threads.is_empty()))
            .unwrap_or_else(clock::now)
    }

    pub fn end(mut self, context: &mut Context) -> Option<u32> {
        self.drain(context);
        let time = self.end_time();
        self.replace_image(Image::new(time, Vec::new(), false, None), context);
        self.counters.finish(self.number, time, self.usage, context.feed);
        let totals = &mut context.totals.usage;
        totals.user += self.usage.user.saturating_sub(self.baseline.user);
        totals.system += self.usage.system.saturating_sub(self.baseline.system);
        totals.peak_memory = totals.peak_memory.max(self.usage.peak_memory);
        let number = self.number;
        context.feed.push(move |recorder| recorder.end_process(number));
        self.exit?.1
    }
}

impl Thread {
    fn rename(&mut self, pid: u32, name: String, feed: &mut Feed) {
        if let Some(tid) = self.number.filter(|_| name != self.name) {
            self.name.clone_from(&name);
            feed.write(move |writer| writer.name_thread(TraceThread { pid, tid }, name));
        }
    }
}
