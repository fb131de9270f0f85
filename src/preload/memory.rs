//! Memory without an allocator, and reads of the target's own that cannot fault.

use super::hooks::seccomp;
use crate::syscall;
use core::ffi::c_char;
use core::ops::Range;

/// The smallest page of either architecture.
pub const PAGE: u64 = 4096;
/// A multiple of the page size everywhere.
pub const LARGEST_PAGE: usize = 64 << 10;

/// Zeroed private memory that costs nothing until it is touched.
pub fn map(size: usize) -> Option<usize> {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: a new mapping disturbs nothing.
    unsafe { syscall!(SYS_mmap, 0, size, libc::PROT_READ | libc::PROT_WRITE, flags, -1_i32, 0) }.ok()
}

pub fn map_unless_confined(size: usize) -> Option<usize> {
    (!seccomp::is_confined()).then(|| map(size))?
}

/// # Safety
/// The range is a mapping of ours that nothing uses any more.
pub unsafe fn unmap(address: usize, size: usize) {
    // SAFETY: by the contract above.
    let _ = unsafe { syscall!(SYS_munmap, address, size) };
}

pub fn page_size() -> usize {
    // SAFETY: reads the auxiliary vector.
    unsafe { libc::getauxval(libc::AT_PAGESZ) as usize }
}

/// Sets the access to the pages that hold a range.
///
/// # Safety
/// Nothing needs more access to them meanwhile.
pub unsafe fn protect(start: usize, size: usize, access: i32) -> Option<()> {
    let first = start & !(page_size() - 1);
    // SAFETY: by the contract above.
    unsafe { syscall!(SYS_mprotect, first, start + size - first, access) }.ok().map(drop)
}

/// Writes over loaded code, which other threads can go on running.
///
/// # Safety
/// No thread is at these very bytes.
pub unsafe fn write_code(address: usize, bytes: &[u8]) -> Option<()> {
    const CODE: i32 = libc::PROT_READ | libc::PROT_EXEC;
    // SAFETY: by the contract above.
    unsafe {
        protect(address, bytes.len(), CODE | libc::PROT_WRITE)?;
        (address as *mut u8).copy_from(bytes.as_ptr(), bytes.len());
        super::arch::publish_code(address, bytes.len());
        protect(address, bytes.len(), CODE)
    }
}

/// Sets how one of our mappings is treated at a fork, or by the huge page daemon.
pub fn advise(address: usize, size: usize, advice: i32) {
    // SAFETY: none of the advice that we give changes this process's memory.
    let _ = unsafe { syscall!(SYS_madvise, address, size, advice) };
}

/// Asks the kernel, which reads a signal set before it rejects the operation.
pub fn is_readable(address: u64) -> bool {
    // SAFETY: with an invalid operation the call changes nothing.
    !seccomp::is_confined() && unsafe { syscall!(SYS_rt_sigprocmask, -1_i32, address, 0, 8) } == Err(libc::EINVAL)
}

/// Reads words at addresses that may be wrong. Those on the thread's own stack cost no system call.
pub struct Reader {
    stack: Range<u64>,
    checked_page: u64,
}

impl Reader {
    /// `stack` is the extent that the thread's stack may have, and `sp` where it is now.
    pub fn new(stack: (u64, u64), sp: u64) -> Self {
        let stack = if (stack.0..stack.1).contains(&sp) { sp & !(PAGE - 1)..stack.1 - 7 } else { 0..0 };
        Self { stack, checked_page: u64::MAX }
    }

    #[inline(always)]
    pub fn read(&mut self, address: u64) -> Option<u64> {
        // SAFETY: the stack is mapped from its pointer up, and anything else has just been checked.
        (self.stack.contains(&address) || self.check(address))
            .then(|| unsafe { (address as *const u64).read_unaligned() })
    }

    #[cold]
    fn check(&mut self, address: u64) -> bool {
        let page = address / PAGE;
        let readable = page == self.checked_page && address % PAGE <= PAGE - 8 || is_readable(address);
        if readable {
            self.checked_page = page;
        }
        readable
    }
}

/// Working memory: on the stack if it fits, since a mapping made between `vfork` and exec stays in the parent.
pub enum Scratch<'a> {
    Borrowed(&'a mut [u64]),
    Mapped(usize, usize),
}

impl<'a> Scratch<'a> {
    pub fn new(small: &'a mut [u64], size: usize) -> Option<Self> {
        if size <= size_of_val(small) { Some(Self::Borrowed(small)) } else { Self::mapped(size) }
    }

    pub fn mapped(size: usize) -> Option<Self> {
        Some(Self::Mapped(map(size)?, size))
    }

    /// Room for `count` pointers, and for text in the rest.
    pub fn split(&mut self, count: usize) -> Option<(&mut [*const c_char], Text<'_>)> {
        let (start, size) = match self {
            Self::Borrowed(words) => (words.as_mut_ptr().cast::<u8>(), size_of_val(*words)),
            Self::Mapped(address, size) => (*address as *mut u8, *size),
        };
        let rest = size.checked_sub(8 * count)?;
        // SAFETY: two disjoint parts of memory that is ours, aligned and initialised.
        unsafe {
            let text = Text::new(core::slice::from_raw_parts_mut(start.add(8 * count), rest));
            Some((core::slice::from_raw_parts_mut(start.cast(), count), text))
        }
    }
}

impl Drop for Scratch<'_> {
    fn drop(&mut self) {
        if let Self::Mapped(address, size) = *self {
            // SAFETY: the mapping is this value's own.
            unsafe { unmap(address, size) };
        }
    }
}

/// Builds C strings one after another in a buffer.
pub struct Text<'a> {
    free: &'a mut [u8],
    length: usize,
}

impl<'a> Text<'a> {
    pub fn new(buffer: &'a mut [u8]) -> Self {
        Self { free: buffer, length: 0 }
    }

    fn append(&mut self, part: &[u8]) -> Option<()> {
        self.free.get_mut(self.length..)?.get_mut(..part.len())?.copy_from_slice(part);
        self.length += part.len();
        Some(())
    }

    /// Appends `parts` to what has been written, and ends the string.
    pub fn finish<'b>(&mut self, parts: impl IntoIterator<Item = &'b [u8]>) -> Option<&'a core::ffi::CStr> {
        parts.into_iter().chain([&[0][..]]).try_for_each(|part| self.append(part))?;
        let (string, free) = core::mem::take(&mut self.free).split_at_mut_checked(core::mem::take(&mut self.length))?;
        self.free = free;
        core::ffi::CStr::from_bytes_until_nul(string).ok()
    }

    pub fn entry<'b>(&mut self, parts: impl IntoIterator<Item = &'b [u8]>) -> Option<*const c_char> {
        self.finish(parts).map(|string| string.as_ptr())
    }
}

impl core::fmt::Write for Text<'_> {
    fn write_str(&mut self, text: &str) -> core::fmt::Result {
        self.append(text.as_bytes()).ok_or(core::fmt::Error)
    }
}
