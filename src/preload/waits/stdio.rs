//! Follows the reads and writes of C's streams, which glibc makes where no hook can stand.
//!
//! Each stream has a table of functions, two of which fill and empty its buffer. Replacing those two sees every
//! `fprintf` and `getc` that does reach the file, and costs the others nothing.

use super::{Subject, record};
use crate::preload::environment;
use crate::preload::lookup::{self, Wait};
use crate::preload::objects;
use crate::wire::Source;
use core::ffi::c_int;

/// Where a `FILE` has its descriptor, which old macros have made a part of the ABI.
const DESCRIPTOR_OFFSET: usize = 112;

unsafe fn transfer(name: &'static str, next: Option<Wait>, file: usize, buffer: usize, size: usize) -> usize {
    // SAFETY: glibc passes a stream, and the arguments that the replaced function takes.
    unsafe {
        let subject = Subject::Transfer(*((file + DESCRIPTOR_OFFSET) as *const c_int));
        next.map_or(usize::MAX, |next| record(name, subject, || next(file, buffer, size, 0, 0, 0)))
    }
}

unsafe extern "C" fn fill(file: usize, buffer: usize, size: usize) -> usize {
    // SAFETY: the caller's arguments.
    unsafe { transfer("read", lookup::_IO_file_read::get(), file, buffer, size) }
}

unsafe extern "C" fn empty(file: usize, buffer: usize, size: usize) -> usize {
    // SAFETY: the caller's arguments.
    unsafe { transfer("write", lookup::_IO_file_write::get(), file, buffer, size) }
}

pub fn install() -> Option<()> {
    environment::wants(Source::Waits).then_some(())?;
    let theirs = [lookup::_IO_file_read::get()? as usize, lookup::_IO_file_write::get()? as usize];
    lookup::each_object(|object| {
        if object.segment_at((theirs[0] as u64).wrapping_sub(object.bias)).is_some() {
            for segment in object.segments(libc::PT_LOAD).filter(|segment| segment.p_flags & libc::PF_W != 0) {
                let start = object.bias.wrapping_add(segment.p_vaddr) as usize;
                let places =
                    (start.next_multiple_of(8)..(start + segment.p_filesz as usize).saturating_sub(15)).step_by(8);
                // SAFETY: both words lie in a loaded segment.
                for place in places.filter(|place| unsafe { (*place as *const [usize; 2]).read_volatile() } == theirs) {
                    for (place, ours) in [(place, fill as *const ()), (place + 8, empty as *const ())] {
                        // SAFETY: one function takes the place of another of its type.
                        unsafe { objects::replace(Some(object), place, ours.addr()) };
                    }
                }
            }
        }
    });
    Some(())
}
