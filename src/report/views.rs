//! The tables that `rprof report --by` gives.

use super::events;
use super::gpu;
use super::table::{Cell, Table};
use crate::profile::{Function, Named, Profile};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum View {
    /// Sampled CPU time
    Function,
    /// Exact counts and times of regions, patched functions and other traced calls
    Region,
    /// Bytes at the peak, allocated and never freed, by stack (needs --trace heap)
    Heap,
    #[value(skip)]
    WallByThread,
    #[value(skip)]
    WallByFunction,
    /// The imbalance of OpenMP parallel regions
    Parallel,
    /// Exact counts and times of GPU kernels, copies and memsets
    Kernel,
    /// GPU time, by the function that launched the work
    Launcher,
    /// Each GPU's idle time, by what the host was doing
    Idle,
    /// The functions that --functions matched but could not patch, and why
    Skipped,
}

impl View {
    pub fn table(self, profile: &Profile) -> Table {
        match self {
            Self::Function => {
                let mut rows: Vec<_> = profile
                    .functions
                    .iter()
                    .cloned()
                    .chain(not_sampled(profile).filter(|it| it.self_time > 0))
                    .collect();
                rows.sort_by_key(|function| std::cmp::Reverse(function.self_time));
                events::with_functions(sampled(profile, &rows), profile)
            }
            Self::Heap => super::heap::table(&profile.heap),
            Self::WallByThread => super::wall::threads(profile),
            Self::WallByFunction => super::wall::functions(profile),
            Self::Parallel => super::parallel::table(profile),
            Self::Region => {
                let mut table = events::with_calls(calls(&profile.calls.names), profile);
                gpu::add_to_regions(profile, &mut table);
                table
            }
            Self::Kernel => gpu::kernels(profile, &profile.gpu_work.operations, true),
            Self::Launcher => gpu::launchers(profile),
            Self::Idle => gpu::idle(profile),
            Self::Skipped => super::patches::skipped(profile),
        }
    }

    /// Why the table may be empty.
    pub fn when_empty(self) -> &'static str {
        match self {
            Self::Function => "the trace has no samples: the program used too little CPU time, or none was captured",
            Self::Parallel => "no OpenMP parallel region has ended in the trace",
            Self::Kernel | Self::Launcher | Self::Idle => {
                "the trace has no GPU work; rprof report says why, if it knows"
            }
            Self::Region => "the trace has no regions; mark them with rprof.h, NVTX or ROCTx, or run with --functions",
            Self::Heap => "the trace has no allocations: it was made without --trace heap, or none was sampled",
            Self::WallByThread | Self::WallByFunction => super::wall::WHEN_EMPTY,
            Self::Skipped => "no function was skipped, or the run had no --functions",
        }
    }
}

pub const NOT_SAMPLED: &str = "[not sampled]";

pub fn not_sampled(profile: &Profile) -> Option<Function> {
    let (name, time) = (NOT_SAMPLED.into(), profile.not_sampled);
    (!profile.functions.is_empty()).then(|| Function {
        name,
        library: String::new(),
        self_time: time,
        total_time: time,
    })
}

pub fn sampled(profile: &Profile, rows: &[Function]) -> Table {
    events::in_sampled_unit(functions(profile.cpu, rows), profile)
}

pub fn functions(whole: u64, functions: &[Function]) -> Table {
    let row = |function: &Function| {
        let times = [function.self_time, function.total_time].map(|time| [Cell::Share(time, whole), Cell::Time(time)]);
        let names = [&function.name, &function.library].map(|name| Cell::Text(name.clone()));
        times.into_iter().flatten().chain(names).collect()
    };
    let columns = [
        ("Self", "self_percent"),
        ("", "self_ns"),
        ("Total", "total_percent"),
        ("", "total_ns"),
        ("Function", "function"),
        ("Library", "library"),
    ];
    Table::new(columns, functions.iter().map(row).collect())
}

pub fn calls(names: &[Named]) -> Table {
    let row = |named: &Named| {
        let is_timed = !["mark", "counter"].contains(&&*named.kind);
        let times = [named.total_time, named.self_time, named.total_time / named.count.max(1), named.longest];
        let times = times.map(|time| if is_timed { Cell::Time(time) } else { Cell::Empty });
        let names = [&named.name, &named.kind].map(|name| Cell::Text(name.clone()));
        [Cell::Count(named.count)].into_iter().chain(times).chain(names).collect()
    };
    let columns = [
        ("Calls", "calls"),
        ("Total", "total_ns"),
        ("Self", "self_ns"),
        ("Mean", "mean_ns"),
        ("Longest", "longest_ns"),
        ("Region", "region"),
        ("Kind", "kind"),
    ];
    Table::new(columns, names.iter().map(row).collect())
}
