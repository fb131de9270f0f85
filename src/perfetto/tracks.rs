//! The trace's tracks: how they are named, grouped and ordered in the UI.

use super::proto::TrackDescriptor;
use super::proto::track_descriptor as part;

/// What a counter track belongs to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Group {
    Process(u32),
    /// Those that a process sets itself.
    Program(u32),
    Thread(super::Thread),
    /// By its title.
    Gpu(String),
    Node,
    /// All of the run's processes together.
    Job,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unit {
    Bytes,
    Count,
    Named(&'static str),
    Unknown,
}

/// A counter track within its group. Tracks are ordered as they first get a value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Counter {
    pub name: std::borrow::Cow<'static, str>,
    pub unit: Unit,
}

impl Counter {
    pub const fn new(name: &'static str, unit: Unit) -> Self {
        Self { name: std::borrow::Cow::Borrowed(name), unit }
    }
}

const BY_RANK: u32 = 3;

/// A track whose children, if it gets any, stay in the order of their ranks.
pub fn named(name: &str, parent_uuid: Option<u64>) -> TrackDescriptor {
    TrackDescriptor { name: Some(name.to_owned()), parent_uuid, child_ordering: Some(BY_RANK), ..Default::default() }
}

pub fn process(pid: u32) -> TrackDescriptor {
    TrackDescriptor { process: Some(part::Process { pid }), ..Default::default() }
}

pub fn thread(pid: u32, tid: u32) -> TrackDescriptor {
    TrackDescriptor { thread: Some(part::Thread { pid, tid }), ..Default::default() }
}

pub fn counter(counter: &Counter, parent: u64) -> TrackDescriptor {
    let (unit, unit_name) = match counter.unit {
        Unit::Bytes => (Some(3), None),
        Unit::Count => (Some(2), None),
        Unit::Unknown => (None, None),
        Unit::Named(name) => (None, Some(name.to_owned())),
    };
    TrackDescriptor {
        counter: Some(part::Counter { unit, unit_name }),
        child_ordering: None,
        ..named(&counter.name, Some(parent))
    }
}
