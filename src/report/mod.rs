//! Turns a profile into answers.

mod summary;
mod table;
pub mod text;

pub use summary::{Layout, losses, summary};
