//! Goes once through all of a binary's code and data, for what leads into the first bytes of the chosen functions.
//!
//! Whatever looks like such an address is taken for one: a mistake only costs a function that could have been patched.

use super::{Function, Machine, asks_for_caller};
use crate::symbols::binary::Elf;
use object::{Architecture, Object, ObjectKind, ObjectSection, ObjectSegment, ObjectSymbol, ObjectSymbolTable};
use object::{RelocationTarget, SectionKind};
use rustc_hash::FxHashSet;
use std::collections::BTreeSet;
use std::ops::Range;

/// No patch reaches further into a function.
const NEAR: u64 = 16;

pub enum Reference {
    Jump(u64),
    /// A call's target, or an address that is worked out from the program counter.
    Address(u64),
    /// A number, which can be an address only in a program with a fixed place.
    Constant(u64),
    /// The code at `from` jumps to the address that lies at `slot`.
    Through {
        from: u64,
        slot: u64,
    },
}

#[derive(Default)]
pub struct References {
    /// The starts of the chosen functions.
    starts: Vec<u64>,
    /// Addresses just after one of those, to which something leads.
    entered: BTreeSet<u64>,
    /// Functions that jump back to their own start, where a patch would count each round as a call.
    looping: FxHashSet<u64>,
    /// Functions that may end in a jump to `dlopen` or its likes.
    asking: FxHashSet<u64>,
}

/// The file addresses that a displaced instruction may refer to by their distance.
pub fn reach(elf: &Elf) -> Range<u64> {
    let is_reached =
        |segment: &_| elf.architecture() == Architecture::X86_64 || ObjectSegment::permissions(segment).executable();
    let extents = elf.segments().filter(is_reached).map(|it| it.address()..it.address().saturating_add(it.size()));
    extents.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default()
}

impl References {
    /// `symbols` are the starts of all functions, in order.
    pub fn of(elf: &Elf, machine: &dyn Machine, symbols: &[u64], chosen: &[Function]) -> Self {
        let mut found =
            Self { starts: chosen.iter().map(|function| function.extent.start).collect(), ..Self::default() };
        symbols.iter().for_each(|start| found.note(*start));
        // In a stripped binary, nameless functions follow the end of one that has a name.
        let mut bounds: Vec<_> = symbols.iter().copied().chain(chosen.iter().map(|it| it.extent.end)).collect();
        bounds.sort_unstable();
        let slots = found.read_relocations(elf);
        let is_fixed = elf.kind() == ObjectKind::Executable;
        let (mut tail_calls, mut tables) = (Vec::new(), FxHashSet::default());
        let sections = || elf.sections().filter_map(|it| Some((it.kind(), it.address(), it.data().ok()?)));
        let code: Vec<_> = sections().filter(|(kind, ..)| *kind == SectionKind::Text).collect();
        for &(_, start, bytes) in &code {
            // A symbol puts the decoder back in step, should data have misled it.
            let end = start.saturating_add(bytes.len() as u64);
            let inner = bounds[bounds.partition_point(|at| *at <= start)..].iter().take_while(|at| **at < end);
            for piece in [&start].into_iter().chain(inner.clone()).zip(inner.chain([&end])).map(|(a, b)| *a..*b) {
                let bytes = &bytes[(piece.start - start) as usize..(piece.end - start) as usize];
                machine.scan(piece.start, bytes, &mut |reference| match reference {
                    Reference::Jump(to) if to == piece.start => _ = found.looping.insert(to),
                    Reference::Jump(to) => {
                        found.note(to);
                        tail_calls.extend((!piece.contains(&to)).then_some((piece.start, to)));
                    }
                    Reference::Address(to) => {
                        found.note(to);
                        tables.insert(to);
                    }
                    Reference::Constant(to) if is_fixed => found.note(to),
                    Reference::Through { from, slot } if slots.contains(&slot) => {
                        // A PLT entry may open with an instruction that marks it as a target.
                        let function = symbols.binary_search(&piece.start).map(|_| piece.start);
                        found.asking.extend([from, from.wrapping_sub(4)].into_iter().chain(function));
                    }
                    _ => {}
                });
            }
        }
        let mut tables: Vec<_> = tables.into_iter().collect();
        tables.sort_unstable();
        let is_code = |at: u64| code.iter().any(|(_, start, bytes)| at.wrapping_sub(*start) < bytes.len() as u64);
        for (kind, start, bytes) in sections() {
            if kind == SectionKind::ReadOnlyData {
                found.read_jump_tables(start, bytes, &tables, is_code);
            }
            if kind == SectionKind::Data || kind == SectionKind::ReadOnlyData && is_fixed {
                let aligned = bytes.get(start.wrapping_neg() as usize % 8..).unwrap_or_default();
                aligned.as_chunks().0.iter().for_each(|word| found.note(u64::from_le_bytes(*word)));
            }
        }
        found.follow(tail_calls);
        found
    }

    /// Returns the slots of the functions that ask for their caller.
    fn read_relocations(&mut self, elf: &Elf) -> FxHashSet<u64> {
        let asks = |index| Some(asks_for_caller(elf.dynamic_symbol_table()?.symbol_by_index(index).ok()?.name().ok()?));
        let mut slots = FxHashSet::default();
        for (slot, relocation) in elf.dynamic_relocations().into_iter().flatten() {
            match relocation.target() {
                RelocationTarget::Symbol(index) => slots.extend((asks(index) == Some(true)).then_some(slot)),
                _ => self.note(relocation.addend() as u64),
            }
        }
        slots
    }

    /// A `switch` takes the address of a table of distances from that table. It ends where the next thing begins.
    fn read_jump_tables(&mut self, start: u64, bytes: &[u8], tables: &[u64], is_code: impl Fn(u64) -> bool) {
        let tables = &tables[tables.partition_point(|at| *at < start)..];
        for (table, next) in tables.iter().zip(tables.iter().skip(1).chain([&u64::MAX])) {
            let Some(rest) = bytes.get((table - start) as usize..) else { break };
            let entries = rest.as_chunks().0.iter().take(((next - table) / 4) as usize);
            let targets = entries.map(|entry| table.wrapping_add_signed(i32::from_le_bytes(*entry).into()));
            targets.take_while(|target| is_code(*target)).for_each(|target| self.note(target));
        }
    }

    /// A function that ends in a jump hands on its own return address.
    fn follow(&mut self, mut tail_calls: Vec<(u64, u64)>) {
        tail_calls.sort_unstable_by_key(|(_, to)| *to);
        let mut waiting: Vec<_> = self.asking.iter().copied().collect();
        while let Some(target) = waiting.pop() {
            let calls = tail_calls[tail_calls.partition_point(|(_, to)| *to < target)..].iter();
            let callers = calls.take_while(|(_, to)| *to == target).map(|(from, _)| *from);
            waiting.extend(callers.filter(|from| self.asking.insert(*from)));
        }
    }

    fn note(&mut self, address: u64) {
        let before = self.starts[..self.starts.partition_point(|start| *start < address)].last();
        if before.is_some_and(|start| address - start < NEAR) {
            self.entered.insert(address);
        }
    }

    /// Whether anything but a call leads to these first bytes of a function.
    pub fn enters(&self, bytes: Range<u64>) -> bool {
        self.looping.contains(&bytes.start) || self.entered.range(bytes.start + 1..bytes.end).next().is_some()
    }

    pub fn sees_caller(&self, function: u64) -> bool {
        self.asking.contains(&function)
    }
}
