//! AMD's binary table of metrics, as the driver and ROCm-SMI lay it out. All ones means "not reported".

use super::{Metric, Metrics, fill};

const JOULES_PER_TICK: f64 = 1.0 / 65536.0;
const XCCS_PER_PARTITION: usize = 8;

/// Byte offsets.
#[derive(Clone, Copy, Default)]
pub struct Layout {
    energy: usize,
    throttle_status: Option<usize>,
    /// A count of firmware cycles, followed by five counts of those in which a limit applied.
    residency: Option<usize>,
    /// The number of partitions, the first one's figures, and their size if it is known.
    partitions: Option<(usize, usize, Option<usize>)>,
}

impl Layout {
    /// `rsmi_gpu_metrics_t`. Its size for each partition differs between releases, with nothing to tell them by.
    pub const ROCM_SMI: Self =
        Self { energy: 24, throttle_status: Some(68), residency: None, partitions: Some((472, 480, None)) };

    /// The driver's `gpu_metrics_v1_N`, by the table's header.
    pub fn of_driver(table: &[u8]) -> Option<Self> {
        let old = |energy, status| Self { energy, throttle_status: Some(status), ..Self::default() };
        let new = |energy, cycles, count, first, size| Self {
            energy,
            throttle_status: None,
            residency: Some(cycles),
            partitions: Some((count, first, Some(size))),
        };
        Some(match table.get(2..4)? {
            [1, 1..=3] => old(24, 68),
            [1, 4] => old(24, 40),
            [1, 5] => old(88, 104),
            [1, 6] => new(16, 32, 306, 312, 168),
            [1, 7] => new(24, 40, 338, 344, 232),
            [1, 8] => new(24, 40, 338, 344, 440),
            _ => return None,
        })
    }

    /// `residency` carries the counts from one reading to the next.
    pub fn read(&self, table: &[u8], residency: &mut Option<[u32; 6]>, metrics: &mut Metrics) {
        let number = |at: usize, size: usize| {
            let bytes = table.get(at..at + size).filter(|bytes| bytes.iter().any(|byte| *byte != 0xff))?;
            Some(bytes.iter().rfold(0, |number, byte| number << 8 | u64::from(*byte)))
        };
        fill(metrics, Metric::Energy, || {
            number(self.energy, 8).filter(|ticks| *ticks > 0).map(|ticks| ticks as f64 * JOULES_PER_TICK)
        });
        fill(metrics, Metric::Throttled, || Some(if number(self.throttle_status?, 4)? == 0 { 0.0 } else { 100.0 }));
        fill(metrics, Metric::Throttled, || {
            let start = self.residency.filter(|at| number(*at, 4).is_some())?;
            let now = std::array::from_fn(|index| number(start + 4 * index, 4).unwrap_or(0) as u32);
            let before = residency.replace(now)?;
            let mut changes = now.iter().zip(before).map(|(now, before)| f64::from(now.wrapping_sub(before)));
            let cycles = changes.next().filter(|cycles| *cycles > 0.0)?;
            Some((100.0 * changes.fold(0.0, f64::max) / cycles).min(100.0))
        });
        if let Some((count, first, size)) = self.partitions {
            let count = number(count, 2).unwrap_or(0).min(size.map_or(1, |_| 8)) as usize;
            let places = (0..count).flat_map(|partition| {
                (0..XCCS_PER_PARTITION).map(move |xcc| first + partition * size.unwrap_or(0) + 4 * xcc)
            });
            for (xcc, busy) in (0..8).zip(places.filter_map(|at| number(at, 4))) {
                fill(metrics, Metric::XccBusy(xcc), || Some(busy as f64));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn throttling_is_the_share_of_cycles_under_the_tightest_limit() {
        let (mut table, mut residency) = (vec![0xff; 1664], None);
        table[2..4].copy_from_slice(&[1, 6]);
        let throttled = [[u32::MAX - 100, 0, 7, 3], [99, 0, 57, 13]].map(|counts| {
            table[32..48].copy_from_slice(counts.map(u32::to_le_bytes).as_flattened());
            let mut metrics = Metrics::new();
            Layout::of_driver(&table).unwrap().read(&table, &mut residency, &mut metrics);
            metrics.into_iter().collect::<Vec<_>>()
        });
        assert_eq!(throttled, [vec![], vec![(Metric::Throttled, 25.0)]]);
    }

    #[test]
    fn fuzzed_tables_give_percentages_or_nothing() {
        let (mut random, mut residency) = (fastrand::Rng::with_seed(3), None);
        for _ in 0..5000 {
            let mut table = vec![0; random.usize(4..4000)];
            random.fill(&mut table);
            table[2..4].copy_from_slice(&[1, random.u8(1..9)]);
            let mut metrics = Metrics::new();
            Layout::of_driver(&table).unwrap().read(&table, &mut residency, &mut metrics);
            assert!(metrics.get(&Metric::Throttled).is_none_or(|share| (0.0..=100.0).contains(share)));
        }
    }
}
