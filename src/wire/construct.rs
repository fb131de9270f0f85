//! What the library tells the collector of OpenMP and Kokkos: names that hold a place in the code, and notices.

/// The library knows a construct by its address alone. The collector turns that into a function and a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Construct {
    Parallel,
    Loop,
    Sections,
    Single,
    Workshare,
    Distribute,
    Taskloop,
    Task,
    /// From one scheduling point to the next.
    UntiedTask,
    Target,
    TargetData,
    Barrier,
    Taskwait,
    Taskgroup,
    Reduction,
    Lock,
    Critical,
    Ordered,
    /// No call, but a parallel region's totals: its runs, their wall time, and as own time, the busiest thread's lead
    /// over the mean.
    Runs,
    /// Likewise: the threads of all runs, their wall time, and as own time, the part in which they did not wait.
    Threads,
}

impl Construct {
    const ALL: [(Self, &str); 20] = [
        (Self::Parallel, "parallel"),
        (Self::Loop, "loop"),
        (Self::Sections, "sections"),
        (Self::Single, "single"),
        (Self::Workshare, "workshare"),
        (Self::Distribute, "distribute"),
        (Self::Taskloop, "taskloop"),
        (Self::Task, "task"),
        (Self::UntiedTask, "part of untied task"),
        (Self::Target, "target"),
        (Self::TargetData, "target data"),
        (Self::Barrier, "barrier"),
        (Self::Taskwait, "taskwait"),
        (Self::Taskgroup, "taskgroup wait"),
        (Self::Reduction, "reduction wait"),
        (Self::Lock, "lock wait"),
        (Self::Critical, "critical wait"),
        (Self::Ordered, "ordered wait"),
        (Self::Runs, "[runs]"),
        (Self::Threads, "[threads]"),
    ];

    /// How its names start.
    pub fn word(self) -> &'static str {
        Self::ALL.get(self as usize).map_or("", |(_, word)| word)
    }

    pub const fn waits(self) -> bool {
        Self::Barrier as u8 <= self as u8 && self as u8 <= Self::Ordered as u8
    }

    /// The text of its name at a packed [`super::Frame`]. No C string starts so.
    pub const fn at(self, frame: u64) -> [u8; 10] {
        let [a, b, c, d, e, f, g, h] = frame.to_le_bytes();
        [0, self as u8, a, b, c, d, e, f, g, h]
    }

    pub fn parse(text: &[u8]) -> Option<(Self, u64)> {
        let [0, number, frame @ ..] = *<&[u8; 10]>::try_from(text).ok()? else { return None };
        Some((Self::ALL.get(usize::from(number))?.0, u64::from_le_bytes(frame)))
    }
}

/// Something that the library has given up. It is the one word of a report.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    OtherOpenMpTool,
    Archer,
    UnclearRuntime,
    TinyTasks,
    BusyLocks,
    OtherKokkosTool,
    OldKokkos,
    ClosedKokkos,
}

impl Notice {
    pub fn from_word(word: u64) -> Option<Self> {
        use Notice::*;
        [OtherOpenMpTool, Archer, UnclearRuntime, TinyTasks, BusyLocks, OtherKokkosTool, OldKokkos, ClosedKokkos]
            .into_iter()
            .find(|notice| *notice as u64 == word)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_construct_parses_from_its_text_and_nothing_else_does() {
        for (construct, word) in Construct::ALL {
            assert_eq!((Construct::parse(&construct.at(!7)), construct.word()), (Some((construct, !7)), word));
        }
        for text in [&b"ten bytes."[..], b"\0\x14........", b"\0\0short", b""] {
            assert_eq!(Construct::parse(text), None);
        }
    }
}
