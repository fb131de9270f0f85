//! The one screen that follows a run, and that `rprof report` prints again.

use super::text::{bytes, count, duration, energy, fit, plain, quoted};
use super::{events, gpu, heap, views};
use crate::perfetto::UNREAD_FRAME;
use crate::perfetto::proto::loss::Cause;
use crate::profile::{Function, Named, Profile};
use crate::symbols::is_c_library;
use crate::sys::clock::SECOND;
use std::path::Path;

pub struct Layout {
    pub width: usize,
    /// How many functions are listed by their own time.
    pub top: usize,
}

pub fn summary(profile: &Profile, trace: &Path, layout: &Layout) -> String {
    let remarks = losses(profile).into_iter().map(|loss| format!("  Lost: {loss}"));
    let remarks = remarks.chain(notes(profile).into_iter().map(|note| format!("  Note: {}", plain(&note)))).collect();
    let path =
        if trace.as_os_str().as_encoded_bytes().starts_with(b"-") { Path::new(".").join(trace) } else { trace.into() };
    let next = vec![format!("  Next: rprof open {}", plain(&quoted(&path.to_string_lossy())))];
    let parts = [
        totals(profile, layout.width),
        events::totals(profile, layout.width),
        functions(profile, layout),
        regions(profile, layout),
        heap::summary(&profile.heap, layout),
        super::wall::summary(profile, layout),
        super::parallel::imbalance(profile),
    ];
    let parts = [parts.into(), gpu::summary(profile, layout), vec![remarks, next]].concat();
    parts.iter().filter(|part| !part.is_empty()).map(|part| part.join("\n") + "\n").collect::<Vec<_>>().join("\n")
}

fn totals(profile: &Profile, width: usize) -> Vec<String> {
    let command = profile.run.command.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" ");
    let end = profile.end.as_ref();
    let fate = match end.map(|end| (end.exit_status, &end.signal)) {
        Some((_, Some(signal))) => format!(" (killed by {})", plain(signal)),
        Some((Some(status @ 1..), _)) => format!(" (exit status {status})"),
        _ => String::new(),
    };
    let whole_cpu = end.map_or(profile.cpu, |end| end.user.saturating_add(end.system));
    let (mut cpu, on_event) = (duration(whole_cpu), events::sampling(profile));
    let has_cpu = end.is_some() || on_event.is_none();
    let captured = profile.captured.map(|captured| {
        let cpu = on_event.is_none().then(|| format!(", with about {} of CPU time", duration(profile.cpu)));
        format!("{}{}; the tables cover that", duration(captured.time), cpu.unwrap_or_default())
    });
    let rate = (SECOND + profile.run.period / 2) / profile.run.period;
    let mut sampling = on_event.unwrap_or(format!("{} at {rate} Hz", profile.samples));
    if let Some(end) = end {
        let cores = whole_cpu as f64 / profile.wall.max(1) as f64;
        cpu += &format!(" ({} user, {} system)", duration(end.user), duration(end.system));
        // Survivors' time is in the total, but not in the wall time.
        cpu.extend(end.survivors.is_empty().then(|| format!(", {cores:.2} cores")));
        sampling +=
            &format!(", {}, {}", count(end.processes, "process", "processes"), count(end.threads, "thread", "threads"));
    }
    let largest = if end.is_some_and(|end| end.processes > 1) { " (largest process)" } else { "" };
    let rows = [
        ("Wall time", Some(duration(profile.wall))),
        ("CPU time", Some(cpu).filter(|_| has_cpu && (end.is_some() || captured.is_none()))),
        ("Peak memory", end.and_then(|end| end.peak_memory).map(|peak| bytes(peak) + largest)),
        ("CPU energy", end.and_then(|end| end.cpu_energy_joules).map(|joules| energy(joules) + " (whole node)")),
        ("Captured", captured),
        ("Samples", Some(sampling)),
    ];
    let title = format!("rprof: {}{fate}", fit(&plain(&command), width.saturating_sub(7 + fate.len()).max(20)));
    [title]
        .into_iter()
        .chain(rows.into_iter().filter_map(|(label, value)| Some(format!("  {label:<13}{}", value?))))
        .collect()
}

