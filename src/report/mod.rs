//! Turns a profile into answers.

pub mod devices;
mod gpu;
mod summary;
mod table;
pub mod text;
mod views;

pub use summary::{Layout, losses, summary};
pub use views::View;
