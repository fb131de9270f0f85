//! The commands whose events we hold. They are collected after the program has waited, and by the flusher.
//!
//! Completion callbacks would not do: they may come long after a wait has returned, or not before the process ends.

use super::call::Call;
use super::devices::{self, Times};
use super::ffi::{self, Object};
use super::{objects, queues, state};
use crate::preload::gpu::{self, Role};
use crate::preload::sync::Guard;
use crate::preload::{handler, process};
use crate::wire::gpu::{Operation, Record, Work};
use core::ops::RangeInclusive;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// A command's key has its stream above so many bits of a count.
const COUNT_BITS: u32 = 40;
const ID_MARK: u64 = 1 << 63;
const ALL: RangeInclusive<u64> = 0..=u64::MAX;
/// With more events held than this, a launching thread collects too, once in so many launches.
const BACKLOG: u64 = 1024;
const BATCH: u64 = 64;

/// Spares a process without OpenCL any work at its exit.
static HAS_ANY: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy)]
pub struct Command {
    event: Object,
    device: devices::Known,
    is_in_order: bool,
    /// When its call began and returned.
    called: [u64; 2],
    work: Work,
}

fn keys_of(stream: u32) -> RangeInclusive<u64> {
    let first = u64::from(stream) << COUNT_BITS;
    first..=first | ((1 << COUNT_BITS) - 1)
}

/// How a call gives a device work.
#[derive(Clone, Copy)]
pub struct Shape {
    /// The place of the argument that says whether it blocks.
    pub blocking: Option<usize>,
    /// It returns an address, and has its status as a last argument after the event.
    pub is_map: bool,
}

/// Makes a call that enqueues a command. `describe` runs only after a success.
pub fn launch(call: &mut Call, shape: Shape, describe: impl FnOnce(&Call, queues::Queue) -> Work) -> usize {
    let is_captured = process::current().and_then(|it| it.first_ring()).is_some_and(|it| it.gate().read().is_open());
    let blocks = shape.blocking.is_some_and(|index| call.number(index) != 0);
    let (index, mut own) = (call.function.arity - 1 - usize::from(shape.is_map), 0_usize);
    let is_shared = call.word(index) != 0;
    if is_captured && !is_shared {
        call.set(index, &raw mut own as usize);
    }
    call.enter(if blocks { Role::LaunchAndWait } else { Role::Launch });
    let (before, result, after) = (handler::now(), call.forward(), handler::now());
    if !is_captured || if shape.is_map { result == 0 } else { result as i32 != 0 } {
        gpu::leave();
        return result;
    }
    // SAFETY: the call has succeeded, and so has given an event.
    let (queue, event) = unsafe { (call.object(0), Object::new(*(call.word(index) as *const usize))) };
    // SAFETY: the program has not yet seen the event, and so still holds it.
    let is_held = !is_shared || unsafe { ffi::request(ffi::RETAIN_EVENT, event.handle(), &[]) }.is_some();
    let added = queues::find(queue).filter(|_| is_held).and_then(|queue| {
        let (work, called) = (describe(call, queue), [before, after]);
        let command = Command { event, device: queue.device, is_in_order: queue.is_in_order, called, work };
        Some((add(queue.stream, command, is_shared)?, queue.stream, work))
    });
    let Some(((key, is_behind), stream, work)) = added else {
        gpu::leave();
        is_held.then(|| release(event));
        gpu::report(&Record::Dropped(1));
        return result;
    };
    gpu::launched(ID_MARK | key, if let Work::Kernel { name, .. } = work { name } else { 0 }, false);
    if blocks || is_behind {
        try_collect(if is_behind { ALL } else { keys_of(stream) });
    }
    result
}

/// Gives its key, and whether it is time to help the flusher.
fn add(stream: u32, command: Command, is_shared: bool) -> Option<(u64, bool)> {
    objects(|all| {
        HAS_ANY.store(true, Relaxed);
        all.launch_count += 1;
        let key = keys_of(stream).start() | (all.launch_count % (1 << COUNT_BITS));
        all.pending.insert(key, command)?;
        is_shared.then(|| all.shared_events.insert(command.event.handle() as u64, ()));
        Some((key, all.pending.len() > BACKLOG && all.launch_count % BATCH == 0))
    })
}

fn release(event: Object) {
    // SAFETY: the reference is ours.
    unsafe { ffi::request(ffi::RELEASE_EVENT, event.handle(), &[]) };
}

