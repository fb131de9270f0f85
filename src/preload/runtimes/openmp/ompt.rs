//! The tool that an OpenMP runtime starts through OMPT. Numbers and signatures are those of `omp-tools.h`.

use super::sites;
use super::team::Team;
use super::thread::{self, LEVELS, Thread, key};
use crate::preload::lookup::Object;
use crate::preload::objects::{self, object_at};
use crate::preload::runtimes::common::{export, notify};
use crate::preload::{environment, process};
use crate::wire::{Construct, Notice, Source};
use core::cell::Cell;
use core::ffi::{c_char, c_int, c_uint};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// An `ompt_data_t`: a word that the runtime keeps for us with a region or task.
type Data<'a> = Option<&'a Cell<u64>>;
type LookUp = unsafe extern "C" fn(*const c_char) -> Option<unsafe extern "C" fn(c_int, *const ()) -> c_int>;
type Start = unsafe extern "C" fn(c_uint, *const c_char) -> Option<&'static Tool>;

const BEGIN: c_int = 1;
const END: c_int = 2;

#[repr(C)]
struct Tool {
    initialize: unsafe extern "C" fn(LookUp) -> c_int,
    finalize: extern "C" fn(),
    data: AtomicU64,
}

pub fn is_libomp(object: &Object) -> bool {
    export(object, "__kmpc_fork_call").is_some()
}

/// A runtime's own definition only looks for the next one.
fn tool_in(object: &Object) -> Option<usize> {
    export(object, "ompt_start_tool").filter(|_| !is_libomp(object))
}

/// A tool in the program, or one that the user has preloaded, comes before ours, which is then never asked.
pub fn check_for_earlier_tool() {
    if objects::find(|object| tool_in(object).map(|_| object.is_ours())) == Some(false) {
        notify(Notice::OtherOpenMpTool);
    }
}

/// A runtime takes one tool, and asks here first. Any that it would have found without us comes before ours.
#[unsafe(no_mangle)]
unsafe extern "C" fn ompt_start_tool(version: c_uint, runtime: *const c_char) -> Option<&'static Tool> {
    static OURS: Tool = Tool { initialize, finalize, data: AtomicU64::new(0) };
    extern "C" fn finalize() {}
    process::start();
    let mut is_past_us = false;
    let next = objects::find(|object| {
        let tool = tool_in(object).filter(|_| is_past_us);
        is_past_us |= object.is_ours();
        tool
    });
    // SAFETY: a function of this name has this type.
    let theirs = next.and_then(|next| unsafe { core::mem::transmute::<usize, Start>(next)(version, runtime) });
    if !environment::wants(Source::OpenMp) || process::current().is_none() {
        return theirs;
    }
    if theirs.is_some() || environment::variable("OMP_TOOL_LIBRARIES").is_some_and(|list| !list.is_empty()) {
        notify(Notice::OtherOpenMpTool);
    } else if objects::find(|object| export(object, "__tsan_init")).is_some() {
        notify(Notice::Archer);
    } else {
        return Some(&OURS);
    }
    theirs
}

unsafe extern "C" fn initialize(look_up: LookUp) -> c_int {
    if let Some(runtime) = object_at(look_up as usize)
        // One that is linked into the program has no code of its own.
        && !runtime.name().is_empty()
        && let Some(code) = runtime.segment_at((look_up as usize as u64).wrapping_sub(runtime.bias))
    {
        sites::RUNTIME[0].store(runtime.bias.wrapping_add(code.p_vaddr) as usize, Relaxed);
        sites::RUNTIME[1].store(code.p_filesz as usize, Relaxed);
    }
    let callbacks = [
        (3, parallel_begin as *const ()),
        (4, parallel_end as _),
        (5, task_create as _),
        (6, task_schedule as _),
        (7, implicit_task as _),
        (8, target as _),
        (16, sync_region_wait as _),
        (20, work as _),
        (26, mutex_acquire as _),
        (27, mutex_acquired as _),
    ];
    // SAFETY: each callback has the type of its number, less arguments at the end that it does not use.
    unsafe {
        let Some(set) = look_up(c"ompt_set_callback".as_ptr()) else { return 0 };
        callbacks.into_iter().for_each(|(event, callback)| _ = set(event, callback));
    }
    1
}

