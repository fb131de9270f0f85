//! All the processes of the run: how each is found, by its own hello or by a look at `/proc`, and how it ends.

use super::files::Files;
use super::inside::Inside;
use super::outside::{self, Outside};
use super::process::{Context, Image, Numbers, Process, Totals};
use super::procfs::{self, Stat};
use super::recorder::Feed;
use super::{Settings, Subject, Waker, privacy};
use crate::perfetto::Group;
use crate::sys::clock;
use crate::sys::elf::{self, Program};
use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};
use std::ffi::CString;
use std::fs::File;

pub struct Tree {
    pub feed: Feed,
    pub files: Files,
    pub outside: Outside,
    /// rprof's own children, which are no part of the run.
    pub helpers: FxHashSet<u32>,
    processes: FxHashMap<u32, Process>,
    numbers: Numbers,
    totals: Totals,
    root: u32,
    period: u64,
    keep_arguments: bool,
    /// Processes that have been looked at before, and the kernel's last pid at the time.
    known: FxHashSet<u32>,
    last_pid: Option<u32>,
    /// Orphans become our children.
    adopts_orphans: bool,
}

/// Splits the tree into its processes and the rest, so that both can be changed at once.
macro_rules! context {
    ($tree:ident) => {
        &mut Context {
            feed: &mut $tree.feed,
            files: &mut $tree.files,
            numbers: &mut $tree.numbers,
            totals: &mut $tree.totals,
            period: $tree.period,
            keep_arguments: $tree.keep_arguments,
        }
    };
}

impl Tree {
    pub fn new(settings: &Settings, root: u32, command: Vec<String>, subject: &Subject) -> Self {
        let (feed, files, helpers, processes, numbers, totals, known, last_pid) = Default::default();
        let (period, keep_arguments) = (settings.period, settings.keep_arguments);
        let (outside, adopts_orphans) = (Outside::new(period), matches!(subject, Subject::Launched { .. }));
        let mut tree = Self {
            feed,
            files,
            outside,
            helpers,
            processes,
            numbers,
            totals,
            root,
            period,
            keep_arguments,
            known,
            last_pid,
            adopts_orphans,
        };
        let now = clock::now();
        let command = if command.is_empty() { procfs::command(root) } else { command };
        let image = Image::new(now, command, false, None);
        note_client(&image, &mut tree.feed);
        tree.add(root, None, image);
        if let Subject::Attached { .. } = subject {
            tree.discover();
            for process in tree.processes.values_mut() {
                process.baseline = procfs::usage(process.pid).unwrap_or_default();
                process.counters.skip_past(process.pid, now, process.baseline);
            }
        } else {
            tree.known = procfs::processes().into_iter().collect();
        }
        if !*procfs::IS_OURS {
            tree.feed
                .note("no process counters: /proc is not this pid namespace's (with unshare, add --mount-proc)".into());
        }
        tree
    }

    fn add(&mut self, pid: u32, parent: Option<u32>, image: Image) -> &mut Process {
        let parent = parent.and_then(|parent| self.processes.get(&parent)).map(|parent| parent.number);
        let process = Process::new(pid, parent, image, context!(self));
        self.known.insert(pid);
        self.processes.entry(pid).insert_entry(process).into_mut()
    }

    fn end(&mut self, pid: u32) {
        if let Some(process) = self.processes.remove(&pid) {
            let status = process.end(context!(self));
            self.totals.root_status = self.totals.root_status.or(status.filter(|_| pid == self.root));
            self.outside.forget(pid);
        }
    }

    pub fn command_of(&self, pid: u32) -> Vec<String> {
        self.processes
            .get(&pid)
            .map_or(Vec::new(), |process| privacy::mask(&process.image.command, self.keep_arguments))
    }

    pub fn is_alive(&self, pid: u32) -> bool {
        self.processes.get(&pid).is_some_and(|process| !matches!(process.exit, Some((_, None))))
    }

