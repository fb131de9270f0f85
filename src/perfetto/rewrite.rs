//! Changes to a finished trace that could not be made as it was written.

use super::proto::{Callstack, InternedData, InternedString, TracePacket, trace_packet::Data};
use super::{FrameId, Observer, TraceFile, read};
use anyhow::Result;
use rustc_hash::FxHashMap;
use std::io::Read;

#[derive(Default)]
pub struct Edits {
    /// Keep one in so many samples, as there are too many for the UI.
    pub thin_by: Option<u32>,
    /// Names that a JIT compiler gave only after its code had been sampled.
    pub late_names: FxHashMap<FrameId, String>,
}

impl Edits {
    pub fn is_empty(&self) -> bool {
        self.thin_by.is_none() && self.late_names.is_empty()
    }

    fn rename(&self, interned: &mut InternedData) {
        /// Above the number of any name that was written.
        const LATE: u64 = 1 << 31;
        for frame in &mut interned.frames {
            if let Some(name) = self.late_names.get(&FrameId(frame.iid as u32)) {
                frame.function_name_id = LATE + frame.iid;
                interned.function_names.push(InternedString { iid: LATE + frame.iid, text: name.clone() });
            }
        }
    }

    /// Copies `input` to `output`, with only the callstacks that are still used. `tick` is called now and then.
    pub fn apply(
        &self,
        input: impl Read,
        mut output: TraceFile,
        observer: &mut impl Observer,
        mut tick: impl FnMut(),
    ) -> Result<()> {
        let mut unused: FxHashMap<u64, Callstack> = FxHashMap::default();
        // Steps of the golden ratio spread the choice evenly, and cannot fall in step with a loop in the program.
        let mut phase = 0_u64;
        read(input, |mut packet: TracePacket| {
            if let Some(interned) = &mut packet.interned_data {
                self.rename(interned);
                unused.extend(interned.callstacks.drain(..).map(|callstack| (callstack.iid, callstack)));
            }
            match &mut packet.data {
                Some(Data::Run(run)) => run.thinned_by = self.thin_by,
                Some(Data::ForgetCallstacks(_)) => unused.clear(),
                Some(Data::PerfSample(sample)) => {
                    phase = phase.wrapping_add(0x9e37_79b9_7f4a_7c15);
                    if phase >> 52 == 0 {
                        tick();
                    }
                    if phase > u64::MAX / u64::from(self.thin_by.unwrap_or(1)) {
                        packet.data = None;
                    } else if let Some(callstack) = unused.remove(&sample.callstack_iid) {
                        packet.interned_data.get_or_insert_default().callstacks.push(callstack);
                    }
                }
                _ => {}
            }
            if packet.data.is_some()
                || packet.interned_data.as_ref().is_some_and(|interned| !interned.frames.is_empty())
            {
                observer.observe(&packet);
                output.push(&packet);
            }
            Ok(())
        })?;
        Ok(output.finish()?)
    }
}
