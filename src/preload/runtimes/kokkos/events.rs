//! The callbacks of Kokkos's tool interface. Signatures are those of `Kokkos_Profiling_C_Interface.h`.

use crate::preload::lookup::Object;
use crate::preload::memory::Text;
use crate::preload::objects;
use crate::preload::runtimes::common::{end_down_to, export, name_at};
use crate::preload::{journal, names, ranges};
use crate::wire::{Kind, Name, Tally, Value, is_library};
use core::ffi::c_char;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};

/// Kokkos has been told to load this library.
pub static IS_OFFERED: AtomicBool = AtomicBool::new(false);

#[repr(transparent)]
#[derive(Clone, Copy)]
struct Label(*const c_char);

impl Label {
    fn text(&self) -> &[u8] {
        // SAFETY: Kokkos passes C strings that outlast the callback.
        unsafe { crate::preload::runtimes::bytes(self.0) }
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
struct Space([u8; 64]);

impl Space {
    fn name(&self) -> &[u8] {
        self.0.split(|byte| *byte == 0).next().unwrap_or_default()
    }
}

/// A `Kokkos_Profiling_EventSet`, whose size and order have held since 3.4.
#[repr(C)]
pub struct Set([usize; 275]);

/// Lists the callbacks by their place in a [`Set`], and exports each under the name that Kokkos looks for.
macro_rules! callbacks {
    ($($place:literal $symbol:ident = $function:ident($($argument:ident: $type:ty),*);)*) => {
        pub fn set() -> Set {
            let mut set = [0; _];
            $(set[$place] = $function as *const () as usize;)*
            Set(set)
        }
        $(#[unsafe(no_mangle)]
        extern "C" fn $symbol($($argument: $type),*) {
            static TARGET: AtomicUsize = AtomicUsize::new(0);
            let target = target(&TARGET, stringify!($symbol), $function as *const () as usize);
            // SAFETY: a function of this name has this type.
            unsafe { core::mem::transmute::<usize, extern "C" fn($($type),*)>(target)($($argument),*) }
        })*
    };
}

/// Another tool's calls of its own functions come here too, as this library is loaded first, and are passed on. A
/// second copy of the library, which the user has named, passes its calls to the one that records.
#[inline(always)]
fn target(known: &AtomicUsize, symbol: &str, ours: usize) -> usize {
    #[cold]
    fn find(symbol: &str) -> Option<usize> {
        let is_our_turn = super::is_our_turn();
        let fits = |it: &Object| (it.is_ours() || is_library(it.name().to_bytes())) == is_our_turn;
        objects::find(|it| export(it, symbol).filter(|_| fits(it)).map(|at| (!it.is_ours()).then_some(at)))?
    }
    if known.load(Relaxed) == 0 {
        known.store(find(symbol).unwrap_or(ours), Relaxed);
    }
    known.load(Relaxed)
}

callbacks! {
    4 kokkosp_begin_parallel_for = begin_for(label: Label, device: u32, handle: &mut u64);
    5 kokkosp_end_parallel_for = end(handle: u64);
    6 kokkosp_begin_parallel_reduce = begin_reduce(label: Label, device: u32, handle: &mut u64);
    7 kokkosp_end_parallel_reduce = end(handle: u64);
    8 kokkosp_begin_parallel_scan = begin_scan(label: Label, device: u32, handle: &mut u64);
    9 kokkosp_end_parallel_scan = end(handle: u64);
    10 kokkosp_push_profile_region = push_region(label: Label);
    11 kokkosp_pop_profile_region = pop_region();
    14 kokkosp_create_profile_section = create_section(label: Label, section: &mut u32);
    15 kokkosp_start_profile_section = start_section(section: u32);
    16 kokkosp_stop_profile_section = stop_section(section: u32);
    17 kokkosp_destroy_profile_section = destroy_section(section: u32);
    18 kokkosp_profile_event = mark(label: Label);
    19 kokkosp_begin_deep_copy = begin_copy(to: Space, a: Label, b: usize, from: Space, c: Label, d: usize, bytes: u64);
    20 kokkosp_end_deep_copy = end_copy();
    21 kokkosp_begin_fence = begin_fence(label: Label, device: u32, handle: &mut u64);
    22 kokkosp_end_fence = end(handle: u64);
    27 kokkosp_request_tool_settings = settings(count: u32, requires_global_fencing: &mut bool);
}

extern "C" fn settings(_: u32, requires_global_fencing: &mut bool) {
    *requires_global_fencing = false;
}

/// The handle is how many calls were open before.
#[inline(never)]
fn begin(name: Name, details: &[(&[u8], Value)]) -> u64 {
    let begin = |pen: journal::Pen| {
        let before = pen.depth(Kind::Kokkos);
        pen.begin(name);
        details.iter().for_each(|(key, value)| _ = pen.detail(Kind::Kokkos, key, *value));
        before as u64
    };
    journal::with(begin).unwrap_or(u64::MAX)
}

extern "C" fn end(handle: u64) {
    journal::with(|pen| end_down_to(pen, Kind::Kokkos, handle as usize));
}

fn kernel(label: Label, pattern: &[u8]) -> u64 {
    begin(names::intern(Kind::Kokkos, label.text()), &[(b"kernel", Value::Text(pattern))])
}

extern "C" fn begin_for(label: Label, _: u32, handle: &mut u64) {
    *handle = kernel(label, b"for");
}

extern "C" fn begin_reduce(label: Label, _: u32, handle: &mut u64) {
    *handle = kernel(label, b"reduce");
}

extern "C" fn begin_scan(label: Label, _: u32, handle: &mut u64) {
    *handle = kernel(label, b"scan");
}

extern "C" fn begin_fence(label: Label, _: u32, handle: &mut u64) {
    *handle = begin(names::intern(Kind::Kokkos, label.text()).with(Name::WAITING), &[]);
}

extern "C" fn push_region(label: Label) {
    begin(names::intern(Kind::Kokkos, label.text()).with(Name::KOKKOS_REGION), &[]);
}

/// A kernel or copy that throws is never ended, and must not take the end of its region.
extern "C" fn pop_region() {
    let pop = |pen: journal::Pen| {
        let is_region = |at: &usize| name_at(pen, Kind::Kokkos, *at).is_none_or(|name| name.has(Name::KOKKOS_REGION));
        (0..pen.depth(Kind::Kokkos)).rfind(is_region).map(|at| end_down_to(pen, Kind::Kokkos, at))
    };
    if journal::with(pop) == Some(None) {
        journal::count(Tally::Unmatched);
    }
}

extern "C" fn begin_copy(to: Space, target: Label, _: usize, from: Space, source: Label, _: usize, bytes: u64) {
    let mut buffer = [0; 160];
    let title = Text::new(&mut buffer).finish([b"deep_copy ", from.name(), b" to ", to.name()]).unwrap_or_default();
    let (source, target) = (Value::Text(source.text()), Value::Text(target.text()));
    let details = [(&b"from"[..], source), (b"to", target), (b"bytes", Value::Integer(bytes as i64))];
    begin(names::intern(Kind::Kokkos, title.to_bytes()), &details);
}

extern "C" fn end_copy() {
    journal::with(|pen| {
        let innermost = name_at(pen, Kind::Kokkos, pen.depth(Kind::Kokkos).wrapping_sub(1));
        innermost.is_none_or(|name| !name.has(Name::KOKKOS_REGION)).then(|| pen.end(Kind::Kokkos))
    });
}

extern "C" fn mark(label: Label) {
    let name = names::intern(Kind::Mark, label.text());
    journal::with(|pen| pen.point(name, None));
}

/// Sections need not nest, so they are ranges.
struct Section {
    /// 0 if the place is free.
    name: AtomicU32,
    range: AtomicU64,
}

static SECTIONS: [Section; 4096] = [const { Section { name: AtomicU32::new(0), range: AtomicU64::new(0) } }; _];

extern "C" fn create_section(label: Label, section: &mut u32) {
    let name = names::intern(Kind::Range, label.text());
    let take =
        |it: &Section| it.name.load(Relaxed) == 0 && it.name.compare_exchange(0, name.0, Relaxed, Relaxed).is_ok();
    *section = SECTIONS.iter().position(take).map_or(u32::MAX, |place| place as u32);
}

extern "C" fn start_section(section: u32) {
    match SECTIONS.get(section as usize).map(|section| (Name(section.name.load(Relaxed)), &section.range)) {
        Some((name, range)) if name.0 != 0 => ranges::stop(range.swap(ranges::start(name), Relaxed)),
        _ => _ = journal::count(Tally::MissedCalls),
    }
}

extern "C" fn stop_section(section: u32) {
    SECTIONS.get(section as usize).inspect(|section| ranges::stop(section.range.swap(0, Relaxed)));
}

extern "C" fn destroy_section(section: u32) {
    stop_section(section);
    SECTIONS.get(section as usize).inspect(|section| section.name.store(0, Relaxed));
}