    pub fn pids(&self) -> impl Iterator<Item = u32> {
        self.processes.keys().copied()
    }

    /// Whether a process of the run has, or had, this pid.
    pub fn has_had(&self, pid: u32) -> bool {
        self.numbers.is_used(pid)
    }

    /// A process image has started, with the library in it.
    pub fn hello(&mut self, pid: u32, mut files: Vec<File>) {
        let rings = files.pop();
        self.files.accept(files);
        let Some((inside, start)) = rings.and_then(|rings| Inside::open(pid, &rings, &mut self.files)) else { return };
        let image = Image::new(start.time, start.command, start.forked, Some(inside));
        note_client(&image, &mut self.feed);
        self.outside.detach(pid);
        if let Some(process) = self.processes.get_mut(&pid) {
            process.drain(context!(self));
            // The pid has been used again, between two audits.
            if process.exit.is_some_and(|(time, _)| time < start.time) || start.forked && process.image.inside.is_some()
            {
                self.end(pid);
            }
        }
        let process = match self.processes.get_mut(&pid) {
            Some(process) => {
                process.replace_image(image, context!(self));
                process
            }
            None => {
                let parent =
                    if start.own_pid == pid { Some(start.parent) } else { Stat::of(pid).map(|stat| stat.parent) };
                self.add(pid, parent, image)
            }
        };
        process.own_pid = start.own_pid;
    }

    /// Tells whether any ring is filling so fast that it should be drained sooner.
    pub fn drain_inside(&mut self) -> bool {
        let mut busy = false;
        for pid in self.pids().collect::<Vec<_>>() {
            let Some(process) = self.processes.get_mut(&pid) else { continue };
            process.drain(context!(self));
            busy |= process.image.inside.as_mut().is_some_and(|inside| std::mem::take(&mut inside.is_busy));
            if matches!(process.exit, Some((_, Some(_)))) && procfs::cpu_time(pid).is_none() {
                self.end(pid);
            }
        }
        busy
    }

    pub fn drain_outside(&mut self) {
        for event in self.outside.drain(&mut self.files, &mut self.feed) {
            self.take(event);
        }
    }

    /// Takes what the outside sampler has seen.
    pub fn take(&mut self, event: outside::Event) {
        use outside::What;
        let outside::Event { pid, tid, time, what } = event;
        if let What::Fork { parent } = what
            && !self.processes.contains_key(&pid)
            && pid == tid
        {
            let command = self.processes.get(&parent).map(|parent| parent.image.command.clone());
            self.add(pid, Some(parent), Image::new(time, command.unwrap_or(vec!["?".into()]), true, None))
                .image
                .judged = true;
        }
        let Some(process) = self.processes.get_mut(&pid) else { return };
        match what {
            What::Fork { .. } => _ = process.cover(tid, context!(self)),
            What::Exec(name) if process.image.inside.as_ref().is_none_or(|inside| inside.started < time) => {
                let command = Some(procfs::command(pid)).filter(|command| !command.is_empty()).unwrap_or(vec![name]);
                process.replace_image(Image::new(time, command, false, None), context!(self));
                note_client(&process.image, &mut self.feed);
                process.image.judged = true;
                process.cover(tid, context!(self));
            }
            What::Exec(_) => {}
            What::Name(name) => process.rename_thread(tid, name, context!(self)),
            What::Exit => {
                process.end_outside_thread(tid, context!(self));
                process.last_thread_end = Some(time);
            }
            What::Sample { attachment, count, frames } => {
                process.sample_from_outside(tid, attachment, time, count, frames, context!(self))
            }
        }
    }

    /// Attaches to the given threads, or to all that nobody samples.
    pub fn attach(&mut self, pid: u32, tids: Option<Vec<u32>>, waker: &Waker) -> Result<()> {
        let Some(process) = self.processes.get_mut(&pid) else { return Ok(()) };
        process.image.judged |= tids.is_none();
        let all = || Some(procfs::threads(pid)).filter(|tids| !tids.is_empty()).unwrap_or(vec![pid]);
        let tids =
            tids.unwrap_or_else(|| all().into_iter().filter(|tid| process.cover(*tid, context!(self))).collect());
        self.outside.attach(pid, &tids, waker, &mut self.files)
    }

