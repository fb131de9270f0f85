//! The events that the user has asked for, each tried on this machine before the command starts.

use super::encode::{Encoded, Pmus, USER_ONLY};
use super::{NO_PMU, names};
use crate::collect::try_perf;
use crate::perfetto::proto::events::Event;
use crate::sys::perf::flag;
use crate::sys::pmu::{self, Page, kind};
use crate::wire::{Events, MAX_EVENTS, Part};
use anyhow::{Context, Result, anyhow, bail, ensure};
use nix::errno::Errno;

#[derive(Default)]
pub struct Choice {
    /// Those of `--counters`, and then that of `--event`.
    pub list: Vec<Event>,
    /// In the same order.
    pub(super) parts: Vec<Vec<Part>>,
    /// What the library is to open.
    pub for_threads: Events,
    pub(super) notes: Vec<String>,
}

const READ_REMEDY: &str = if cfg!(target_arch = "aarch64") {
    "on cores of one kind: sudo sysctl kernel.perf_user_access=1"
} else {
    "for the cores' own events: echo 1 | sudo tee /sys/bus/event_source/devices/cpu*/rdpmc"
};

/// Whether a thread could read the event through its page.
#[allow(unsafe_code)]
fn is_readable(part: &Part) -> bool {
    let by_page = || {
        let event = part.attributes(0, 0).open(0, -1).ok()?;
        let page = memmap2::MmapOptions::new().len(size_of::<Page>()).map_raw_read_only(event.0).ok()?;
        // SAFETY: the mapping is aligned and as large, and the page is only loaded from.
        Some(unsafe { &*page.as_ptr().cast::<Page>() }.is_readable())
    };
    part.kind == kind::SOFTWARE || !(part.is_hybrid && cfg!(target_arch = "aarch64")) && by_page() == Some(true)
}

/// The parts that this machine has. One kind of core may lack an event that the other counts.
fn present(parts: Vec<Part>, period: u64, pmus: &Pmus) -> Result<Vec<Part>> {
    let try_part = |part: &Part| part.attributes(period, flag::DISABLED).open(0, -1).err();
    let (error, excluded) = (parts.first().and_then(try_part), parts.first().map_or(0, |part| part.excluded));
    let is_of_cores = parts.iter().all(|part| [kind::HARDWARE, kind::CACHE, kind::RAW].contains(&part.kind));
    let found: Vec<_> = parts.into_iter().filter(|part| try_part(part).is_none()).collect();
    let Some(error) = error.filter(|_| found.is_empty()).map(Errno::from_raw) else { return Ok(found) };
    ensure!(!is_of_cores || !pmus.cores().is_empty(), "{NO_PMU}");
    try_perf(u64::from(excluded) & flag::EXCLUDE_KERNEL).map_err(|reason| anyhow!(reason))?;
    let or_else = match (period, excluded) {
        (1.., _) => "; if it can be counted but not sampled, use --counters",
        (_, USER_ONLY) => "; some count only with the kernel's share: no :u, and sysctl kernel.perf_event_paranoid=1",
        _ => "",
    };
    bail!("this machine does not have it ({}); perf list shows those that it has{or_else}", error.desc())
}

/// The usual period of a sampled event, and the least at which a program still gets on between two signals. The
/// usual ones are primes, so as not to keep step with a loop.
fn periods(generic: &str, is_software: bool) -> (u64, u64) {
    match generic {
        "cpu-clock" | "task-clock" => (1_000_003, 100_000),
        // A signal can make the kernel give a fault up, which then happens again.
        "page-faults" => (101, 2),
        "minor-faults" => (101, 1),
        _ if is_software => (1, 1),
        "cycles" | "ref-cycles" | "instructions" => (10_000_019, 100_000),
        _ if generic.ends_with("-misses") => (100_003, 1000),
        _ => (1_000_003, 100_000),
    }
}

impl Choice {
    /// `counters` are lists with commas. `sampled` is the event of `--event`, with its period if the user chose one.
    pub fn new(counters: &[String], sampled: Option<(&str, Option<u64>)>, has_library: bool) -> Result<Self> {
        let (mut choice, pmus) = (Self::default(), Pmus::default());
        for name in counters.iter().flat_map(|list| names::split(list)) {
            if choice.list.iter().all(|event| event.name != name) {
                ensure!(choice.list.len() < MAX_EVENTS, "--counters takes {MAX_EVENTS} events at most; run twice");
                choice.count(name, has_library, &pmus).with_context(|| format!("cannot count '{name}'"))?;
            }
        }
        if !has_library && !choice.list.is_empty() {
            let note = "counters are for the job as a whole: threads, regions and functions need rprof's library in it";
            choice.notes.push(note.into());
        }
        if let Some((name, period)) = sampled {
            ensure!(
                has_library,
                "--event needs rprof's library: use rprof run on a dynamic program, without --outside"
            );
            choice.sample(name, period, &pmus).with_context(|| format!("cannot sample on '{name}'"))?;
        }
        Ok(choice)
    }

