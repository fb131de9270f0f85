//! Starts a collector for a program that was given the library but no session: `LD_PRELOAD=$(rprof library)`.

use super::environment::{self, LIBRARY, PRELOAD};
use super::memory::Text;
use crate::sys::raw::{self, Fd};
use crate::syscall;
use crate::wire::{COLLECTOR_SUFFIX, Session};
use core::ffi::c_char;
use core::fmt::Write;

#[inline(never)]
pub fn start_collector() -> Option<()> {
    let mut buffer = [0; libc::PATH_MAX as usize];
    let mut text = Text::new(&mut buffer);
    let program = text.finish([LIBRARY.get().to_bytes(), COLLECTOR_SUFFIX.as_bytes()])?;
    raw::can_access(program, libc::X_OK).then_some(())?;
    write!(text, "{}", raw::getpid()).ok()?;
    let arguments = [c"rprof".as_ptr(), c"collect".as_ptr(), text.entry([])?, core::ptr::null()];

    let mut pipe = [0; 2];
    // SAFETY: the kernel writes two descriptors.
    unsafe { syscall!(SYS_pipe2, &raw mut pipe, libc::O_CLOEXEC) }.ok()?;
    let (reader, writer) = (Fd(pipe[0]), Fd(pipe[1]));
    // Through a child that ends at once and sends no signal, so the program never has a child it did not make.
    // SAFETY: the process has one thread, and the copies only make system calls.
    unsafe {
        let child = syscall!(SYS_clone, 0).ok()?;
        if child == 0 {
            if syscall!(SYS_clone, libc::SIGCHLD) == Ok(0) {
                become_collector(program.as_ptr(), &arguments, &writer);
            }
            let _ = syscall!(SYS_exit_group, 0);
        }
        while syscall!(SYS_wait4, child, 0, libc::__WALL, 0) == Err(libc::EINTR) {}
    }
    drop(writer);

    let mut line = [0_u8; 17 * size_of::<Session>() / 8];
    // SAFETY: the kernel writes within the buffer.
    let length = unsafe { syscall!(SYS_read, reader.0, line.as_mut_ptr(), line.len()) }.unwrap_or(0);
    environment::publish(line.get(..length)?.trim_ascii())
}

/// The collector answers with the session on its standard output.
unsafe fn become_collector(program: *const c_char, arguments: &[*const c_char], answer: &Fd) {
    let list = environment::current();
    // SAFETY: this is a copy of the process, whose environment nothing else reads.
    unsafe {
        for index in 0..environment::entries(list).len() {
            if environment::value_in(*list.add(index), PRELOAD).is_some() {
                list.add(index).cast_mut().write(c"LD_PRELOAD=".as_ptr());
            }
        }
        let _ = syscall!(SYS_setsid);
        let _ = syscall!(SYS_dup3, answer.0, 1, 0).or_else(|_| syscall!(SYS_fcntl, 1, libc::F_SETFD, 0));
        let _ = syscall!(SYS_execve, program, arguments.as_ptr(), list);
    }
}
