//! Lets the Python walk look for an interpreter in a file.

use super::Binary;
use crate::unwind::python::Image;
use object::LittleEndian;
use std::ops::Range;

impl Image for Binary {
    fn symbol(&self, name: &str) -> Option<u64> {
        let (elf, name) = (self.elf()?, name.as_bytes());
        let (table, _) = elf.elf_section_table().gnu_hash(LittleEndian, elf.data()).ok()??;
        let (symbols, hash) = (elf.elf_dynamic_symbol_table(), object::elf::gnu_hash(name));
        let (_, symbol) = table.find(LittleEndian, name, hash, None, symbols, &Default::default())?;
        (!object::read::elf::Sym::is_undefined(symbol, LittleEndian)).then(|| symbol.st_value.get(LittleEndian))
    }

    fn word(&self, address: u64) -> Option<u64> {
        self.word_at(address)
    }

    fn function(&self, address: u64) -> Option<Range<u64>> {
        self.unwind_entry(address)?.function()
    }
}
