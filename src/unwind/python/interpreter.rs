//! Recognises CPython in a binary, by the symbols that every build exports for its extensions.

use super::Layout;
use core::ops::Range;

/// A binary, loaded or in a file. Addresses are the file's.
pub trait Image {
    fn symbol(&self, name: &str) -> Option<u64>;
    fn word(&self, address: u64) -> Option<u64>;
    /// The extent of the unwind entry that covers an address.
    fn function(&self, address: u64) -> Option<Range<u64>>;
}

/// Addresses are the file's.
#[derive(Clone, Copy, Debug)]
pub struct Interpreter {
    pub layout: &'static Layout,
    pub runtime: u64,
    pub(super) code_type: u64,
    /// The function that runs frames, and before 3.11 the part of it that the compiler has moved away as cold.
    pub(super) evaluator: [(u64, u64); 2],
}

/// A CPython with no [`Layout`], and its `PY_VERSION_HEX` if it is new enough to export that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unknown(pub Option<u32>);

impl Interpreter {
    /// `None` if the binary is no CPython.
    pub fn find(image: &impl Image) -> Option<Result<Self, Unknown>> {
        image.symbol("PyEval_EvalFrameEx")?;
        let exported = image.symbol("Py_Version").and_then(|address| image.word(address)).map(|word| word as u32);
        let newest = || {
            let novelties = [("PyIter_Send", 0x030a_00f0), ("PyCMethod_New", 0x0309_00f0)];
            novelties.into_iter().find(|(name, _)| image.symbol(name).is_some()).map(|(_, version)| version)
        };
        Some(exported.or_else(newest).and_then(|version| Self::describe(image, version)).ok_or(Unknown(exported)))
    }

    fn describe(image: &impl Image, version: u32) -> Option<Self> {
        let layout = Layout::of(version, image.symbol("_Py_DecRefShared").is_some())?;
        let hot = image.function(image.symbol("_PyEval_EvalFrameDefault")?)?;
        let cold = (layout.minor < 11).then(|| cold_part(image, &hot)).flatten().unwrap_or(0..0);
        let evaluator = [hot, cold].map(|part| (part.start, part.end));
        Some(Self { layout, runtime: image.symbol("_PyRuntime")?, code_type: image.symbol("PyCode_Type")?, evaluator })
    }
}

/// The cold part has no symbol in a stripped binary, but it is where the function's conditional jumps lead out of
/// it. Other bytes may look like such a jump, so two must agree. GCC splits functions on x86-64 only.
fn cold_part(image: &impl Image, hot: &Range<u64>) -> Option<Range<u64>> {
    const REACH: u64 = 1 << 26;
    let mut last = None;
    hot.clone().filter(|_| cfg!(target_arch = "x86_64")).find_map(|address| {
        let code = image.word(address).filter(|code| code & 0xf0ff == 0x800f)?;
        let target = address.wrapping_add(6).wrapping_add_signed(((code >> 16) as i32).into());
        (!hot.contains(&target) && target.abs_diff(address) < REACH).then_some(())?;
        let part = image.function(target)?;
        last.replace(part.clone()).filter(|last| *last == part)
    })
}
