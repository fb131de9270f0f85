//! The two variables that bring the library into a process, and how they pass to the programs it starts.

use super::lookup::Strings;
use super::memory::Scratch;
use super::sync::Global;
use crate::wire::{Events, SESSION_VARIABLE, Session, Source, TOOL_VARIABLES, is_library, preload_entries};
use core::ffi::{CStr, c_char};
use core::fmt::Write;

pub const PRELOAD: &str = "LD_PRELOAD";
/// Ends the session's value where the program did not pass the variables itself, and so must not see them.
const HIDDEN: &str = "-hidden";

static SESSION: Global<Option<Session>> = Global::new(None);
pub static LIBRARY: Global<&CStr> = Global::new(c"");

unsafe extern "C" {
    static mut environ: Strings;
}

pub fn session() -> Option<Session> {
    SESSION.get()
}

pub fn wants(source: Source) -> bool {
    session().is_some_and(|session| session.sources.has(source))
}

pub fn current() -> Strings {
    // SAFETY: a plain read, as any `getenv` makes.
    unsafe { environ }
}

/// # Safety
/// `list` is null, or C strings and then a null pointer, all of which outlive the result.
pub unsafe fn entries<'a>(list: Strings) -> &'a [*const c_char] {
    if list.is_null() {
        return &[];
    }
    // SAFETY: by the contract above.
    unsafe { core::slice::from_raw_parts(list, (0..usize::MAX).take_while(|at| !(*list.add(*at)).is_null()).count()) }
}

pub fn value_in<'a>(entry: *const c_char, name: &str) -> Option<&'a [u8]> {
    let mut start = name.bytes().chain(*b"=").enumerate();
    // SAFETY: entries are C strings, and the comparison stops at the first difference.
    unsafe {
        start
            .all(|(at, byte)| *entry.add(at) as u8 == byte)
            .then(|| CStr::from_ptr(entry.add(name.len() + 1)).to_bytes())
    }
}

/// The last value of a variable, which is the one that the loader takes.
pub fn find<'a>(entries: &'a [*const c_char], name: &str) -> Option<&'a [u8]> {
    entries.iter().rev().find_map(|entry| value_in(*entry, name))
}

pub fn variable(name: &str) -> Option<&'static [u8]> {
    // SAFETY: a plain read, as any `getenv` makes.
    find(unsafe { entries(current()) }, name)
}

/// False for a resolver of indirect functions, which may run before this library is even relocated.
pub fn exists() -> bool {
    !core::hint::black_box(&raw const environ).is_null() && !current().is_null()
}

/// Joins the session that the environment names, and tells whether it names any.
pub fn adopt() -> bool {
    // SAFETY: no other thread exists yet.
    let list = unsafe { entries(current()) };
    let Some(value) = find(list, SESSION_VARIABLE) else { return false };
    SESSION.set(Session::parse(value));
    if let [kept @ .., preload, session] = list
        && value_in(*preload, PRELOAD).is_some()
        && value_in(*session, SESSION_VARIABLE).is_some_and(|value| value.ends_with(HIDDEN.as_bytes()))
    {
        // Some runtimes find the auxiliary vector after the list: the two spare words become an ignored entry.
        let end = [core::ptr::null(), libc::AT_IGNORE as *const c_char];
        // SAFETY: these are the last two entries of a writable list.
        unsafe { current().add(kept.len()).cast_mut().cast::<[*const c_char; 2]>().write(end) };
    }
    true
}

/// Sets the session's variables for the life of the process. An empty value stops children from trying again.
pub fn publish(value: &[u8]) -> Option<()> {
    // SAFETY: no other thread exists yet.
    let list = unsafe { entries(current()) };
    let (library, session, count) =
        (LIBRARY.get().to_bytes(), Session::parse(value), list.len() + 2 + TOOL_VARIABLES.len());
    let mut scratch = Scratch::mapped(8 * count + value.len() + (1 + TOOL_VARIABLES.len()) * (library.len() + 64))?;
    let (pointers, mut text) = scratch.split(count)?;
    let entry = text.entry([SESSION_VARIABLE.as_bytes(), b"=", value])?;
    let is_wanted = |source: Source| session.is_some_and(|session| session.sources.has(source));
    let free = TOOL_VARIABLES.iter().filter(|(source, name)| is_wanted(*source) && find(list, name).is_none());
    let tools = free.filter_map(|(_, name)| text.entry([name.as_bytes(), b"=", library]));
    fill(pointers, list.iter().copied().chain(tools).chain([entry]));
    // SAFETY: the new list is complete, and is never unmapped.
    unsafe { environ = pointers.as_ptr() };
    core::mem::forget(scratch);
    SESSION.set(session);
    Some(())
}

fn fill(pointers: &mut [*const c_char], entries: impl Iterator<Item = *const c_char>) {
    pointers.iter_mut().zip(entries.chain([core::ptr::null()])).for_each(|(place, entry)| *place = entry);
}

/// A library that is kept in memory has no name to be known by.
pub fn is_ours(entry: &[u8]) -> bool {
    is_library(entry) || entry == LIBRARY.get().to_bytes()
}

/// Whether a program started with this environment loads the library, and whether it finds a session.
pub fn carries_us(list: &[*const c_char]) -> (bool, bool) {
    let library = find(list, PRELOAD).is_some_and(|value| preload_entries(value).any(is_ours));
    (library, find(list, SESSION_VARIABLE).is_some())
}

/// Calls `start` with a copy of `list` that has both variables appended, to be hidden again on arrival.
#[inline(never)]
pub fn with_library<T>(list: &[*const c_char], start: impl FnOnce(Strings) -> T) -> Option<T> {
    let (theirs, library) = (find(list, PRELOAD).unwrap_or_default(), LIBRARY.get().to_bytes());
    let ours = if carries_us(list).0 { &[] } else { library };
    let [first, second] = if wants(Source::Heap) { [library, theirs] } else { [theirs, ours] };
    let mut small = [0; 384];
    let mut scratch = Scratch::new(
        &mut small,
        8 * (list.len() + 3)
            + first.len()
            + second.len()
            + 64
            + 17 * (size_of::<Session>() - size_of::<Events>()) / 8
            + session()?.events.text_bytes(),
    )?;
    let (pointers, mut text) = scratch.split(list.len() + 3)?;
    let preload = text.entry([PRELOAD.as_bytes(), b"=", first, b":", second])?;
    write!(text, "{SESSION_VARIABLE}={}{HIDDEN}", session()?).ok()?;
    fill(pointers, list.iter().copied().chain([preload, text.entry([])?]));
    Some(start(pointers.as_ptr()))
}

/// Calls `start` with a copy of `list` that preloads only the user's own libraries.
#[inline(never)]
pub fn without_library<T>(list: &[*const c_char], start: impl FnOnce(Strings) -> T) -> Option<T> {
    let value = find(list, PRELOAD)?;
    let mut small = [0; 384];
    let mut scratch = Scratch::new(&mut small, 8 * (list.len() + 1) + value.len() + 16)?;
    let (pointers, mut text) = scratch.split(list.len() + 1)?;
    let theirs = preload_entries(value).filter(|entry| !is_ours(entry));
    let joined = theirs.clone().flat_map(|entry| [b":", entry]).skip(1);
    let preload = text.entry([PRELOAD.as_bytes(), b"="].into_iter().chain(joined))?;
    let others = list.iter().copied().filter(|entry| value_in(*entry, PRELOAD).is_none());
    fill(pointers, others.chain(theirs.take(1).map(|_| preload)));
    Some(start(pointers.as_ptr()))
}