/// An address inside the call that returns to `address`.
fn call_at(address: usize) -> usize {
    address.saturating_sub(1)
}

fn key_of(task: Data) -> usize {
    task.map_or(0, |task| task.as_ptr().addr())
}

extern "C" fn parallel_begin(_: Data, _: usize, region: Data, _: c_uint, flags: c_int, caller: usize) {
    let construct = if flags & 0x4000_0000 == 0 { Construct::Parallel } else { Construct::Teams };
    let team = thread::with(|thread| thread.fork(construct, call_at(caller))).flatten();
    region.inspect(|region| region.set(team.map_or(0, |team| (&raw const *team).expose_provenance() as u64)));
}

extern "C" fn parallel_end() {
    thread::with(Thread::join);
}

extern "C" fn implicit_task(endpoint: c_int, region: Data, task: Data) {
    if endpoint != BEGIN {
        // A thread that has forked a region of its own is no worker until that has ended.
        thread::with(Thread::end_share);
        return;
    }
    task.inspect(|task| task.set(0));
    // SAFETY: the word is 0 or what `parallel_begin` has put there, and teams are never unmapped.
    if let Some(team) = region.and_then(|region| unsafe { (region.get() as *const Team).as_ref() }) {
        thread::with(|thread| thread.begin_share(team));
    }
}

extern "C" fn work(kind: c_int, endpoint: c_int, _: Data, _: Data, _: u64, caller: usize) {
    let construct = match kind {
        1 | 10..=13 => Construct::Loop,
        2 => Construct::Sections,
        3 => Construct::Single,
        5 => Construct::Workshare,
        6 => Construct::Distribute,
        7 => Construct::Taskloop,
        _ => return,
    };
    thread::with(|thread| match (construct, endpoint) {
        (Construct::Taskloop, BEGIN) => _ = thread.open(thread.name(construct, call_at(caller)), key::TASKLOOP),
        (Construct::Taskloop, _) => thread.close(key::TASKLOOP),
        (_, BEGIN) => thread.begin_work(construct, call_at(caller)),
        _ => thread.close(key::WORK),
    });
}

extern "C" fn target(kind: c_int, endpoint: c_int, _: c_int, _: Data, _: u64, caller: usize) {
    let construct = if matches!(kind, 1 | 9) { Construct::Target } else { Construct::TargetData };
    thread::with(|thread| match endpoint {
        BEGIN => _ = thread.open(thread.name(construct, call_at(caller)), key::TARGET),
        END => thread.close(key::TARGET),
        _ => {}
    });
}

extern "C" fn sync_region_wait(kind: c_int, endpoint: c_int, _: Data, task: Data, caller: usize) {
    let construct = match kind {
        5 => Construct::Taskwait,
        6 => Construct::Taskgroup,
        7 => Construct::Reduction,
        _ => Construct::Barrier,
    };
    // Before OpenMP 5.1 gave it a kind, a worker's last barrier was the implicit one with no address.
    let is_last = matches!((kind, caller), (9 | 10, _) | (2, 0));
    thread::with(|thread| match endpoint {
        BEGIN if is_last && thread.is_worker() => thread.end_share(),
        // The runtime may move an implicit task's data between a barrier's begin and end.
        BEGIN if construct == Construct::Barrier => _ = thread.begin_wait(construct, call_at(caller), key::NONE),
        BEGIN => _ = thread.begin_wait(construct, call_at(caller), key_of(task)),
        _ if construct == Construct::Barrier => thread.close(key::WAIT),
        _ => thread.close(key_of(task) | key::WAIT),
    });
}

fn lock_of(kind: c_int) -> Option<Construct> {
    match kind {
        1 | 3 | 6 => Some(Construct::Lock),
        5 => Some(Construct::Critical),
        7 => Some(Construct::Ordered),
        _ => None,
    }
}