    pub fn is_sampling(&self) -> bool {
        self.for_threads.period > 0
    }

    fn count(&mut self, name: &str, has_library: bool, pmus: &Pmus) -> Result<()> {
        let mut encoded = pmus.encode(name)?;
        if let Err(reason) = try_perf(0)
            && !encoded.has_scope
            && try_perf(flag::EXCLUDE_KERNEL).is_ok()
        {
            ensure!(!is_of_the_kernel(&encoded), "it happens in the kernel, where {reason}");
            encoded.parts.iter_mut().for_each(|part| part.excluded = USER_ONLY);
            self.notes.push(format!("counters leave out the kernel's share, as there {reason}"));
        }
        let is_blind = is_of_the_kernel(&encoded) && encoded.parts[0].excluded == USER_ONLY;
        ensure!(!is_blind, "it happens in the kernel, so it would count nothing; leave out :u");
        ensure!(!is_time(&encoded) || !encoded.has_scope, "it counts both modes whatever is asked; leave out :u or :k");
        encoded.parts = present(encoded.parts, 0, pmus)?;
        let for_thread = |&Part { config: [config, config1, config2], kind, .. }: &Part| {
            [config, config1 | if kind == kind::SOFTWARE { 0 } else { pmu::USER_ACCESS }, config2]
        };
        let event = self.list.len() as u8;
        let own: Vec<_> = encoded.parts.iter().map(|part| Part { event, config: for_thread(part), ..*part }).collect();
        let in_threads = has_library && own.iter().all(is_readable);
        if has_library && !in_threads {
            self.notes.push(format!("{name} is for the job as a whole, as threads may not read it ({READ_REMEDY})"));
        }
        self.add(name, encoded, if in_threads { &own } else { &[] }, None)
    }

    fn sample(&mut self, name: &str, period: Option<u64>, pmus: &Pmus) -> Result<()> {
        let mut encoded = pmus.encode(name)?;
        ensure!(
            !is_of_the_kernel(&encoded) && (!encoded.has_scope || encoded.parts[0].excluded == USER_ONLY),
            "a sample in the kernel would interrupt the program's system calls; use --counters"
        );
        let (usual, least) = periods(&encoded.generic, encoded.parts[0].kind == kind::SOFTWARE);
        let period = period.unwrap_or(usual);
        ensure!(period >= least, "the program could not get on between samples; give --every {least} or more");
        encoded.parts.iter_mut().for_each(|part| part.excluded = USER_ONLY);
        encoded.parts = present(encoded.parts, period, pmus)?;
        self.for_threads.period = period;
        let own: Vec<_> = encoded.parts.iter().map(|part| Part { event: Part::SAMPLED, ..*part }).collect();
        self.add(name, encoded, &own, Some(period))
    }

    fn add(&mut self, name: &str, encoded: Encoded, own: &[Part], period: Option<u64>) -> Result<()> {
        tracing::debug!("{name}: {:x?}", encoded.parts);
        own.iter().try_for_each(|part| self.for_threads.add(*part)).context("there are too many; ask for fewer")?;
        let (is_time, in_threads) = (is_time(&encoded), period.is_none() && !own.is_empty());
        let (generic, scale) = (encoded.generic, encoded.scale.unwrap_or(1.0));
        self.list.push(Event { name: name.into(), generic, is_time, scale, in_threads, period });
        self.parts.push(encoded.parts);
        Ok(())
    }

    /// For `rprof doctor`: what works of an event, or `None` if the machine has no such thing.
    pub fn examine(name: &str) -> Option<Result<String>> {
        let is_software = names::find(name)?.kind == kind::SOFTWARE;
        let works = |choice: Self| {
            let notes: String = choice.notes.iter().map(|note| format!("; {note}")).collect();
            format!("--counters {name}, and others{notes}")
        };
        (is_software || !Pmus::default().cores().is_empty()).then(|| Self::new(&[name.into()], None, true).map(works))
    }
}

fn software_event(encoded: &Encoded) -> Option<u64> {
    encoded.parts.first().filter(|part| part.kind == kind::SOFTWARE).map(|part| part.config[0])
}

fn is_of_the_kernel(encoded: &Encoded) -> bool {
    software_event(encoded).is_some_and(|event| names::OF_THE_KERNEL.contains(&event))
}

fn is_time(encoded: &Encoded) -> bool {
    software_event(encoded).is_some_and(|event| event <= pmu::LAST_CLOCK)
}
