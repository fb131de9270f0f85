//! Names the place at which one Python frame stands.
//!
//! A code object may be freed and its address given to another, and so may its strings. A place is therefore known
//! by a hash of its function, file and line, whose text is read anew for each stack.

use super::lines::line_at;
use super::{Host, Layout, Memory, Python};
use crate::unwind::{Cache, Rule};
use crate::wire::{Frame, PythonLine};

/// Longer names and paths lose their beginnings.
const MOST_CHARACTERS: u64 = 512;
const LONGEST_TABLE: u64 = 1 << 24;
/// So many bytes of a line table tell it from an earlier one at the same address, for the same function and file.
const TABLE_SAMPLE: u64 = 64;

fn mix(hash: u64, word: u64) -> u64 {
    let product = u128::from(hash ^ word ^ 0x2545_f491_4f6c_dd1d) * 0x9e37_79b9_7f4a_7c15;
    product as u64 ^ (product >> 64) as u64
}

/// The characters of a string, or the contents of a `bytes`.
#[derive(Clone, Copy, Default)]
struct Text {
    start: u64,
    bytes: u64,
    width: u64,
}

impl Text {
    fn string(host: &mut impl Memory, layout: &Layout, object: u64) -> Option<Self> {
        let [ascii, other, kind_bit] = layout.text;
        let length = host.member(object, layout.header + Layout::LENGTH).filter(|length| *length < LONGEST_TABLE)?;
        let state = host.member(object, layout.header + Layout::TEXT_STATE)? >> kind_bit;
        let (width, is_compact, is_ascii) = (state & 7, state & 8 != 0, state & 16 != 0);
        width.is_power_of_two().then_some(())?;
        // An instance of a subclass points to its characters.
        let start = match is_compact {
            true => object.wrapping_add(if is_ascii { ascii } else { other }),
            false => host.member(object, other)?,
        };
        let skipped = length.saturating_sub(MOST_CHARACTERS).next_multiple_of(8);
        Some(Self { start: start.wrapping_add(skipped * width), bytes: (length - skipped) * width, width })
    }

    fn hash(self, host: &mut impl Memory, seed: u64) -> Option<u64> {
        (0..self.bytes).step_by(8).try_fold(mix(seed, self.width), |hash, at| {
            Some(mix(hash, host.member(self.start, at)? << (8 * (at + 8).saturating_sub(self.bytes))))
        })
    }

    fn units(self, host: &mut impl Memory) -> impl Iterator<Item = u32> {
        let at = (0..self.bytes).step_by(self.width.max(1) as usize);
        at.map_while(move |at| host.small(self.start.wrapping_add(at), self.width).map(|unit| unit as u32))
    }

    /// Writes as much as fits, and returns the rest of the buffer.
    fn encode<'a>(self, host: &mut impl Memory, buffer: &'a mut [u8]) -> Option<(&'a [u8], &'a mut [u8])> {
        let (mut length, room) = (0, buffer.len().min(2 * MOST_CHARACTERS as usize));
        for unit in self.units(host) {
            let character = char::from_u32(unit).unwrap_or(char::REPLACEMENT_CHARACTER);
            let Some(place) = buffer.get_mut(length..room).filter(|place| place.len() >= character.len_utf8()) else {
                break;
            };
            length += character.encode_utf8(place).len();
        }
        buffer.split_at_mut_checked(length).map(|(text, rest)| (&*text, rest))
    }
}

/// What one code object says of all its frames.
#[derive(Clone, Copy, Default)]
pub(super) struct Code {
    pub(super) address: u64,
    name: Text,
    file: Text,
    table: Text,
    first_line: u32,
    /// Of the name and the file.
    function: u64,
    /// Of those, and of the lines.
    whole: u64,
}

/// Reads what a live code object owns, and so keeps mapped.
struct Owned<'a, H>(&'a mut H);

impl<H: Host> Memory for Owned<'_, H> {
    #[inline(always)]
    fn word(&mut self, address: u64) -> Option<u64> {
        self.0.owned_word(address)
    }
}

impl Code {
    fn read<const SETS: usize>(
        host: &mut impl Host,
        python: &Python,
        cache: &Cache<SETS>,
        address: u64,
    ) -> Option<Self> {
        const POOL_BYTES: u64 = 1 << 14;
        let layout = python.interpreter.layout;
        let (count, kind) = (host.member(address, 0)?, host.member(address, layout.header + Layout::TYPE)?);
        // An object that is being freed keeps its type for a while.
        (layout.header > 0 || count != 0).then_some(())?;
        // A program that embeds the interpreter may have its own copy of the type, by a copy relocation.
        if kind != python.bias.wrapping_add(python.interpreter.code_type) {
            let name = host.member(kind, layout.header + Layout::TYPE_NAME)?;
            Text { start: name, bytes: 5, width: 1 }.units(host).eq(b"code\0".map(u32::from)).then_some(())?;
        }
        let [name, file, table, first_line] = layout.code;
        let parts = [host.member(address, name)?, host.member(address, file)?, host.member(address, table)?];
        let first_line = host.small(address.wrapping_add(first_line), 4)? as u32;

        // In a freed object, the count of references has given way to a pointer, mostly into the same pool.
        let is_live = layout.header == 0 && count >> 32 == 0 && count ^ address >= POOL_BYTES;
        let (key, epoch) = (parts.into_iter().fold(address, mix), host.epoch());
        // Checking pages is most of the cost, so parts that have made sense before are read without.
        if is_live && cache.get(key, epoch).is_some() {
            return Self::from_parts(&mut Owned(host), layout, address, parts, first_line);
        }
        let code = Self::from_parts(host, layout, address, parts, first_line)?;
        is_live.then(|| cache.put(key, epoch, Frame::PYTHON_UNREAD.pack(), Rule::Unknown));
        Some(code)
    }

