//! Kokkos: becomes its tool at the moment when it asks the environment for one, which stays as it is.

mod events;

use super::common::{export, notify};
use crate::preload::lookup::{self, Object};
use crate::preload::objects::object_at;
use crate::preload::{environment, process};
use crate::sys::elf::contains;
use crate::wire::{Notice, Source};
use core::ffi::{CStr, c_char};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Since 3.7, which warns of the older name.
const VARIABLE: &str = "KOKKOS_TOOLS_LIBS";
const OLD_VARIABLE: &str = "KOKKOS_PROFILE_LIBRARY";

#[unsafe(no_mangle)]
unsafe extern "C" fn getenv(name: *const c_char) -> *const c_char {
    if lookup::getenv::ADDRESS.load(Relaxed) == 0 && !environment::exists() {
        return core::ptr::null();
    }
    // SAFETY: the caller's text.
    unsafe {
        let value = lookup::getenv::get().map_or(core::ptr::null(), |next| next(name));
        if *name as u8 == b'K' { offer(CStr::from_ptr(name)).map_or(value, CStr::as_ptr) } else { value }
    }
}

/// The tool that the user has named, which may be this library. Kokkos stops if the two variables differ, even
/// where one is empty.
fn chosen() -> Option<&'static [u8]> {
    environment::variable(VARIABLE).or_else(|| environment::variable(OLD_VARIABLE))
}

/// Whether the calls of the tool functions that we export are meant for us.
fn is_our_turn() -> bool {
    chosen().map_or(events::IS_OFFERED.load(Relaxed), environment::is_ours)
}

/// Installs our callbacks in the Kokkos that asks for `name`, or else gives the value that makes it load them.
#[cold]
fn offer(name: &CStr) -> Option<&'static CStr> {
    static SERVED: AtomicU64 = AtomicU64::new(0);
    let is_new = name.to_bytes() == VARIABLE.as_bytes();
    (is_new || name.to_bytes() == OLD_VARIABLE.as_bytes()).then_some(())?;
    process::start();
    process::current().filter(|_| environment::wants(Source::Kokkos))?;
    // Kokkos asks with a literal, and so tells which object it is in.
    let object = object_at(name.as_ptr().addr()).filter(|it| it.headers as u64 != SERVED.load(Relaxed))?;
    let has_text = |text: &str| has_text_near(&object, name, text.as_bytes());
    let give_up = |notice| {
        notify(notice);
        None
    };
    if chosen().is_some_and(environment::is_ours) {
        return None;
    }
    if chosen().is_some() || contains(process::ARGUMENTS.get(), b"\0--kokkos-tools-lib") || has_callbacks(&object) {
        return give_up(Notice::OtherKokkosTool);
    }
    if install(&object).is_some() {
        SERVED.store(object.headers as u64, Relaxed);
        None
    } else if !is_new && has_text(VARIABLE) || !has_text("Kokkos::initialize") {
        None
    } else if !has_text("Unable to load KokkosP library") {
        // It was built without libdl, and would print a warning.
        give_up(Notice::ClosedKokkos)
    } else if !is_new || has_text("KokkosP: Library Loaded") {
        // It would print that, or before 3.7, stop if the program names a tool of its own.
        give_up(Notice::OldKokkos)
    } else {
        events::IS_OFFERED.store(true, Relaxed);
        Some(environment::LIBRARY.get())
    }
}

fn has_callbacks(object: &Object) -> bool {
    // SAFETY: the name gives the type.
    let call = |address| unsafe { core::mem::transmute::<usize, extern "C" fn() -> bool>(address)() };
    export(object, "_ZN6Kokkos5Tools20profileLibraryLoadedEv").is_some_and(call)
}

/// For a Kokkos that exports its functions. A tool that it loads afterwards replaces all of ours.
fn install(object: &Object) -> Option<()> {
    // This came with 3.4, before which every callback brings a global fence.
    export(object, "_ZN6Kokkos5Tools12Experimental29set_declare_metadata_callbackEPFvPKcS3_E")?;
    let set = export(object, "_ZN6Kokkos5Tools12Experimental13set_callbacksE25Kokkos_Profiling_EventSet")?;
    // SAFETY: the name gives the type.
    unsafe { core::mem::transmute::<usize, extern "C" fn(events::Set)>(set)(events::set()) };
    Some(())
}

/// A Kokkos that is linked in has no symbols, but its messages tell what it can do. They lie among the object's other
/// literals, while the same segment may hold a gigabyte of GPU code.
fn has_text_near(object: &Object, literal: &CStr, text: &[u8]) -> bool {
    const REACH: usize = 4 << 20;
    let near = || {
        let all = object.contents(object.segment_at((literal.as_ptr() as u64).wrapping_sub(object.bias))?);
        let at = literal.as_ptr().addr().wrapping_sub(all.as_ptr().addr());
        all.get(at.saturating_sub(REACH)..at.saturating_add(REACH).min(all.len()))
    };
    let start = text.first_chunk::<8>();
    near().is_some_and(|near| near.windows(text.len().max(1)).any(|it| it.first_chunk() == start && it == text))
}
