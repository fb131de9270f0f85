//! The model between a trace and the answers: built from packets alone, as they are written or read back.

mod calls;
mod events;
mod functions;
mod gpu;
mod heap;
mod histogram;
mod parallel;
mod shares;
mod waiting;

pub use calls::{Calls, Named};
pub use events::{Counts, Events, Ratio};
pub use functions::Function;
pub use gpu::{Device, GpuWork, Operation};
pub use heap::{Estimate, Heap, HeapStack, HeapUse};
pub use histogram::Histogram;
pub use parallel::Parallel;
pub use shares::agrees;
pub use waiting::{Life, Waiting};

use crate::perfetto::proto::functions::Patched;
use crate::perfetto::proto::{Captured, CpuSpan, End, Gpu, Run, TracePacket, loss::Cause, trace_packet::Data};
use crate::perfetto::{self, CUT_FRAME, Ending, FORMAT_VERSION, Observer};
use anyhow::{Context, Result, ensure};
use functions::Functions;
use shares::Shares;
use std::collections::BTreeMap;
use std::path::Path;

/// Durations are in nanoseconds. Where [`Events::sampled_on`] names an event, `cpu`, `not_sampled` and the times of
/// `functions` are amounts of that instead.
pub struct Profile {
    pub run: Run,
    /// `None` if the trace was cut short.
    pub end: Option<End>,
    pub wall: u64,
    /// If only a part of the run was captured: how much, and whether the capture was still going on.
    pub captured: Option<Captured>,
    /// Of the part that was captured. If that is not all, only samples tell it.
    pub cpu: u64,
    pub samples: u64,
    /// Those that were sampled, by falling self time.
    pub functions: Vec<Function>,
    /// CPU time that no sample covers.
    pub not_sampled: u64,
    /// The part of that whose samples were set aside, as they disagree with their thread's clock.
    pub distrusted: u64,
    /// How many stacks could not be followed to their end, by the library in which they stop.
    pub cut_stacks: Vec<(String, u64)>,
    pub calls: Calls,
    pub events: Events,
    pub heap: Heap,
    pub waiting: Waiting,
    pub parallel: Vec<Parallel>,
    pub patched: Vec<Patched>,
    pub losses: BTreeMap<Cause, u64>,
    pub notes: Vec<String>,
    pub gpus: Vec<Gpu>,
    pub gpu_work: GpuWork,
}

#[derive(Default)]
pub struct Builder {
    run: Option<(u64, Run)>,
    end: Option<End>,
    last_time: u64,
    functions: Functions,
    shares: Shares,
    heap: heap::HeapBuilder,
    calls: Calls,
    events: Events,
    waiting: Waiting,
    patched: Vec<Patched>,
    captured: Option<Captured>,
    samples: u64,
    cut_stacks: BTreeMap<String, u64>,
    losses: BTreeMap<Cause, u64>,
    notes: Vec<String>,
    gpus: BTreeMap<u32, Gpu>,
    gpu_work: gpu::Builder,
}

