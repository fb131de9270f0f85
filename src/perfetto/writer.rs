//! Turns what happened in a run into packets.

use super::chart::{self, Chart, Edge};
use super::file::TraceFile;
use super::proto::track_event::{Annotation, Type};
use super::proto::{self, CpuSpan, PerfSample, ProcessTree, TracePacket, TrackDescriptor, TrackEvent, process_tree};
use super::proto::{loss::Cause, trace_packet::Data};
use super::stacks::{FrameId, Stacks};
use super::tracks::{self, Counter, Group};
use crate::sys::clock::SECOND;
use rustc_hash::FxHashMap;

/// Is shown each packet as it is written, so that the summary and `rprof report` cannot disagree.
pub trait Observer {
    fn observe(&mut self, packet: &TracePacket);
}

/// Numbers that are unique within the trace, even where the kernel has reused its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Thread {
    pub pid: u32,
    pub tid: u32,
}

#[derive(Default)]
struct GroupTracks {
    uuid: u64,
    /// Each counter's track and last value.
    counters: FxHashMap<Counter, (u64, f64)>,
}

/// Numbers tracks and writes packets.
struct Output<O> {
    file: TraceFile,
    observer: O,
    tracks: u64,
    slices: u64,
}

pub struct Writer<O> {
    out: Output<O>,
    pub stacks: Stacks,
    period: u64,
    groups: FxHashMap<Group, GroupTracks>,
    charts: FxHashMap<Thread, (u64, Chart)>,
    /// The track of the run as a whole.
    run: u64,
    /// Rows of the `Commands` track, and when each is free again.
    lanes: Vec<(u64, u64)>,
    /// The latest time so far. Of a thread's names, the one with the last time stays.
    latest: u64,
    unwritten: u64,
    samples: u64,
}

impl<O: Observer> Output<O> {
    fn packet(&mut self, packet: TracePacket) {
        let packet = TracePacket { trusted_packet_sequence_id: Some(1), ..packet };
        self.observer.observe(&packet);
        self.file.push(&packet);
    }

    fn data(&mut self, timestamp: Option<u64>, data: Data) {
        self.packet(TracePacket { timestamp, data: Some(data), ..TracePacket::default() });
    }

    fn track(&mut self, descriptor: TrackDescriptor) -> u64 {
        self.tracks += 1;
        let sibling_order_rank = descriptor.parent_uuid.map(|_| self.tracks as i32);
        self.data(None, Data::TrackDescriptor(TrackDescriptor { uuid: self.tracks, sibling_order_rank, ..descriptor }));
        self.tracks
    }

