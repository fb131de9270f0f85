//! Finds the allocator behind the hooks, and judges whether it can be followed.

use super::hooks::{self, ALL};
use crate::preload::hooks::seccomp;
use crate::preload::lookup::{self, Object, Symbols};
use crate::preload::memory;
use crate::preload::sync::Global;
use crate::wire::heap::Blind;
use core::ffi::c_char;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicUsize};
use libc::Elf64_Phdr;

pub type Function = unsafe extern "C" fn(usize, usize, usize) -> usize;

/// The definition that a hook stands in front of.
pub struct Next {
    name: &'static str,
    address: AtomicUsize,
    /// It lies in the same library as `malloc`.
    is_allocators: AtomicBool,
    /// The address again, once calls are to be counted.
    watched: AtomicUsize,
}

static VERDICT: Global<Option<Result<(), Blind>>> = Global::new(None);

impl Next {
    pub const fn new(name: &'static str) -> Self {
        Self { name, address: AtomicUsize::new(0), is_allocators: AtomicBool::new(false), watched: AtomicUsize::new(0) }
    }

    #[inline(always)]
    pub fn watched(&self) -> Option<Function> {
        // SAFETY: the address is 0, or that of a function with this name.
        unsafe { core::mem::transmute(self.watched.load(Acquire)) }
    }

    #[inline(always)]
    pub fn get(&self) -> Option<Function> {
        if self.address.load(Relaxed) == 0 {
            self.look_up();
        }
        // SAFETY: as above.
        unsafe { core::mem::transmute(self.address.load(Relaxed)) }
    }

    /// The C++ library may come late, with a plug-in; it then finds a hook only if that could not be withdrawn.
    #[cold]
    fn look_up(&self) {
        let _ = check();
        if self.is_operator() && self.address.load(Relaxed) == 0 {
            lookup::each_object(|object| {
                Symbols::of(object).filter(|_| !object.is_ours()).inspect(|symbols| self.take_from(symbols, false));
            });
        }
    }

    fn is_operator(&self) -> bool {
        self.name.starts_with("_Z")
    }

    fn take_from(&self, symbols: &Symbols, is_allocator: bool) {
        if let Some(address) = find(symbols, self.name).filter(|_| self.address.load(Relaxed) == 0) {
            self.address.store(address, Relaxed);
            self.is_allocators.store(is_allocator, Relaxed);
        }
    }
}

fn find(symbols: &Symbols, name: &str) -> Option<usize> {
    symbols.find(name, lookup::gnu_hash(name.as_bytes()), true)
}

/// Whether the allocator can be followed. The first call comes before there is a second thread or a plug-in, since
/// making either allocates.
pub fn check() -> Result<(), Blind> {
    VERDICT.get().unwrap_or_else(|| {
        let verdict = resolve();
        VERDICT.set(Some(verdict));
        verdict
    })
}

/// An `operator new` of another library than the allocator's gets its memory from `malloc`, and is counted there.
pub fn start_watching() {
    for next in ALL.iter().filter(|next| !next.is_operator() || next.is_allocators.load(Relaxed)) {
        next.watched.store(next.address.load(Relaxed), Release);
    }
}

#[inline(never)]
fn resolve() -> Result<(), Blind> {
    let (mut ours, mut verdict) = (None, Ok(()));
    each_linked(|symbols| {
        let has_malloc = find(&symbols, "malloc").is_some();
        let is_allocator = has_malloc && hooks::malloc::NEXT.address.load(Relaxed) == 0;
        if symbols.bias == own_object().bias {
            verdict = verdict.and(has_malloc.then_some(()).ok_or(Blind::NoHooks));
            return ours = Some(symbols);
        }
        if is_allocator && find(&symbols, "__sanitizer_get_allocated_size").is_some() {
            verdict = verdict.and(Err(Blind::Sanitizer));
        }
        match ours {
            Some(_) => ALL.iter().for_each(|next| next.take_from(&symbols, is_allocator)),
            None if has_malloc => verdict = verdict.and(Err(Blind::Shadowed)),
            None => {}
        }
    });
    ours.filter(|_| !seccomp::is_confined()).as_ref().and_then(withdraw_unneeded);
    verdict
}

