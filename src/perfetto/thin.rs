//! Rewrites a trace that has too many samples for the UI, keeping an even share of them.

use super::proto::{Callstack, TracePacket, trace_packet::Data};
use super::{Observer, TraceFile, read};
use anyhow::Result;
use rustc_hash::FxHashMap;
use std::io::Read;

/// Copies `input` to `output` with one in `factor` of its samples, and only the callstacks that those use.
/// `tick` is called now and then.
pub fn thin(
    input: impl Read,
    mut output: TraceFile,
    factor: u32,
    observer: &mut impl Observer,
    mut tick: impl FnMut(),
) -> Result<()> {
    let mut unused: FxHashMap<u64, Callstack> = FxHashMap::default();
    // Steps of the golden ratio spread the choice evenly, and cannot fall in step with a loop in the program.
    let mut phase = 0_u64;
    read(input, |mut packet: TracePacket| {
        if let Some(interned) = &mut packet.interned_data {
            unused.extend(interned.callstacks.drain(..).map(|callstack| (callstack.iid, callstack)));
        }
        match &mut packet.data {
            Some(Data::Run(run)) => run.thinned_by = Some(factor),
            Some(Data::ForgetCallstacks(_)) => unused.clear(),
            Some(Data::PerfSample(sample)) => {
                phase = phase.wrapping_add(0x9e37_79b9_7f4a_7c15);
                if phase >> 52 == 0 {
                    tick();
                }
                if phase > u64::MAX / u64::from(factor) {
                    packet.data = None;
                } else if let Some(callstack) = unused.remove(&sample.callstack_iid) {
                    packet.interned_data.get_or_insert_default().callstacks.push(callstack);
                }
            }
            _ => {}
        }
        if packet.data.is_some() || packet.interned_data.as_ref().is_some_and(|interned| !interned.frames.is_empty()) {
            observer.observe(&packet);
            output.push(&packet);
        }
        Ok(())
    })?;
    Ok(output.finish()?)
}
