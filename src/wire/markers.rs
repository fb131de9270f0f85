//! The functions behind `include/rprof.h` and its likes in other languages.
//!
//! A program gets the address of their table by asking `confstr` for a name that only rprof's library knows. That needs
//! no library to link, no `dlsym`, and no weak symbol, which a linker may settle for good. Unlike the rest of the wire,
//! this is fixed: programs built long ago hold a copy of it. Later versions may only add to its end.

/// "rprf"
pub const MARKERS_QUESTION: i32 = 0x7270_7266;

#[repr(C)]
pub struct Markers {
    pub size: usize,
    pub begin: extern "C" fn(Text),
    pub end: extern "C" fn(),
    pub start: extern "C" fn(Text) -> u64,
    pub stop: extern "C" fn(u64),
    /// These take a range, or 0 for the thread's innermost region.
    pub set_integer: extern "C" fn(u64, Text, i64),
    pub set_real: extern "C" fn(u64, Text, f64),
    pub set_text: extern "C" fn(u64, Text, Text),
    pub mark: extern "C" fn(Text),
    pub counter: extern "C" fn(Text, f64),
    pub pause: extern "C" fn(),
    pub resume: extern "C" fn(),
}

/// Is passed as a pointer and a length would be.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Text<'a>(*const u8, usize, core::marker::PhantomData<&'a u8>);

impl<'a> Text<'a> {
    #[allow(unsafe_code)]
    pub fn bytes(self) -> &'a [u8] {
        // SAFETY: it was made from a slice, here or by a caller in C.
        if self.0.is_null() { &[] } else { unsafe { core::slice::from_raw_parts(self.0, self.1) } }
    }
}

impl<'a> From<&'a [u8]> for Text<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self(bytes.as_ptr(), bytes.len(), core::marker::PhantomData)
    }
}