fn own_object() -> Object {
    unsafe extern "C" {
        static __ehdr_start: libc::Elf64_Ehdr;
    }
    // SAFETY: the linker puts this symbol at our own ELF header, which has the file address 0.
    let (start, header) = unsafe { ((&raw const __ehdr_start) as u64, &__ehdr_start) };
    let (headers, header_count) = ((start + header.e_phoff) as _, header.e_phnum.into());
    Object { bias: start, name: core::ptr::null(), headers, header_count }
}

/// Strikes out the hooks that stand in front of nothing. A plug-in that brings its own C++ library, or its own
/// `operator new`, is then bound to that, as it would be without us.
fn withdraw_unneeded(symbols: &Symbols) -> Option<()> {
    let object = own_object();
    let segment = object.segment_at(symbols.table as u64 - object.bias).filter(|segment| segment.p_vaddr == 0)?;
    let usual = libc::PROT_READ | if segment.p_flags & libc::PF_X == 0 { 0 } else { libc::PROT_EXEC };
    let unneeded =
        ALL.iter().filter(|next| next.address.load(Relaxed) == 0).filter_map(|next| find(symbols, next.name));
    // SAFETY: the segment is this library's, and each address is that of a symbol in its table.
    unsafe {
        memory::protect(object.bias as usize, segment.p_filesz as usize, usual | libc::PROT_WRITE)?;
        for address in unneeded {
            let mut all = (0..usize::MAX).map(|index| symbols.table.add(index).cast_mut());
            (*all.find(|symbol| object.bias + (**symbol).st_value == address as u64)?).st_name = 0;
        }
        memory::protect(object.bias as usize, segment.p_filesz as usize, usual)
    }
}

/// The public start of the loader's `link_map`.
#[repr(C)]
struct Link {
    bias: u64,
    name: *const c_char,
    dynamic: *const [u64; 2],
    next: Option<&'static Link>,
}

/// Visits the loaded objects in the order in which symbols are searched. It goes by the debugger's list if there is
/// one: ThreadSanitizer allocates before its own `dl_iterate_phdr` works.
fn each_linked(mut visit: impl FnMut(Symbols)) {
    let Some(first) = first_link() else {
        return lookup::each_object(|object| Symbols::of(object).into_iter().for_each(&mut visit));
    };
    for link in core::iter::successors(Some(first), |link| link.next).filter(|link| !link.dynamic.is_null()) {
        // SAFETY: a dynamic section ends with the tag 0, and all zero is a valid header.
        let (count, empty) =
            unsafe { ((0..usize::MAX).take_while(|at| (*link.dynamic.add(*at))[0] != 0).count(), core::mem::zeroed()) };
        let (p_vaddr, p_filesz) = ((link.dynamic as u64).wrapping_sub(link.bias), 16 * count as u64);
        let header = Elf64_Phdr { p_type: libc::PT_DYNAMIC, p_vaddr, p_filesz, ..empty };
        let object = Object { bias: link.bias, name: link.name, headers: &raw const header, header_count: 1 };
        Symbols::of(&object).into_iter().for_each(&mut visit);
    }
}

fn first_link() -> Option<&'static Link> {
    const DEBUG: u64 = 21;
    // SAFETY: reads the auxiliary vector.
    let [headers, count] = [libc::AT_PHDR, libc::AT_PHNUM].map(|key| unsafe { libc::getauxval(key) });
    let mut program = Object { bias: 0, name: core::ptr::null(), headers: headers as _, header_count: count as usize };
    program.bias = headers.wrapping_sub(program.segments(libc::PT_PHDR).next()?.p_vaddr);
    let (entries, _) = program.contents(program.segments(libc::PT_DYNAMIC).next()?).as_chunks::<16>();
    let entry = entries.iter().map(|entry| u128::from_le_bytes(*entry)).find(|entry| *entry as u64 == DEBUG)?;
    // SAFETY: the loader has put its `r_debug` there, or nothing. The second word of that is the first link.
    unsafe { (((entry >> 64) as *const [*const Link; 2]).as_ref()?[1]).as_ref() }
}
