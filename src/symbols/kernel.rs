//! The running kernel's function names.

use super::Table;
use std::fs::File;
use std::io::{BufRead, BufReader};

/// Empty where `kptr_restrict` hides the addresses.
pub fn kernel_symbols() -> Table {
    let mut table = Table::default();
    for line in
        File::open("/proc/kallsyms").into_iter().flat_map(|file| BufReader::new(file).lines().map_while(Result::ok))
    {
        let mut words = line.split_ascii_whitespace();
        if let (Some(address), Some(kind @ ("T" | "t" | "W" | "w")), Some(name)) =
            (words.next(), words.next(), words.next())
            && let Ok(address @ 1..) = u64::from_str_radix(address, 16)
            && !name.starts_with("__pfx_")
        {
            table.add(address, 0, name.split('.').next().unwrap_or(name), kind != "T");
        }
    }
    table.sort();
    table
}
