//! The records in a ring. Each is a header word (a mark, the kind, the length), fixed words, and a tail.

use super::Corrupt;

const MARK: u64 = 0x7270 << 48;

/// One entry of a stack: a place in a module's file, which outlives the mapping, or else a bare address.
/// The place of a caller lies inside its call instruction, not after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Frame {
    InModule {
        module: u32,
        address: u64,
    },
    Bare(u64),
    Kernel(u64),
    /// The unwinder found no way on from here; always the outermost frame.
    Cut,
    /// Frames from the middle of a very deep stack are left out here.
    Omitted,
}

impl Frame {
    pub const MAX_MODULE: u32 = (1 << 22) - 1;
    const ADDRESS_BITS: u32 = 40;
    const BARE: u64 = 1 << 62;

    pub const fn pack(self) -> u64 {
        match self {
            Self::Cut => 0,
            Self::Omitted => 1,
            Self::InModule { module, address } => {
                (module as u64) << Self::ADDRESS_BITS | address & ((1 << Self::ADDRESS_BITS) - 1)
            }
            Self::Bare(address) => Self::BARE | address & (Self::BARE - 1),
            Self::Kernel(address) => address | 1 << 63,
        }
    }

    /// Modules are numbered from 1.
    pub const fn unpack(word: u64) -> Self {
        match word {
            0 => Self::Cut,
            1 => Self::Omitted,
            _ if word >> 63 == 1 => Self::Kernel(word),
            _ if word & Self::BARE != 0 => Self::Bare(word - Self::BARE),
            _ => Self::InModule {
                module: (word >> Self::ADDRESS_BITS) as u32,
                address: word & ((1 << Self::ADDRESS_BITS) - 1),
            },
        }
    }
}

/// Tells a file from one that has since taken its path, or its inode. All zero for the vDSO.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct FileId {
    pub device: u64,
    pub inode: u64,
    pub size: u64,
    pub modified: u64,
}

impl From<libc::stat> for FileId {
    fn from(status: libc::stat) -> Self {
        let modified = (status.st_mtime as u64).wrapping_mul(1_000_000_000).wrapping_add(status.st_mtime_nsec as u64);
        Self { device: status.st_dev, inode: status.st_ino, size: status.st_size as u64, modified }
    }
}

/// As much of a build id as a record holds.
pub fn short_build_id(id: &[u8]) -> u64 {
    id.first_chunk().map_or(0, |start| u64::from_le_bytes(*start))
}

/// A thread's name and exact totals at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ThreadState {
    /// As the process's own pid namespace numbers it.
    pub tid: u32,
    pub cpu: u64,
    pub switches: u64,
    /// Padded with zeros; all zero if unknown.
    pub name: [u8; 16],
}

/// A process's exact totals.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub user: u64,
    pub system: u64,
    pub peak_memory: u64,
}

impl Usage {
    pub fn cpu(self) -> u64 {
        self.user.saturating_add(self.system)
    }

    pub fn since(self, earlier: Self) -> Self {
        Self {
            user: self.user.saturating_sub(earlier.user),
            system: self.system.saturating_sub(earlier.system),
            ..self
        }
    }

