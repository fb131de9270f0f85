//! The running kernel's function names.

use super::table::{Symbol, Table};
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::sync::Arc;

/// Empty where `kptr_restrict` hides the addresses.
pub fn kernel_symbols() -> Table {
    let (mut symbols, mut names, mut table) = (Vec::new(), String::new(), Table::default());
    let lines =
        File::open("/proc/kallsyms").into_iter().flat_map(|file| BufReader::new(file).lines().map_while(Result::ok));
    for line in lines {
        if let [address, kind @ ("T" | "t" | "W" | "w"), name, ..] =
            line.split_ascii_whitespace().collect::<Vec<_>>()[..]
            && let Ok(address @ 1..) = u64::from_str_radix(address, 16)
            && !name.starts_with("__pfx_")
        {
            symbols.push(Symbol {
                address,
                size: 0,
                name: names.len() as u32,
                is_local: kind != "T",
                ..Symbol::default()
            });
            names.extend([name.split('.').next().unwrap_or(name), "\0"]);
        }
    }
    table.add(symbols, Arc::new(names), 0);
    table
}
