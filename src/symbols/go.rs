//! Go's own function table (1.18 and later), which has names, lines and frame sizes even in a stripped binary.

use super::binary::Elf;
use crate::sys::elf::field;
use crate::unwind::Rule;
use object::{Object, ObjectSection, ObjectSymbol};
use std::ffi::CStr;

const GO_1_18: u32 = 0xffff_fff0;
const GO_1_20: u32 = 0xffff_fff1;

/// Offsets are from the start of the binary's file.
pub struct GoTable {
    text: u64,
    count: usize,
    quantum: u64,
    flags_at: usize,
    names: usize,
    units: usize,
    files: usize,
    programs: usize,
    functions: usize,
}

pub struct GoFunction<'a> {
    table: &'a GoTable,
    file: &'a [u8],
    entry: u64,
    at: usize,
}

fn number(file: &[u8], at: usize) -> Option<u32> {
    field(file, at).map(u32::from_le_bytes)
}

fn string(file: &[u8], at: usize) -> Option<&str> {
    CStr::from_bytes_until_nul(file.get(at..)?).ok()?.to_str().ok()
}

impl GoTable {
    pub fn find(elf: &Elf) -> Option<Self> {
        elf.section_by_name(".go.buildinfo")?;
        // A C linker merges the table into other data, where only its header tells it.
        let sections = [".gopclntab", ".data.rel.ro.gopclntab", ".data.rel.ro"];
        let section = sections.into_iter().find_map(|name| elf.section_by_name(name))?;
        let is_header = |word: &[u8; 8]| matches!(word, [0xf0 | 0xf1, 0xff, 0xff, 0xff, 0, 0, 1 | 4, 8]);
        let skip = 8 * section.data().ok()?.as_chunks().0.iter().position(is_header)?;
        let (header, start) = (&section.data().ok()?[skip..], section.file_range()?.0 + skip as u64);
        let flags_at = match number(header, 0)? {
            GO_1_18 => 37,
            GO_1_20 => 41,
            _ => return None,
        };
        let word = |index: usize| field(header, 8 + 8 * index).map(u64::from_le_bytes);
        let part =
            |index| word(index).filter(|offset| *offset <= header.len() as u64).map(|offset| (start + offset) as usize);
        // The header's own copy of this address is left to a relocation in some builds, and is gone in the newest.
        let relocated = || {
            let (_, relocation) =
                elf.dynamic_relocations()?.find(|(at, _)| *at == section.address() + skip as u64 + 24)?;
            Some(relocation.addend() as u64)
        };
        let text = word(2)
            .filter(|text| *text != 0)
            .or_else(relocated)
            .or_else(|| elf.symbol_by_name("runtime.text").map(|it| it.address()));
        let linked_by_go = || elf.section_by_name(".text").filter(|_| elf.section_by_name(".init").is_none());
        Some(Self {
            text: text.or_else(|| Some(linked_by_go()?.address()))?,
            count: word(0)? as usize,
            quantum: (*header.get(6)?).into(),
            flags_at,
            names: part(3)?,
            units: part(4)?,
            files: part(5)?,
            programs: part(6)?,
            functions: part(7)?,
        })
    }

    pub fn function<'a>(&'a self, file: &'a [u8], address: u64) -> Option<GoFunction<'a>> {
        // Pairs of entry and record offset; one more entry marks the end of the last function.
        let (pairs, _) =
            file.get(self.functions..)?.get(..self.count.checked_add(1)?.checked_mul(8)?)?.as_chunks::<8>();
        let offset = u32::try_from(address.checked_sub(self.text)?).ok()?;
        let after = pairs.partition_point(|pair| number(pair, 0) <= Some(offset));
        let pair = pairs[..self.count].get(after.checked_sub(1)?)?;
        let entry = self.text + u64::from(number(pair, 0)?);
        Some(GoFunction { table: self, file, entry, at: self.functions + number(pair, 4)? as usize })
    }
}

impl GoFunction<'_> {
    pub fn name(&self) -> &str {
        number(self.file, self.at + 4)
            .and_then(|name| string(self.file, self.table.names + name as usize))
            .unwrap_or("?")
    }

    /// Runs the function's program at `offset` in its record: pairs of a change in value and a length of code.
    fn value(&self, offset: usize, address: u64) -> Option<u32> {
        let start = number(self.file, self.at + offset).filter(|start| *start != 0)?;
        let mut program = self.file.get(self.table.programs + start as usize..)?;
        let mut next = || prost::encoding::decode_varint(&mut program).ok().map(|number| number as u32);
        let (mut value, mut end) = (u32::MAX, self.entry);
        while end <= address {
            let change = next().filter(|change| *change != 0 || end == self.entry)?;
            value = value.wrapping_add(change >> 1 ^ (change & 1).wrapping_neg());
            end += u64::from(next().filter(|length| *length > 0)?) * self.table.quantum.max(1);
        }
        Some(value)
    }

    pub fn source(&self, address: u64) -> Option<(String, u32)> {
        let index = number(self.file, self.at + 32)? as usize + self.value(20, address)? as usize;
        let name = number(self.file, self.table.units + 4 * index)?;
        Some((string(self.file, self.table.files + name as usize)?.to_owned(), self.value(24, address)?))
    }

    pub fn rule(&self, address: u64) -> Rule {
        const TOP_FRAME: u8 = 1;
        const WRITES_SP: u8 = 2;
        let flags = self.file.get(self.at + self.table.flags_at).copied().unwrap_or(0);
        let size = self.value(16, address).filter(|size| *size < 1 << 28);
        match size {
            _ if flags & TOP_FRAME != 0 => Rule::Outermost,
            // Such a function has moved to the scheduler's stack, of which it is the first frame.
            _ if flags & WRITES_SP != 0 => Rule::Outermost,
            None => Rule::Unknown,
            Some(size) if cfg!(target_arch = "x86_64") => Rule::Simple {
                from_fp: false,
                frame_size: size + 8,
                return_at: -8,
                fp_at: if size == 0 { 0 } else { -16 },
            },
            // The link register is saved at the bottom of the frame.
            Some(size) => i16::try_from(size).map_or(Rule::Unknown, |low| Rule::Simple {
                from_fp: false,
                frame_size: size,
                return_at: -low,
                fp_at: 0,
            }),
        }
    }
}
