//! A sorted table of function symbols. Names stay in their file: a large library has hundreds of megabytes of
//! them, of which a profile needs a few hundred.

use super::binary::Elf;
use object::read::elf::Sym;
use object::{LittleEndian, Object, ObjectSection, elf};
use std::ffi::CStr;
use std::sync::Arc;

pub type Bytes = Arc<dyn AsRef<[u8]> + Send + Sync>;

#[derive(Default)]
pub(super) struct Symbol {
    pub address: u64,
    /// 0 if unknown.
    pub size: u32,
    /// Where its name starts among the names.
    pub name: u32,
    pub is_local: bool,
    /// An ifunc: its code only picks the function that is called.
    pub is_indirect: bool,
    /// On aarch64, it takes or keeps more registers than others do.
    pub has_own_convention: bool,
}

impl Symbol {
    /// Of several names for one function, the one that users know comes first.
    fn rank<'a>(&self, name: &'a str) -> (bool, bool, usize, usize, &'a str) {
        (self.size == 0, self.is_local, name.bytes().take_while(|byte| *byte == b'_').count(), name.len(), name)
    }

    fn name<'a>(&self, names: Option<&'a [u8]>) -> Option<&'a str> {
        let name = CStr::from_bytes_until_nul(names?.get(self.name as usize..)?).ok()?.to_str().ok()?;
        (!name.is_empty()).then_some(name)
    }
}

#[derive(Default)]
pub struct Table {
    /// Each list of symbols, with the bytes that hold their names and where those start.
    lists: Vec<(Vec<Symbol>, Bytes, usize)>,
}

impl Table {
    pub(super) fn add(&mut self, mut symbols: Vec<Symbol>, bytes: Bytes, names: usize) {
        symbols.sort_unstable_by_key(|symbol| symbol.address);
        self.lists.push((symbols, bytes, names));
    }

    pub(super) fn add_elf(&mut self, bytes: Bytes) -> Option<()> {
        let file = Elf::parse((*bytes).as_ref()).ok()?;
        let table = [file.elf_symbol_table(), file.elf_dynamic_symbol_table()].into_iter().find(|it| !it.is_empty())?;
        let is_code = |index| {
            let section = file.elf_section_table().section(index);
            section.is_ok_and(|section| section.sh_flags.get(LittleEndian).contains(elf::SHF_EXECINSTR))
        };
        let symbols = table.enumerate().filter_map(|(index, symbol)| {
            let section = table.symbol_section(LittleEndian, symbol, index).ok()??;
            // Assembly labels have no type; the local ones only mark code from data.
            let is_label = symbol.st_type() == elf::STT_NOTYPE && !symbol.is_local() && is_code(section);
            (is_label || matches!(symbol.st_type(), elf::STT_FUNC | elf::STT_GNU_IFUNC)).then(|| Symbol {
                address: symbol.st_value(LittleEndian),
                size: symbol.st_size(LittleEndian) as u32,
                name: symbol.st_name(LittleEndian),
                is_local: symbol.is_local(),
                is_indirect: symbol.st_type() == elf::STT_GNU_IFUNC,
                has_own_convention: symbol.st_other().0 & 0x80 != 0,
            })
        });
        let (names, _) = file.section_by_index(table.string_section()).ok()?.file_range()?;
        self.add(symbols.collect(), bytes.clone(), names as usize);
        Some(())
    }

    /// A symbol of unknown size reaches to the next, unless `function_start` shows that another function lies between.
    pub fn find(&self, address: u64, function_start: impl FnOnce() -> Option<u64>) -> Option<&str> {
        const LARGEST_UNSIZED: u64 = 1 << 16;
        /// Aliases, and labels inside a function, stand between an address and its symbol.
        const LOOK_BACK: usize = 32;
        let near = || {
            self.lists.iter().flat_map(|(symbols, bytes, names)| {
                let before = &symbols[..symbols.partition_point(|symbol| symbol.address <= address)];
                before.iter().rev().take(LOOK_BACK).map(move |symbol| (symbol, (**bytes).as_ref().get(*names..)))
            })
        };
        let holding = near().filter(|(symbol, _)| address - symbol.address < symbol.size.into());
        let start = holding.map(|(symbol, _)| symbol.address).max().or_else(|| {
            let (last, _) = near().max_by_key(|(symbol, _)| (symbol.address, symbol.size))?;
            let reaches = last.size == 0 && address - last.address < LARGEST_UNSIZED;
            (reaches && function_start().is_none_or(|start| start <= last.address)).then_some(last.address)
        })?;
        let aliases = near().filter(|(symbol, _)| symbol.address == start);
        aliases.filter_map(|(symbol, names)| Some(symbol.rank(symbol.name(names)?))).min().map(|(.., name)| name)
    }

    /// Every symbol with its name, by address, and the best known of each function's first.
    pub(super) fn all(&self) -> Vec<(&Symbol, &str)> {
        let named = self.lists.iter().flat_map(|(symbols, bytes, names)| {
            symbols.iter().filter_map(|symbol| Some((symbol, symbol.name((**bytes).as_ref().get(*names..))?)))
        });
        let mut all: Vec<_> = named.collect();
        all.sort_by(|(a, one), (b, other)| a.address.cmp(&b.address).then_with(|| a.rank(one).cmp(&b.rank(other))));
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_public_alias_wins_and_gaps_stay_nameless() {
        let symbols = [(100, 10, 0, false), (100, 10, 7, false), (100, 10, 11, true), (200, 0, 13, false)];
        let symbols = symbols.map(|(address, size, name, is_local)| Symbol {
            address,
            size,
            name,
            is_local,
            ..Symbol::default()
        });
        let mut table = Table::default();
        table.add(symbols.into(), Arc::new("..__libc_write\0label\0"), 2);
        let found = [99, 109, 110, 250].map(|address| table.find(address, || None));
        assert_eq!(found, [None, Some("write"), None, Some("label")]);
        assert_eq!(table.find(250, || Some(240)), None);
    }
}
