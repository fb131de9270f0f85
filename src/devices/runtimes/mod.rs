//! The devices that each compute runtime offers to a program in this environment. Only a child process asks them.

#![allow(unsafe_code)]

pub mod cuda;
pub mod hip;
pub mod opencl;

use std::ffi::{CStr, OsStr};

/// The first of these that loads. It is never unloaded, as a runtime's threads would not survive that.
fn load(paths: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Option<&'static libloading::Library> {
    // SAFETY: this runs in a process whose only purpose is to take this risk.
    let library = paths.into_iter().find_map(|path| unsafe { libloading::Library::new(path.as_ref()) }.ok())?;
    Some(Box::leak(Box::new(library)))
}

/// Calls a function that returns a status. That is -1 if the library lacks it.
macro_rules! call {
    ($library:expr, $name:literal ($($argument:expr => $kind:ty),*)) => {
        // SAFETY: each use spells the function's type as in its header, and passes buffers of the sizes that it names.
        unsafe {
            match $library.get::<unsafe extern "C" fn($($kind),*) -> i32>($name) {
                Ok(function) => function($($argument),*),
                Err(_) => -1,
            }
        }
    };
}
use call;

fn text(buffer: &[u8]) -> Option<String> {
    Some(CStr::from_bytes_until_nul(buffer).ok()?.to_string_lossy().trim().to_owned()).filter(|text| !text.is_empty())
}
