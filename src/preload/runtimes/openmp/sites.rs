//! Names constructs by their place in the code, and remembers the names for one thread.

use crate::preload::{modules, names};
use crate::wire::{Construct, Frame, Kind, Name};
use core::cell::Cell;
use core::sync::atomic::Ordering::Relaxed;

const SETS: usize = 1024;

#[derive(Clone, Copy)]
struct Site {
    key: u64,
    /// Another library may have come to the same address since.
    epoch: u32,
    name: Name,
}

/// All zero is empty.
pub struct Sites([[Cell<Site>; 4]; SETS]);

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
            set.iter().fold(Site { key, epoch, name }, |newer, place| place.replace(newer));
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
    let frame = if address == 0 { Frame::Cut } else { modules::code(address as u64).0 };
    names::intern(kind, &construct.at(frame.pack())).with(if construct.waits() { Name::WAITING } else { 0 })
}

#[inline(always)]
pub fn is_ours(address: usize) -> bool {
    unsafe extern "C" {
        // The linker marks the start of this library and the end of its code.
        static __ehdr_start: u8;
        static __etext: u8;
    }
    ((&raw const __ehdr_start).addr()..(&raw const __etext).addr()).contains(&address)
}
