//! The records in a process's ring and in its threads' rings.

use super::framing::{Framed, Tail, bytes, halves, pair};
use super::{Moment, PythonLine, Tally};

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
    /// For a thread that begins, when it was asked for.
    pub at: Moment,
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
    /// In ring 0.
    Python(PythonLine<'a>),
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
    /// So many periods passed outside the capture windows.
    Hidden {
        count: u32,
    },
    /// What the thread's event counters have added, three words for each; with `is_sampled`, up to the last sample.
    Counted {
        since: u64,
        time: u64,
        is_sampled: bool,
        counts: &'a [u64],
    },
    /// The thread could not open them all.
    Uncounted,
    /// The next so many periods passed in a call that waits.
    Spinning {
        count: u32,
    },
    Exit {
        time: u64,
        status: u32,
        usage: Usage,
    },
}

impl<'a> Framed<'a> for Record<'a> {
    #[inline(always)]
    fn with_parts<T>(&self, take: impl FnOnce(u64, &[u64], Tail) -> T) -> T {
        let none = Tail::NONE;
        match *self {
            Self::Start { time, pid, parent, forked, executable, arguments } => take(
                1,
                &[time, pair(pid, parent), forked.into(), executable.device, executable.inode],
                Tail::Bytes(arguments),
            ),
            Self::Module { id, file, build_id, path } => {
                take(2, &[id.into(), build_id, file.device, file.inode, file.size, file.modified], Tail::Bytes(path))
            }
            Self::Python(it) => take(10, &[it.id, pair(it.line, it.name_bytes)], Tail::Bytes(it.text)),
            Self::ThreadBegin(state) => take(3, &state.encode(), none),
            Self::ThreadEnd(state) => take(4, &state.encode(), none),
            Self::ThreadSeen(state) => take(5, &state.encode(), none),
            Self::Sample { time, count, shared, frames } => {
                take(6, &[time, pair(count, shared)], Tail::Words([frames, &[]]))
            }
            Self::Counted { since, time, is_sampled, counts } => {
                take(30, &[since, time, is_sampled.into()], Tail::Words([counts, &[]]))
            }
            Self::Uncounted => take(31, &[], none),
            Self::Hidden { count } => take(8, &[count.into()], none),
            Self::Spinning { count } => take(20, &[count.into()], none),
            Self::Exit { time, status, usage } => {
                take(7, &[time, status.into(), usage.user, usage.system, usage.peak_memory], none)
            }
        }
    }

    fn loss(&self) -> (Tally, u64) {
        match *self {
            Self::Sample { count, .. } | Self::Hidden { count } => (Tally::LostSamples, count.into()),
            // The next one that finds room holds its counts too.
            Self::Counted { is_sampled: true, .. } => (Tally::LostSamples, 0),
            // It leaves room as a sample does, and its stack is marked instead.
            Self::Python(_) => (Tally::LostSamples, 0),
            _ => (Tally::LostRecords, 1),
        }
    }

    fn decode(kind: u64, body: &'a [u64]) -> Option<Self> {
        Some(match (kind, body) {
            (1, &[time, pids, forked, device, inode, ref tail @ ..]) => Self::Start {
                time,
                pid: halves(pids).0,
                parent: halves(pids).1,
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
                Self::Sample { time, count: halves(sizes).0, shared: halves(sizes).1, frames }
            }
            (7, &[time, status, user, system, peak_memory]) => {
                Self::Exit { time, status: status as u32, usage: Usage { user, system, peak_memory } }
            }
            (30, &[since, time, is_sampled, ref counts @ ..]) if counts.len() <= 3 * super::MAX_EVENTS => {
                Self::Counted { since, time, is_sampled: is_sampled != 0, counts }
            }
            (31, []) => Self::Uncounted,
            (10, &[id, sizes, ref tail @ ..]) => {
                Self::Python(PythonLine { id, line: halves(sizes).0, name_bytes: halves(sizes).1, text: bytes(tail)? })
            }
            (8, &[count]) => Self::Hidden { count: count as u32 },
            (20, &[count]) => Self::Spinning { count: count as u32 },
            _ => return None,
        })
    }
}

impl ThreadState {
    fn encode(&self) -> [u64; 8] {
        let name = u128::from_le_bytes(self.name);
        [
            self.tid.into(),
            self.cpu,
            self.switches,
            name as u64,
            (name >> 64) as u64,
            self.at.time,
            self.at.ticks,
            self.at.captured,
        ]
    }

    fn decode(body: &[u64]) -> Option<Self> {
        let &[tid, cpu, switches, low, high, time, ticks, captured] = body else { return None };
        let name = (u128::from(high) << 64 | u128::from(low)).to_le_bytes();
        Some(Self { tid: tid as u32, cpu, switches, name, at: Moment { time, ticks, captured } })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn examples() -> [Record<'static>; 12] {
        let state = ThreadState {
            tid: 7,
            cpu: 8,
            switches: 9,
            name: *b"a name of 16 byt",
            at: Moment { time: 1, ticks: 2, captured: 3 },
        };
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
            Record::Python(PythonLine { id: 1, line: 2, name_bytes: 4, text: b"mainapp.py" }),
            Record::ThreadBegin(state),
            Record::ThreadEnd(state),
            Record::ThreadSeen(state),
            Record::Hidden { count: 3 },
            Record::Counted { since: 1, time: 2, is_sampled: true, counts: &[3, 4, 5] },
            Record::Uncounted,
            Record::Spinning { count: 4 },
            Record::Sample { time: 5, count: 2, shared: 3, frames: &[10, 11, 12] },
            Record::Exit { time: 6, status: 42, usage: Usage { user: 1, system: 2, peak_memory: 3 } },
        ]
    }

    #[test]
    fn records_decode_to_what_was_encoded_and_survive_fuzzing() {
        crate::wire::framing::check!(Record, examples());
    }
}
