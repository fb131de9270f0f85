//! The life of a process image: meeting the collector at start and after a fork, and the last records.

use super::hooks::{seccomp, signals};
use super::link::{self, Parcel};
use super::memory::{self, LARGEST_PAGE};
use super::sync::{Global, Guard, Lock};
use super::thread::{self, Slot};
use super::{environment, lookup, modules, standalone};
use crate::sys::clock;
use crate::sys::raw::{self, Fd};
use crate::syscall;
use crate::wire::{FileId, MAX_RINGS, Message, RING_BYTES, Record, Ring, Tally, Usage};
use core::cell::Cell;
use core::ffi::{CStr, c_int, c_void};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// A longer command line is cut.
const MAX_ARGUMENT_BYTES: usize = 16 << 10;

/// Lives in a page that every kind of fork wipes, so a child never writes to its parent's rings.
/// All zero is its valid, idle state.
pub struct Process {
    /// 0 until the collector has been met.
    pid: Cell<u32>,
    /// Guards ring 0, the fields below, and writes to the module table.
    pub lock: Lock,
    first_ring: Cell<usize>,
    /// A mapping of the start of the next unused ring, from which that ring is mapped with no descriptor.
    spare: Cell<usize>,
    rings_left: Cell<usize>,
    pub slots: Cell<Option<&'static Slot>>,
    pub free_slots: Cell<Option<&'static Slot>>,
}

static PROCESS: Global<*mut Process> = Global::new(core::ptr::null_mut());
static STARTED: AtomicBool = AtomicBool::new(false);
pub static EXECUTABLE: Global<Option<FileId>> = Global::new(None);
static ARGUMENTS: Global<&[u8]> = Global::new(&[]);

/// The process, if it is being profiled.
pub fn current() -> Option<&'static Process> {
    // SAFETY: the page is never unmapped.
    unsafe { PROCESS.get().as_ref() }.filter(|process| process.pid.get() != 0)
}

/// Likewise, if we may make system calls and this is not a `vfork` child that merely shares its memory.
pub fn own() -> Option<&'static Process> {
    current().filter(|process| !seccomp::is_confined() && process.pid.get() == raw::getpid())
}

/// Runs once, from whichever comes first: a library's `_init`, our constructor or a new thread.
pub fn start() -> Option<()> {
    if environment::current().is_null() || STARTED.swap(true, Relaxed) {
        return None;
    }
    // Only glibc has this one.
    let on_exit = lookup::on_exit::get()?;
    let (mut is_executable, mut is_go) = (true, false);
    lookup::each_object(|object| {
        is_go |= core::mem::take(&mut is_executable) && object.note(b"Go\0", 4).is_some();
        if object.is_ours() {
            environment::LIBRARY.set(object.name());
        }
    });
    if !environment::adopt() {
        standalone::start_collector();
    }
    environment::session()?;
    // Go's runtime takes our signal for itself, with no call that a hook could see.
    if is_go {
        link::tell(Message::Look);
        return None;
    }

    // SAFETY: the loader's variable points at `argc`, which `argv` follows; their strings are contiguous.
    let top = unsafe {
        let top = *(lookup::STACK_END.load(Relaxed) as *const *const usize).as_ref()?;
        if let [first, .., last] | [first @ last] = *environment::entries(top.add(1).cast()) {
            let length = last.addr().wrapping_sub(first.addr()).wrapping_add(CStr::from_ptr(last).count_bytes() + 1);
            ARGUMENTS.set(core::slice::from_raw_parts(first.cast(), length.min(MAX_ARGUMENT_BYTES)));
        }
        top.addr() as u64
    };
    thread::local().stack.set((top.saturating_sub(raw::limit(libc::RLIMIT_STACK).min(1 << 32)), top + 8));

    let page = memory::map(size_of::<Process>())?;
    memory::advise(page, size_of::<Process>(), libc::MADV_WIPEONFORK);
    // SAFETY: the page is zero, and is never unmapped.
    let process = unsafe { &*(page as *const Process) };
    PROCESS.set(page as _);
    process.meet(false)?;
    signals::install();
    thread::begin_first(process);
    // SAFETY: the handlers have the types that glibc expects, and the library is never unloaded.
    unsafe {
        on_exit(exiting, core::ptr::null_mut());
        lookup::__register_atfork::get()?(before_fork, after_fork, in_child, core::ptr::null_mut());
    }
    Some(())
}

/// The program's `argv[0]`.
pub fn program_name() -> &'static CStr {
    CStr::from_bytes_until_nul(ARGUMENTS.get()).unwrap_or_default()
}

