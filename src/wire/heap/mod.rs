//! A process's heap by stack: sums of sampled blocks, which the library keeps in shared memory.
//!
//! No allocation or free travels as a record, so none can be dropped, and the sums survive a kill. The library
//! writes under a lock of its own; the collector reads when it likes.

mod sampling;

pub use sampling::{Amount, Countdown, Pace};

use super::Word;
use super::ring::CONTROL_WORDS;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

/// Why the library cannot follow a process's allocator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blind {
    /// The executable, or a library ahead of ours, defines `malloc`.
    Shadowed = 1,
    Sanitizer,
    /// This copy of the library has its hooks hidden.
    NoHooks,
    NoMemory,
}

#[repr(C)]
pub struct Ledger {
    _control: [AtomicU64; CONTROL_WORDS],
    /// A [`Blind`], or 0.
    pub blind: Word,
    /// Samples that went to site 0, and those that are not followed to their free.
    pub without_stack: Word,
    pub untracked: Word,
    /// In bytes, over all sites.
    pub allocated: Word,
    pub live: AtomicU64,
    /// The most that `live` has risen to since the collector cleared this, and when, in ticks.
    pub highest: AtomicU64,
    pub highest_at: Word,
    pub changed_at: Word,
    /// The collector ends a period by raising this. Each period has its own peak, which `--last` needs.
    period: AtomicU64,
    /// By the period's parity, so that the last one's stands still while it is read.
    peaks: [Peak; 2],
    /// The last site in use. Release after its frames are written; the collector acquires it.
    pub last_site: AtomicU64,
    /// Site 0 has no stack.
    pub sites: [Site; Self::SITES],
    /// The sites' packed frames, one site after another.
    pub frames: [Word; Self::FRAMES],
}

#[repr(C)]
struct Peak {
    /// The period that it is of, plus one.
    period: Word,
    bytes: Word,
    /// Changes with each new peak.
    serial: Word,
}

/// One stack that allocates.
#[repr(C)]
pub struct Site {
    pub hash: Word,
    pub frames_end: Word,
    pub allocated: Sum,
    pub live: Sum,
    /// A new peak touches no site. Instead, a site that is about to change saves what it held at the last peak,
    /// under that peak's serial.
    saved: [(AtomicU64, Sum); 2],
}

#[repr(C)]
pub struct Sum([AtomicU64; 3]);

impl Sum {
    pub fn get(&self) -> Amount {
        Amount(self.0.each_ref().map(|word| word.load(Acquire)))
    }

    fn update(&self, amount: Amount, change: impl Fn(&AtomicU64, u64)) {
        self.0.iter().zip(amount.0).for_each(|(word, part)| change(word, part));
    }
}

impl Ledger {
    pub const SITES: usize = 1 << 16;
    pub const FRAMES: usize = 1 << 21;
    /// Of a deeper stack, the innermost frames are kept.
    pub const DEEPEST: usize = 256;

    pub fn count_allocated(&self, site: &Site, amount: Amount) {
        site.allocated.update(amount, |word, part| word.store(word.load(Relaxed).wrapping_add(part), Relaxed));
        self.allocated.add(amount.bytes());
    }

    pub fn hold(&self, site: &Site, amount: Amount, now: u64) {
        let peak = self.prepare_change(site, now);
        site.live.update(amount, |word, part| _ = word.fetch_add(part, Release));
        let live = self.live.fetch_add(amount.bytes(), Relaxed).wrapping_add(amount.bytes());
        if live > peak.bytes.get() {
            peak.bytes.set(live);
            peak.serial.add(1);
        }
        if live > self.highest.load(Relaxed) {
            self.highest_at.set(now);
            self.highest.store(live, Release);
        }
    }

    /// What is live stays right even if the caller could not get the lock.
    pub fn release(&self, site: &Site, amount: Amount, now: u64) {
        self.prepare_change(site, now);
        site.live.update(amount, |word, part| _ = word.fetch_sub(part, Release));
        self.live.fetch_sub(amount.bytes(), Relaxed);
    }

    /// Returns the present period's peak.
    fn prepare_change(&self, site: &Site, now: u64) -> &Peak {
        let (period, [even, odd]) = (self.period.load(Relaxed), &self.peaks);
        let present = if period.is_multiple_of(2) { even } else { odd };
        if present.period.get() != period.wrapping_add(1) {
            present.period.set(period.wrapping_add(1));
            present.bytes.set(self.live.load(Relaxed));
            present.serial.add(1);
        }
        for (peak, (serial, saved)) in self.peaks.iter().zip(&site.saved) {
            if serial.load(Relaxed) != peak.serial.get() {
                saved.update(site.live.get(), |word, part| word.store(part, Relaxed));
                serial.store(peak.serial.get(), Release);
            }
        }
        self.changed_at.set(now);
        present
    }

    /// For the collector, which counts periods from 0.
    pub fn end_period(&self, period: u64) {
        self.period.store(period.wrapping_add(1), SeqCst);
    }

    /// What a site held at the peak of the period that has just been ended.
    pub fn at_peak(&self, site: &Site, period: u64) -> Amount {
        // Read first: if the site has changed since the peak, the serial that is read next tells so.
        let live = site.live.get();
        let both = self.peaks.iter().zip(&site.saved).find(|(peak, _)| peak.period.get() == period.wrapping_add(1));
        both.filter(|(peak, (serial, _))| serial.load(Acquire) == peak.serial.get())
            .map_or(live, |(_, (_, saved))| saved.get())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[allow(unsafe_code)]
    fn each_period_has_the_peak_that_copying_every_site_would_give() {
        // SAFETY: a ledger starts as zeros.
        let ledger = unsafe { Box::<Ledger>::new_zeroed().assume_init() };
        let (mut random, mut blocks, mut live) = (fastrand::Rng::with_seed(4), Vec::new(), [0_u64; 8]);
        let mut ended = None;
        for period in 0..2000 {
            let mut peak = live;
            for _ in 0..random.usize(..3) * random.usize(..40) {
                if random.bool() || blocks.is_empty() {
                    let (site, bytes) = (random.usize(..live.len()), random.u64(1..1000));
                    ledger.hold(&ledger.sites[site], Amount([bytes, 0, 0]), 0);
                    blocks.push((site, bytes));
                    live[site] += bytes;
                } else {
                    let (site, bytes) = blocks.swap_remove(random.usize(..blocks.len()));
                    ledger.release(&ledger.sites[site], Amount([bytes, 0, 0]), 0);
                    live[site] -= bytes;
                }
                peak = if live.iter().sum::<u64>() > peak.iter().sum() { live } else { peak };
                ended = ended.filter(|(_, _, was_idle): &(u64, [u64; 8], bool)| !was_idle);
            }
            // The program has gone on while the collector was reading.
            let read = |period| core::array::from_fn(|site| ledger.at_peak(&ledger.sites[site], period).bytes());
            ended.inspect(|(period, peak, _)| assert_eq!(read(*period), *peak));
            ledger.end_period(period);
            assert_eq!(read(period), peak);
            ended = Some((period, peak, peak == live));
        }
    }
}
