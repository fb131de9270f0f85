//! NVTX's structured payloads, in which NCCL gives each operation's bytes. Their numbers become a region's arguments.

use crate::preload::runtimes::bytes;
use crate::preload::sync::Global;
use crate::preload::{names, regions};
use crate::wire::{Kind, Name, Value};
use core::ffi::{c_char, c_int};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU64, AtomicUsize};

#[repr(C)]
pub struct Data {
    schema: u64,
    size: usize,
    bytes: *const u8,
}

#[repr(C)]
struct Entry {
    flags: u64,
    kind: u64,
    name: *const c_char,
    _description: [usize; 2],
    /// 0 for right after the one before.
    offset: usize,
    _later: [usize; 2],
}

#[repr(C)]
struct Attributes {
    fields: u64,
    _name: [usize; 3],
    entries: *const Entry,
    count: usize,
    _size: usize,
    alignment: usize,
    id: u64,
}

#[repr(C)]
struct Module {
    _version: u32,
    id: u16,
    compatibility: u16,
    segment_count: usize,
    segment: &'static Segment,
}

#[repr(C)]
struct Segment {
    _id: usize,
    count: usize,
    /// For functions.
    places: *mut usize,
}

#[derive(Clone, Copy)]
struct Field {
    /// 0 after the last.
    key: u32,
    offset: u16,
    size: u8,
    is_signed: bool,
    is_real: bool,
}

struct Schema {
    /// Its id, mixed with its domain's. Release once the rest is written.
    key: AtomicU64,
    fields: Global<[Field; 8]>,
}

// SAFETY: all zero is a list of unused schemas.
static SCHEMAS: [Schema; 256] = unsafe { core::mem::zeroed() };
static USED: AtomicUsize = AtomicUsize::new(0);

const fn key(domain: usize, id: u64) -> u64 {
    id ^ (domain as u64) << 34
}

/// The size of a number of this type, and whether it is signed or real.
fn number(kind: u64) -> Option<(u8, bool, bool)> {
    Some(match kind {
        5 | 15 => (4, true, false),
        6 | 16 => (4, false, false),
        7..=10 | 17 | 18 | 22 | 23 => (8, true, false),
        19 | 43 => (4, true, true),
        20 | 44 => (8, true, true),
        _ => return None,
    })
}

/// Keeps a schema's leading plain numbers. The place of whatever follows another type is not worked out.
extern "C" fn register(domain: usize, attributes: Option<&Attributes>) -> u64 {
    const ENTRIES: u64 = 1 << 4 | 1 << 5;
    const ALIGNMENT: u64 = 1 << 7;
    const ID: u64 = 1 << 8;
    let Some(attributes) = attributes else { return 0 };
    let place = USED.fetch_add(1, Relaxed);
    let id = if attributes.fields & ID != 0 && attributes.id != 0 { attributes.id } else { (1 << 32) + place as u64 };
    let is_plain =
        attributes.fields & ENTRIES == ENTRIES && (attributes.fields & ALIGNMENT == 0 || attributes.alignment == 0);
    if let Some(schema) = SCHEMAS.get(place).filter(|_| is_plain && !attributes.entries.is_null()) {
        // SAFETY: the caller has so many entries.
        let entries = unsafe { core::slice::from_raw_parts(attributes.entries, attributes.count) };
        let (mut fields, mut end) = (schema.fields.get(), 0_usize);
        for (field, entry) in fields.iter_mut().zip(entries) {
            let Some((size, is_signed, is_real)) = number(entry.kind).filter(|_| entry.flags == 0) else { break };
            let offset = if entry.offset == 0 { end.next_multiple_of(size.into()) } else { entry.offset };
            // SAFETY: a name is null or a C string.
            let (key, Ok(offset)) = (names::intern(Kind::Mark, unsafe { bytes(entry.name) }).0, offset.try_into())
            else {
                break;
            };
            (*field, end) = (Field { key, offset, size, is_signed, is_real }, usize::from(offset) + usize::from(size));
        }
        schema.fields.set(fields);
        schema.key.store(key(domain, id), Release);
    }
    id
}

impl Data {
    pub fn describe(&self, domain: usize, mut set: impl FnMut(&[u8], Value)) -> Option<()> {
        let mut known = SCHEMAS.iter().take(USED.load(Relaxed));
        let schema = known.find(|schema| schema.key.load(Acquire) == key(domain, self.schema))?;
        (!self.bytes.is_null() && self.size < 1 << 16).then_some(())?;
        // SAFETY: the caller's payload has this size.
        let payload = unsafe { core::slice::from_raw_parts(self.bytes, self.size) };
        for field in schema.fields.get().into_iter().take_while(|field| field.key != 0) {
            let rest = payload.get(field.offset.into()..)?;
            let value = match (field.size, field.is_real) {
                (4, true) => Value::Real(f32::from_le_bytes(*rest.first_chunk()?).into()),
                (_, true) => Value::Real(f64::from_le_bytes(*rest.first_chunk()?)),
                (4, _) if field.is_signed => Value::Integer(i32::from_le_bytes(*rest.first_chunk()?).into()),
                (4, _) => Value::Integer(u32::from_le_bytes(*rest.first_chunk()?).into()),
                _ => Value::Integer(i64::from_le_bytes(*rest.first_chunk()?)),
            };
            set(names::text(Name(field.key)), value);
        }
        Some(())
    }
}

#[unsafe(no_mangle)]
extern "C" fn InitializeInjectionNvtxExtension(module: &Module) -> c_int {
    const PAYLOADS: u16 = 2;
    let is_known = module.id == PAYLOADS && matches!(module.compatibility, 0x103 | 0x104) && module.segment_count > 0;
    if is_known && regions::are_wanted() && module.segment.count > 0 {
        // SAFETY: the first place is for this function.
        unsafe { module.segment.places.write(register as *const () as usize) };
    }
    1
}
