//! What the tools for OpenMP and Kokkos share.

use crate::preload::journal::{self, Pen};
use crate::preload::lookup::Object;
use crate::preload::objects::symbol_tables;
use crate::wire::{Kind, Name, Notice, Source};
use core::ffi::CStr;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// Tells the user, once, what is not recorded.
#[cold]
pub fn notify(notice: Notice) {
    journal::with(|pen| notify_with(pen, notice));
}

#[cold]
pub fn notify_with(pen: Pen, notice: Notice) {
    static TOLD: AtomicU32 = AtomicU32::new(0);
    let bit = 1 << notice as u32;
    if TOLD.load(Relaxed) & bit == 0 && pen.report(Source::OpenMp, &[notice as u64], false) {
        TOLD.fetch_or(bit, Relaxed);
    }
}

/// The name of the open call that has so many others around it.
#[inline(always)]
pub fn name_at(pen: Pen, kind: Kind, depth: usize) -> Option<Name> {
    Some(Name(pen.journal.lanes.get(kind as usize)?.open.get(depth)?.name.get() as u32))
}

/// Ends calls until so many are left. A runtime leaves some open, as when an exception passes.
#[inline(always)]
pub fn end_down_to(pen: Pen, kind: Kind, left: usize) {
    (left..pen.depth(kind)).for_each(|_| _ = pen.end(kind));
}

/// The address of a function that an object exports. Vendors' runtimes may have only the older kind of hash table.
pub fn export(object: &Object, name: &str) -> Option<usize> {
    const HASH: u64 = 4;
    const GNU_HASH: u64 = 0x6fff_fef5;
    if object.dynamic(GNU_HASH).is_some() {
        return object.function(name);
    }
    let (table, (strings, symbols)) = (object.table(HASH)? as *const u32, symbol_tables(object)?);
    let hash = name.bytes().fold(0_u32, |hash, byte| {
        let hash = (hash << 4).wrapping_add(byte.into());
        (hash ^ hash >> 24 & 0xf0) & 0x0fff_ffff
    });
    // SAFETY: these are the tables that the loader itself searches in the same way.
    unsafe {
        let (count, buckets) = (*table as usize, table.add(2));
        let first = *buckets.add((hash as usize).checked_rem(count)?) as usize;
        let chain = core::iter::successors(Some(first), |index| Some(*buckets.add(count + index) as usize));
        let is_it = |it: &&libc::Elf64_Sym| {
            it.st_shndx != 0 && CStr::from_ptr(strings.add(it.st_name as usize)).to_bytes() == name.as_bytes()
        };
        let symbol = chain.take_while(|index| *index != 0).map(|index| &*symbols.add(index)).find(is_it)?;
        Some(object.bias.wrapping_add(symbol.st_value) as usize)
    }
}