    /// Likewise, but a refusal only becomes a note.
    pub fn attach_noting(&mut self, pid: u32, tids: Option<Vec<u32>>, waker: &Waker) {
        if let Err(error) = self.attach(pid, tids, waker)
            && let Some(process) = self.processes.get(&pid)
        {
            self.feed.note(format!("{} was not sampled, or only in part: {error:#}", process.image.name()));
        }
    }

    /// Finds the processes that have said no hello.
    fn discover(&mut self) {
        let last_pid = procfs::last_pid();
        if last_pid.is_some_and(|pid| pid != 0) && std::mem::replace(&mut self.last_pid, last_pid) == last_pid {
            return;
        }
        let (all, now, us) = (procfs::processes(), clock::now(), std::process::id());
        let new = all.iter().filter(|pid| !self.known.contains(pid) && !self.helpers.contains(pid) && **pid != us);
        let mut new: Vec<_> = new.filter_map(|pid| Some((*pid, Stat::of(*pid)?))).collect();
        new.sort_by_key(|(_, stat)| stat.started);
        self.known = all.into_iter().collect();
        for (pid, stat) in new {
            let ours = self.processes.contains_key(&stat.parent) || stat.parent == us && self.adopts_orphans;
            if ours && !self.processes.contains_key(&pid) && !stat.is_dead() {
                let command =
                    Some(procfs::command(pid)).filter(|command| !command.is_empty()).unwrap_or(vec![stat.name]);
                let copy = self.processes.get(&stat.parent).is_some_and(|parent| parent.image.command == command);
                self.add(pid, Some(stat.parent), Image::new(now, command, copy, None));
            }
        }
    }

    /// Looks at every process: has it ended, has it become another program, is each busy thread sampled?
    /// True if something should be looked at again soon.
    pub fn audit(&mut self, waker: &Waker) -> bool {
        self.drain_outside();
        self.outside.release_idle();
        self.discover();
        let mut look_again = false;
        for pid in self.pids().collect::<Vec<_>>() {
            let Some(usage) = procfs::usage(pid) else {
                // If it has left no last record, its hello may still be on its way; it ends at the next audit.
                self.drain_outside();
                let Some(process) = self.processes.get_mut(&pid) else { continue };
                process.drain(context!(self));
                match process.exit {
                    Some(_) => self.end(pid),
                    None => process.exit = Some((process.end_time(), None)),
                }
                continue;
            };
            let Some(process) = self.processes.get_mut(&pid) else { continue };
            if std::mem::replace(&mut process.audited_cpu, usage.user + usage.system) == usage.user + usage.system {
                continue;
            }
            process.drain(context!(self));
            if process.exit.is_none() {
                process.update_usage(usage);
                look_again |= self.audit_process(pid, waker);
            }
        }
        look_again
    }

    fn audit_process(&mut self, pid: u32, waker: &Waker) -> bool {
        let Some(process) = self.processes.get_mut(&pid) else { return false };
        let executable = procfs::executable(pid);
        let known = process.image.executable.or(process.image.inside.as_ref().and_then(|inside| inside.executable));
        // The time of change is left out: a build may touch a program that is running.
        if known.zip(executable).is_some_and(|(known, now)| (known.device, known.inode) != (now.device, now.inode)) {
            let command = procfs::command(pid);
            if command.is_empty() {
                return true;
            }
            process.replace_image(Image::new(clock::now(), command, false, None), context!(self));
        }
        process.image.executable = executable.or(known);
        if process.image.inside.is_none() && !process.image.judged && executable.is_some() && lacks_library(pid) {
            note_client(&process.image, &mut self.feed);
            self.attach_noting(pid, None, waker);
            return false;
        }
        let findings = process.audit_threads(false, context!(self));
        if !findings.unsampled.is_empty() {
            self.attach_noting(pid, Some(findings.unsampled), waker);
        }
        findings.look_again
    }

