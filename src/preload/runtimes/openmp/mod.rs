//! OpenMP: through its tool interface where the runtime has one, and around the calls to GCC's, which has none.

mod bindings;
mod gomp;
mod ompt;
mod sites;
mod team;
mod thread;

pub use thread::State;

use crate::preload::{environment, lookup, process};
use crate::wire::Source;
use core::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

/// Called from a library's `_init`: the objects that came with it are relocated, and none of their code has run.
pub fn loaded() {
    static CHANGES: AtomicU64 = AtomicU64::new(0);
    static AT_START: AtomicUsize = AtomicUsize::new(0);
    if !environment::wants(Source::OpenMp) || process::current().is_none() {
        return;
    }
    let (mut new, mut count, mut has_libgomp, mut has_libomp) = (0, 0_usize, false, false);
    lookup::each_object_while(|object, changes| {
        if count == 0 {
            new = changes.wrapping_sub(CHANGES.swap(changes, Relaxed)) as usize;
        }
        count += 1;
        has_libgomp |= new > 0 && bindings::is_libgomp(object);
        has_libomp |= new > 0 && ompt::is_libomp(object);
        new > 0
    });
    let at_start = AT_START.compare_exchange(0, count, Relaxed, Relaxed).map_or_else(|earlier| earlier, |_| count);
    if has_libomp {
        ompt::check_for_earlier_tool();
    }
    if has_libgomp {
        // The loader adds to the end of its list.
        bindings::divert(count.saturating_sub(new)..count, at_start);
    }
}
