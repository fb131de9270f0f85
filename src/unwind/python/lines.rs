//! Decodes the three forms of CPython's tables from instructions to lines.

/// The line of the instruction `offset` bytes into a code object. An instruction that belongs to no line, such as
/// the jump that closes a loop, gets that of the one before it.
pub fn line_at(minor: u8, mut table: impl Iterator<Item = u8>, first_line: u32, offset: u64) -> u32 {
    let (mut line, mut end) = (first_line, 0_u64);
    while let Some((length, step)) = if minor < 11 { pair(minor, &mut table) } else { location(&mut table) } {
        end = end.wrapping_add(length);
        // In 3.9 a step takes effect where its entry ends; later, where it begins.
        if end <= offset || minor > 9 {
            line = line.wrapping_add_signed(step);
        }
        if end > offset {
            break;
        }
    }
    line
}

fn pair(minor: u8, table: &mut impl Iterator<Item = u8>) -> Option<(u64, i32)> {
    let (length, step) = (table.next()?, table.next()? as i8);
    Some((length.into(), if minor == 10 && step == i8::MIN { 0 } else { step.into() }))
}

/// Only an entry's first byte has the top bit set, so the columns that follow need no decoding.
fn location(table: &mut impl Iterator<Item = u8>) -> Option<(u64, i32)> {
    let first = table.find(|byte| byte & 0x80 != 0)?;
    let step = match first >> 3 & 15 {
        form @ 10..=12 => i32::from(form) - 10,
        13 | 14 => signed(table)?,
        _ => 0,
    };
    Some((2 * u64::from(first & 7) + 2, step))
}

/// Six bits a byte, low ones first, with the sign in the lowest.
fn signed(table: &mut impl Iterator<Item = u8>) -> Option<i32> {
    let mut value = 0;
    for shift in (0..32).step_by(6) {
        let byte = table.next()?;
        value |= u32::from(byte & 63) << shift;
        if byte & 64 == 0 {
            break;
        }
    }
    Some(if value & 1 == 0 { (value >> 1) as i32 } else { -((value >> 1) as i32) })
}
