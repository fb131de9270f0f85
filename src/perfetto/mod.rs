//! Writes and reads the trace: Perfetto's format, in compressed batches, any prefix of which loads with names.

mod blocked;
mod calls;
mod chart;
mod cut;
mod file;
mod gpu;
mod output;
pub mod proto;
mod reader;
mod rewrite;
mod stacks;
mod tracks;
mod writer;

pub use calls::Call;
pub use file::TraceFile;
pub use gpu::{LaunchSlice, Stream};
pub use output::{Observer, annotate};
pub use reader::{Ending, read};
pub use rewrite::Edits;
pub use stacks::{FrameId, Stacks};
pub use tracks::{Counter, Group, Unit};
pub use writer::{Thread, Writer};

/// Rises when a reader must treat older traces differently.
pub const FORMAT_VERSION: u32 = 1;

/// The outermost frame of a stack that could not be followed to its end.
pub const CUT_FRAME: &str = "[stack cut]";
/// Stands for frames that are left out of the middle of a stack.
pub const OMITTED_FRAME: &str = "[frames omitted]";
/// The outermost frame of a stack that lacks its Python frames.
pub const UNREAD_FRAME: &str = "[Python frames unread]";