fn functions(profile: &Profile, layout: &Layout) -> Vec<String> {
    /// The callers with the most total time follow, as they are often the better place to look.
    const CALLERS: usize = 3;
    let hot = profile.functions.iter().take(layout.top).take_while(|function| function.self_time > 0).count();
    let is_start_up = |function: &Function| function.name == "_start" || is_c_library(&function.library);
    let mut callers: Vec<_> = profile.functions[hot..].iter().filter(|function| !is_start_up(function)).collect();
    // Of a chain of wrappers with the same total, one is enough.
    callers.sort_by_key(|function| (std::cmp::Reverse(function.total_time), function.name != "main"));
    callers.dedup_by(|later, earlier| later.total_time > earlier.total_time - earlier.total_time / 20);
    let mut rows: Vec<_> = profile.functions[..hot].iter().chain(callers.into_iter().take(CALLERS)).cloned().collect();
    if let Some(rest) = views::not_sampled(profile).filter(|_| hot > 0 && profile.not_sampled * 200 > profile.cpu) {
        rows.insert(profile.functions[..hot].partition_point(|function| function.self_time > rest.self_time), rest);
    }
    views::sampled(profile, &rows).text(layout.width)
}

fn regions(profile: &Profile, layout: &Layout) -> Vec<String> {
    let timed: Vec<Named> = profile.calls.names.iter().filter(|named| named.total_time > 0).cloned().collect();
    let shown = timed.len().min(layout.top.div_ceil(2));
    let more = (shown < timed.len()).then(|| format!("  {} more: rprof report --by region", timed.len() - shown));
    views::calls(&timed[..shown]).text(layout.width).into_iter().chain(more).collect()
}

/// What is missing from the profile, each with its cause and its remedy.
pub fn losses(profile: &Profile) -> Vec<String> {
    let mut lines = Vec::new();
    if profile.end.is_none() && profile.captured.is_none_or(|captured| captured.is_open) {
        lines.push(
            "the end of the run: the trace stops early, as rprof was killed, is still running, or could not write"
                .into(),
        );
    }
    lines.extend(profile.losses.iter().map(|(cause, number)| match cause {
        Cause::RingFull => {
            format!("{number} samples: rprof fell behind the program; give it a free core, or lower --rate")
        }
        Cause::PerfRingFull => format!("{number} samples: perf's buffers overflowed; lower --rate, or raise ulimit -l"),
        Cause::WriterBehind => {
            format!("{number} samples: the trace could not be written fast enough; use -o on a local disk")
        }
        Cause::WriteFailed => format!("{number} samples: the disk was full for a while; use -o on another one"),
        Cause::RecordsDropped => {
            format!("{number} records of threads and libraries: rprof fell behind; give it a free core")
        }
        Cause::CallsMissed => format!(
            "{number} calls: they came from signal handlers, threads that rprof could not follow or a seccomp sandbox, \
             or too many ranges were open (4,095 at most), or patched functions were called from over 60,000 places"
        ),
        Cause::EntriesDropped => format!("{number} records of allocations or events: rprof fell behind; give it a free core"),
        Cause::TooDeep => format!("the times of {number} calls, nested over 8,192 deep; is each region ended?"),
        Cause::CallsAbandoned => format!(
            "the true times of {number} calls, though not their counts: they were left by a switch of coroutines or the \
             like; --exclude the functions that yield"
        ),
        Cause::ArgumentsDropped => format!("{number} arguments of regions: there was no room; give fewer or shorter ones"),
        Cause::CallsUnwritten => format!("{number} slices, though not their totals: the trace could not be written fast enough; use -o on a local disk"),
        Cause::ThreadsUncounted => format!("the event counts of {number} threads, though not the run's totals: they could not open perf events; raise ulimit -l and -n, or do not change user"),
        Cause::HeapStacks => format!("the stacks of {number} sampled blocks, though not their bytes: they came from threads that rprof could not follow or a seccomp sandbox, or stacks were too many; capture a shorter part"),
        Cause::HeapUntracked => format!("{number} sampled blocks from the heap's peak and from what is never freed: over a million were held at once; capture a shorter part"),
        Cause::SwitchesDropped => format!("{number} changes of threads' states: rprof fell behind; give it a free core"),
        Cause::SwitchesOfStrangers => format!("{number} changes of threads' states, in processes that ended before they were found; try --outside"),
        Cause::GpuDropped => format!("{number} kernels and copies: they were unfinished or not yet fetched when their process ended; synchronize, and let it exit"),
        Cause::RingOverwritten => {
            format!("samples in {number} damaged buffers: the program wrote over rprof's memory; check it with ASan")
        }
    }));
    lines.extend(heap::losses(&profile.heap));
    if profile.distrusted > 0 && profile.losses.is_empty() {
        lines.push(format!(
            "the shares of {} of CPU time: the samples disagree with the threads' clocks, as when a loop keeps step \
             with the kernel's tick; try --rate 997",
            duration(profile.distrusted)
        ));
    }
    lines
}

