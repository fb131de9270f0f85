//! System calls that bypass libc: they leave `errno` alone, are no cancellation points, and cannot be
//! intercepted by a sanitizer or another preloaded library.

#![allow(unsafe_code)]

use core::arch::asm;
use core::ffi::{CStr, c_long};
use core::mem::MaybeUninit;

/// Makes a system call with up to six arguments, each cast to `usize`. `Err` holds the error number.
#[macro_export]
#[doc(hidden)]
macro_rules! syscall {
    ($name:ident $(, $argument:expr)* $(,)?) => {
        $crate::sys::raw::call(libc::$name, [$($argument as usize),*])
    };
}

/// # Safety
/// The arguments must be valid for the call.
#[inline(always)]
pub unsafe fn call<const N: usize>(number: c_long, given: [usize; N]) -> Result<usize, i32> {
    let [a, b, c, d, e, f] = core::array::from_fn(|index| given.get(index).copied().unwrap_or(0));
    let result: isize;
    // SAFETY: the caller vouches for the arguments; the clobbers are those of the kernel's ABI.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("syscall", inlateout("rax") number => result, in("rdi") a, in("rsi") b, in("rdx") c,
            in("r10") d, in("r8") e, in("r9") f, lateout("rcx") _, lateout("r11") _, options(nostack));
        #[cfg(target_arch = "aarch64")]
        asm!("svc 0", in("x8") number, inlateout("x0") a => result, in("x1") b, in("x2") c,
            in("x3") d, in("x4") e, in("x5") f, options(nostack));
    }
    if (-4095..0).contains(&result) { Err(-result as i32) } else { Ok(result as usize) }
}

pub fn getpid() -> u32 {
    // SAFETY: takes no arguments.
    unsafe { syscall!(SYS_getpid) }.unwrap_or(0) as u32
}

pub fn gettid() -> u32 {
    // SAFETY: takes no arguments.
    unsafe { syscall!(SYS_gettid) }.unwrap_or(0) as u32
}

/// The soft limit on a resource.
pub fn limit(resource: u32) -> u64 {
    let mut limits = [u64::MAX; 2];
    // SAFETY: `limits` has the layout of an `rlimit64`.
    let _ = unsafe { syscall!(SYS_prlimit64, 0, resource, 0, &raw mut limits) };
    limits[0]
}

/// Whether this process may use `path` in the given `access(2)` mode.
pub fn can_access(path: &CStr, mode: i32) -> bool {
    // SAFETY: the path is a C string.
    unsafe { syscall!(SYS_faccessat, libc::AT_FDCWD, path.as_ptr(), mode) }.is_ok()
}

/// A descriptor that is closed on drop.
#[repr(transparent)]
pub struct Fd(pub i32);

impl Fd {
    /// Opens a file to read, without blocking if it turns out to be a FIFO.
    pub fn open(path: &CStr) -> Option<Self> {
        let flags = libc::O_RDONLY | libc::O_CLOEXEC | libc::O_NONBLOCK | libc::O_NOCTTY;
        // SAFETY: the path is a C string.
        unsafe { syscall!(SYS_openat, libc::AT_FDCWD, path.as_ptr(), flags) }.ok().map(|fd| Self(fd as i32))
    }

    /// The part of `buffer` that one read at `offset` fills.
    pub fn read_at<'a>(&self, buffer: &'a mut [u8], offset: u64) -> Option<&'a [u8]> {
        // SAFETY: the kernel writes within the buffer.
        let length = unsafe { syscall!(SYS_pread64, self.0, buffer.as_mut_ptr(), buffer.len(), offset) }.ok()?;
        buffer.get(..length)
    }
}

impl Drop for Fd {
    fn drop(&mut self) {
        // SAFETY: the descriptor is ours.
        let _ = unsafe { syscall!(SYS_close, self.0) };
    }
}

pub fn stat(path: &CStr) -> Option<libc::stat> {
    let mut status = MaybeUninit::uninit();
    // SAFETY: libc's `stat` is the kernel's on both architectures, and success fills it.
    unsafe {
        syscall!(SYS_newfstatat, libc::AT_FDCWD, path.as_ptr(), status.as_mut_ptr(), 0).ok()?;
        Some(status.assume_init())
    }
}
