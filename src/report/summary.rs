//! The one screen that follows a run, and that `rprof report` prints again.

use super::remarks::{losses, notes};
use super::text::{bytes, count, duration, energy, fit, plain, quoted};
use super::{events, gpu, heap, views};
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
