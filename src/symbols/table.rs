//! A sorted table of function symbols.

use super::binary::Elf;
use object::{Object, ObjectSection, ObjectSymbol, SectionKind, SymbolKind};

struct Symbol {
    address: u64,
    size: u32,
    /// Where its name starts in `names`, which ends each with a zero byte.
    name: u32,
    /// Among aliases, the lowest wins.
    rank: u32,
}

#[derive(Default)]
pub struct Table {
    symbols: Vec<Symbol>,
    names: String,
}

impl Table {
    /// A size of 0 means unknown. Call [`Table::sort`] after the last.
    pub(super) fn add(&mut self, address: u64, size: u64, name: &str, is_local: bool) {
        let underscores = name.bytes().take_while(|byte| *byte == b'_').count() as u32;
        let rank = u32::from(size == 0) << 30
            | u32::from(is_local) << 29
            | underscores.min(7) << 24
            | name.len().min(0xffff) as u32;
        self.symbols.push(Symbol { address, size: size as u32, name: self.names.len() as u32, rank });
        self.names.extend([name, "\0"]);
    }

    pub(super) fn add_all(&mut self, elf: &Elf) {
        // A debug file keeps its sections' flags, though not their contents.
        let holds_code = |section: object::read::elf::ElfSection64<_>| {
            section.kind() == SectionKind::Text || section.name().is_ok_and(|name| name.starts_with(".text"))
        };
        for symbol in elf.symbols().chain(elf.dynamic_symbols()) {
            let Some((section, name)) = symbol.section_index().zip(symbol.name().ok()) else { continue };
            // Assembly labels have no type; those that start with `$` only mark code from data.
            let is_label =
                || symbol.is_global() && !name.starts_with('$') && elf.section_by_index(section).is_ok_and(holds_code);
            if !name.is_empty()
                && (symbol.kind() == SymbolKind::Text || symbol.kind() == SymbolKind::Unknown && is_label())
            {
                self.add(symbol.address(), symbol.size(), name, symbol.is_local());
            }
        }
    }

    pub(super) fn sort(&mut self) {
        self.symbols.sort_unstable_by_key(|symbol| (symbol.address, symbol.rank));
        self.symbols.dedup_by_key(|symbol| symbol.address);
        self.symbols.shrink_to_fit();
    }

    /// A symbol of unknown size reaches to the next, unless `function_start` shows that another function lies between.
    pub fn find(&self, address: u64, function_start: impl FnOnce() -> Option<u64>) -> Option<&str> {
        const LARGEST_UNSIZED: u64 = 1 << 16;
        let before = &self.symbols[..self.symbols.partition_point(|symbol| symbol.address <= address)];
        let holding = before.iter().rev().take(4).find(|symbol| address - symbol.address < symbol.size.into());
        let symbol = holding.or_else(|| {
            let last = before.last().filter(|last| last.size == 0 && address - last.address < LARGEST_UNSIZED)?;
            function_start().is_none_or(|start| start <= last.address).then_some(last)
        })?;
        self.names[symbol.name as usize..].split('\0').next()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_public_alias_wins_and_gaps_stay_nameless() {
        let mut table = Table::default();
        for (address, size, name, local) in [
            (100, 10, "__libc_write", false),
            (100, 10, "write", false),
            (100, 10, "w", true),
            (200, 0, "label", false),
        ] {
            table.add(address, size, name, local);
        }
        table.sort();
        let found = [99, 109, 110, 250].map(|address| table.find(address, || None));
        assert_eq!(found, [None, Some("write"), None, Some("label")]);
        assert_eq!(table.find(250, || Some(240)), None);
    }
}
