//! Builds the library target a second time, as the cdylib that the binary embeds and preloads.
//!
//! `cargo install` installs only binaries and `cargo package` drops nested packages, so one package
//! built twice is the only shape that gives a self-contained binary from every source.

use std::hash::{DefaultHasher, Hasher};
use std::{env, fs, path::Path, process::Command};

fn main() {
    println!("cargo::rerun-if-changed=Cargo.toml");
    for source in ["lib.rs", "preload", "sys", "unwind", "wire"] {
        println!("cargo::rerun-if-changed=src/{source}");
    }
    if env::var_os("CARGO_FEATURE_CLI").is_none() {
        return;
    }
    let variable = |name| env::var(name).expect("cargo sets this for build scripts");
    let (out, target) = (variable("OUT_DIR"), variable("TARGET"));

    let mut cargo = Command::new(variable("CARGO"));
    cargo.args(["rustc", "--lib", "--crate-type=cdylib", "--no-default-features", "--profile=preload"]);
    cargo.args(["--target", &target, "--target-dir", &out]);
    // With `-z defs` a missing symbol fails this build, and not the user's program at load.
    cargo.args(["--", "--cfg=rprof_preload", "-Clink-arg=-Wl,-z,defs", "-Clink-arg=-nostartfiles"]);
    // A runtime that has loaded the library as its tool may close it again, but its handlers stay in use.
    cargo.arg("-Clink-arg=-Wl,-z,nodelete");
    let ours = |name: &str| name.starts_with("CARGO_FEATURE_") || name.contains("RUSTFLAGS");
    for name in env::vars_os().filter_map(|(name, _)| name.into_string().ok()).filter(|name| ours(name)) {
        cargo.env_remove(name);
    }
    // A build folder shared with the outer cargo would wait for ever on its lock.
    cargo.env("CARGO_BUILD_BUILD_DIR", &out).env_remove("RUSTC_WORKSPACE_WRAPPER");
    assert!(cargo.status().expect("cargo runs").success(), "the preload library did not build");

    let library = Path::new(&out).join(target).join("preload/librprof.so");
    let mut hash = DefaultHasher::new();
    hash.write(&fs::read(&library).expect("the library was just built"));
    println!("cargo::rustc-env=RPROF_LIBRARY_FILE={}", library.display());
    println!("cargo::rustc-env=RPROF_LIBRARY_HASH={:016x}", hash.finish());
}
