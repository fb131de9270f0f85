//! The one contract between the library in the target and the collector.
//!
//! A process finds the collector through a [`Session`] in its environment, and sends it a [`Message`]
//! with a sealed, sparse memory file. That file is an array of [`Ring`]s of [`Record`]s: ring 0 is the
//! process's own, and each other belongs to one thread at a time. Both sides come from one build, so
//! nothing here is versioned. The collector trusts nothing that it reads.

#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing))]

mod record;
mod ring;
mod session;

pub use record::{FileId, Frame, Record, ThreadState, Usage, short_build_id};
pub use ring::{Corrupt, MAX_RINGS, RING_BYTES, Ring, Tally};
pub use session::{COLLECTOR_SUFFIX, LIBRARY_PREFIX, MAX_FILES, Message, SESSION_VARIABLE, Session};
pub use session::{is_library, preload_entries, takes_library};
