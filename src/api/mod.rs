//! Regions, marks and counters for Rust programs. Without rprof, each call is a load and a branch.
//!
//! ```ignore
//! let step = rprof::region("step");
//! step.set("size", 100);
//! ```

use crate::wire::{MARKERS_QUESTION, Markers, Text};
use core::marker::PhantomData;
use core::sync::atomic::{AtomicPtr, Ordering::Relaxed};

#[allow(unsafe_code)]
#[inline]
fn table() -> Option<&'static Markers> {
    const UNKNOWN: *mut Markers = core::ptr::dangling_mut();
    static TABLE: AtomicPtr<Markers> = AtomicPtr::new(UNKNOWN);
    #[cold]
    fn ask() -> *mut Markers {
        let mut answer = core::ptr::null_mut::<Markers>();
        // SAFETY: at most one pointer is written, and `errno` is the thread's own.
        unsafe {
            let saved = *libc::__errno_location();
            libc::confstr(MARKERS_QUESTION, (&raw mut answer).cast(), size_of_val(&answer));
            *libc::__errno_location() = saved;
        }
        TABLE.store(answer, Relaxed);
        answer
    }
    let known = TABLE.load(Relaxed);
    // SAFETY: the table is a constant of a library that is never unloaded.
    unsafe { if known == UNKNOWN { ask() } else { known }.as_ref() }
}

fn text(text: &str) -> Text<'_> {
    text.as_bytes().into()
}

/// Whether the program is being profiled: test it before building a costly name.
#[inline]
pub fn is_present() -> bool {
    table().is_some()
}

/// What an argument can be.
#[derive(Clone, Copy, Debug)]
pub enum Argument<'a> {
    Integer(i64),
    Real(f64),
    Text(&'a str),
}

macro_rules! convert {
    ($variant:ident: $($from:ty),*) => {$(
        impl<'a> From<$from> for Argument<'a> {
            fn from(value: $from) -> Self {
                Self::$variant(value as _)
            }
        }
    )*};
}
convert!(Integer: i32, i64, u32, usize, bool);
convert!(Real: f32, f64);
convert!(Text: &'a str);

#[inline]
fn set(range: u64, key: &str, value: Argument) {
    table().inspect(|table| match value {
        Argument::Integer(number) => (table.set_integer)(range, text(key), number),
        Argument::Real(number) => (table.set_real)(range, text(key), number),
        Argument::Text(words) => (table.set_text)(range, text(key), text(words)),
    });
}

/// Ends when it is dropped. Regions nest on their thread: across an `.await`, use a [`Range`].
#[must_use = "the region ends when this is dropped"]
pub struct Region(PhantomData<*const ()>);

#[inline]
pub fn region(name: &str) -> Region {
    table().inspect(|table| (table.begin)(text(name)));
    Region(PhantomData)
}

impl Region {
    /// Gives the thread's innermost region an argument.
    #[inline]
    pub fn set<'a>(&self, key: &str, value: impl Into<Argument<'a>>) {
        set(0, key, value.into());
    }
}

impl Drop for Region {
    #[inline]
    fn drop(&mut self) {
        table().inspect(|table| (table.end)());
    }
}

/// Ends when it is dropped, on any thread. Ranges may overlap.
#[must_use = "the range ends when this is dropped"]
pub struct Range(u64);

#[inline]
pub fn range(name: &str) -> Range {
    Range(table().map_or(0, |table| (table.start)(text(name))))
}

impl Range {
    #[inline]
    pub fn set<'a>(&self, key: &str, value: impl Into<Argument<'a>>) {
        set(self.0, key, value.into());
    }
}

impl Drop for Range {
    #[inline]
    fn drop(&mut self) {
        table().inspect(|table| (table.stop)(self.0));
    }
}

/// A moment on the thread's track.
#[inline]
pub fn mark(name: &str) {
    table().inspect(|table| (table.mark)(text(name)));
}

/// A new value on a track of the process's.
#[inline]
pub fn counter(name: &str, value: f64) {
    table().inspect(|table| (table.counter)(text(name), value));
}

/// Closes the capture window, for every source.
pub fn pause() {
    table().inspect(|table| (table.pause)());
}

/// Opens the capture window.
pub fn resume() {
    table().inspect(|table| (table.resume)());
}
