//! The one model of GPU work, to which each vendor's adapter reduces its own: the words of a [`super::Entry::Report`].

use super::Name;
use super::framing::{bytes, halves, pair, put_bytes};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Api {
    Cuda,
    Hip,
    OpenCl,
}

/// A device as one API of one process numbers it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Handle {
    pub api: Api,
    pub index: u32,
}

/// Stands for a text that the process has sent, or is about to.
pub type Key = u64;

/// What a runtime knows of a device, by which it is found among those of the machine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Identity {
    pub name: Key,
    /// The domain above 16 bits, and then bus, device and function in 8, 5 and 3.
    pub pci: Option<u64>,
    /// Read as a big-endian number.
    pub uuid: Option<u128>,
    pub kfd_node: Option<u64>,
    /// OpenCL may run kernels on the processor.
    pub is_cpu: bool,
}

/// Where one end of a copy lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    Unknown,
    /// Pinned or not.
    Host,
    Pageable,
    Pinned,
    Device,
    Managed,
    /// Another device.
    Peer,
    /// Where a buffer has been mapped, for which a device that shares the host's memory moves nothing.
    Mapped,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Work {
    /// `grid` counts blocks. A size that is unknown is 0.
    Kernel {
        name: Key,
        grid: [u32; 3],
        block: [u32; 3],
        registers: u32,
        shared_memory: u32,
    },
    Copy {
        from: Place,
        to: Place,
        bytes: u64,
    },
    Fill {
        bytes: u64,
    },
}

/// Work that a device has done. Times are nanoseconds on the monotonic clock, as well as the adapter can tell them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operation {
    /// The id of its [`Launch`].
    pub launch: u64,
    pub device: Handle,
    pub stream: u32,
    pub start: u64,
    pub end: u64,
    pub work: Work,
}

