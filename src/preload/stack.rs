//! Takes the stack of the thread that calls, for a sample or for a source's own record.

use super::hooks::seccomp;
use super::memory::Reader;
use super::thread::{self, Slot};
use super::{arch, modules, python};
use crate::syscall;
use crate::unwind::{self, Cache, Recipe, Registers, Space, Stack};
use crate::wire::Frame;
use core::ffi::c_void;
use core::sync::atomic::Ordering::Acquire;

static CACHE: Cache<4096> = Cache::new();

/// Fills `stack` from `registers`, and returns how many frames it walked. Runs on the handler's stack.
pub fn take(registers: &Registers, stack: &mut Stack) -> Option<usize> {
    let extent = thread::local().stack.get();
    let mut space = Live { memory: Reader::new(extent, registers.get(unwind::arch::SP)?), top: extent.1 };
    Some(match python::current() {
        Some((python, mut host)) => unwind::python::unwind(&mut space, (&python, &mut host), &CACHE, registers, stack),
        None => unwind::unwind(&mut space, &CACHE, registers, stack),
    })
}

/// Passes the caller's packed frames, less this library's own innermost ones, to `take`.
///
/// With all signals blocked, it borrows the handler's stack and spare buffer: the program's stack may be a small one.
pub fn with_own<T>(take: impl FnOnce(&[u64]) -> T) -> Option<T> {
    unsafe extern "C" fn walk(work: *mut c_void) {
        // SAFETY: this is the closure below.
        unsafe { (*work.cast::<&mut dyn FnMut()>())() }
    }
    let slot = thread::local().slot().filter(|_| !seccomp::is_confined())?;
    let (mut take, mut result) = (Some(take), None);
    let mut work: &mut dyn FnMut() = &mut || result = own_frames(slot).zip(take.take()).map(|(all, take)| take(all));
    let (all, mut old) = (u64::MAX, 0_u64);
    // SAFETY: the kernel reads and writes one mask, and meanwhile nothing else can be on the handler's stack.
    unsafe {
        syscall!(SYS_rt_sigprocmask, libc::SIG_SETMASK, &raw const all, &raw mut old, 8).ok()?;
        arch::call_on_stack((&raw mut work).cast(), walk, slot.handler_stack_top());
        let _ = syscall!(SYS_rt_sigprocmask, libc::SIG_SETMASK, &raw const old, 0, 8);
    }
    result
}

fn own_frames(slot: &Slot) -> Option<&[u64]> {
    // SAFETY: `call_on_stack` is in progress, and the handler cannot run.
    let (registers, [buffer, _]) = unsafe { (arch::caller(slot.handler_stack_top()), slot.sampler.buffers(slot)) };
    let mut stack = Stack::new(buffer);
    slot.sampler.guard(0, || take(&registers, &mut stack))?;
    let module = |frame: &u64| if let Frame::InModule { module, .. } = Frame::unpack(*frame) { module } else { 0 };
    let (ours, length) = (module(stack.frames().first()?), stack.frames().len());
    let skipped = stack.frames().iter().take_while(|frame| module(frame) == ours).count();
    buffer.get(skipped..length)
}

/// This very process.
struct Live {
    memory: Reader,
    top: u64,
}

impl Space for Live {
    #[inline(always)]
    fn read(&mut self, address: u64) -> Option<u64> {
        self.memory.read(address)
    }

    fn code(&self, address: u64) -> (Frame, Recipe<'_>) {
        modules::code(address)
    }

    #[inline(always)]
    fn real_return(&self, address: u64) -> u64 {
        super::functions::returns::real(address)
    }

    fn epoch(&self) -> u64 {
        modules::EPOCH.load(Acquire)
    }

    /// The loader's entry code has no unwind information, and sits right below `argc`.
    fn is_top(&self, sp: u64) -> bool {
        self.top.wrapping_sub(sp) <= 32
    }
}
