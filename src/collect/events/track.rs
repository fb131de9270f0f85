//! Turns counts into the points of counter tracks: a rate for each event, and the ratios between them.

use crate::collect::counters::{PERCENT, SHORTEST_WINDOW, rate};
use crate::collect::recorder::Point;
use crate::perfetto::proto::events::Event;
use crate::perfetto::{Counter, Unit};
use crate::profile::{Counts, Ratio};
use crate::sys::clock::{MILLISECOND, SECOND};

/// A thread that is counted for less than this gets no tracks.
const WORTH_DRAWING: u64 = 5 * MILLISECOND;

#[derive(Default)]
pub struct Track {
    /// The time that `counts` cover.
    since: u64,
    until: u64,
    counts: Counts,
    /// When the first point was drawn.
    first: Option<u64>,
    /// The tracks that stand at a value.
    drawn: Vec<Counter>,
}

impl Track {
    /// Takes what was counted between two times, and gives the points that are due.
    pub fn add(&mut self, [since, until]: [u64; 2], words: &[u64], list: &[Event]) -> Vec<Point> {
        let mut points = Vec::new();
        if since > self.until {
            points = self.finish(list);
            self.since = since;
        }
        self.until = self.until.max(since).max(until);
        self.counts.add(words);
        // Points thin out over the hours, as those of a process do.
        let age = self.since - self.first.unwrap_or(self.since);
        if self.until - self.since >= SHORTEST_WINDOW.max(age / 3000) {
            points.extend(self.draw(list));
        }
        points
    }

    fn draw(&mut self, list: &[Event]) -> Vec<Point> {
        let (since, counts) = (std::mem::replace(&mut self.since, self.until), std::mem::take(&mut self.counts));
        let of_event = |(index, event): (usize, &Event)| {
            let (unit, factor) =
                if event.is_time { (PERCENT, 100.0 / SECOND as f64) } else { (Unit::Named("/s"), 1.0) };
            let counter = Counter { name: event.name.clone().into(), unit };
            Some(rate(since, self.until, counter, counts.estimate(index, list)? as f64 * factor))
        };
        let of_ratio = |ratio: Ratio| {
            let (unit, factor) = if ratio.is_share { (PERCENT, 100.0) } else { (Unit::Unknown, 1.0) };
            let (part, whole) = ratio.terms(&counts, list)?;
            Some((since, Counter { name: ratio.name.into(), unit }, factor * part as f64 / whole as f64))
        };
        let rates = list.iter().enumerate().filter(|(_, event)| event.period.is_none()).filter_map(of_event);
        let points: Vec<_> = rates.chain(Ratio::all_of(list).into_iter().filter_map(of_ratio)).collect();
        for (_, counter, _) in &points {
            if !self.drawn.contains(counter) {
                self.drawn.push(counter.clone());
            }
        }
        self.first.get_or_insert(since);
        points
    }

    /// Draws what is left, and brings every track down to zero, or it would seem to go on.
    pub fn finish(&mut self, list: &[Event]) -> Vec<Point> {
        let least = if self.first.is_some() { 1 } else { WORTH_DRAWING };
        let mut points = if self.until - self.since >= least { self.draw(list) } else { Vec::new() };
        points.extend(self.drawn.drain(..).map(|counter| (self.until, counter, 0.0)));
        (self.since, self.counts) = (self.until, Counts::default());
        points
    }
}
