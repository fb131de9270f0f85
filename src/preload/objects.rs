//! Searches the loaded objects, and changes the addresses of functions in their data, a whole word at a time.

use super::lookup::{self, Object};
use super::memory;
use core::ffi::{CStr, c_char};
use core::sync::atomic::{AtomicUsize, Ordering::Release};
use libc::Elf64_Rela;

/// The first answer that a loaded object gives, the executable first. `ask` runs under the loader's lock.
pub fn find<T>(mut ask: impl FnMut(&Object) -> Option<T>) -> Option<T> {
    let mut found = None;
    lookup::each_object_while(|object, _| {
        found = ask(object);
        found.is_none()
    });
    found
}

fn segment_with(object: &Object, address: usize) -> Option<&'static libc::Elf64_Phdr> {
    let offset = (address as u64).wrapping_sub(object.bias);
    object.segments(libc::PT_LOAD).find(|segment| offset.wrapping_sub(segment.p_vaddr) < segment.p_memsz)
}

pub fn object_at(address: usize) -> Option<Object> {
    find(|object| segment_with(object, address).map(|_| *object))
}

/// An object's dynamic strings and symbols.
pub fn symbol_tables(object: &Object) -> Option<(*const c_char, *const libc::Elf64_Sym)> {
    Some((object.table(5)? as _, object.table(6)? as _))
}

/// The functions of others that an object calls, of those whose names start with one of `initials`, each with the word
/// that holds its address.
pub fn imports(object: Object, initials: &[u8]) -> impl Iterator<Item = (&'static str, *mut usize)> {
    /// The tags of the start and size of the PLT's relocations, and of the others, of which the relative come first.
    const TABLES: [(u64, u64); 2] = [(23, 2), (7, 8)];
    const RELATIVE_COUNT: u64 = 0x6fff_fff9;
    /// The relocations that hold a function's address: GLOB_DAT and JUMP_SLOT.
    const ADDRESSES: [u32; 2] = if cfg!(target_arch = "x86_64") { [6, 7] } else { [1025, 1026] };
    let tables = symbol_tables(&object);
    let relocations = TABLES.into_iter().filter_map(move |(start, size)| {
        let count = object.dynamic(size)? as usize / size_of::<Elf64_Rela>();
        // SAFETY: the table stays mapped with its object.
        let all = unsafe { core::slice::from_raw_parts(object.table(start)? as *const Elf64_Rela, count) };
        all.get(if start == 7 { object.dynamic(RELATIVE_COUNT).unwrap_or(0) as usize } else { 0 }..)
    });
    relocations.flatten().filter(|it| ADDRESSES.contains(&(it.r_info as u32))).filter_map(move |relocation| {
        let (strings, symbols) = tables?;
        // SAFETY: the loader takes the same symbol and name from these tables.
        let name = unsafe {
            let symbol = Some(&*symbols.add((relocation.r_info >> 32) as usize)).filter(|it| it.st_shndx == 0)?;
            let name = strings.add(symbol.st_name as usize);
            initials.contains(&(*name as u8)).then(|| CStr::from_ptr(name).to_str().ok())??
        };
        Some((name, object.bias.wrapping_add(relocation.r_offset) as *mut usize))
    })
}

/// Lifts the protection that the loader gives to the whole pages of an object's relocated data.
pub fn while_writable(object: &Object, write: impl FnOnce()) -> Option<()> {
    let page_of = |address: u64| object.bias.wrapping_add(address) as usize & !(memory::page_size() - 1);
    let relocated = object.segments(libc::PT_GNU_RELRO).next();
    let [start, end] =
        relocated.map_or([0; 2], |segment| [segment.p_vaddr, segment.p_vaddr + segment.p_memsz].map(page_of));
    // SAFETY: the pages stay readable throughout, and end as they were.
    let protect = |access| unsafe { memory::protect(start, end - start, access) };
    protect(libc::PROT_READ | libc::PROT_WRITE)?;
    write();
    protect(libc::PROT_READ)
}

/// `owner` is the object that holds `place`; with none, it is on the heap.
///
/// # Safety
/// `place` holds the address of a function, for which `function` can stand.
pub unsafe fn replace(owner: Option<&Object>, place: usize, function: usize) -> Option<()> {
    // SAFETY: by the contract above.
    let write = || unsafe { AtomicUsize::from_ptr(place as _) }.store(function, Release);
    let Some(owner) = owner else {
        write();
        return Some(());
    };
    segment_with(owner, place).filter(|segment| segment.p_flags & libc::PF_W != 0)?;
    while_writable(owner, write)
}
