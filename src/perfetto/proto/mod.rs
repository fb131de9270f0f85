//! The code that prost generates from `proto/`, a file for each package.

#![allow(clippy::all, reason = "generated")]

include!("rprof.rs");

pub use run::*;
pub mod run {
    include!("rprof.run.rs");
}
pub mod calls {
    include!("rprof.calls.rs");
}
pub mod work {
    include!("rprof.work.rs");
}
