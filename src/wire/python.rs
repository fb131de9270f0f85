//! What a [`super::Frame::Python`] stands for.

/// The id is a hash of the rest, and so means the same in every process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PythonLine<'a> {
    pub id: u64,
    pub line: u32,
    /// How much of `text` is the function's name. The rest is its file's.
    pub name_bytes: u32,
    pub text: &'a [u8],
}