impl Process {
    fn meet(&self, forked: bool) -> Option<()> {
        // Growing a file past this limit would raise SIGXFSZ.
        let rings = (raw::limit(libc::RLIMIT_FSIZE) / RING_BYTES as u64).min(MAX_RINGS as u64) as usize;
        self.rings_left.set(Some(rings).filter(|rings| *rings >= 2)?);
        let (access, seals) = (libc::PROT_READ | libc::PROT_WRITE, libc::F_SEAL_SHRINK | libc::F_SEAL_GROW);
        // SAFETY: these calls concern a new file and a new mapping only.
        let (file, parent) = unsafe {
            let flags = libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
            let file = Fd(syscall!(SYS_memfd_create, c"rprof".as_ptr(), flags).ok()? as i32);
            syscall!(SYS_ftruncate, file.0, rings * RING_BYTES).ok()?;
            syscall!(SYS_fcntl, file.0, libc::F_ADD_SEALS, seals).ok()?;
            self.spare.set(syscall!(SYS_mmap, 0, LARGEST_PAGE, access, libc::MAP_SHARED, file.0, 0).ok()?);
            (file, syscall!(SYS_getppid).unwrap_or(0) as u32)
        };
        memory::advise(self.spare.get(), LARGEST_PAGE, libc::MADV_DONTFORK);
        let guard = self.lock.try_lock()?;
        self.first_ring.set(self.map_ring()?);
        let (pid, mut parcel) = (raw::getpid(), Parcel::new());
        if !forked {
            EXECUTABLE.set(raw::stat(c"/proc/thread-self/exe").map(FileId::from));
        }
        let (executable, arguments) = (EXECUTABLE.get().unwrap_or_default(), ARGUMENTS.get());
        self.push(&guard, &Record::Start { time: clock::now(), pid, parent, forked, executable, arguments });
        if !forked {
            modules::scan_at_start(&mut parcel);
        }
        modules::announce(self, &guard, forked);
        parcel.add(file);
        parcel.send(Message::Hello)?;
        self.pid.set(pid);
        Some(())
    }

    /// Maps the next ring, and the start of the one after it as the new spare.
    fn map_ring(&self) -> Option<usize> {
        let left = self.rings_left.get().checked_sub(1)?;
        let size = RING_BYTES + LARGEST_PAGE;
        // SAFETY: the spare is a mapping of ours that holds nothing yet.
        let ring = unsafe { syscall!(SYS_mremap, self.spare.get(), LARGEST_PAGE, size, libc::MREMAP_MAYMOVE) }.ok()?;
        self.spare.set(ring + RING_BYTES);
        self.rings_left.set(left);
        Some(ring)
    }

    pub fn new_ring(&self, _: &Guard) -> Option<Ring<'static>> {
        let ring = ring_at(self.map_ring()?)?;
        ring_at(self.first_ring.get())?.count(Tally::Rings, 1);
        Some(ring)
    }

    /// Writes to ring 0, and tells whether there was room.
    pub fn push(&self, _: &Guard, record: &Record) -> bool {
        ring_at(self.first_ring.get()).is_some_and(|ring| ring.push(record))
    }
}

fn ring_at(address: usize) -> Option<Ring<'static>> {
    // SAFETY: callers pass a ring that `map_ring` has mapped, and rings are never unmapped.
    Ring::new(unsafe { core::slice::from_raw_parts(address as _, RING_BYTES / 8) })
}

pub fn resource_usage(who: c_int) -> libc::rusage {
    // SAFETY: all zero is a valid value, which the kernel then fills.
    unsafe {
        let mut usage: libc::rusage = core::mem::zeroed();
        let _ = syscall!(SYS_getrusage, who, &raw mut usage);
        usage
    }
}

/// `ru_maxrss` will not do: it starts from the size of whatever process called exec.
#[inline(never)]
fn peak_memory() -> Option<u64> {
    let mut buffer = [0; 2048];
    let status = Fd::open(c"/proc/thread-self/status")?.read_at(&mut buffer, 0)?;
    let line = status.split(|byte| *byte == b'\n').find_map(|line| line.strip_prefix(b"VmHWM:"))?;
    Some(str::from_utf8(line.strip_suffix(b"kB")?.trim_ascii()).ok()?.parse::<u64>().ok()? << 10)
}

pub extern "C" fn exiting(status: c_int, _: *mut c_void) {
    let Some(process) = own() else { return };
    if let Some(guard) = process.lock.lock() {
        thread::record_all(process, &guard);
        let (peak_memory, usage) = (peak_memory().unwrap_or(0), resource_usage(libc::RUSAGE_SELF));
        let [user, system] = [usage.ru_utime, usage.ru_stime].map(clock::from_timeval);
        let (status, usage) = (status as u32 & 0xff, Usage { user, system, peak_memory });
        process.push(&guard, &Record::Exit { time: clock::now(), status, usage });
    }
    if environment::session().is_some_and(|session| session.root == u64::from(process.pid.get())) {
        link::say_goodbye();
    }
}

/// Before Linux 4.19 a signal makes `fork` start again, so a large process would never get through it.
extern "C" fn before_fork() {
    thread::local().blocked_for_fork.set(current().is_some() && signals::block());
}

extern "C" fn after_fork() {
    if thread::local().blocked_for_fork.take() {
        signals::unblock();
    }
}

extern "C" fn in_child() {
    thread::local().forget_slot();
    after_fork();
    // SAFETY: the page is mapped, and this is the child's only thread. Kernels before 4.14 have not wiped it.
    let process = unsafe {
        PROCESS.get().write_bytes(0, 1);
        &*PROCESS.get()
    };
    if !seccomp::is_confined() && process.meet(true).is_some() {
        thread::begin_first(process);
    }
}
