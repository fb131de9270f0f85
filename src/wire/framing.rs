//! How anything lies in a ring: a header word (a mark, the kind, the length), fixed words, and a tail.

use super::{Corrupt, Tally};

const MARK: u64 = 0x7270 << 48;

pub enum Tail<'a> {
    Words([&'a [u64]; 2]),
    Bytes(&'a [u8]),
}

impl Tail<'_> {
    pub const NONE: Self = Self::Words([&[], &[]]);
}

pub const fn pair(low: u32, high: u32) -> u64 {
    low as u64 | (high as u64) << 32
}

pub const fn halves(word: u64) -> (u32, u32) {
    (word as u32, (word >> 32) as u32)
}

/// The length of `text`, and then its bytes.
pub fn put_bytes(text: &[u8], mut put: impl FnMut(u64)) {
    put(text.len() as u64);
    text.chunks(8).map(|chunk| chunk.iter().rfold(0, |word, byte| word << 8 | u64::from(*byte))).for_each(put);
}

/// What [`put_bytes`] has put at the start of `words`.
#[allow(unsafe_code)]
pub fn bytes(words: &[u64]) -> Option<&[u8]> {
    let (length, words) = words.split_first()?;
    // SAFETY: any word is eight valid bytes, and both supported architectures are little-endian.
    unsafe { words.align_to::<u8>() }.1.get(..*length as usize)
}

pub trait Framed<'a>: Sized {
    /// Passes the kind, the fixed words and the tail to `take`.
    fn with_parts<T>(&self, take: impl FnOnce(u64, &[u64], Tail) -> T) -> T;
    fn decode(kind: u64, body: &'a [u64]) -> Option<Self>;
    /// What is counted if a ring has no room for this.
    fn loss(&self) -> (Tally, u64);

    /// The encoded length.
    fn words(&self) -> usize {
        self.with_parts(|_, fixed, tail| match tail {
            Tail::Words([first, second]) => 1 + fixed.len() + first.len() + second.len(),
            Tail::Bytes(bytes) => 2 + fixed.len() + bytes.len().div_ceil(8),
        })
    }

    fn encode(&self, mut put: impl FnMut(u64)) {
        let length = self.words() as u64;
        self.with_parts(|kind, fixed, tail| {
            put(MARK | kind << 32 | length);
            fixed.iter().copied().for_each(&mut put);
            match tail {
                Tail::Words(parts) => parts.into_iter().flatten().copied().for_each(put),
                Tail::Bytes(bytes) => put_bytes(bytes, put),
            }
        });
    }

    /// All that `words` hold. Nothing after the first damaged one can be trusted, so it is the last item.
    fn decode_all(mut words: &'a [u64]) -> impl Iterator<Item = Result<Self, Corrupt>> {
        core::iter::from_fn(move || {
            let header = *words.first()?;
            let record = words.split_at_checked(header as u32 as usize).and_then(|(whole, rest)| {
                words = rest;
                Self::decode((header ^ MARK) >> 32, whole.get(1..)?)
            });
            if record.is_none() {
                words = &[];
            }
            Some(record.ok_or(Corrupt))
        })
    }
}

/// Examples decode to what was encoded, and when fuzzed, to no more than the words hold.
#[cfg(test)]
macro_rules! check {
    ($kind:ident, $examples:expr) => {
        let (mut random, mut clean, mut rejected) = (fastrand::Rng::with_seed(2), Vec::new(), 0);
        $examples.iter().for_each(|example| example.encode(|word| clean.push(word)));
        assert!($kind::decode_all(&clean).eq($examples.map(Ok)));
        for _ in 0..200_000 {
            let mut words = clean[..random.usize(1..=clean.len())].to_vec();
            for _ in 0..random.usize(1..4) {
                let index = random.usize(..words.len());
                words[index] ^= if random.bool() { 1 << random.u32(..64) } else { random.u64(..) };
            }
            let decoded: Vec<_> = $kind::decode_all(&words).collect();
            assert!(decoded.iter().flatten().map($kind::words).sum::<usize>() <= words.len());
            rejected += usize::from(decoded.contains(&Err($crate::wire::Corrupt)));
        }
        assert!(rejected > 100_000);
    };
}
#[cfg(test)]
pub(super) use check;
