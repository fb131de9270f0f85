//! Where each version of CPython keeps what the walk reads. A test holds these offsets against the real headers.

/// Offsets in bytes. Both 64-bit architectures agree on them.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub minor: u8,
    /// How much longer the header of every object is in a free-threaded build. The offsets below include it.
    pub header: u64,
    /// The first interpreter in the runtime; then, in an interpreter, the next one and its first thread state.
    /// From 3.13 on, these are the places in the runtime that hold the three offsets.
    pub lists: [u64; 3],
    /// In a thread state: its `pthread_t`, its tid (from 3.11 on), and its innermost frame or C frame.
    pub thread: [u64; 3],
    /// In a C frame of 3.11 and 3.12, which lies on the stack: its innermost frame, and the C frame before it.
    pub c_frame: Option<[u64; 2]>,
    /// In a frame: its caller, its code, its instruction and (from 3.11 on) its owner.
    pub frame: [u64; 4],
    /// In a code object: its name, its file, its line table and its first line.
    pub code: [u64; 4],
    /// In a code object, from 3.11 on: the number of the first instruction after the set-up, and the instructions.
    pub bytecode: [u64; 2],
    /// Where threads run copies of the instructions: the copies in a code object, and the index in a frame.
    pub copies: Option<[u64; 2]>,
    /// In a string: the characters if all are ASCII, the characters otherwise, and the bit at which the kind starts.
    pub text: [u64; 3],
}

const V9: Layout = Layout {
    minor: 9,
    header: 0,
    lists: [32, 0, 8],
    thread: [176, 0, 24],
    c_frame: None,
    frame: [24, 32, 104, 0],
    code: [112, 104, 120, 40],
    bytecode: [0, 0],
    copies: None,
    text: [48, 72, 2],
};
const V10: Layout = Layout { minor: 10, frame: [24, 32, 96, 0], ..V9 };
const V11: Layout = Layout {
    minor: 11,
    lists: [40, 0, 16],
    thread: [152, 160, 56],
    c_frame: Some([8, 16]),
    frame: [48, 32, 56, 69],
    code: [128, 112, 136, 72],
    bytecode: [168, 184],
    ..V9
};
const V12: Layout = Layout {
    minor: 12,
    lists: [40, 0, 72],
    thread: [136, 144, 56],
    c_frame: Some([0, 8]),
    frame: [8, 0, 56, 70],
    code: [128, 112, 136, 68],
    bytecode: [176, 192],
    text: [40, 56, 2],
    ..V9
};
const V13: Layout =
    Layout { minor: 13, lists: [40, 64, 72], thread: [152, 160, 72], c_frame: None, bytecode: [184, 200], ..V12 };
const V14: Layout = Layout { minor: 14, frame: [8, 0, 56, 74], bytecode: [192, 208], ..V13 };
const FREE_V13: Layout =
    Layout { header: 16, code: [144, 128, 152, 84], bytecode: [200, 216], text: [56, 72, 2], ..V13 };
const FREE_V14: Layout = Layout {
    minor: 14,
    frame: [8, 0, 56, 78],
    bytecode: [208, 232],
    copies: Some([224, 72]),
    text: [56, 72, 8],
    ..FREE_V13
};

impl Layout {
    /// In any object, after the longer header if there is one.
    pub const TYPE: u64 = 8;
    pub const LENGTH: u64 = 16;
    pub const TYPE_NAME: u64 = 24;
    pub const BYTES: u64 = 32;
    pub const TEXT_STATE: u64 = 32;
    /// In a thread state.
    pub const NEXT_THREAD: u64 = 8;
    /// Owners of frames. From the first marker on they run no code, and lie in the evaluator's own stack frame.
    pub const GENERATOR_OWNER: u64 = 1;
    pub const FIRST_MARKER_OWNER: u64 = 3;

    /// For a version as `PY_VERSION_HEX` gives it. Layouts still change between the betas of a version.
    pub fn of(version: u32, is_free_threaded: bool) -> Option<&'static Self> {
        const CANDIDATE: u8 = 0xc0;
        let [3, minor, _, CANDIDATE..=0xff] = version.to_be_bytes() else { return None };
        let all = &[V9, V10, V11, V12, V13, V14, FREE_V13, FREE_V14];
        all.iter().find(|layout| layout.minor == minor && (layout.header > 0) == is_free_threaded)
    }
}
