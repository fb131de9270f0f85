//! Writes and reads the trace: Perfetto's format, in compressed batches, any prefix of which loads with names.

mod chart;
mod file;
#[allow(clippy::all, reason = "generated from proto/trace.proto")]
#[rustfmt::skip]
pub mod proto;
mod reader;
mod rewrite;
mod stacks;
mod tracks;
mod writer;

pub use file::TraceFile;
pub use reader::{Ending, read};
pub use rewrite::Edits;
pub use stacks::{FrameId, Stacks};
pub use tracks::{Counter, Group, Unit};
pub use writer::{Observer, Thread, Writer};

/// Rises when a reader must treat older traces differently.
pub const FORMAT_VERSION: u32 = 1;

/// The outermost frame of a stack that could not be followed to its end.
pub const CUT_FRAME: &str = "[stack cut]";