/// Reports the completed commands among `keys`. Unless it `is_thorough`, a queue's first unfinished one is its last.
fn collect(_: &Guard, keys: RangeInclusive<u64>, is_thorough: bool) -> Option<()> {
    let (mut from, began) = (*keys.start(), handler::now());
    loop {
        let next = objects(|all| all.pending.at_or_above(from).map(|(key, command)| (key, *command)));
        let (key, command) = next.filter(|(key, _)| keys.contains(key))?;
        // A queue that is being filled must not keep us from the others.
        let is_new = command.called[1] > began;
        let status = if is_new { 1 } else { command.event.get::<i32>(ffi::EVENT_STATUS).unwrap_or(0) };
        if status <= 0 {
            finish(key, &command, status == 0)?;
        }
        let goes_on = status <= 0 || is_thorough && !command.is_in_order && !is_new;
        from = if goes_on { key } else { *keys_of((key >> COUNT_BITS) as u32).end() }.checked_add(1)?;
    }
}

/// A command that has failed is no work, and no loss.
fn finish(key: u64, command: &Command, has_run: bool) -> Option<()> {
    let Command { event, device, called: [before, after], work, .. } = *command;
    let stamp = |question| has_run.then(|| event.get::<u64>(question)).flatten();
    let ran = stamp(ffi::STARTED).zip(stamp(ffi::ENDED)).filter(|(start, end)| *start != 0 && start <= end);
    let times = ran.map(|(start, end)| Times {
        host: [before, after, handler::now()],
        device: [stamp(ffi::QUEUED).unwrap_or(0), start, end],
    });
    let placed = objects(|all| {
        all.pending.remove(key)?;
        all.shared_events.remove(event.handle() as u64);
        Some(times.and_then(|times| Some(all.devices.get(device.key)?.place(times))))
    })?;
    release(event);
    let (launch, device, stream) = (ID_MARK | key, devices::handle(device.index), (key >> COUNT_BITS) as u32);
    let operation =
        placed.map(|[start, end]| Record::Operation(Operation { launch, device, stream, start, end, work }));
    if has_run {
        gpu::report(&operation.unwrap_or(Record::Dropped(1)));
    }
    Some(())
}

/// Leaves the commands for later if another thread is collecting.
fn try_collect(keys: RangeInclusive<u64>) -> Option<()> {
    collect(&state()?.collecting.try_lock()?, keys, false)
}

/// Afterwards we hold nothing that the program could know to be complete.
pub fn collect_all() -> Option<()> {
    collect(&state()?.collecting.lock()?, ALL, true)
}

pub fn flush(_is_last: bool) {
    collect_all();
}

fn collect_queue(queue: usize) -> Option<()> {
    try_collect(keys_of(objects(|all| all.queues.get(queue as u64).map(|queue| queue.stream))?))
}

/// For the very end of the process, as the program's own destructors may still wait for commands.
pub fn count_unfinished() -> Option<()> {
    let count = HAS_ANY.load(Relaxed).then(|| objects(|all| Some(all.pending.len())))??;
    (count > 0).then(|| gpu::report(&Record::Dropped(count)))?
}

pub fn finish_queue(call: &mut Call) -> usize {
    let status = call.timed(Role::Wait);
    collect_queue(call.word(0));
    status
}

pub fn wait_for_events(call: &mut Call) -> usize {
    let status = call.timed(Role::Wait);
    if let (0, Some(last)) = (status as i32, call.number(0).checked_sub(1)) {
        // SAFETY: the runtime has accepted the list.
        let event = unsafe { Object::new(*(call.word(1) as *const usize).add(last as usize)) };
        event.related(ffi::EVENT_QUEUE).and_then(|queue| collect_queue(queue.handle()));
    }
    status
}

/// An event holds its queue and its context, which are to go when the program expects it.
pub fn release_holder(call: &mut Call) -> usize {
    try_collect(ALL);
    call.pass()
}

pub fn get_context_info(call: &mut Call) -> usize {
    if call.number(1) == ffi::CONTEXT_REFERENCE_COUNT.1 {
        collect_all();
    }
    call.pass()
}

pub fn get_event_info(call: &mut Call) -> usize {
    let count = call.word(3) as *mut u32;
    if call.number(1) != ffi::EVENT_REFERENCE_COUNT.1 || count.is_null() {
        return call.pass();
    }
    let _guard = state().and_then(|state| state.collecting.lock());
    let status = call.pass();
    if status as i32 == 0 && objects(|all| all.shared_events.get(call.word(0) as u64).copied()).is_some() {
        // SAFETY: the runtime has just put the count there.
        unsafe { count.write_unaligned(count.read_unaligned().saturating_sub(1)) };
    }
    status
}