/// A call that has given a device work. It ends at its report's time, and is only sent while the gate is open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Launch {
    /// Unique among the open launches of the process, whichever API they are of.
    pub id: u64,
    pub call: Name,
    /// The thread's innermost region, or 0.
    pub region: Name,
    /// In ticks.
    pub start: u64,
    /// Changes when a capture window closes and another opens.
    pub window: u64,
    /// How many launches its stack stands for; 0 if it has none.
    pub weight: u32,
    /// It may give more than one operation, as a graph does.
    pub is_several: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Record<'a> {
    Text(Key, &'a [u8]),
    Device(Handle, Identity),
    Launch(Launch),
    Operation(Operation),
    /// So many more bytes of a device's memory are allocated, at a time like an operation's, or 0 outside a window.
    Memory {
        device: Handle,
        time: u64,
        change: i64,
    },
    /// The process's work is not traced, or no longer, for this reason.
    Untraced(&'a [u8]),
    /// Operations that the vendor's library has lost, or that had not finished when the process ended.
    Dropped(u64),
}

impl Handle {
    fn pack(self) -> u32 {
        (self.api as u32) << 24 | self.index & 0xff_ffff
    }

    fn unpack(word: u32) -> Option<Self> {
        Some(Self { api: *[Api::Cuda, Api::Hip, Api::OpenCl].get(word as usize >> 24)?, index: word & 0xff_ffff })
    }
}

impl Place {
    fn unpack(word: u32) -> Option<Self> {
        [Self::Unknown, Self::Host, Self::Pageable, Self::Pinned, Self::Device, Self::Managed, Self::Peer, Self::Mapped]
            .get(word as usize)
            .copied()
    }
}

impl<'a> Record<'a> {
    /// A longer text is cut.
    pub const MAX_TEXT_BYTES: usize = 8000;

    #[inline(always)]
    pub fn encode(&self, mut put: impl FnMut(u64)) {
        let mut all = |words: &[u64]| words.iter().copied().for_each(&mut put);
        match *self {
            Self::Text(key, _) => all(&[1, key]),
            Self::Device(handle, Identity { name, pci, uuid, kfd_node, is_cpu }) => {
                let ([pci, node], uuid) = ([pci, kfd_node].map(|it| it.unwrap_or(u64::MAX)), uuid.unwrap_or(0));
                all(&[pair(2, handle.pack()), name, pci, (uuid >> 64) as u64, uuid as u64, node, is_cpu.into()]);
            }
            Self::Launch(Launch { id, call, region, start, window, weight, is_several }) => {
                all(&[pair(3, weight << 1 | u32::from(is_several)), id, pair(call.0, region.0), start, window]);
            }
            Self::Operation(Operation { launch, device, stream, start, end, work }) => {
                all(&[pair(4, device.pack()), launch, stream.into(), start, end]);
                match work {
                    Work::Kernel { name, grid: [x, y, z], block: [u, v, w], registers, shared_memory } => {
                        all(&[name, pair(x, y), pair(z, u), pair(v, w), pair(registers, shared_memory)]);
                    }
                    Work::Copy { from, to, bytes } => all(&[pair(from as u32, to as u32), bytes]),
                    Work::Fill { bytes } => all(&[bytes]),
                }
            }
            Self::Memory { device, time, change } => all(&[pair(5, device.pack()), time, change as u64]),
            Self::Untraced(_) => all(&[6]),
            Self::Dropped(count) => all(&[7, count]),
        }
        if let Self::Text(_, text) | Self::Untraced(text) = *self {
            put_bytes(text.get(..Self::MAX_TEXT_BYTES).unwrap_or(text), put);
        }
    }

    pub fn decode(words: &'a [u64]) -> Option<Self> {
        let (&first, rest) = words.split_first()?;
        let ((kind, upper), known) = (halves(first), |word| Some(word).filter(|word| *word != u64::MAX));
        Some(match (kind, rest) {
            (1, &[key, ref text @ ..]) => Self::Text(key, bytes(text)?),
            (2, &[name, pci, high, low, node, is_cpu]) => {
                let uuid = Some(u128::from(high) << 64 | u128::from(low)).filter(|uuid| *uuid != 0);
                let identity = Identity { name, pci: known(pci), uuid, kfd_node: known(node), is_cpu: is_cpu != 0 };
                Self::Device(Handle::unpack(upper)?, identity)
            }
            (3, &[id, names, start, window]) => {
                let (call, region) = (Name(halves(names).0), Name(halves(names).1));
                Self::Launch(Launch { id, call, region, start, window, weight: upper >> 1, is_several: upper & 1 == 1 })
            }
            (4, &[launch, stream, start, end, ref work @ ..]) if start <= end => {
                let work = match *work {
                    [name, xy, zu, vw, sizes] => {
                        let [(x, y), (z, u), (v, w), (registers, shared_memory)] = [xy, zu, vw, sizes].map(halves);
                        Work::Kernel { name, grid: [x, y, z], block: [u, v, w], registers, shared_memory }
                    }
                    [places, bytes] => Work::Copy {
                        from: Place::unpack(halves(places).0)?,
                        to: Place::unpack(halves(places).1)?,
                        bytes,
                    },
                    [bytes] => Work::Fill { bytes },
                    _ => return None,
                };
                Self::Operation(Operation {
                    launch,
                    device: Handle::unpack(upper)?,
                    stream: stream as u32,
                    start,
                    end,
                    work,
                })
            }
            (5, &[time, change]) => Self::Memory { device: Handle::unpack(upper)?, time, change: change as i64 },
            (6, text) => Self::Untraced(bytes(text)?),
            (7, &[count]) => Self::Dropped(count),
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_decode_to_what_was_encoded_and_survive_fuzzing() {
        let device = Handle { api: Api::OpenCl, index: 3 };
        let operation = |work| Record::Operation(Operation { launch: 1, device, stream: 2, start: 3, end: 4, work });
        let launch = Launch { id: 1, call: Name(2), region: Name(3), start: 4, window: 5, weight: 6, is_several: true };
        let mut random = fastrand::Rng::with_seed(5);
        for record in [
            Record::Text(7, b"_Z6kernelv"),
            Record::Device(
                device,
                Identity { name: 1, pci: Some(0), uuid: Some(1 << 100 | 2), kfd_node: None, is_cpu: true },
            ),
            Record::Launch(launch),
            operation(Work::Kernel { name: 1, grid: [2, 3, 4], block: [5, 6, 7], registers: 8, shared_memory: 9 }),
            operation(Work::Copy { from: Place::Pageable, to: Place::Peer, bytes: 5 }),
            operation(Work::Fill { bytes: 6 }),
            Record::Memory { device, time: 1, change: -2 },
            Record::Untraced(b"why"),
            Record::Dropped(2),
        ] {
            let mut words = Vec::new();
            record.encode(|word| words.push(word));
            assert_eq!(Record::decode(&words), Some(record));
            for _ in 0..10_000 {
                let index = random.usize(..words.len());
                words[index] = random.u64(..) >> random.u32(..64);
                let mut length = 0;
                Record::decode(&words).inspect(|record| record.encode(|_| length += 1));
                assert!(length <= words.len());
            }
        }
    }
}
