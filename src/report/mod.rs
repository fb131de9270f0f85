//! Turns a profile into answers.

pub mod devices;
mod events;
mod gpu;
mod heap;
mod parallel;
mod patches;
mod summary;
mod table;
pub mod text;
mod views;
mod wall;

pub use events::note as scaling_note;
pub use summary::{Layout, losses, summary};
pub use views::View;
