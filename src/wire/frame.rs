//! The entries of a stack, packed into a word each.

/// One entry of a stack: a place in a module's file, which outlives the mapping, or else a bare address.
/// The place of a caller lies inside its call instruction, not after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Frame {
    InModule {
        module: u32,
        address: u64,
    },
    Bare(u64),
    Kernel(u64),
    /// A line of a Python function, by the id of a [`super::PythonLine`].
    Python(u64),
    /// The unwinder found no way on from here; always the outermost frame.
    Cut,
    /// Frames from the middle of a very deep stack are left out here.
    Omitted,
}

impl Frame {
    pub const MAX_MODULE: u32 = (1 << 22) - 1;
    pub const MAX_PYTHON: u64 = (1 << 61) - 1;
    /// The outermost frame of a stack whose Python frames could not be read.
    pub const PYTHON_UNREAD: Self = Self::Python(0);
    const PYTHON: u64 = 3 << 61;
    const ADDRESS_BITS: u32 = 40;
    const BARE: u64 = 1 << 62;

    pub const fn pack(self) -> u64 {
        match self {
            Self::Cut => 0,
            Self::Omitted => 1,
            Self::InModule { module, address } => {
                (module as u64) << Self::ADDRESS_BITS | address & ((1 << Self::ADDRESS_BITS) - 1)
            }
            Self::Bare(address) => Self::BARE | address & Self::MAX_PYTHON,
            Self::Python(id) => Self::PYTHON | id & Self::MAX_PYTHON,
            Self::Kernel(address) => address | 1 << 63,
        }
    }

    /// Modules are numbered from 1.
    pub const fn unpack(word: u64) -> Self {
        match word {
            0 => Self::Cut,
            1 => Self::Omitted,
            _ if word >> 63 == 1 => Self::Kernel(word),
            Self::PYTHON.. => Self::Python(word - Self::PYTHON),
            _ if word & Self::BARE != 0 => Self::Bare(word - Self::BARE),
            _ => Self::InModule {
                module: (word >> Self::ADDRESS_BITS) as u32,
                address: word & ((1 << Self::ADDRESS_BITS) - 1),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_unpack_to_what_was_packed() {
        let in_module = Frame::InModule { module: Frame::MAX_MODULE, address: (1 << 40) - 1 };
        let python = [Frame::PYTHON_UNREAD, Frame::Python(Frame::MAX_PYTHON)];
        for frame in
            [in_module, Frame::Bare(0), Frame::Kernel(!0 << 31), Frame::Cut, Frame::Omitted].into_iter().chain(python)
        {
            assert_eq!(Frame::unpack(frame.pack()), frame);
        }
    }
}
