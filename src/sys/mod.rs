//! Raw kernel and ELF interfaces that both the target's library and the collector use.

#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing))]

pub mod clock;
pub mod elf;
pub mod perf;
pub mod pmu;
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

/// The known name that is most like a wrong one, if any is much like it.
#[cfg(feature = "cli")]
pub fn nearest<T: AsRef<str>>(wrong: &str, known: impl IntoIterator<Item = T>) -> Option<T> {
    let scored =
        known.into_iter().map(|name| (strsim::jaro(&wrong.to_lowercase(), &name.as_ref().to_lowercase()), name));
    scored.filter(|(likeness, _)| *likeness > 0.7).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}