fn notes(profile: &Profile) -> Vec<String> {
    let mut notes = profile.notes.clone();
    notes.extend(super::wall::notes(profile));
    notes.extend(super::patches::note(profile));
    let cut: u64 = profile.cut_stacks.iter().map(|(_, count)| count).sum();
    if let Some((library, _)) = profile.cut_stacks.first() {
        let cause = match &**library {
            "[jit]" => "generated code; have the JIT keep frame pointers (Java: -XX:+PreserveFramePointer)".into(),
            _ => format!("{library}, which lacks unwind tables there, or was too deep for the outside sampler"),
        };
        notes.push(format!("{cut} of {} stacks are cut short, most in {cause}", profile.samples));
    }
    let unread = profile.functions.iter().find(|it| it.name == UNREAD_FRAME && it.total_time * 100 > profile.cpu);
    notes.extend(unread.map(|unread| {
        format!(
            "{} of CPU time has no Python frames: a seccomp sandbox kept rprof from reading them, or the outside \
             sampler had not stopped the thread yet (see docs/python.md)",
            duration(unread.total_time)
        )
    }));
    let unexplained = profile.not_sampled - profile.distrusted;
    notes.extend(events::note(profile).into_iter().chain(events::unsampled(profile)));
    if profile.events.sampled_on().is_none() && unexplained * 10 > profile.cpu && unexplained > 10 * profile.run.period
    {
        let causes = "starting and ending processes, or in threads that ended before they were found";
        notes.push(format!("{} of CPU time has no samples; it is usually spent {causes}", duration(unexplained)));
    }
    if profile.calls.undrawn > 0 {
        let (number, longest) = (profile.calls.undrawn, duration(profile.calls.longest_undrawn));
        notes.push(format!(
            "{number} calls, none over {longest}, are too many for the timeline; the totals have them all"
        ));
    }
    if profile.gpu_work.undrawn > 0 {
        let number = profile.gpu_work.undrawn;
        notes
            .push(format!("{number} short kernels and copies are too many for the timeline; the totals have them all"));
    }
    if profile.captured.is_some_and(|captured| captured.time == 0) {
        notes.push("nothing was captured: no window opened; check --delay, --start-paused and --only-region".into());
    }
    if profile.run.last.is_some() && !profile.gpus.is_empty() {
        notes.push("the GPU totals are not cut by --last".into());
    }
    notes.extend(profile.run.thinned_by.map(|factor| {
        format!("1 in {factor} samples was kept, so that the UI can open the trace (see --max-samples)")
    }));
    if let Some(end) = &profile.end {
        notes.extend((end.throttled > 0).then(|| {
            format!("the cgroup's CPU quota held the job back for {}, summed over its CPUs", duration(end.throttled))
        }));
        if !end.survivors.is_empty() {
            let more = end
                .survivors
                .len()
                .checked_sub(5)
                .filter(|more| *more > 0)
                .map_or(String::new(), |more| format!(" and {more} more"));
            let names = end.survivors[..end.survivors.len().min(5)].join(", ");
            notes.push(format!("still running, and no longer profiled: {names}{more}; --wait-all waits for them"));
        }
    }
    notes
}
