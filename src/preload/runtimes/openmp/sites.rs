//! Names constructs by their place in the code, and remembers the names for one thread.

use crate::preload::{modules, names};
use crate::wire::{Construct, Frame, Kind, Name, Site};
use core::cell::Cell;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const SETS: usize = 1024;
/// On an address: it is the start of the function that holds the construct's body.
pub const BODY: usize = 1 << 55;

/// The start and size of the code of the runtime that has OMPT.
pub static RUNTIME: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

#[derive(Clone, Copy)]
struct Known {
    key: u64,
    /// Another library may have come to the same address since.
    epoch: u32,
    name: Name,
}

/// All zero is empty.
pub struct Sites([[Cell<Known>; 4]; SETS]);

impl Sites {
    /// `address` lies in an instruction of the construct, or is 0 if that is unknown.
    #[inline(always)]
    pub fn name(&self, kind: Kind, construct: Construct, address: usize) -> Name {
        let key = address as u64 ^ (construct as u64 + 1) << 56 ^ u64::from(kind == Kind::Mark) << 63;
        let Some(set) = self.0.get(spread(key, SETS)) else { return look_up(kind, construct, address) };
        let epoch = modules::EPOCH.load(Relaxed) as u32;
        let known = set.iter().map(Cell::get).find(|site| (site.key, site.epoch) == (key, epoch));
        known.map(|site| site.name).unwrap_or_else(|| {
            let name = look_up(kind, construct, address);
            set.iter().fold(Known { key, epoch, name }, |newer, place| place.replace(newer));
            name
        })
    }
}

/// A place below `places` for a key, of which neighbours fall far apart.
#[inline(always)]
pub fn spread(key: u64, places: usize) -> usize {
    (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48) as usize % places
}

#[cold]
#[inline(never)]
fn look_up(kind: Kind, construct: Construct, address: usize) -> Name {
    let frame = if address == 0 { Frame::Cut } else { modules::code((address & !BODY) as u64).0 }.pack();
    let site = Site { construct, frame, is_body: address & BODY != 0 };
    names::intern(kind, &site.text()).with(if construct.waits() { Name::WAITING } else { 0 })
}

/// False where the runtime gives no address or one of its own, or a tail call has left one of ours.
#[inline(always)]
pub fn is_in_program(address: usize) -> bool {
    unsafe extern "C" {
        // The linker marks the start of this library and the end of its code.
        static __ehdr_start: u8;
        static _etext: u8;
    }
    let [start, size] = RUNTIME.each_ref().map(|word| word.load(Relaxed));
    let ours = (&raw const __ehdr_start).addr()..(&raw const _etext).addr();
    address != 0 && !ours.contains(&address) && address.wrapping_sub(start) >= size
}
