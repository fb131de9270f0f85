//! Counts the memory that is allocated on each device, and knows what kind of memory an address is in.

use super::call::Call;
use super::devices::{self, Known};
use super::ffi::{self, Object};
use super::map::Map;
use super::objects;
use crate::preload::gpu::{self, Role};
use crate::preload::handler;
use crate::wire::gpu::{Place, Record};

/// What a destructor is told has the device's index above so many bits of the size.
const SIZE_BITS: u32 = 48;

#[derive(Clone, Copy)]
pub struct Range {
    pub bytes: u64,
    pub place: Place,
    pub device: u32,
    /// Of a map: that it is for writing.
    pub is_written: bool,
}

fn count(device: u32, change: i64) {
    gpu::report(&Record::Memory { device: devices::handle(device), time: handler::now(), change });
}

pub fn place_of_memory(memory: Object) -> Place {
    match memory.get::<u64>(ffi::MEMORY_FLAGS) {
        Some(flags) if flags & ffi::MEMORY_ALLOC_HOST_POINTER != 0 => Place::Pinned,
        _ => Place::Device,
    }
}

/// Memory that OpenCL has not given is the program's own. Whether that is pinned means nothing to a processor.
pub fn place_of_address(address: usize, device: Known) -> Place {
    let within = |ranges: &mut Map<Range>| {
        let found = ranges.at_or_below(address as u64).filter(|(start, range)| address as u64 - start < range.bytes);
        found.map(|(_, range)| *range)
    };
    match objects(|all| Some((within(&mut all.allocated), within(&mut all.mapped)))) {
        Some((Some(range), _)) if range.place == Place::Device && range.device != device.index => Place::Peer,
        Some((Some(range), _) | (_, Some(range @ Range { place: Place::Pinned, .. }))) => range.place,
        Some((None, None)) if !device.is_cpu => Place::Pageable,
        _ => Place::Host,
    }
}

/// A buffer, an image or a pipe counts until the runtime destroys it, unless its memory is the host's or another's.
pub fn create_memory(call: &mut Call) -> usize {
    extern "C" fn destroyed(_: usize, note: u64) {
        count((note >> SIZE_BITS) as u32, -((note % (1 << SIZE_BITS)) as i64));
    }
    let handle = call.timed(Role::Other);
    let add = || {
        // SAFETY: the call has succeeded.
        let (memory, context) = unsafe { (Object::new(handle), call.object(0)) };
        let on_host = ffi::MEMORY_USE_HOST_POINTER | ffi::MEMORY_ALLOC_HOST_POINTER;
        (memory.get::<u64>(ffi::MEMORY_FLAGS)? & on_host == 0 && memory.related(ffi::MEMORY_PARENT).is_none())
            .then_some(())?;
        let (bytes, device) = (memory.get::<usize>(ffi::MEMORY_SIZE)?, devices::of_context(context)?.index);
        let arguments = [destroyed as *const () as usize, (device as usize) << SIZE_BITS | bytes];
        // SAFETY: the callback has the type that OpenCL expects, and the library is never unloaded.
        unsafe { ffi::request(ffi::SET_MEMORY_DESTRUCTOR, handle, &arguments) }.map(|()| count(device, bytes as i64))
    };
    (handle != 0).then(add);
    handle
}

/// `size` and `device` are the places of those arguments.
#[inline(never)]
pub fn allocate(call: &mut Call, place: Place, size: usize, device: Option<usize>) -> usize {
    let (address, bytes) = (call.timed(Role::Other), call.word(size) as u64);
    let add = || {
        // SAFETY: the call has succeeded.
        let device = unsafe {
            let named = device.filter(|index| call.word(*index) != 0);
            named.map_or_else(|| devices::of_context(call.object(0)), |index| devices::find(call.object(index)))?.index
        };
        // Whatever was there has been freed unseen, as with its context.
        forget(address);
        objects(|all| all.allocated.insert(address as u64, Range { bytes, place, device, is_written: false }))?;
        (place != Place::Pinned).then(|| count(device, bytes as i64))
    };
    (address != 0).then(add);
    address
}

fn forget(address: usize) {
    let range = objects(|all| all.allocated.remove(address as u64)).filter(|range| range.place != Place::Pinned);
    range.inspect(|range| count(range.device, -(range.bytes as i64)));
}

/// It is forgotten first, as another thread may be given the address at once.
pub fn free(call: &mut Call, role: Role) -> usize {
    forget(call.word(1));
    call.timed(role)
}

/// A program that gives a function for it frees the memory itself.
pub fn enqueue_free(call: &mut Call) -> usize {
    let status = call.timed(Role::Other);
    if status as i32 == 0 && call.word(3) == 0 {
        // SAFETY: the runtime has accepted the list.
        (0..call.number(1) as usize).for_each(|index| forget(unsafe { *(call.word(2) as *const usize).add(index) }));
    }
    status
}
