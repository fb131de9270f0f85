//! Opens a vendor's library, and finds its functions.

use crate::preload::{lookup, objects};
use crate::sys::elf::contains;
use core::ffi::{CStr, c_int, c_void};

pub fn open(path: &CStr, flags: c_int) -> Option<*mut c_void> {
    // SAFETY: the path is a C string.
    Some(unsafe { lookup::dlopen::get()?(path.as_ptr(), libc::RTLD_LAZY | flags) }).filter(|handle| !handle.is_null())
}

pub fn loaded(part: &[u8]) -> Option<&'static CStr> {
    objects::find(|object| Some(object.name()).filter(|name| contains(name.to_bytes(), part)))
}

/// Declares a struct of functions, all of which give 0 for success, and how to find them in a library.
macro_rules! library {
    ($table:ident { $($field:ident = $symbol:literal: fn($($argument:ty),*);)* }) => {
        #[derive(Clone, Copy)]
        pub struct $table {
            $(pub $field: unsafe extern "C" fn($($argument),*) -> c_int,)*
        }

        impl $table {
            pub fn of(library: *mut core::ffi::c_void) -> Option<Self> {
                // SAFETY: a function of each name has that type.
                unsafe { Some(Self { $($field: core::mem::transmute::<usize, unsafe extern "C" fn($($argument),*) -> c_int>(symbol(library, $symbol)?),)* }) }
            }
        }
    };
}

pub(crate) use library;

pub fn symbol(library: *mut c_void, name: &CStr) -> Option<usize> {
    // SAFETY: the handle is one from `dlopen`.
    Some(unsafe { lookup::dlsym::get()?(library, name.as_ptr()) }).filter(|address| *address != 0)
}