extern "C" fn mutex_acquire(kind: c_int) {
    lock_of(kind).and_then(|_| thread::with(Thread::ask_for_lock));
}

extern "C" fn mutex_acquired(kind: c_int, _: u64, caller: usize) {
    lock_of(kind).and_then(|construct| thread::with(|thread| thread.got_lock(construct, call_at(caller))));
}

/// An explicit task's word. An implicit task's is 0.
#[derive(Clone, Copy)]
struct Task<'a>(&'a Cell<u64>);

impl Task<'_> {
    /// Where it was created. Code lies no higher.
    const ADDRESS: u64 = (1 << 48) - 1;
    /// The depth of its call, or `LEVELS` for any that is too deep.
    const DEPTH: u64 = (2 * LEVELS as u64 - 1) << 48;
    /// With neither, it is tied and has started, and with both it is only counted.
    const NEW: u64 = 1 << 62;
    const UNTIED: u64 = 1 << 63;
    const COUNTED: u64 = Self::NEW | Self::UNTIED;

    fn is(self, state: u64) -> bool {
        self.0.get() & Self::COUNTED == state
    }

    fn key(self) -> usize {
        key_of(Some(self.0)) | if self.is(Self::UNTIED) { key::UNTIED } else { 0 }
    }

    /// The depth of its call, if that is open on this thread.
    fn depth(self, thread: Thread) -> Option<usize> {
        match ((self.0.get() & Self::DEPTH) >> 48) as usize {
            LEVELS => thread.depth().checked_sub(1).filter(|top| *top >= LEVELS),
            depth => Some(depth).filter(|depth| thread.key_at(*depth) == Some(self.key())),
        }
    }

    fn begin(self, thread: Thread) {
        let (address, untied) = (self.0.get() & Self::ADDRESS, self.0.get() & Self::UNTIED);
        let construct = if untied == 0 { Construct::Task } else { Construct::UntiedTask };
        let depth = thread.begin_task(construct, call_at(address as usize), self.key());
        self.0.set(address | depth.map_or(Self::COUNTED, |depth| untied | (depth.min(LEVELS) as u64) << 48));
    }

    fn end(self, thread: Thread) {
        self.depth(thread).inspect(|depth| thread.end_task(*depth));
    }
}

extern "C" fn task_create(_: Data, _: usize, task: Data, flags: c_int, _: c_int, caller: usize) {
    let state = if flags & 0x1000_0000 == 0 { Task::NEW } else { Task::UNTIED };
    task.inspect(|task| task.set((caller as u64 & Task::ADDRESS).max(1) | state));
}

extern "C" fn task_schedule(prior: Data, status: c_int, next: Data) {
    let [prior, next] = [prior, next].map(|task| task.filter(|task| task.get() != 0).map(Task));
    match status {
        // It is complete, cancelled or detached.
        1 | 3 | 4 => {
            prior.filter(|task| !task.is(Task::COUNTED)).and_then(|task| thread::with(|thread| task.end(thread)));
        }
        // A yield or switch: to a task that starts or goes on here, or back from an untied one that is put aside.
        2 | 7 => _ = thread::with(|thread| switch(thread, prior, next)),
        _ => {}
    }
}

#[inline(always)]
fn switch(thread: Thread, prior: Option<Task>, next: Option<Task>) {
    let Some(next) = next.filter(|task| task.is(Task::NEW) || task.is(Task::UNTIED) && task.depth(thread).is_none())
    else {
        return prior.filter(|task| task.is(Task::UNTIED)).into_iter().for_each(|task| task.end(thread));
    };
    let top = thread.depth().wrapping_sub(1);
    let has_left =
        |key: usize| key & key::UNTIED != 0 && prior.is_none_or(|it| it.key() != key && !it.is(Task::COUNTED));
    if thread.key_at(top).is_some_and(has_left) {
        thread.end_task(top);
    }
    next.begin(thread);
}
