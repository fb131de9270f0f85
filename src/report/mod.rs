//! Turns a profile into answers.

mod events;
mod heap;
mod patches;
mod summary;
mod table;
pub mod text;
mod views;
mod wall;

pub use events::note as scaling_note;
pub use summary::{Layout, losses, summary};
pub use views::View;
