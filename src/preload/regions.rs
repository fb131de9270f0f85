//! The functions behind `include/rprof.h` and its likes, which NVTX and ROCTx share.
//!
//! A program gets the address of their table by asking `confstr` for a name that only this library knows. That needs
//! no library to link, no `dlsym` and no weak symbol, which a linker may settle for good.

use super::{environment, journal, lookup, names, process, ranges, window};
use crate::wire::{Kind, Source, Tally, Value};
use core::ffi::{c_char, c_int};

/// "rprf"
const OUR_NAME: c_int = 0x7270_7266;

/// Later versions only add to the end.
#[repr(C)]
struct Table {
    size: usize,
    begin: unsafe extern "C" fn(Text),
    end: extern "C" fn(),
    start: unsafe extern "C" fn(Text) -> u64,
    stop: extern "C" fn(u64),
    set_integer: unsafe extern "C" fn(u64, Text, i64),
    set_real: unsafe extern "C" fn(u64, Text, f64),
    set_text: unsafe extern "C" fn(u64, Text, Text),
    mark: unsafe extern "C" fn(Text),
    counter: unsafe extern "C" fn(Text, f64),
    pause: extern "C" fn(),
    resume: extern "C" fn(),
}

/// Is passed as a pointer and a length would be.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Text(*const u8, usize);

impl Text {
    pub fn new(bytes: &[u8]) -> Self {
        Self(bytes.as_ptr(), bytes.len())
    }

    /// # Safety
    /// The bytes outlive the result.
    unsafe fn bytes<'a>(self) -> &'a [u8] {
        // SAFETY: by the contract above.
        if self.0.is_null() { &[] } else { unsafe { core::slice::from_raw_parts(self.0, self.1) } }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn confstr(name: c_int, buffer: *mut c_char, size: usize) -> usize {
    static TABLE: Table = Table {
        size: size_of::<Table>(),
        begin,
        end,
        start,
        stop,
        set_integer,
        set_real,
        set_text,
        mark,
        counter,
        pause,
        resume,
    };
    if name != OUR_NAME || size != size_of::<&Table>() {
        // SAFETY: the caller's arguments.
        return lookup::confstr::get().map_or(0, |next| unsafe { next(name, buffer, size) });
    }
    // A library's constructor may ask before ours has run.
    process::start();
    // SAFETY: the caller's buffer is this large.
    unsafe { buffer.cast::<Option<&Table>>().write_unaligned(environment::wants(Source::Regions).then_some(&TABLE)) };
    size
}

pub unsafe extern "C" fn begin(name: Text) {
    // SAFETY: the caller's text.
    let name = names::intern(Kind::Region, unsafe { name.bytes() });
    journal::with(|pen| pen.begin(name));
}

pub extern "C" fn end() {
    if journal::with(|pen| pen.end(Kind::Region)) == Some(None) {
        journal::count(Tally::Unmatched);
    }
}

pub unsafe extern "C" fn start(name: Text) -> u64 {
    // SAFETY: the caller's text.
    ranges::start(names::intern(Kind::Range, unsafe { name.bytes() }))
}

pub extern "C" fn stop(range: u64) {
    ranges::stop(range);
}

/// Gives a range an argument, or with 0 for a handle, the thread's innermost region.
pub unsafe fn set(range: u64, key: Text, value: Value) {
    // SAFETY: the caller's text.
    let key = unsafe { key.bytes() };
    match range {
        0 => _ = journal::with(|pen| pen.detail(Kind::Region, key, value)),
        _ => ranges::detail(range, key, value),
    }
}

unsafe extern "C" fn set_integer(range: u64, key: Text, value: i64) {
    // SAFETY: the caller's text.
    unsafe { set(range, key, Value::Integer(value)) }
}

unsafe extern "C" fn set_real(range: u64, key: Text, value: f64) {
    // SAFETY: the caller's text.
    unsafe { set(range, key, Value::Real(value)) }
}

unsafe extern "C" fn set_text(range: u64, key: Text, value: Text) {
    // SAFETY: the caller's texts.
    unsafe { set(range, key, Value::Text(value.bytes())) }
}

pub unsafe extern "C" fn mark(name: Text) {
    // SAFETY: the caller's text.
    let name = names::intern(Kind::Mark, unsafe { name.bytes() });
    journal::with(|pen| pen.point(name, None));
}

unsafe extern "C" fn counter(name: Text, value: f64) {
    // SAFETY: the caller's text.
    let name = names::intern(Kind::Counter, unsafe { name.bytes() });
    journal::with(|pen| pen.point(name, Some(value)));
}

pub extern "C" fn pause() {
    window::switch(true);
}

pub extern "C" fn resume() {
    window::switch(false);
}
