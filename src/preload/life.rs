//! What only a thread itself can tell of its life: when it begins and ends, and whether it spins in a wait.

use super::{journal, process, thread};
use crate::wire::{Moment, Name};

pub fn moment() -> Moment {
    let (time, ticks) = (super::handler::now(), journal::now());
    let gate = process::current().and_then(|process| process.first_ring()).map(|ring| ring.gate().read());
    Moment { time, ticks, captured: gate.map_or(ticks, |gate| gate.captured(ticks)) }
}

/// Whether the innermost call of some kind is one that waits for other threads.
pub fn is_waiting() -> bool {
    thread::local().pen.get().is_some_and(|pen| {
        let mut innermost =
            pen.journal.lanes.iter().filter_map(|it| it.open.get(it.depth.get().wrapping_sub(1) as usize));
        innermost.any(|call| Name(call.name.get() as u32).has(Name::WAITING))
    })
}
