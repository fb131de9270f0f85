//! Follows the program into those it starts: puts the library back into an environment that was cleared, and
//! takes it out where the new program could not load it. All of this may run in a `vfork` child.

use super::{fail, seccomp, signals};
use crate::preload::arch::call_with_list;
use crate::preload::environment::{self, LIBRARY};
use crate::preload::lookup::{self, Strings};
use crate::preload::memory::Text;
use crate::preload::{heap, link, process, thread};
use crate::sys::elf::{self, Program};
use crate::sys::raw;
use crate::wire::{Message, takes_library};
use core::ffi::{CStr, c_char, c_int, c_void};
use core::fmt::Write;

#[derive(Clone, Copy)]
enum Target {
    Path(*const c_char),
    /// Searched for in `PATH`.
    Name(*const c_char),
    File(c_int),
}

#[inline(never)]
unsafe fn classify(target: Target) -> Option<Program> {
    let mut buffer = [0; 1024];
    let name = match target {
        Target::Path(name) | Target::Name(name) if name.is_null() => return None,
        // SAFETY: the caller's string.
        Target::Path(name) | Target::Name(name) => unsafe { CStr::from_ptr(name) },
        Target::File(descriptor) => {
            let mut text = Text::new(&mut buffer);
            write!(text, "/proc/self/fd/{descriptor}").ok()?;
            return Some(elf::classify(text.finish([])?));
        }
    };
    let judge = |path: &CStr| {
        let loads = takes_library(path.to_bytes()) && raw::can_access(LIBRARY.get(), libc::R_OK);
        raw::can_access(path, libc::X_OK).then(|| if loads { elf::classify(path) } else { Program::Foreign })
    };
    if matches!(target, Target::Path(_)) || name.to_bytes().contains(&b'/') {
        return judge(name);
    }
    // SAFETY: libc is about to read the same list.
    let folders = environment::find(unsafe { environment::entries(environment::current()) }, "PATH");
    folders.unwrap_or(b"/bin:/usr/bin").split(|byte| *byte == b':').find_map(|folder| {
        judge(Text::new(&mut buffer).finish([folder, if folder.is_empty() { b"" } else { b"/" }, name.to_bytes()])?)
    })
}

/// Calls `start` with the environment that the new program should get.
unsafe fn launch(target: Target, replaces_us: bool, given: Strings, start: impl Fn(Strings) -> c_int) -> c_int {
    if environment::session().is_none() {
        return start(given);
    }
    let confined = seccomp::is_confined();
    // SAFETY: the caller's arguments.
    let (list, program) =
        unsafe { (environment::entries(given), if confined { Some(Program::Foreign) } else { classify(target) }) };
    if let Some(process) = process::own().filter(|_| replaces_us && program.is_some())
        && let Some(guard) = process.lock.lock()
    {
        thread::record_all(process, &guard);
    }
    let program = program.unwrap_or(Program::Dynamic);
    if program != Program::Dynamic && !confined {
        link::tell(Message::Look);
    }
    signals::with_believed_mask(|| {
        let result = match (program, environment::carries_us(list)) {
            (Program::Dynamic, (false, _) | (_, false)) => environment::with_library(list, &start),
            (Program::Dynamic, _) if heap::would_be_shadowed(list) => environment::with_library(list, &start),
            (Program::Foreign, (true, _)) => environment::without_library(list, &start),
            _ => None,
        };
        result.unwrap_or_else(|| start(given))
    })
}

macro_rules! exec_hooks {
    ($($name:ident($kind:ty) as $target:ident;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(program: $kind, arguments: Strings, list: Strings) -> c_int {
            let Some(next) = lookup::$name::get() else { return fail(libc::ENOSYS) };
            // SAFETY: the caller's arguments.
            unsafe { launch(Target::$target(program), true, list, |list| next(program, arguments, list)) }
        }
    )*};
}

exec_hooks! {
    execve(*const c_char) as Path;
    execvpe(*const c_char) as Name;
    fexecve(c_int) as File;
}

macro_rules! spawn_hooks {
    ($($name:ident as $target:ident;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            pid: *mut c_void,
            program: *const c_char,
            actions: *mut c_void,
            attributes: *mut c_void,
            arguments: Strings,
            list: Strings,
        ) -> c_int {
            let Some(next) = lookup::$name::get() else { return libc::ENOSYS };
            // SAFETY: the caller's arguments.
            unsafe {
                launch(Target::$target(program), false, list, |list| next(pid, program, actions, attributes, arguments, list))
            }
        }
    )*};
}

spawn_hooks! {
    posix_spawn as Path;
    posix_spawnp as Name;
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execv(path: *const c_char, arguments: Strings) -> c_int {
    // SAFETY: the caller's arguments.
    unsafe { execve(path, arguments, environment::current()) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execvp(name: *const c_char, arguments: Strings) -> c_int {
    // SAFETY: the caller's arguments.
    unsafe { execvpe(name, arguments, environment::current()) }
}

unsafe extern "C" fn exec_with_list_last(path: *const c_char, arguments: Strings) -> c_int {
    // SAFETY: for `execle`, the environment follows the null pointer that ends the arguments.
    unsafe { execve(path, arguments, arguments.add(environment::entries(arguments).len() + 1).read().cast()) }
}

macro_rules! variadic_hooks {
    ($($name:ident => $target:ident;)*) => {$(
        #[unsafe(no_mangle)]
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            call_with_list!($target)
        }
    )*};
}

variadic_hooks! {
    execl => execv;
    execlp => execvp;
    execle => exec_with_list_last;
}
