//! Leads an object's calls to libgomp through our stubs, by changing the addresses that the loader has given it.
//!
//! Exporting libgomp's names would be simpler, but would make every program seem to have OpenMP, and could not tell
//! which of several runtimes a caller is bound to.

use super::gomp::{self, Role};
use crate::preload::hooks::seccomp;
use crate::preload::lookup::{self, Object};
use crate::preload::memory;
use crate::preload::runtimes::common::{export, notify, object_at, symbol_tables};
use crate::wire::Notice;
use core::ffi::CStr;
use core::ops::Range;
use core::sync::atomic::{AtomicUsize, Ordering::Release};
use libc::Elf64_Rela;

/// The relocations that hold a function's address: GLOB_DAT and JUMP_SLOT.
const ADDRESSES: [u32; 2] = if cfg!(target_arch = "x86_64") { [6, 7] } else { [1025, 1026] };

/// Under whatever name. LLVM's runtime has libgomp's functions too, but not those for its plug-ins.
pub fn is_libgomp(object: &Object) -> bool {
    export(object, "GOMP_PLUGIN_malloc").is_some()
}

/// `objects` are places in the loader's list, of which the first `at_start` came with the program.
pub fn divert(objects: Range<usize>, at_start: usize) {
    let (mut index, mut is_clear) = (0, true);
    lookup::each_object(|object| {
        if objects.contains(&index) && !seccomp::is_confined() && !is_libgomp(object) {
            is_clear &= divert_in(object, at_start);
        }
        index += 1;
    });
    if !is_clear {
        notify(Notice::UnclearRuntime);
    }
}

/// The OpenMP functions that an object calls, each with the word that holds its address.
fn imports(object: &Object) -> Option<impl Iterator<Item = (&'static str, *mut usize)>> {
    // The tags of the start and size of the PLT's relocations, and of the others, of which the relative come first.
    const TABLES: [(u64, u64); 2] = [(23, 2), (7, 8)];
    const RELATIVE_COUNT: u64 = 0x6fff_fff9;
    let (strings, symbols) = symbol_tables(object)?;
    let object = *object;
    let relocations = TABLES.into_iter().filter_map(move |(start, size)| {
        let count = object.dynamic(size)? as usize / size_of::<Elf64_Rela>();
        // SAFETY: the loader has just read this table.
        let all = unsafe { core::slice::from_raw_parts(object.table(start)? as *const Elf64_Rela, count) };
        all.get(if start == 7 { object.dynamic(RELATIVE_COUNT).unwrap_or(0) as usize } else { 0 }..)
    });
    Some(relocations.flatten().filter(|it| ADDRESSES.contains(&(it.r_info as u32))).filter_map(move |relocation| {
        // SAFETY: the loader takes the same symbol and name from these tables.
        let name = unsafe {
            let symbol = Some(&*symbols.add((relocation.r_info >> 32) as usize)).filter(|it| it.st_shndx == 0)?;
            let name = strings.add(symbol.st_name as usize);
            matches!(*name as u8, b'G' | b'o').then(|| CStr::from_ptr(name).to_str().ok())??
        };
        let place = object.bias.wrapping_add(relocation.r_offset) as *mut usize;
        (name.starts_with("GOMP_") || name.starts_with("omp_")).then_some((name, place))
    }))
}

/// Where a call through `place` leads or will lead, if that is certain. 0 if nowhere.
fn target(object: &Object, name: &str, place: *mut usize, at_start: usize) -> Option<usize> {
    // SAFETY: the loader has written this word.
    let bound = unsafe { *place };
    if object.segment_at((bound as u64).wrapping_sub(object.bias)).is_none() {
        return Some(bound);
    }
    // It is bound at its first call: to the first definition that came with the program, or else to the only one.
    let (mut index, mut first, mut is_certain) = (0, 0, true);
    lookup::each_object_while(|other, _| {
        index += 1;
        let Some(address) = export(other, name) else { return true };
        (is_certain, first) = (first == 0, address);
        is_certain && index > at_start
    });
    is_certain.then_some(first)
}

/// False if the object's constructs will go unseen.
fn divert_in(object: &Object, at_start: usize) -> bool {
    let all = || {
        imports(object).into_iter().flatten().map(|(name, place)| (name, place, target(object, name, place, at_start)))
    };
    let (mut uses_libgomp, mut is_clear) = (false, true);
    for (name, _, target) in all() {
        let Some(target) = target else { return false };
        if let Some(owner) = Role::of(name.as_bytes()).and_then(|_| object_at(target)) {
            uses_libgomp |= is_libgomp(&owner);
            // Another tool stands in front of the function.
            is_clear &= is_libgomp(&owner) || owner.is_ours() || super::ompt::is_libomp(&owner);
        }
    }
    if !(uses_libgomp && is_clear) {
        return is_clear;
    }
    let diverted = memory::while_writable(object, || {
        // All are bound now, so that a runtime that is loaded later cannot take over just some of them.
        for (name, place, target) in all() {
            let is_libgomps = |target: &usize| object_at(*target).is_some_and(|owner| is_libgomp(&owner));
            let Some(target) = target.filter(is_libgomps) else { continue };
            let address = Role::of(name.as_bytes()).and_then(|role| gomp::stub(target, role)).unwrap_or(target);
            // SAFETY: the word is writable, and leads to the same function as before.
            unsafe { AtomicUsize::from_ptr(place) }.store(address, Release);
        }
    });
    diverted.is_some()
}