    /// Times add up; the peak is that of the larger process.
    pub fn add(&mut self, other: Self) {
        self.user = self.user.saturating_add(other.user);
        self.system = self.system.saturating_add(other.system);
        self.peak_memory = self.peak_memory.max(other.peak_memory);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Record<'a> {
    /// First in ring 0. `arguments` are each ended by a zero byte. Of `executable`, only device and inode are sent.
    Start {
        time: u64,
        pid: u32,
        parent: u32,
        forked: bool,
        executable: FileId,
        arguments: &'a [u8],
    },
    /// `build_id` is the loaded image's [`short_build_id`], or 0. The executable's `path` is empty.
    Module {
        id: u32,
        file: FileId,
        build_id: u64,
        path: &'a [u8],
    },
    /// The samples that follow in this ring are this thread's.
    ThreadBegin(ThreadState),
    ThreadEnd(ThreadState),
    /// For each thread that an exit or exec is about to end.
    ThreadSeen(ThreadState),
    /// Stands for `count` sampling periods. The stack, innermost first, is `frames` (packed [`Frame`]s)
    /// followed by the outermost `shared` frames of this ring's previous sample.
    Sample {
        time: u64,
        count: u32,
        shared: u32,
        frames: &'a [u64],
    },
    Exit {
        time: u64,
        status: u32,
        usage: Usage,
    },
}

enum Tail<'a> {
    Words(&'a [u64]),
    Bytes(&'a [u8]),
}

const fn pair(low: u32, high: u32) -> u64 {
    low as u64 | (high as u64) << 32
}

impl<'a> Record<'a> {
    #[inline(always)]
    fn with_parts<T>(&self, take: impl FnOnce(u64, &[u64], Tail) -> T) -> T {
        let none = Tail::Words(&[]);
        match *self {
            Self::Start { time, pid, parent, forked, executable, arguments } => take(
                1,
                &[time, pair(pid, parent), forked.into(), executable.device, executable.inode],
                Tail::Bytes(arguments),
            ),
            Self::Module { id, file, build_id, path } => {
                take(2, &[id.into(), build_id, file.device, file.inode, file.size, file.modified], Tail::Bytes(path))
            }
            Self::ThreadBegin(state) => take(3, &state.encode(), none),
            Self::ThreadEnd(state) => take(4, &state.encode(), none),
            Self::ThreadSeen(state) => take(5, &state.encode(), none),
            Self::Sample { time, count, shared, frames } => take(6, &[time, pair(count, shared)], Tail::Words(frames)),
            Self::Exit { time, status, usage } => {
                take(7, &[time, status.into(), usage.user, usage.system, usage.peak_memory], none)
            }
        }
    }

    /// The encoded length.
    pub fn words(&self) -> usize {
        self.with_parts(|_, fixed, tail| match tail {
            Tail::Words(words) => 1 + fixed.len() + words.len(),
            Tail::Bytes(bytes) => 2 + fixed.len() + bytes.len().div_ceil(8),
        })
    }

    pub fn encode(&self, mut put: impl FnMut(u64)) {
        let length = self.words() as u64;
        self.with_parts(|kind, fixed, tail| {
            put(MARK | kind << 32 | length);
            fixed.iter().copied().for_each(&mut put);
            match tail {
                Tail::Words(words) => words.iter().copied().for_each(put),
                Tail::Bytes(bytes) => {
                    put(bytes.len() as u64);
                    let word = |chunk: &[u8]| chunk.iter().rfold(0, |word, byte| word << 8 | u64::from(*byte));
                    bytes.chunks(8).map(word).for_each(put);
                }
            }
        });
    }

    /// The records in `words`. Nothing after the first damaged one can be trusted, so it is the last item.
    pub fn decode_all(mut words: &'a [u64]) -> impl Iterator<Item = Result<Self, Corrupt>> {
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

    fn decode(kind: u64, body: &'a [u64]) -> Option<Self> {
        Some(match (kind, body) {
            (1, &[time, pids, forked, device, inode, ref tail @ ..]) => Self::Start {
                time,
                pid: pids as u32,
                parent: (pids >> 32) as u32,
                forked: forked != 0,
                executable: FileId { device, inode, ..FileId::default() },
                arguments: bytes(tail)?,
            },
            (2, &[id, build_id, device, inode, size, modified, ref tail @ ..]) => Self::Module {
                id: id as u32,
                file: FileId { device, inode, size, modified },
                build_id,
                path: bytes(tail)?,
            },
            (3, _) => Self::ThreadBegin(ThreadState::decode(body)?),
            (4, _) => Self::ThreadEnd(ThreadState::decode(body)?),
            (5, _) => Self::ThreadSeen(ThreadState::decode(body)?),
            (6, &[time, sizes, ref frames @ ..]) => {
                Self::Sample { time, count: sizes as u32, shared: (sizes >> 32) as u32, frames }
            }
            (7, &[time, status, user, system, peak_memory]) => {
                Self::Exit { time, status: status as u32, usage: Usage { user, system, peak_memory } }
            }
            _ => return None,
        })
    }
}

impl ThreadState {
    fn encode(&self) -> [u64; 5] {
        let name = u128::from_le_bytes(self.name);
        [self.tid.into(), self.cpu, self.switches, name as u64, (name >> 64) as u64]
    }

    fn decode(body: &[u64]) -> Option<Self> {
        let &[tid, cpu, switches, low, high] = body else { return None };
        Some(Self { tid: tid as u32, cpu, switches, name: (u128::from(high) << 64 | u128::from(low)).to_le_bytes() })
    }
}

#[allow(unsafe_code)]
fn bytes(tail: &[u64]) -> Option<&[u8]> {
    let (length, words) = tail.split_first()?;
    // SAFETY: any word is eight valid bytes, and both supported architectures are little-endian.
    unsafe { words.align_to::<u8>() }.1.get(..*length as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn examples() -> [Record<'static>; 7] {
        let state = ThreadState { tid: 7, cpu: 8, switches: 9, name: *b"a name of 16 byt" };
        [
            Record::Start {
                time: 1,
                pid: 2,
                parent: 3,
                forked: true,
                executable: FileId { device: 4, inode: 5, ..FileId::default() },
                arguments: b"app\0--flag\0",
            },
            Record::Module {
                id: 4,
                file: FileId { device: 1, inode: 2, size: 3, modified: 4 },
                build_id: 5,
                path: b"/lib/a.so",
            },
            Record::ThreadBegin(state),
            Record::ThreadEnd(state),
            Record::ThreadSeen(state),
            Record::Sample { time: 5, count: 2, shared: 3, frames: &[10, 11, 12] },
            Record::Exit { time: 6, status: 42, usage: Usage { user: 1, system: 2, peak_memory: 3 } },
        ]
    }

    fn encoded() -> Vec<u64> {
        let mut words = Vec::new();
        examples().iter().for_each(|record| record.encode(|word| words.push(word)));
        words
    }

    #[test]
    fn records_decode_to_what_was_encoded() {
        assert!(Record::decode_all(&encoded()).eq(examples().map(Ok)));
    }

    #[test]
    fn frames_unpack_to_what_was_packed() {
        let in_module = Frame::InModule { module: Frame::MAX_MODULE, address: (1 << 40) - 1 };
        for frame in [in_module, Frame::Bare(0), Frame::Kernel(!0 << 31), Frame::Cut, Frame::Omitted] {
            assert_eq!(Frame::unpack(frame.pack()), frame);
        }
    }

    #[test]
    fn fuzzed_words_decode_to_no_more_than_they_hold() {
        let (mut random, clean, mut rejected) = (fastrand::Rng::with_seed(2), encoded(), 0);
        for _ in 0..200_000 {
            let mut words = clean[..random.usize(1..=clean.len())].to_vec();
            for _ in 0..random.usize(1..4) {
                let index = random.usize(..words.len());
                words[index] ^= if random.bool() { 1 << random.u32(..64) } else { random.u64(..) };
            }
            let records: Vec<_> = Record::decode_all(&words).collect();
            assert!(records.iter().flatten().map(Record::words).sum::<usize>() <= words.len());
            rejected += usize::from(records.contains(&Err(Corrupt)));
        }
        assert!(rejected > 100_000);
    }
}
