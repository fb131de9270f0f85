//! How to patch one binary, and how an unwinder finds its way through what patching leaves in a process.
//!
//! A plan is a [`Header`], its [`Stub`]s by rising address, and their names. The library copies all but the header to
//! memory near the binary, and writes a jump to its stub over the start of each function.
//!
//! A patched call returns through a thunk, which stands for one return address for the life of the process. Thunks lie
//! in the library's code. Each page of them opens with the distance to a table of those addresses, and [`MARK`].

#![allow(unsafe_code)]

use core::mem::offset_of;

/// Tells a plan, a stub and a page of thunks from other bytes.
pub const MARK: u64 = u64::from_le_bytes(*b"rprof fn");
/// So many places can call patched functions, less one for each page.
pub const THUNKS: usize = 1 << 16;
/// Of a thunk, and of its entry in the table.
pub const THUNK_BYTES: u64 = 16;
pub const THUNK_PAGE: u64 = 4096;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Header {
    /// Is written last.
    pub mark: u64,
    pub stubs: u64,
    pub name_bytes: u64,
    /// The file addresses between which the stubs must reach all.
    pub lowest: u64,
    pub highest: u64,
    /// 1 if the binary's `_init` tells the library that it has been loaded.
    pub announces: u64,
}

/// Calls the library, runs the instructions that the jump has displaced, and goes on in the function.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Stub {
    pub code: [u8; 64],
    pub mark: u64,
    /// A file address in the plan, and a run-time one in the process.
    pub function: u64,
    /// The library's routine that `code` calls.
    pub enter: u64,
    /// The address of the writable word that holds the function's [`super::Name`], from its first call on.
    pub name: u64,
    /// Pairs of offsets: from the first on in `code`, the stack is as at the second in the function.
    pub steps: [[u8; 2]; 8],
    /// Where the name lies among the plan's.
    pub text_start: u32,
    pub text_length: u16,
    /// Where in the function the jump goes, and the bytes that must be there.
    pub patch_at: u8,
    pub original: [u8; 5],
    /// Offsets in `code`, or 0, of fields that depend on where the binary and the stub lie. They are worked out as if
    /// both lay at 0. With [`Stub::ABSOLUTE`] the field is a whole address, and else that of a relative jump.
    pub fixups: [u8; 4],
}

/// Has no padding, and takes any bytes.
pub trait Plain: Copy + sealed::Sealed {
    fn bytes(&self) -> &[u8] {
        // SAFETY: the type has no padding.
        unsafe { core::slice::from_raw_parts((&raw const *self).cast(), size_of::<Self>()) }
    }

    fn from_bytes(bytes: &[u8]) -> Option<Self> {
        // SAFETY: there are enough bytes, and any are valid.
        Some(unsafe { bytes.get(..size_of::<Self>())?.as_ptr().cast::<Self>().read_unaligned() })
    }
}

mod sealed {
    pub trait Sealed {}
    impl Sealed for super::Header {}
    impl Sealed for super::Stub {}
}
impl Plain for Header {}
impl Plain for Stub {}

const _: () = assert!(size_of::<Stub>() == 128 && offset_of!(Stub, fixups) == 124);

impl Stub {
    pub const ABSOLUTE: u8 = 0x80;
    /// Where `enter` lies, as seen from `code`.
    pub const ENTER: usize = offset_of!(Self, enter);

    pub const fn new(function: u64) -> Self {
        Self {
            code: [0; 64],
            mark: MARK,
            function,
            enter: 0,
            name: 0,
            steps: [[0; 2]; 8],
            text_start: 0,
            text_length: 0,
            patch_at: 0,
            original: [0; 5],
            fixups: [0; 4],
        }
    }

    /// The start of the stub that may hold an address.
    pub const fn around(address: u64) -> u64 {
        address & !(size_of::<Self>() as u64 - 1)
    }

    /// The place in the function whose unwind information holds at an address in this stub.
    pub fn origin(&self, address: u64) -> Option<u64> {
        let offset = address - Self::around(address);
        let [_, step] =
            self.steps.iter().rfind(|[from, _]| (1..=offset).contains(&u64::from(*from))).unwrap_or(&[0; 2]);
        (self.mark == MARK).then_some(self.function.wrapping_add((*step).into()))
    }
}

/// Whether a return address among the thunks stands for a caller's. The other is that of a thunk's own call.
pub const fn stands_in(address: u64) -> bool {
    address % THUNK_BYTES != 13
}
