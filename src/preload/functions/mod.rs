//! Patches a binary by the collector's plan, before any of its code has run.

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod arch;
mod calls;
pub mod hooks;
pub mod returns;

use super::arch::publish_code;
use super::link::{self, Parcel};
use super::lookup::Object;
use super::memory::protect;
use super::{memory, names};
use crate::sys::clock::SECOND;
use crate::sys::raw::Fd;
use crate::syscall;
use crate::wire::plan::{Header, MARK, Plain, Stub};
use crate::wire::{Kind, Message, Name};
use core::ffi::CStr;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// The largest libraries take some seconds to plan for, and other processes may be ahead in the queue.
const PATIENCE: u64 = 120 * SECOND;

/// The memory that holds a binary's stubs and their texts, and then, writable, a word for the name of each.
#[derive(Clone, Copy, Default)]
pub struct Area {
    start: usize,
    size: usize,
    stubs: usize,
}

/// What a stub's `name` points to.
#[repr(C)]
struct Label {
    name: AtomicU32,
    /// How far before this the text lies.
    distance: u32,
}

impl Area {
    fn stubs(self) -> &'static [Stub] {
        // SAFETY: the stubs are complete, and stay for as long as their binary does.
        if self.stubs == 0 { &[] } else { unsafe { core::slice::from_raw_parts(self.start as _, self.stubs) } }
    }

    pub fn stub_of(self, function: u64) -> Option<&'static Stub> {
        self.stubs().get(self.stubs().binary_search_by_key(&function, |stub| stub.function).ok()?)
    }

    /// See [`Stub::origin`].
    pub fn origin(self, address: u64) -> Option<u64> {
        self.stubs().get((address as usize).wrapping_sub(self.start) / size_of::<Stub>())?.origin(address)
    }

    /// # Safety
    /// The binary has been unloaded, or was never patched.
    pub unsafe fn free(self) {
        if self.size > 0 {
            // SAFETY: by the contract above.
            unsafe { memory::unmap(self.start, self.size) };
        }
    }
}

/// Functions are named at their first call, as far more may be patched than a process can have names.
#[inline(always)]
fn name_of(stub: &Stub) -> Name {
    #[cold]
    #[inline(never)]
    fn intern(stub: &Stub, label: &Label) -> Name {
        let start = (stub.name - u64::from(label.distance)) as *const u8;
        // SAFETY: `prepare` has found the text there.
        let name =
            names::intern(Kind::Function, unsafe { core::slice::from_raw_parts(start, stub.text_length.into()) });
        label.name.store(name.0, Relaxed);
        name
    }
    // SAFETY: `prepare` has made this point to a label.
    let label = unsafe { &*(stub.name as *const Label) };
    match label.name.load(Relaxed) {
        0 => intern(stub, label),
        name => Name(name),
    }
}

/// Tells the collector, with the reason, that the binary's calls will be missing.
pub fn complain(message: Message, path: &CStr) {
    let mut parcel = Parcel::new();
    Fd::open(path).into_iter().for_each(|file| parcel.add(file));
    parcel.send(message);
}

/// `publish` is given the stubs before anything leads to them. One that was loaded `later` than the program may have
/// threads in it already, unless its `_init` has brought us here.
#[inline(never)]
pub fn patch(object: &Object, path: &CStr, later: bool, publish: impl FnOnce(Area)) {
    let patched = ask(path).and_then(|(header, plan)| {
        if header.stubs == 0 {
            return Some(());
        } else if later && header.announces == 0 {
            complain(Message::Late, path);
            return Some(());
        } else if arch::has_old_unwinder() {
            complain(Message::OldUnwinder, path);
            return Some(());
        }
        let area = arch::prepare().then(|| place(object, &header))??;
        if prepare(area, object, &header, &plan).is_none() {
            // SAFETY: nothing leads there.
            unsafe { area.free() };
            return None;
        }
        publish(area);
        divert(area, object)
    });
    if patched.is_none() {
        complain(Message::Unpatched, path);
    }
}

fn ask(path: &CStr) -> Option<(Header, Fd)> {
    let mut parcel = Parcel::new();
    parcel.add(Fd::open(path)?);
    // SAFETY: these calls concern a new file only.
    let plan = unsafe {
        let plan = Fd(syscall!(SYS_memfd_create, c"rprof-plan".as_ptr(), libc::MFD_CLOEXEC).ok()? as i32);
        parcel.add(Fd(syscall!(SYS_fcntl, plan.0, libc::F_DUPFD_CLOEXEC, 0).ok()? as i32));
        plan
    };
    link::await_close_for(&parcel.send(Message::Plan)?, PATIENCE);
    let header = Header::from_bytes(plan.read_at(&mut [0; size_of::<Header>()], 0)?)?;
    (header.mark == MARK).then_some((header, plan))
}