    fn from_parts(
        host: &mut impl Memory,
        layout: &Layout,
        address: u64,
        [name, file, table]: [u64; 3],
        first_line: u32,
    ) -> Option<Self> {
        let bytes = host.member(table, layout.header + Layout::LENGTH).filter(|bytes| *bytes < LONGEST_TABLE)?;
        let (name, file) = (Text::string(host, layout, name)?, Text::string(host, layout, file)?);
        let table = Text { start: table.wrapping_add(layout.header + Layout::BYTES), bytes, width: 1 };
        let function = name.hash(host, name.bytes).and_then(|hash| file.hash(host, hash))?;
        let seed = mix(mix(function, table.start), bytes << 32 | u64::from(first_line));
        let whole = Text { bytes: bytes.min(TABLE_SAMPLE), ..table }.hash(host, seed)?;
        Some(Self { address, name, file, table, first_line, function, whole })
    }

    /// Becomes the code of a frame, and tells how many bytes into the instructions that stands. `Some(None)` is for
    /// a frame that Python itself hides, as it is still being set up.
    pub(super) fn locate<const SETS: usize>(
        &mut self,
        host: &mut impl Host,
        python: &Python,
        cache: &Cache<SETS>,
        frame: u64,
    ) -> Option<Option<u64>> {
        let layout = python.interpreter.layout;
        let [_, code, ..] = layout.frame;
        // From 3.14 on, the low bits say whether the reference is counted.
        let address = host.member(frame, code).filter(|address| *address > 3)? & !3;
        // In a recursion it is the last frame's.
        if address != self.address {
            *self = Self::read(host, python, cache, address)?;
        }
        self.offset(host, layout, frame)
    }

    /// The packed frame for a place in this code. `None` if its name could not be passed on.
    pub(super) fn name<const SETS: usize>(
        &self,
        host: &mut impl Host,
        layout: &Layout,
        cache: &Cache<SETS>,
        offset: u64,
    ) -> Option<u64> {
        let (key, epoch) = (mix(self.whole, offset), host.epoch());
        if let Some((packed, _)) = cache.get(key, epoch) {
            return Some(packed);
        }
        let line = line_at(layout.minor, self.table.units(host).map(|byte| byte as u8), self.first_line, offset);
        let id = (mix(self.function, line.into()) % Frame::MAX_PYTHON).wrapping_add(1);
        let packed = Frame::Python(id).pack();
        if cache.get(packed, epoch).is_none() {
            self.tell(host, id, line)?;
            cache.put(packed, epoch, packed, Rule::Unknown);
        }
        cache.put(key, epoch, packed, Rule::Unknown);
        Some(packed)
    }

    fn offset(&self, host: &mut impl Host, layout: &Layout, frame: u64) -> Option<Option<u64>> {
        let [_, _, instruction, owner] = layout.frame.map(|offset| frame.wrapping_add(offset));
        if layout.minor < 11 {
            let index = (host.small(instruction, 4)? as i32).max(0) as u64;
            return Some(Some(if layout.minor == 9 { index } else { 2 * index }));
        }
        let [set_up, mut start] = layout.bytecode.map(|offset| self.address.wrapping_add(offset));
        if let Some([copies, index]) = layout.copies
            && let index @ 1.. = host.small(frame.wrapping_add(index), 4)?
        {
            let copies = host.member(self.address, copies)?;
            start = host.member(copies, 8 + 8 * index)?;
        }
        let offset = host.member(instruction, 0)?.wrapping_sub(start) as i64;
        let length = host.member(self.address, layout.header + Layout::LENGTH)? as i64;
        (-1..=length).contains(&(offset >> 1)).then_some(())?;
        let has_begun = offset >= 2 * host.small(set_up, 4)? as i64 || host.small(owner, 1)? == Layout::GENERATOR_OWNER;
        Some(has_begun.then_some(offset.max(0) as u64))
    }

    #[inline(never)]
    fn tell(&self, host: &mut impl Host, id: u64, line: u32) -> Option<()> {
        let mut buffer = [0; 4 * MOST_CHARACTERS as usize];
        let (name, rest) = self.name.encode(host, &mut buffer)?;
        let (name, file) = (name.len(), self.file.encode(host, rest)?.0.len());
        host.tell(PythonLine { id, line, name_bytes: name as u32, text: buffer.get(..name + file)? }).then_some(())
    }
}