impl Observer for Builder {
    fn observe(&mut self, packet: &TracePacket) {
        self.last_time = self.last_time.max(packet.timestamp.unwrap_or(0));
        if let Some(interned) = &packet.interned_data {
            self.functions.intern(interned);
        }
        packet.data.iter().for_each(|data| self.events.observe(data, &self.functions));
        match &packet.data {
            Some(Data::Run(run)) => {
                self.shares.period = run.period.saturating_mul(run.thinned_by.unwrap_or(1).into());
                self.run = Some((packet.timestamp.unwrap_or(0), run.clone()));
            }
            Some(Data::PerfSample(sample)) => {
                let Some(stack) = self.functions.stack(sample.callstack_iid) else { return };
                self.samples += 1;
                if let Some(library) = self.functions.cut_in(&stack) {
                    *self.cut_stacks.entry(library.to_owned()).or_default() += 1;
                }
                self.shares.sample(sample.tid, stack);
            }
            Some(Data::EventList(_)) => {
                let thinned_by = self.run.as_ref().and_then(|(_, run)| run.thinned_by).unwrap_or(1);
                self.shares.period =
                    self.events.sample_worth().map_or(self.shares.period, |it| it.saturating_mul(thinned_by.into()));
            }
            Some(Data::CpuSpan(span)) if self.events.sampled_on().is_some() => {
                self.shares.close(&CpuSpan { cpu: None, ..span.clone() });
            }
            Some(Data::CpuSpan(span)) => self.shares.close(span),
            Some(Data::Hidden(hidden)) => {
                let thinned_by = self.run.as_ref().and_then(|(_, run)| run.thinned_by).unwrap_or(1).max(1);
                self.shares.hide(hidden.tid, hidden.count / u64::from(thinned_by));
            }
            Some(Data::Captured(more)) => {
                let time = self.captured.map_or(0, |captured| captured.time).saturating_add(more.time);
                self.captured = Some(Captured { time, ..*more });
            }
            Some(Data::CallTotals(totals)) => self.calls.add(totals, &self.functions),
            Some(Data::Waited(waited)) => self.calls.add_waited(waited),
            Some(Data::HeapReading(reading)) => self.heap.add(reading, &self.functions),
            Some(Data::HeapUnseen(unseen)) => self.heap.add_unseen(unseen),
            Some(Data::Account(account)) => self.waiting.add(packet.timestamp.unwrap_or(0), account, &self.functions),
            Some(Data::ProcessTree(tree)) => self.waiting.name(tree),
            Some(Data::Patched(patched)) => self.patched.push(patched.clone()),
            Some(Data::ForgetCallstacks(_)) => self.functions.forget_stacks(),
            Some(Data::Loss(loss)) => {
                let total = self.losses.entry(loss.cause()).or_default();
                *total = total.saturating_add(loss.count);
            }
            Some(Data::Note(note)) => self.notes.push(note.clone()),
            Some(Data::Gpu(gpu)) => _ = self.gpus.insert(gpu.index, gpu.clone()),
            Some(Data::GpuDevice(device)) => self.gpu_work.add_device(device),
            Some(Data::GpuTotals(totals)) => self.gpu_work.add(totals, &self.functions),
            Some(Data::GpuUntraced(reason)) => self.gpu_work.work.untraced.push(reason.clone()),
            Some(Data::End(end)) => self.end = Some(end.clone()),
            _ => {}
        }
    }
}

impl Builder {
    pub fn finish(self) -> Result<Profile> {
        let (start, run) = self.run.filter(|(_, run)| run.period > 0).context("rprof did not write it")?;
        let (version, by) = (run.format_version, &run.rprof_version);
        ensure!(version <= FORMAT_VERSION, "it has format {version}; upgrade to rprof {} or later", by.escape_debug());
        let (times, distrusted) = self.shares.finish();
        let sampled: f64 = times.values().map(|time| time.own).sum();
        let whole_run = self.end.as_ref().filter(|_| self.captured.is_none());
        let cpu =
            whole_run.map_or((sampled as u64).saturating_add(distrusted), |end| end.user.saturating_add(end.system));
        let cpu = self.events.whole_of_samples(sampled as u64, whole_run.is_some()).unwrap_or(cpu);
        let events = self.events.finish(&self.functions);
        // Samples that no span covers count a period each, which can add up to a little over the exact total.
        let scale = (cpu as f64 / sampled).min(1.0);
        let heap = self.heap.finish(&self.functions);
        let waiting = self.waiting.finish(&self.functions, run.last.is_none().then_some(&self.calls));
        let mut functions = self.functions.with_times(&times, scale);
        functions.retain(|function| function.name != CUT_FRAME);
        let mut cut_stacks: Vec<_> = self.cut_stacks.into_iter().collect();
        cut_stacks.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        let not_sampled = cpu.saturating_sub(sampled as u64);
        let mut calls = self.calls.finish();
        Ok(Profile {
            wall: self.end.as_ref().map_or(self.last_time.saturating_sub(start), |end| end.wall),
            run,
            end: self.end,
            captured: self.captured,
            events,
            heap,
            waiting,
            parallel: parallel::take(&mut calls),
            calls,
            patched: self.patched,
            cpu,
            samples: self.samples,
            functions,
            not_sampled,
            distrusted: distrusted.min(not_sampled),
            cut_stacks,
            losses: self.losses,
            notes: self.notes,
            gpus: self.gpus.into_values().collect(),
            gpu_work: self.gpu_work.finish(&self.functions),
        })
    }
}

impl Profile {
    pub fn read(path: &Path) -> Result<Self> {
        let load = || {
            let mut builder = Builder::default();
            let file = std::fs::File::open(path)?;
            let ending = perfetto::read(file, |packet| {
                ensure!(
                    builder.end.is_none() || !matches!(packet.data, Some(Data::Run(_))),
                    "it holds several runs, one after another"
                );
                builder.observe(&packet);
                Ok(())
            })?;
            ensure!(
                builder.run.is_some() || ending == Ending::Whole,
                "it is cut short before its first record, or is no trace"
            );
            builder.finish()
        };
        load().with_context(|| format!("cannot read the trace {}", path.display()))
    }
}