/// The stubs and their texts, without and with the rest of their last page.
fn fixed_bytes(header: &Header) -> (usize, usize) {
    let bytes = header.stubs as usize * size_of::<Stub>() + header.name_bytes as usize;
    (bytes, bytes.next_multiple_of(memory::LARGEST_PAGE))
}

/// Maps an area from which a jump reaches all of the binary. The heap grows up from a program's end, so the places
/// below come first, and then those furthest above.
fn place(object: &Object, header: &Header) -> Option<Area> {
    let size = fixed_bytes(header).1 + header.stubs as usize * size_of::<Label>();
    let [lowest, highest] = [header.lowest, header.highest].map(|address| object.bias.wrapping_add(address) as usize);
    let slack = arch::REACH.checked_sub(highest - lowest + size + memory::LARGEST_PAGE)?;
    let below = (0..64).filter_map(|step| lowest.checked_sub(size + slack / 64 * step));
    let above = (0..64).rev().map(|step| highest + slack / 64 * step);
    let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    below.chain(above).find_map(|hint| {
        // SAFETY: the address is only a hint, so the new mapping disturbs nothing.
        let start = unsafe { syscall!(SYS_mmap, hint & !(memory::LARGEST_PAGE - 1), size, access, flags, -1_i32, 0) };
        let area = Area { start: start.ok()?, size, stubs: header.stubs as usize };
        let is_near = highest.max(area.start + size) - lowest.min(area.start) < arch::REACH;
        if !is_near {
            // SAFETY: the area is unused.
            unsafe { area.free() };
        }
        is_near.then_some(area)
    })
}

/// Reads the stubs into their area, and makes them ready to run there.
fn prepare(area: Area, object: &Object, header: &Header, plan: &Fd) -> Option<()> {
    let (bytes, labels) = fixed_bytes(header);
    let texts = area.stubs * size_of::<Stub>();
    // SAFETY: the area is this large, and nothing else knows of it yet.
    unsafe {
        let all = core::slice::from_raw_parts_mut(area.start as *mut u8, bytes);
        (plan.read_at(all, size_of::<Header>() as u64)?.len() == bytes).then_some(())?;
        for (index, stub) in core::slice::from_raw_parts_mut(area.start as *mut Stub, area.stubs).iter_mut().enumerate()
        {
            let label = labels + index * size_of::<Label>();
            (stub.function, stub.name) = (stub.function.wrapping_add(object.bias), (area.start + label) as u64);
            stub.enter = arch::rprof_enter as *const () as u64;
            (*(stub.name as *mut Label)).distance = (label - texts) as u32 - stub.text_start;
            let distance = object.bias.wrapping_sub(stub.code.as_ptr() as u64);
            for fixup in stub.fixups.into_iter().filter(|fixup| *fixup != 0) {
                let field = stub.code.get_mut(usize::from(fixup & !Stub::ABSOLUTE)..)?;
                if fixup & Stub::ABSOLUTE == 0 {
                    let field = field.first_chunk_mut()?;
                    *field = arch::lengthen(u32::from_le_bytes(*field), distance).to_le_bytes();
                } else {
                    let field = field.first_chunk_mut()?;
                    *field = u64::from_le_bytes(*field).wrapping_add(object.bias).to_le_bytes();
                }
            }
        }
        publish_code(area.start, texts);
        protect(area.start, labels, libc::PROT_READ | libc::PROT_EXEC)
    }
}

/// Writes the jumps. Code that differs from the plan, as at a debugger's breakpoint, is left alone.
fn divert(area: Area, object: &Object) -> Option<()> {
    const CODE: i32 = libc::PROT_READ | libc::PROT_EXEC;
    let mut written = 0;
    for segment in object.segments(libc::PT_LOAD).filter(|segment| segment.p_flags == libc::PF_R | libc::PF_X) {
        let (start, size) = (object.bias.wrapping_add(segment.p_vaddr) as usize, segment.p_filesz as usize);
        // SAFETY: the code stays executable, since this may be the C library's. No thread is in a function's first
        // bytes, and no return leads there.
        unsafe {
            protect(start, size, CODE | libc::PROT_WRITE)?;
            for stub in area.stubs() {
                let at = stub.function as usize + usize::from(stub.patch_at);
                let jump = arch::jump(at, stub.code.as_ptr().addr());
                if at >= start
                    && at + jump.len() <= start + size
                    && stub.original.starts_with(core::slice::from_raw_parts(at as _, jump.len()))
                {
                    (at as *mut u8).copy_from_nonoverlapping(jump.as_ptr(), jump.len());
                    publish_code(at, jump.len());
                    written += 1;
                }
            }
            protect(start, size, CODE);
        }
    }
    (written == area.stubs).then_some(())
}
