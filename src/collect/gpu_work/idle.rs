//! Splits a device's time into compute, exposed communication, copies and idle, and charges the idle time to what
//! the threads that launch its work were doing meanwhile.

use super::Frames;
use super::totals::Totals;
use crate::perfetto::proto::work::totals::Class;
use crate::perfetto::{FrameId, Thread};
use rustc_hash::{FxHashMap, FxHashSet};

/// Beyond so many, operations are settled though a longer one that began before them may still come.
const MOST_UNSETTLED: usize = 1 << 20;
/// Beyond so many, as in a very long gap, a thread's sightings are merged in pairs.
const MOST_SIGHTINGS: usize = 16_384;
const IDLE: usize = 3;

struct Busy {
    start: u64,
    end: u64,
    /// Its place in the split.
    class: u8,
    /// The gap before it was not captured, or not all of it.
    follows_pause: bool,
}

#[derive(Default)]
pub struct Activity {
    unsettled: Vec<Busy>,
    /// How far the time has been split, once there is any work.
    at: Option<u64>,
    /// By class: the latest end of the work that has been settled.
    ends: [u64; IDLE],
    /// The latest end of any.
    pub latest: u64,
    launchers: FxHashSet<Thread>,
}

#[derive(Clone)]
struct Sighting {
    time: u64,
    weight: u64,
    is_running: bool,
    frames: Frames,
}

/// What the threads that launch work have been seen to do.
#[derive(Default)]
pub struct Host(FxHashMap<Thread, Vec<Sighting>>);

impl Host {
    pub fn follow(&mut self, thread: Thread) {
        self.0.entry(thread).or_default();
    }

    pub fn observe(&mut self, thread: Thread, time: u64, weight: u64, is_running: bool, frames: &[FrameId]) {
        let Some(seen) = self.0.get_mut(&thread) else { return };
        let same = seen.last().map(|last| &last.frames).filter(|last| ***last == *frames);
        seen.push(Sighting { time, weight, is_running, frames: same.cloned().unwrap_or_else(|| frames.into()) });
        if seen.len() > MOST_SIGHTINGS {
            let merge = |(index, pair): (usize, &[Sighting])| Sighting {
                weight: pair.iter().map(|it| it.weight).sum(),
                ..pair[index.count_ones() as usize % pair.len()].clone()
            };
            *seen = seen.chunks(2).enumerate().map(merge).collect();
        }
    }

    /// Drops what lies before the time up to which each of a thread's devices has been settled.
    pub fn forget<'a>(&mut self, devices: impl Iterator<Item = &'a Activity> + Clone) {
        for (thread, seen) in &mut self.0 {
            let its = devices.clone().filter(|device| device.launchers.contains(thread));
            let needed = its.map(|device| device.at.unwrap_or(0)).min().unwrap_or(0);
            seen.retain(|sighting| sighting.time >= needed);
        }
    }

    /// `gaps` are in order. A blocked thread is not to blame while another of the device's runs.
    fn blame(&self, gaps: &[(u64, u64)], launchers: &FxHashSet<Thread>, totals: &mut Totals) {
        let in_gap = |time: u64| gaps.get(gaps.partition_point(|gap| gap.1 <= time)).is_some_and(|gap| gap.0 <= time);
        let all = launchers.iter().filter_map(|thread| Some(self.0.get(thread)?.iter().map(move |it| (*thread, it))));
        let (mut running, blocked): (Vec<_>, Vec<_>) =
            all.flatten().filter(|(_, it)| in_gap(it.time)).partition(|(_, it)| it.is_running);
        running.sort_by_key(|(_, it)| it.time);
        let is_excused = |thread: Thread, time: u64| {
            let next = running.partition_point(|(_, it)| it.time < time);
            running[next..].iter().take_while(|(_, it)| it.time <= time + it.weight).any(|(other, _)| *other != thread)
        };
        for (_, it) in running.iter().chain(blocked.iter().filter(|(thread, it)| !is_excused(*thread, it.time))) {
            let shares = if it.is_running { &mut totals.running } else { &mut totals.blocked };
            *shares.entry(it.frames.clone()).or_default() += it.weight;
        }
    }
}

impl Activity {
    pub fn add(&mut self, start: u64, end: u64, class: Class, follows_pause: bool, launcher: Option<Thread>) {
        let class = match class {
            Class::Kernel => 0,
            Class::Communication => 1,
            Class::Copy | Class::Memset => 2,
        };
        self.unsettled.push(Busy { start, end, class, follows_pause });
        self.latest = self.latest.max(end);
        self.launchers.extend(launcher);
    }

    /// Splits the time up to the last operation that starts before `until`; with `u64::MAX`, up to its end.
    pub fn settle(&mut self, until: u64, host: &Host, totals: &mut Totals) {
        self.unsettled.sort_by_key(|busy| busy.start);
        let due = self.unsettled.partition_point(|busy| busy.start < until);
        let (due, mut gaps) = (due.max(self.unsettled.len().saturating_sub(MOST_UNSETTLED)), Vec::new());
        for Busy { start, end, class, follows_pause } in self.unsettled.drain(..due).collect::<Vec<_>>() {
            let gap = self.advance(start, &mut totals.split);
            if gap.0 < gap.1 && !follows_pause {
                totals.split[IDLE] += gap.1 - gap.0;
                gaps.push(gap);
            }
            self.ends[usize::from(class)] = self.ends[usize::from(class)].max(end);
        }
        if until == u64::MAX {
            self.advance(self.latest, &mut totals.split);
        }
        host.blame(&gaps, &self.launchers, totals);
    }

    /// Counts the busy time up to `time`, and returns the rest.
    fn advance(&mut self, time: u64, split: &mut [u64; 4]) -> (u64, u64) {
        let mut at = self.at.unwrap_or(time);
        for (end, total) in self.ends.into_iter().zip(split) {
            let busy = end.min(time).saturating_sub(at);
            (*total, at) = (*total + busy, at + busy);
        }
        self.at = Some(at.max(time));
        (at, time)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_split_equals_a_count_of_every_moment() {
        let mut random = fastrand::Rng::with_seed(6);
        for _ in 0..300 {
            let (mut activity, mut totals, mut moments) = (Activity::default(), Totals::default(), [IDLE; 300]);
            let mut starts: Vec<_> = (0..random.usize(1..20)).map(|_| random.usize(..250)).collect();
            starts.sort_unstable();
            for start in starts {
                activity.settle(random.u64(..=start as u64), &Host::default(), &mut totals);
                let (class, end) = (random.usize(..3), start + random.usize(1..50));
                moments[start..end].iter_mut().for_each(|moment| *moment = class.min(*moment));
                activity.add(
                    start as u64,
                    end as u64,
                    [Class::Kernel, Class::Communication, Class::Copy][class],
                    false,
                    None,
                );
            }
            activity.settle(u64::MAX, &Host::default(), &mut totals);
            let is_busy = |moment: &usize| *moment != IDLE;
            let span = &moments[moments.iter().position(is_busy).unwrap()..=moments.iter().rposition(is_busy).unwrap()];
            assert_eq!(totals.split, [0, 1, 2, 3].map(|class| span.iter().filter(|it| **it == class).count() as u64));
        }
    }
}