    fn event(&mut self, time: u64, track_uuid: u64, kind: Type, rest: TrackEvent) {
        self.data(Some(time), Data::TrackEvent(TrackEvent { track_uuid, r#type: kind.into(), ..rest }));
    }

    fn edge(&mut self, time: u64, track: u64, edge: Edge) {
        match edge {
            Edge::End => self.event(time, track, Type::SliceEnd, TrackEvent::default()),
            Edge::Begin(function) => {
                self.slices += 1;
                self.event(
                    time,
                    track,
                    Type::SliceBegin,
                    TrackEvent { name_iid: Some(function.into()), ..Default::default() },
                );
            }
        }
    }
}

fn labelled(name: &str, details: Vec<(&str, String)>) -> TrackEvent {
    let annotation = |(name, string_value): (&str, String)| Annotation { name: name.to_owned(), string_value };
    TrackEvent {
        name: Some(name.to_owned()),
        debug_annotations: details.into_iter().map(annotation).collect(),
        ..Default::default()
    }
}

impl<O: Observer> Writer<O> {
    pub fn new(file: TraceFile, observer: O, start: u64, run: proto::Run) -> Self {
        const STATE_CLEARED: u32 = 1;
        let mut out = Output { file, observer, tracks: 0, slices: 0 };
        let period = run.period;
        // The same facts where the UI and its SQL can see them.
        let details = vec![
            ("command", run.command.join(" ")),
            ("host", run.host.clone()),
            ("date", run.date.clone()),
            ("cpu", format!("{} x {}", run.cpu_count, run.cpu_model)),
            ("kernel", run.kernel.clone()),
            ("git_commit", run.git_commit.clone().unwrap_or_default()),
            ("rate_hz", (SECOND / period).to_string()),
            ("rprof_version", run.rprof_version.clone()),
            ("format_version", run.format_version.to_string()),
        ];
        let (data, name) = (Some(Data::Run(run)), "(unused)".to_owned());
        let perf_sample_defaults = proto::defaults::Samples { timebase: proto::defaults::Timebase { name } };
        out.packet(TracePacket {
            timestamp: Some(start),
            sequence_flags: Some(STATE_CLEARED),
            trace_packet_defaults: Some(proto::Defaults { perf_sample_defaults }),
            data,
            ..Default::default()
        });
        let run = out.track(tracks::named("Commands", None));
        let mut writer = Self {
            out,
            stacks: Stacks::default(),
            period,
            groups: FxHashMap::default(),
            charts: FxHashMap::default(),
            run,
            lanes: Vec::new(),
            latest: start,
            unwritten: 0,
            samples: 0,
        };
        writer.out.event(start, run, Type::Instant, labelled("rprof", details));
        writer
    }

    /// One of rprof's own records.
    pub fn record(&mut self, data: Data) {
        self.out.data(None, data);
    }

    pub fn lose(&mut self, cause: Cause, count: u64) {
        if count > 0 {
            self.record(Data::Loss(proto::Loss { cause: cause.into(), count }));
        }
    }

    /// Names a process, or renames it after an exec. The UI shows the first word.
    pub fn name_process(&mut self, time: u64, pid: u32, parent: Option<u32>, cmdline: Vec<String>) {
        let processes = vec![process_tree::Process { pid, ppid: parent, cmdline }];
        self.out.data(Some(time), Data::ProcessTree(ProcessTree { processes, threads: Vec::new() }));
    }

    pub fn name_thread(&mut self, thread: Thread, name: String) {
        let threads = vec![process_tree::Thread { tid: thread.tid, tgid: thread.pid, name }];
        self.out.data(Some(self.latest), Data::ProcessTree(ProcessTree { processes: Vec::new(), threads }));
    }

    /// Shows the life of one program on the `Commands` track. Sibling tracks of one name merge in the UI.
    pub fn command(&mut self, start: u64, end: u64, name: &str, details: Vec<(&str, String)>) {
        const MOST_LANES: usize = 512;
        let free = self.lanes.iter().position(|(_, free)| *free <= start).or_else(|| {
            (self.lanes.len() < MOST_LANES).then(|| {
                let track =
                    if self.lanes.is_empty() { self.run } else { self.out.track(tracks::named("Commands", None)) };
                self.lanes.push((track, 0));
                self.lanes.len() - 1
            })
        });
        // With every lane taken, an instant still tells of the command.
        let Some((track, free)) = free.map(|lane| &mut self.lanes[lane]) else {
            return self.out.event(start, self.run, Type::Instant, labelled(name, details));
        };
        *free = end.max(start);
        self.out.event(start, *track, Type::SliceBegin, labelled(name, details));
        self.out.edge(*free, *track, Edge::End);
    }

    /// Leaves out a value that has not changed.
    pub fn counter(&mut self, time: u64, group: &Group, counter: Counter, value: f64) {
        if self.out.file.is_jammed() {
            return;
        }
        if !self.groups.contains_key(group) {
            let uuid = match group {
                Group::Process(pid) => {
                    let process = self.out.track(tracks::process(*pid));
                    self.out.track(tracks::named("Counters", Some(process)))
                }
                Group::Gpu(title) => self.out.track(tracks::named(title, None)),
                Group::Node => self.out.track(tracks::named("Node", None)),
            };
            self.groups.insert(group.clone(), GroupTracks { uuid, ..GroupTracks::default() });
        }
        let Some(group) = self.groups.get_mut(group) else { return };
        let make = |counter: &Counter| (self.out.track(tracks::counter(counter, group.uuid)), f64::NAN);
        let (track, last) = group.counters.entry(counter).or_insert_with_key(make);
        if std::mem::replace(last, value) != value {
            self.out.event(
                time,
                *track,
                Type::Counter,
                TrackEvent { double_counter_value: Some(value), ..Default::default() },
            );
        }
    }

    /// `frames` go outermost first. Perfetto counts rows, so the sample is written `count` times.
    pub fn sample(&mut self, time: u64, thread: Thread, count: u32, frames: &[FrameId]) {
        if self.out.file.is_jammed() {
            self.unwritten += u64::from(count);
            return;
        }
        if self.stacks.forget_callstacks() {
            self.record(Data::ForgetCallstacks(true));
        }
        let sample = PerfSample { pid: thread.pid, tid: thread.tid, callstack_iid: self.stacks.callstack(frames) };
        let (track, chart) = self.charts.entry(thread).or_insert_with(|| {
            let parent = self.out.track(tracks::thread(thread.pid, thread.tid));
            (self.out.track(tracks::named("Sampled stack", Some(parent))), Chart::default())
        });
        for earlier in (0..u64::from(count)).rev() {
            let timestamp = Some(time.saturating_sub(earlier * self.period).max(chart.until().min(time)));
            let (interned_data, data) = (self.stacks.take_fresh(), Some(Data::PerfSample(sample)));
            self.out.packet(TracePacket { timestamp, interned_data, data, ..TracePacket::default() });
        }
        (self.samples, self.latest) = (self.samples + u64::from(count), self.latest.max(time));
        let (cpu, step) = (u64::from(count) * self.period, chart::stride(self.out.slices) * self.period);
        let functions = frames.iter().map(|frame| self.stacks.function(*frame));
        chart.add(time, cpu, step, functions, |time, edge| self.out.edge(time, *track, edge));
    }

    pub fn span(&mut self, tid: u32, cpu: Option<u64>, program: String) {
        self.record(Data::CpuSpan(CpuSpan { tid, cpu, program }));
    }

    pub fn end_thread(&mut self, thread: Thread) {
        if let Some((track, mut chart)) = self.charts.remove(&thread) {
            chart.close(|time, edge| self.out.edge(time, track, edge));
        }
    }

    pub fn end_process(&mut self, pid: u32) {
        self.groups.remove(&Group::Process(pid));
    }

    /// Puts everything so far on disk. Slices of threads that have not run since `idle_since` are closed first.
    pub fn flush(&mut self, idle_since: u64) {
        for (track, chart) in self.charts.values_mut().filter(|(_, chart)| chart.until() < idle_since) {
            chart.close(|time, edge| self.out.edge(time, *track, edge));
        }
        let unwritten = std::mem::take(&mut self.unwritten);
        self.lose(Cause::WriteFailed, unwritten);
        self.out.file.flush();
    }

    /// How heavy the samples are for the UI: their number, and more for each new stack.
    pub fn load(&self) -> u64 {
        self.samples + self.stacks.load
    }

    pub fn finish(mut self, time: u64, end: proto::End) -> (O, std::io::Result<()>) {
        self.flush(u64::MAX);
        self.out.data(Some(time), Data::End(end));
        (self.out.observer, self.out.file.finish())
    }
}
