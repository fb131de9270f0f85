//! What has been added on one device since its totals were last written.

use super::Frames;
use super::kinds::Kind;
use crate::perfetto::Writer;
use crate::perfetto::proto::trace_packet::Data;
use crate::perfetto::proto::work::{self, totals::Class};
use crate::profile::{Builder, Histogram};
use rustc_hash::FxHashMap;

pub type Shares = FxHashMap<Frames, u64>;

#[derive(Default)]
struct Operation {
    time: u64,
    bytes: u64,
    durations: Histogram,
    latencies: Histogram,
    launchers: Shares,
}

#[derive(Default)]
pub struct Totals {
    operations: FxHashMap<(Class, u64), Operation>,
    /// By interned name: a count and a time.
    regions: FxHashMap<u64, (u64, u64)>,
    /// Compute, communication, copies and idle.
    pub split: [u64; 4],
    pub running: Shares,
    pub blocked: Shares,
    pub undrawn: u64,
}

impl Totals {
    pub fn add(
        &mut self,
        kind: &Kind,
        time: u64,
        latency: Option<u64>,
        region: Option<u64>,
        stack: Option<&(u32, Frames)>,
    ) {
        let operation = self.operations.entry((kind.class, kind.name_iid)).or_default();
        (operation.time, operation.bytes) = (operation.time + time, operation.bytes.saturating_add(kind.bytes));
        operation.durations.add(time);
        latency.into_iter().for_each(|latency| operation.latencies.add(latency));
        if let Some((weight, frames)) = stack {
            let share = operation.launchers.entry(frames.clone()).or_default();
            *share = share.saturating_add(time.max(1).saturating_mul((*weight).into()));
        }
        if let Some(region) = region {
            let (count, total) = self.regions.entry(region).or_default();
            (*count, *total) = (*count + 1, *total + time);
        }
    }

    pub fn write(self, device: u32, time: u64, writer: &mut Writer<Builder>) {
        if self.operations.is_empty() && self.split == [0; 4] {
            return;
        }
        let mut shares = |shares: Shares| {
            let share = |(frames, weight): (Frames, u64)| work::totals::Share {
                callstack_iid: writer.callstack(&frames),
                weight,
            };
            shares.into_iter().map(share).collect()
        };
        let operation = |((class, name_iid), it): ((Class, u64), Operation)| work::totals::Operation {
            class: class.into(),
            name_iid,
            time: it.time,
            bytes: it.bytes,
            durations: it.durations.into(),
            latencies: it.latencies.into(),
            launchers: shares(it.launchers),
        };
        let operations = self.operations.into_iter().map(operation).collect();
        let region = |(name_iid, (count, time))| work::totals::Region { name_iid, count, time };
        let ([compute, communication, copies, idle], regions) =
            (self.split, self.regions.into_iter().map(region).collect());
        let (running, blocked, undrawn) = (shares(self.running), shares(self.blocked), self.undrawn);
        let totals = work::Totals {
            device,
            operations,
            regions,
            compute,
            communication,
            copies,
            idle,
            running,
            blocked,
            undrawn,
        };
        writer.record_at(time, Data::GpuTotals(totals));
    }
}
