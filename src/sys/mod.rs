//! Raw kernel and ELF interfaces that both the target's library and the collector use.

#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing))]

pub mod clock;
pub mod elf;
pub mod perf;
pub mod raw;
pub mod seccomp;

/// The user's cache folder, by the XDG rules.
#[cfg(feature = "cli")]
pub fn cache_folder() -> Option<std::path::PathBuf> {
    let chosen = std::env::var_os("XDG_CACHE_HOME").map(std::path::PathBuf::from).filter(|path| path.is_absolute());
    chosen.or_else(|| Some(std::env::home_dir()?.join(".cache")))
}

/// The paths in a folder, sorted; none if it cannot be read.
#[cfg(feature = "cli")]
pub fn entries(folder: impl AsRef<std::path::Path>) -> Vec<std::path::PathBuf> {
    let mut paths: Vec<_> =
        std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}