    /// Takes the last readings of a child that has ended, before it is reaped.
    pub fn dying(&mut self, pid: u32) {
        if let Some(process) = self.processes.get_mut(&pid) {
            process.drain(context!(self));
            process.audit_threads(process.exit.is_none(), context!(self));
            procfs::usage(pid).inspect(|usage| process.update_usage(*usage));
            process.exit.get_or_insert((clock::now(), None));
        }
    }

    pub fn read_counters(&mut self) {
        for process in self.processes.values_mut().filter(|process| process.exit.is_none()) {
            let Some(usage) = procfs::usage(process.pid) else { continue };
            if let Some((values, peak_memory)) = process.counters.read(process.pid, clock::now(), usage) {
                process.update_usage(crate::wire::Usage { peak_memory, ..usage });
                process.introduce(context!(self));
                self.feed.counters(Group::Process(process.number), values);
            }
        }
    }

    pub fn deliver(&mut self) {
        self.files.sweep(&mut self.feed);
        self.feed.deliver();
    }

    fn running(&self) -> impl Iterator<Item = &Process> {
        self.processes.values().filter(|process| {
            process.exit.is_none() && Stat::of(process.pid).map_or(!*procfs::IS_OURS, |stat| !stat.is_dead())
        })
    }

    /// Those still running, as "name (pid)".
    pub fn survivors(&self) -> Vec<String> {
        let mut survivors: Vec<_> = self.running().map(|process| (process.pid, process.image.name())).collect();
        survivors.sort();
        survivors.into_iter().map(|(pid, name)| format!("{name} ({pid})")).collect()
    }

    pub fn finish(mut self) -> (Totals, Feed) {
        self.drain_outside();
        self.outside.stop();
        for pid in self.running().map(|process| process.pid).collect::<Vec<_>>() {
            let peak_memory = procfs::peak_memory(pid).unwrap_or(0);
            self.dying(pid);
            let Some(process) = self.processes.get_mut(&pid) else { continue };
            process.usage.peak_memory = process.usage.peak_memory.max(peak_memory);
            self.totals.running.user += process.usage.user.saturating_sub(process.baseline.user);
            self.totals.running.system += process.usage.system.saturating_sub(process.baseline.system);
        }
        self.pids().collect::<Vec<_>>().into_iter().for_each(|pid| self.end(pid));
        (self.totals, self.feed)
    }
}

/// Some programs only ask a daemon to run the real work.
fn note_client(image: &Image, feed: &mut Feed) {
    let (name, verbs) =
        (image.command.first().and_then(|path| path.rsplit('/').next()).unwrap_or(""), ["run", "exec", "shell"]);
    let starts_work = || image.command.iter().skip(1).any(|word| verbs.contains(&&**word));
    match name {
        "docker" | "podman" | "nerdctl" | "kubectl" | "oc" if starts_work() => feed.note(format!(
            "only the {name} client is seen; to profile the container's program, run rprof inside the container"
        )),
        "apptainer" | "singularity" if starts_work() => feed.note(format!(
            "the container was sampled from outside; for whole stacks at less cost, run: {name} exec --bind \"$(command -v rprof)\":/rprof IMAGE /rprof run -- COMMAND"
        )),
        _ => {}
    }
}

/// Whether a process runs a program in which the library cannot sample.
fn lacks_library(pid: u32) -> bool {
    let path = format!("/proc/{pid}/exe");
    let is_go = || File::open(&path).is_ok_and(|file| crate::symbols::Binary::new(path.clone().into(), file).is_go());
    CString::new(&*path).is_ok_and(|path| elf::classify(&path) != Program::Dynamic) || is_go()
}
