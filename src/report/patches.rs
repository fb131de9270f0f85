//! What `--functions` has patched, and what it has left alone.

use super::table::{Cell, Table};
use super::text::{count, fit};
use crate::perfetto::proto::functions::patched::Skipped;
use crate::profile::Profile;

fn all_skipped(profile: &Profile) -> impl Iterator<Item = (&Skipped, &String)> {
    profile.patched.iter().flat_map(|file| file.skipped.iter().map(|skipped| (skipped, &file.library)))
}

pub fn skipped(profile: &Profile) -> Table {
    let row =
        |(it, library): (&Skipped, _)| [&it.name, library, &it.reason].map(|text| Cell::Text(text.clone())).into();
    let columns = [("Function", "function"), ("Library", "library"), ("Reason", "reason")];
    Table::new(columns, all_skipped(profile).map(row).collect())
}

pub fn note(profile: &Profile) -> Option<String> {
    const SHOWN: usize = 3;
    let patched = profile.patched.iter().map(|file| file.count).reduce(u64::saturating_add)?;
    let mut note = format!("{} patched", count(patched, "function", "functions"));
    let number = all_skipped(profile).count();
    if number > 0 {
        let first = all_skipped(profile).take(SHOWN).map(|(it, _)| format!("{} ({})", fit(&it.name, 40), it.reason));
        note += &format!(", {number} skipped: {}", first.collect::<Vec<_>>().join(", "));
        note.extend((number > SHOWN).then_some("; rprof report --by skipped lists all"));
    } else if !profile.calls.names.iter().any(|named| named.kind == "function") {
        note += ", but no call was recorded; the compiler may have inlined them";
    }
    Some(note)
}
