//! Turns a profile into answers.

pub mod devices;
mod events;
mod gpu;
mod heap;
mod parallel;
mod patches;
mod remarks;
mod summary;
mod table;
pub mod text;
mod views;
mod wall;

pub use events::note as scaling_note;
pub use remarks::losses;
pub use summary::{Layout, summary};
pub use views::View;
