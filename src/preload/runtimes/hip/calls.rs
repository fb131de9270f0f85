//! The calls of HIP and RCCL that matter, and the launches of work that comes by neither.

use super::ffi::{self, ENTER, Event, RcclCall, Sdk, Service};
use crate::preload::gpu::{self, Role};
use crate::preload::runtimes::bytes;
use crate::preload::{environment, journal, names, thread};
use crate::sys::elf::contains;
use crate::wire::{Kind, Name, Source, Value};
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// More than either library has.
const IDS: usize = 1024;

pub struct Calls {
    service: Service,
    /// Calls are known by their names, so that those of later versions are too.
    role: fn(&[u8]) -> Option<Role>,
    /// By the SDK's number.
    names: [AtomicU32; IDS],
}

pub static HIP: Calls = Calls { service: ffi::HIP_CALLS, role: hip_role, names: [const { AtomicU32::new(0) }; IDS] };
pub static RCCL: Calls = Calls { service: ffi::RCCL_CALLS, role: rccl_role, names: [const { AtomicU32::new(0) }; IDS] };

/// A thread's latest launch, and the work that has been enqueued for it.
#[derive(Clone, Copy)]
pub struct OpenLaunch {
    correlation: u64,
    count: u32,
    kernel: u64,
}

fn hip_role(name: &[u8]) -> Option<Role> {
    let has = |parts: &[&[u8]]| parts.iter().any(|part| contains(name, part));
    Some(match () {
        () if name.starts_with(b"hipGraphLaunch") => Role::Launch,
        () if has(&[b"Graph", b"HostFunc"]) => return None,
        () if has(&[b"Memcpy"]) && !has(&[b"Async"]) => Role::LaunchAndWait,
        () if has(&[b"Launch", b"Memcpy", b"Memset"]) => Role::Launch,
        () if has(&[b"Synchronize"]) => Role::Wait,
        () if has(&[b"Malloc", b"Free", b"hipHostAlloc", b"hipHostRegister", b"hipMemCreate", b"hipMemRelease"]) => {
            Role::Other
        }
        () => return None,
    })
}

/// Which of a call's arguments is its count of elements. The next is their type.
fn count_argument(name: &[u8]) -> Option<usize> {
    match name.strip_prefix(b"nccl")? {
        b"Send" | b"Recv" => Some(1),
        b"AllReduce" | b"AllGather" | b"AllToAll" | b"AlltoAll" | b"Broadcast" | b"Reduce" | b"ReduceScatter"
        | b"Gather" | b"Scatter" => Some(2),
        _ => None,
    }
}

fn rccl_role(name: &[u8]) -> Option<Role> {
    (count_argument(name).is_some() || matches!(name, b"ncclAllToAllv" | b"ncclAlltoAllv" | b"ncclGroupEnd"))
        .then_some(Role::Other)
}

impl Calls {
    /// Names the calls that are wanted, and asks for them.
    pub fn choose(&self, sdk: &Sdk, ask: impl Fn(Service, &[u32]) -> Option<()>) -> Option<()> {
        let (wants_all, mut chosen, mut count) = (environment::wants(Source::GpuApi), [0; IDS], 0);
        for (id, place) in (0..).zip(&self.names) {
            let mut name = core::ptr::null();
            // SAFETY: the SDK gives a static string, or an error beyond its last number.
            let name = unsafe {
                if (sdk.operation_name)(self.service.0, id, &mut name, &mut 0) == 0 { bytes(name) } else { break }
            };
            let name = name.strip_suffix(b"_spt").unwrap_or(name);
            if let Some(role) = (self.role)(name).or(wants_all.then_some(Role::Other)) {
                place.store(gpu::name(name, role).0, Relaxed);
                (*chosen.get_mut(count)?, count) = (id, count + 1);
            }
        }
        ask(self.service, chosen.get(..count)?)
    }

    fn name(&self, event: &Event) -> Option<Name> {
        Some(Name(self.names.get(event.operation as usize)?.load(Relaxed))).filter(|name| name.0 != 0)
    }
}

/// Apart from the ids of other APIs.
pub fn launch_id(correlation: u64) -> u64 {
    correlation | 1 << 62
}

pub fn on_hip(event: &Event) {
    let (Some(name), open) = (HIP.name(event), &thread::local().hip_launch) else { return };
    match (event.phase, name.has(Name::LAUNCHES)) {
        (ENTER, is_launch) => {
            if is_launch {
                open.set(OpenLaunch { correlation: event.correlation, count: 0, kernel: 0 });
            }
            gpu::enter(name);
        }
        // Even one kernel's launch may first run another, to set up the device's heap.
        (_, true) => gpu::launched(launch_id(event.correlation), open.get().kernel, open.get().count > 1),
        (_, false) => gpu::leave(),
    }
}

/// The bytes are those of the call's own count, as in NCCL's ranges.
pub fn on_rccl(event: &Event, call: &RcclCall) {
    const TYPE_BYTES: [u64; 12] = [1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1];
    let Some(name) = RCCL.name(event) else { return };
    if event.phase != ENTER {
        return gpu::leave();
    }
    journal::with(|pen| {
        pen.begin(name)?;
        let &[count, kind] = call.arguments.get(count_argument(names::text(name))?..)?.first_chunk()?;
        let size = count.checked_mul(*TYPE_BYTES.get(kind as u32 as usize)?)?;
        pen.detail(Kind::Gpu, b"bytes", Value::Integer(size.try_into().ok()?))
    });
}

/// Is told of work on the thread that enqueues it. If no HIP launch is behind it, as with OpenMP, `call` stands for one.
pub fn enqueued(correlation: u64, kernel: u64, call: &[u8]) {
    let cell = &thread::local().hip_launch;
    let open = Some(cell.get()).filter(|open| open.correlation == correlation);
    cell.set(OpenLaunch { correlation, count: open.map_or(0, |open| open.count).saturating_add(1), kernel });
    if open.is_none() {
        // All work within some other call has that call's id.
        let is_several = journal::with(|pen| pen.depth(Kind::Gpu) > 0) == Some(true);
        gpu::enter(gpu::name(call, Role::Launch));
        gpu::launched(launch_id(correlation), kernel, is_several);
    }
}
