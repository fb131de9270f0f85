//! Turns the frames that a process has written into those that the recorder takes.

use crate::collect::files::{Files, Module};
use crate::collect::python::Line;
use crate::collect::recorder::Feed;
use crate::wire::{Frame, Record};
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::rc::Rc;

#[derive(Default)]
pub struct Frames {
    /// By the process's own numbers.
    modules: FxHashMap<u32, Rc<Module>>,
    /// By id: the Python lines that no stack has used yet.
    lines: RefCell<FxHashMap<u64, Line>>,
}

impl Frames {
    /// Takes from a record of ring 0 what frames may refer to.
    pub fn learn(&mut self, pid: u32, record: Record, files: &mut Files) {
        if let Record::Module { id, file, build_id, path } = record {
            self.modules.insert(id, files.announced(pid, file, build_id, OsStr::from_bytes(path).as_ref()));
        } else if let Record::Python(line) = record {
            self.lines.get_mut().extend(Line::new(line).map(|owned| (line.id, owned)));
        }
    }

    pub fn renumber(&self, word: u64, feed: &mut Feed) -> u64 {
        match Frame::unpack(word) {
            Frame::InModule { module, address } => match self.modules.get(&module) {
                Some(module) => module.frame(address, feed).pack(),
                None => Frame::InModule { module: 0, address: 2 }.pack(),
            },
            Frame::Python(id) => {
                self.lines.borrow_mut().remove(&id).into_iter().for_each(|line| line.introduce(feed));
                word
            }
            _ => word,
        }
    }
}
