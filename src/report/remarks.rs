//! What a profile lacks, and what else its reader should know.

use super::text::duration;
use super::{events, heap};
use crate::perfetto::UNREAD_FRAME;
use crate::perfetto::proto::loss::Cause;
use crate::profile::Profile;

/// `{}` stands for the number that were lost.
fn explain(cause: Cause) -> &'static str {
    match cause {
        Cause::RingFull => "{} samples: rprof fell behind the program; give it a free core, or lower --rate",
        Cause::PerfRingFull => "{} samples: perf's buffers overflowed; lower --rate, or raise ulimit -l",
        Cause::WriterBehind => "{} samples: the trace could not be written fast enough; use -o on a local disk",
        Cause::WriteFailed => "{} samples: the disk was full for a while; use -o on another one",
        Cause::RecordsDropped => "{} records of threads and libraries: rprof fell behind; give it a free core",
        Cause::RingOverwritten => {
            "samples in {} damaged buffers: the program wrote over rprof's memory; check it with ASan"
        }
        Cause::CallsMissed => {
            "{} calls: they came from signal handlers, threads that rprof could not follow or a seccomp sandbox, or \
             too many ranges were open (4,095 at most), or patched functions were called from over 60,000 places"
        }
        Cause::EntriesDropped => "{} records of GPU work or other events: rprof fell behind; give it a free core",
        Cause::TooDeep => "the times of {} calls, nested over 8,192 deep; is each region ended?",
        Cause::CallsAbandoned => {
            "the true times of {} calls, though not their counts: they were left by a switch of coroutines or the \
             like; --exclude the functions that yield"
        }
        Cause::ArgumentsDropped => "{} arguments of regions: there was no room; give fewer or shorter ones",
        Cause::CallsUnwritten => {
            "{} slices, though not their totals: the trace could not be written fast enough; use -o on a local disk"
        }
        Cause::ThreadsUncounted => {
            "the event counts of {} threads, though not the run's totals: they could not open perf events; raise \
             ulimit -l and -n, or do not change user"
        }
        Cause::HeapStacks => {
            "the stacks of {} sampled blocks, though not their bytes: they came from threads that rprof could not \
             follow or a seccomp sandbox, or stacks were too many; capture a shorter part"
        }
        Cause::HeapUntracked => {
            "{} sampled blocks from the heap's peak and from what is never freed: over a million were held at once; \
             capture a shorter part"
        }
        Cause::SwitchesDropped => "{} changes of threads' states: rprof fell behind; give it a free core",
        Cause::SwitchesOfStrangers => {
            "{} changes of threads' states, in processes that ended before they were found; try --outside"
        }
        Cause::GpuDropped => {
            "{} kernels and copies: they were unfinished or not yet fetched when their process ended; synchronize, \
             and let it exit"
        }
    }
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
    lines.extend(profile.losses.iter().map(|(cause, number)| explain(*cause).replace("{}", &number.to_string())));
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

pub fn notes(profile: &Profile) -> Vec<String> {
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
        notes.push("the GPU's busy share and energy are not cut by --last".into());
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
