//! Reads from a function's unwind information where its frame lies at each instruction.

use crate::symbols::Binary;
use gimli::{BaseAddresses, CfaRule, EhFrame, EhFrameOffset, RegisterRule, UnwindContext, UnwindSection};

pub struct Row {
    /// It holds up to this address.
    pub end: u64,
    /// The caller's stack pointer, as a DWARF register and an offset. `None` if it is computed.
    pub frame: Option<(u16, i64)>,
    pub has_caller: bool,
}

/// The rows from `start` to the end of the entry that covers it.
pub fn rows(binary: &Binary, start: u64) -> Vec<Row> {
    let mut rows = Vec::new();
    let mut read = || {
        let entry = binary.unwind_entry(start)?;
        let mut section = EhFrame::new(entry.section, gimli::LittleEndian);
        // This only adds an instruction, which x86-64 does not use.
        section.set_vendor(gimli::Vendor::AArch64);
        let bases = BaseAddresses::default().set_eh_frame(entry.section_address);
        let offset = EhFrameOffset(entry.entry_address.checked_sub(entry.section_address)? as usize);
        let description = section.fde_from_offset(&bases, offset, EhFrame::cie_from_offset).ok()?;
        description.contains(start).then_some(())?;
        let mut context = UnwindContext::new();
        let mut table = description.rows(&section, &bases, &mut context).ok()?;
        while let Some(row) = table.next_row().ok()? {
            let has_caller = row.register(description.cie().return_address_register()) != Some(RegisterRule::Undefined);
            let frame = match *row.cfa() {
                CfaRule::RegisterAndOffset { register, offset } => Some((register.0, offset)),
                _ => None,
            };
            rows.extend((row.end_address() > start).then_some(Row { end: row.end_address(), frame, has_caller }));
        }
        Some(())
    };
    read();
    rows
}
