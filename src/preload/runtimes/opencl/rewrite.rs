//! Changes the addresses of functions in another library's data, a whole word at a time.

use crate::preload::lookup::{self, Object};
use crate::syscall;
use core::ffi::CStr;
use core::sync::atomic::{AtomicUsize, Ordering::Release};

fn segment_with(object: &Object, kind: u32, address: usize) -> Option<&'static libc::Elf64_Phdr> {
    let offset = (address as u64).wrapping_sub(object.bias);
    object.segments(kind).find(|segment| offset.wrapping_sub(segment.p_vaddr) < segment.p_memsz)
}

pub fn object_at(address: usize) -> Option<Object> {
    let mut found = None;
    lookup::each_object(|object| found = found.or(segment_with(object, libc::PT_LOAD, address).map(|_| *object)));
    found
}

/// The words through which `object` calls a function of another's.
pub fn imports(object: Object, name: &CStr) -> impl Iterator<Item = usize> {
    // The tags of the start and size of the PLT's relocations, and of the others.
    let tables = [(23, 2), (7, 8)].into_iter().filter_map(move |(start, size)| {
        let count = object.dynamic(size)? as usize / size_of::<libc::Elf64_Rela>();
        // SAFETY: the table stays mapped with its object.
        Some(unsafe { core::slice::from_raw_parts(object.table(start)? as *const libc::Elf64_Rela, count) })
    });
    let (strings, symbols) = (object.table(5), object.table(6));
    tables.flatten().filter_map(move |relocation| {
        // SAFETY: the dynamic linker has taken the same symbol and name from these tables.
        let imported = unsafe {
            let symbol = &*(symbols? as *const libc::Elf64_Sym).add((relocation.r_info >> 32) as usize);
            CStr::from_ptr((strings? + u64::from(symbol.st_name)) as _)
        };
        (imported == name).then_some(object.bias.wrapping_add(relocation.r_offset) as usize)
    })
}

/// `owner` is the object that holds `place`; with none, it is on the heap.
///
/// # Safety
/// `place` holds the address of a function, for which `function` can stand.
pub unsafe fn replace(owner: Option<&Object>, place: usize, function: usize) -> Option<()> {
    // SAFETY: reads the auxiliary vector.
    let size = unsafe { libc::getauxval(libc::AT_PAGESZ) } as usize;
    let page = place & size.wrapping_neg();
    owner.map_or(Some(()), |owner| {
        (segment_with(owner, libc::PT_LOAD, place)?.p_flags & libc::PF_W != 0).then_some(())
    })?;
    // The dynamic linker protects each page whose last byte is among the relocated data.
    let is_sealed = owner.is_some_and(|owner| segment_with(owner, libc::PT_GNU_RELRO, page + size - 1).is_some());
    // SAFETY: by the contract above, and the page stays readable and ends as it was.
    unsafe {
        let allow =
            |more| (!is_sealed || syscall!(SYS_mprotect, page, size, libc::PROT_READ | more).is_ok()).then_some(());
        allow(libc::PROT_WRITE)?;
        AtomicUsize::from_ptr(place as _).store(function, Release);
        allow(0)
    }
}
