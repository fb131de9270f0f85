//! Makes every queue profile its commands, and keeps that from the program.

use super::call::Call;
use super::ffi::{self, Object, QUEUE_ON_DEVICE, QUEUE_OUT_OF_ORDER, QUEUE_PROFILING, QUEUE_PROPERTIES};
use super::{devices, objects, pending, untraced};
use crate::preload::flusher;

/// A longer list of properties is left as it is.
const MOST_WORDS: usize = 16;
/// A list of properties with its length, which counts the final 0.
type List = ([usize; MOST_WORDS], usize);

/// It stays known once released, since its events may outlive it, until another takes its address.
#[derive(Clone, Copy)]
pub struct Queue {
    pub device: devices::Known,
    pub stream: u32,
    pub is_in_order: bool,
    /// It profiles only because of us.
    is_forced: bool,
    /// What the program made it with, if that was a list.
    list: Option<List>,
}

/// The one that took a command, which may have been made by a function that we do not know.
pub fn find(queue: Object) -> Option<Queue> {
    objects(|all| all.queues.get(queue.handle() as u64).copied()).or_else(|| add(queue, false, None))
}

fn add(queue: Object, is_forced: bool, list: Option<List>) -> Option<Queue> {
    let (key, device) = (queue.handle() as u64, devices::find(queue.related(ffi::QUEUE_DEVICE)?)?);
    let is_in_order = queue.get::<usize>(QUEUE_PROPERTIES)? & QUEUE_OUT_OF_ORDER == 0;
    let (added, is_first) = objects(|all| {
        // A program that makes a queue for each step would otherwise get a track for each.
        let stream = all.queues.get(key).map_or(all.queue_count + 1, |old| old.stream);
        let (added, is_first) = (Queue { device, stream, is_in_order, is_forced, list }, all.queue_count == 0);
        all.queue_count = all.queue_count.max(stream);
        all.queues.insert(key, added).map(|()| (added, is_first))
    })?;
    if is_first && flusher::start(pending::flush).is_none() {
        untraced(b"no thread could be started to fetch the OpenCL commands that the program does not wait for");
    }
    Some(added)
}

/// Tries `forced` for the properties, and then the program's own, so that any error is the one that it would get.
fn create_with(call: &mut Call, forced: Option<usize>, list: Option<List>) -> usize {
    let (forced, own) = (forced.filter(|_| super::state().is_some()), call.word(2));
    let (queue, is_forced) = call.around(None, |call| {
        let mut attempt = |properties| {
            call.set(2, properties);
            call.forward()
        };
        forced.map(&mut attempt).filter(|queue| *queue != 0).map_or_else(|| (attempt(own), false), |it| (it, true))
    });
    // SAFETY: the runtime has just made it.
    (queue != 0).then(|| add(unsafe { Object::new(queue) }, is_forced, list));
    queue
}

fn force(properties: usize) -> Option<usize> {
    (properties & (QUEUE_PROFILING | QUEUE_ON_DEVICE) == 0).then_some(properties | QUEUE_PROFILING)
}

pub fn create(call: &mut Call) -> usize {
    create_with(call, force(call.word(2)), None)
}

/// # Safety
/// `start` is null, or has pairs of words and then a 0.
unsafe fn read_list(start: *const usize) -> Option<List> {
    let mut words = [0; MOST_WORDS];
    for (index, place) in words.iter_mut().enumerate().take(if start.is_null() { 0 } else { MOST_WORDS - 2 }) {
        // SAFETY: by the contract above.
        *place = unsafe { *start.add(index) };
        if index % 2 == 0 && *place == 0 {
            return Some((words, index + 1));
        }
    }
    start.is_null().then_some((words, 0))
}

pub fn create_from_list(call: &mut Call) -> usize {
    // SAFETY: the program's argument.
    let list = unsafe { read_list(call.word(2) as _) };
    let forced = list.and_then(|(mut words, _)| {
        let key = QUEUE_PROPERTIES.1 as usize;
        let pair = words.as_chunks_mut().0.iter_mut().find(|[name, _]| [key, 0].contains(name))?;
        *pair = [key, force(pair[1])?];
        Some(words)
    });
    create_with(call, forced.as_ref().map(|words| words.as_ptr() as usize), list)
}

fn forced(queue: usize) -> Option<Queue> {
    objects(|all| all.queues.get(queue as u64).copied()).filter(|queue| queue.is_forced)
}

/// # Safety
/// `place` is null, or holds a queue's properties.
unsafe fn hide_profiling(place: usize) {
    let place = place as *mut usize;
    // SAFETY: by the contract above.
    (!place.is_null()).then(|| unsafe { place.write_unaligned(place.read_unaligned() & !QUEUE_PROFILING) });
}

pub fn get_info(call: &mut Call) -> usize {
    let (question, queue, reply) = (call.number(1), forced(call.word(0)), [2, 3, 4].map(|index| call.word(index)));
    if question == ffi::QUEUE_REFERENCE_COUNT.1 {
        pending::collect_all();
    }
    let list = queue.and_then(|queue| queue.list).filter(|_| question == ffi::QUEUE_PROPERTIES_ARRAY.1);
    if list.is_some() {
        // The runtime only gets to say whether it knows the question.
        (2..5).for_each(|index| call.set(index, 0));
    }
    let status = call.pass();
    // SAFETY: the program's arguments, which have been accepted.
    unsafe {
        match (status as i32, list) {
            (0, Some((words, length))) => return ffi::answer(words.get(..length).unwrap_or(&[]), reply) as usize,
            (0, None) if queue.is_some() && question == QUEUE_PROPERTIES.1 => hide_profiling(reply[1]),
            _ => {}
        }
    }
    status
}

/// OpenCL 1.0 lets a program change a queue. One that turns profiling off has its commands counted as dropped.
pub fn set_property(call: &mut Call) -> usize {
    let (status, changed) = (call.pass(), call.word(1));
    if status as i32 == 0 {
        // SAFETY: the runtime has put the old properties there.
        forced(call.word(0)).inspect(|_| unsafe { hide_profiling(call.word(3)) });
        objects(|all| {
            let queue = all.queues.get(call.word(0) as u64)?;
            queue.is_forced &= changed & QUEUE_PROFILING == 0;
            queue.is_in_order &= changed & QUEUE_OUT_OF_ORDER == 0;
            Some(())
        });
    }
    status
}

pub fn get_profiling_info(call: &mut Call) -> usize {
    // SAFETY: the runtime checks the program's event as it would for the program's own question.
    let queue = (call.word(0) != 0).then(|| unsafe { Object::new(call.word(0)) }.related(ffi::EVENT_QUEUE));
    let is_hidden = queue.flatten().and_then(|queue| forced(queue.handle())).is_some();
    call.around(None, |call| if is_hidden { ffi::PROFILING_INFO_NOT_AVAILABLE as usize } else { call.forward() })
}
