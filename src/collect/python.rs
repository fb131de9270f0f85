//! What the collector knows of Python: which binaries are interpreters, which of their frames a user wants to see,
//! and what the ids in stacks stand for.

use super::recorder::Feed;
use crate::symbols::{Binary, Location};
use crate::unwind::python::{Interpreter, Unknown};
use crate::wire::PythonLine;
use std::cell::OnceCell;
use std::path::Path;

/// Whether a binary is an interpreter, which is found out at the first question.
pub struct Verdict(OnceCell<Option<Result<Interpreter, Unknown>>>);

impl Verdict {
    pub fn new(is_wanted: bool) -> Self {
        Self(if is_wanted { OnceCell::new() } else { None.into() })
    }

    pub fn of(&self, binary: Option<&Binary>) -> Option<Result<Interpreter, Unknown>> {
        *self.0.get_or_init(|| Interpreter::find(binary?))
    }

    /// For a binary that stacks are about to show. Notes an interpreter whose frames cannot be read.
    pub fn plumbing(&self, binary: Option<&Binary>, feed: &mut Feed) -> Option<Plumbing> {
        let (verdict, binary) = self.of(binary).zip(binary)?;
        let Err(Unknown(version)) = verdict else { return Some(Plumbing::of(&binary.path)) };
        let version = match version.map(u32::to_be_bytes) {
            Some([major, minor, _, 0..0xc0]) => format!("a pre-release of Python {major}.{minor}"),
            Some([major, minor, ..]) => format!("Python {major}.{minor}"),
            None => "a Python older than 3.9".into(),
        };
        feed.note(format!(
            "{} is {version}, so its stacks have native frames only; Python functions are shown for CPython 3.9 to 3.14",
            binary.name()
        ));
        None
    }
}

/// The functions of an interpreter's binary that are left out of a stack with Python frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Plumbing {
    /// All but those that stand for something in the user's program.
    Most,
    /// The binary is an application with the interpreter linked in, so only the names that CPython reserves.
    Reserved,
}

impl Plumbing {
    fn of(path: &Path) -> Self {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_plain = ["python", "libpython", "platform-python"].iter().any(|start| name.starts_with(start));
        if is_plain { Self::Most } else { Self::Reserved }
    }

    pub fn hides(self, function: &str) -> bool {
        /// The start of every stack, waits for the interpreter's lock, and garbage collection.
        const KEPT: [&str; 5] = ["_start", "take_gil", "collect_with_callback", "gc_collect_main", "_PyGC_Collect"];
        // Compilers add suffixes such as `.cold`.
        let name = function.split('.').next().unwrap_or(function);
        let is_reserved = name.trim_start_matches('_').starts_with("Py");
        // CPython's generator of argument parsers gives this ending to the body of each built-in function.
        let is_built_in = name.ends_with("_impl") && !is_reserved;
        !KEPT.contains(&name) && (is_reserved || self == Self::Most && !is_built_in)
    }
}

/// A line that the recorder has yet to be told of.
pub struct Line(u64, Location);

impl Line {
    pub fn new(PythonLine { id, line, name_bytes, text }: PythonLine) -> Option<Self> {
        let (function, file) = text.split_at_checked(name_bytes as usize)?;
        let [function, file] = [function, file].map(|text| String::from_utf8_lossy(text).into_owned());
        Some(Self(id, Location { function, file: Some(file), line: Some(line) }))
    }

    pub fn introduce(self, feed: &mut Feed) {
        feed.push(move |recorder| recorder.namer.add_python(self.0, &self.1, &mut recorder.writer.stacks));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_application_that_links_the_interpreter_in_keeps_its_own_frames() {
        let names = ["_PyEval_Vector", "cfunction_call", "list_sort_impl.cold", "take_gil", "render_scene"];
        let shown = |path: &str| names.into_iter().filter(|name| !Plumbing::of(path.as_ref()).hides(name)).count();
        assert_eq!(["/usr/bin/python3.11", "/lib/libpython3.9.so.1.0", "/python/blender"].map(shown), [2, 2, 4]);
    }
}
