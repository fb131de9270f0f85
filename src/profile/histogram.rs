//! Counts durations in buckets that are under 1.6% wide, so that records of them can be added up.

use crate::perfetto::proto::work;
use std::collections::BTreeMap;

const DROPPED_BITS: u32 = 17;

#[derive(Clone, Debug, Default)]
pub struct Histogram(BTreeMap<u32, u64>);

impl Histogram {
    pub fn add(&mut self, time: u64) {
        *self.0.entry((time as f32).to_bits() >> DROPPED_BITS).or_default() += 1;
    }

    pub fn merge(&mut self, other: &work::Histogram) {
        for (bucket, count) in other.buckets.iter().zip(&other.counts) {
            let total = self.0.entry(bucket & (u32::MAX >> DROPPED_BITS)).or_default();
            *total = total.saturating_add(*count);
        }
    }

    pub fn count(&self) -> u64 {
        self.0.values().copied().fold(0, u64::saturating_add)
    }

    /// The middle of the bucket that holds the time which so many percent do not exceed.
    pub fn percentile(&self, percent: u64) -> Option<u64> {
        let mut left = self.count().saturating_mul(percent).div_ceil(100);
        let (bucket, _) = self.0.iter().find(|(_, count)| {
            left = left.saturating_sub(**count);
            left == 0
        })?;
        Some(f32::from_bits(bucket << DROPPED_BITS | 1 << (DROPPED_BITS - 1)) as u64)
    }
}

impl From<Histogram> for work::Histogram {
    fn from(histogram: Histogram) -> Self {
        let (buckets, counts) = histogram.0.into_iter().unzip();
        Self { buckets, counts }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn percentiles_are_within_half_a_bucket() {
        let (mut first, mut sum) = (super::Histogram::default(), super::Histogram::default());
        (1..=1000).for_each(|step| first.add(step * 997));
        sum.merge(&first.into());
        for (percent, exact) in [(1, 9970_u64), (50, 498_500), (99, 987_030)] {
            assert!(sum.percentile(percent).unwrap().abs_diff(exact) <= exact / 128);
        }
    }
}
