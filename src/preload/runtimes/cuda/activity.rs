//! The buffers that CUPTI fills with what the devices have done.

use super::CUPTI;
use super::ffi::{self, Cupti};
use crate::preload::runtimes::bytes;
use crate::preload::{gpu, handler, memory};
use crate::sys::clock::MILLISECOND;
use crate::wire::gpu::{Api, Handle, Operation, Place, Record, Work};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU64, AtomicUsize};

pub const KINDS: [u32; 5] =
    [ffi::KIND_CONCURRENT_KERNEL, ffi::KIND_MEMCPY, ffi::KIND_MEMSET, ffi::KIND_MEMCPY2, ffi::KIND_MEMORY2];

const LARGEST: usize = 512 << 10;
const SMALLEST: usize = 2 << 10;
/// Buffers are used again, as a page fault would be the launching thread's.
static SPARE: [AtomicUsize; 32] = [const { AtomicUsize::new(0) }; 32];

/// CUPTI holds a buffer back while any work in it is unfinished, which a busy device's newest buffer always has. So
/// each is sized to fill in a few hundredths of a second.
fn next_size() -> usize {
    static SIZE: AtomicUsize = AtomicUsize::new(8 * SMALLEST);
    static ASKED: AtomicU64 = AtomicU64::new(0);
    let now = handler::now();
    let lasted = now.saturating_sub(ASKED.swap(now, Relaxed)).max(25 * MILLISECOND);
    let size = (SIZE.load(Relaxed) * 50 / (lasted / MILLISECOND) as usize).clamp(SMALLEST, LARGEST) & !7;
    SIZE.store(size, Relaxed);
    size
}

pub extern "C" fn request(buffer: &mut usize, size: &mut usize, most_records: &mut usize) {
    let spare = SPARE.iter().map(|place| place.swap(0, Acquire)).find(|buffer| *buffer != 0);
    *buffer = spare.or_else(|| memory::map(LARGEST)).unwrap_or(0);
    (*size, *most_records) = (if *buffer == 0 { 0 } else { next_size() }, 0);
}

pub extern "C" fn complete(context: usize, stream: u32, buffer: usize, _: usize, used: usize) {
    let Some(cupti) = CUPTI.get() else { return };
    let (mut record, mut dropped, offset) = (core::ptr::null(), 0, clock_offset(&cupti));
    // SAFETY: CUPTI walks its own buffer, and each record starts with its kind.
    unsafe {
        (cupti.dropped)(context, stream, &mut dropped);
        while used > 0 && (cupti.next_record)(buffer, used, &mut record) == 0 {
            match translate(record, offset) {
                Some(Record::Dropped(count)) => dropped += count as usize,
                Some(record) => _ = gpu::report(&record),
                None => {}
            }
        }
        if buffer != 0 && SPARE.iter().all(|place| place.compare_exchange(0, buffer, Release, Relaxed).is_err()) {
            memory::unmap(buffer, LARGEST);
        }
    }
    if dropped > 0 {
        gpu::report(&Record::Dropped(dropped as u64));
    }
}

/// From CUPTI's clock, to which it has fitted the devices', to the monotonic one.
fn clock_offset(cupti: &Cupti) -> u64 {
    static KNOWN: AtomicU64 = AtomicU64::new(0);
    // SAFETY: CUPTI writes one word.
    gpu::clock_offset(&KNOWN, |time| _ = unsafe { (cupti.timestamp)(time) })
}

fn place(memory_kind: u8, is_host: bool) -> Place {
    match memory_kind {
        1 => Place::Pageable,
        2 => Place::Pinned,
        3 | 4 | 6 => Place::Device,
        5 | 7 => Place::Managed,
        _ if is_host => Place::Host,
        _ => Place::Unknown,
    }
}

/// # Safety
/// `record` is one of CUPTI's.
unsafe fn translate(record: *const u32, offset: u64) -> Option<Record<'static>> {
    let handle = |index| Handle { api: Api::Cuda, index };
    let operation = |correlation: u32, device, stream, [start, end]: [u64; 2], work| match start {
        // Only a forced flush gives work that has not finished.
        _ if start == 0 || end < start => Record::Dropped(1),
        _ => {
            let [start, end] = [start, end].map(|time| time.wrapping_add(offset));
            Record::Operation(Operation {
                launch: correlation.into(),
                device: handle(device),
                stream,
                start,
                end,
                work,
            })
        }
    };
    let transfer =
        |it: &ffi::Transfer, correlation, work| operation(correlation, it.device, it.stream, [it.start, it.end], work);
    // SAFETY: each kind has its layout.
    Some(unsafe {
        match *record {
            ffi::KIND_CONCURRENT_KERNEL => {
                let it @ &ffi::Kernel { grid, block, .. } = &*record.cast();
                let (name, shared_memory) =
                    (gpu::text(bytes(it.name)), it.static_shared.wrapping_add(it.dynamic_shared));
                let work = Work::Kernel { name, grid, block, registers: it.registers.into(), shared_memory };
                operation(it.correlation, it.device, it.stream, [it.start, it.end], work)
            }
            ffi::KIND_MEMCPY => {
                let it @ &ffi::Transfer { kinds: [kind, from, to, _], bytes, .. } = &*record.cast();
                let (from, to) = (place(from, matches!(kind, 1 | 3 | 9)), place(to, matches!(kind, 2 | 4 | 9)));
                transfer(it, it.correlation, Work::Copy { from, to: if kind == 10 { Place::Peer } else { to }, bytes })
            }
            ffi::KIND_MEMCPY2 => {
                let ffi::PeerCopy { transfer: it, correlation, .. } = &*record.cast();
                transfer(it, *correlation, Work::Copy { from: Place::Device, to: Place::Peer, bytes: it.bytes })
            }
            ffi::KIND_MEMSET => {
                let it: &ffi::Transfer = &*record.cast();
                transfer(it, it.correlation, Work::Fill { bytes: it.bytes })
            }
            ffi::KIND_MEMORY2 => {
                let it: &ffi::Memory = &*record.cast();
                (place(it.memory_kind as u8, false) == Place::Device).then_some(())?;
                let change = if it.operation == 1 { it.bytes as i64 } else { (it.bytes as i64).wrapping_neg() };
                Record::Memory { device: handle(it.device), time: it.time.wrapping_add(offset), change }
            }
            _ => return None,
        }
    })
}
