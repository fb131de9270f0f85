//! Takes the allocator's hooks out of the library, for the runs that do not trace the heap.

use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSection, ObjectSymbol};

/// A copy of `image` in which the symbols of the hooks' section have no names, so that the loader binds nothing to them.
pub fn without_heap_hooks(image: &[u8]) -> Option<Vec<u8>> {
    let file = ElfFile64::<Endianness>::parse(image).ok()?;
    let (hooks, (table, _)) =
        (file.section_by_name("rprof_heap")?.index(), file.section_by_name(".dynsym")?.file_range()?);
    let mut copy = image.to_vec();
    for symbol in file.dynamic_symbols().filter(|symbol| symbol.section_index() == Some(hooks)) {
        let name = table as usize + symbol.index().0 * size_of::<libc::Elf64_Sym>();
        copy.get_mut(name..name + 4)?.fill(0);
    }
    Some(copy)
}
