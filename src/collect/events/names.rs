//! The names of events that need no look at the machine: perf's generic ones, and PAPI's presets.

use crate::sys::pmu::kind;

/// By their numbers in `linux/perf_event.h`. Of each event's names, the first is the usual one.
const HARDWARE: [&[&str]; 10] = [
    &["cycles", "cpu-cycles"],
    &["instructions"],
    &["cache-references"],
    &["cache-misses"],
    &["branches", "branch-instructions"],
    &["branch-misses"],
    &["bus-cycles"],
    &["stalled-cycles-frontend", "idle-cycles-frontend"],
    &["stalled-cycles-backend", "idle-cycles-backend"],
    &["ref-cycles"],
];

/// The two with no name count nothing.
const SOFTWARE: [&[&str]; 12] = [
    &["cpu-clock"],
    &["task-clock"],
    &["page-faults", "faults"],
    &["context-switches", "cs"],
    &["cpu-migrations", "migrations"],
    &["minor-faults"],
    &["major-faults"],
    &["alignment-faults"],
    &["emulation-faults"],
    &[],
    &[],
    &["cgroup-switches"],
];

/// The software events that happen in the kernel alone.
pub const OF_THE_KERNEL: [u64; 3] = [3, 4, 11];

const CACHES: [&str; 7] = ["L1-dcache", "L1-icache", "LLC", "dTLB", "iTLB", "branch", "node"];
/// What accesses and misses of each sort are called.
const OPERATIONS: [[&str; 2]; 3] =
    [["loads", "load-misses"], ["stores", "store-misses"], ["prefetches", "prefetch-misses"]];

/// The presets that have a generic event for their nearest kin. The others differ from one processor to the next.
pub const PRESETS: [(&str, &str); 20] = [
    ("PAPI_TOT_CYC", "cycles"),
    ("PAPI_REF_CYC", "ref-cycles"),
    ("PAPI_TOT_INS", "instructions"),
    ("PAPI_BR_INS", "branches"),
    ("PAPI_BR_MSP", "branch-misses"),
    ("PAPI_LD_INS", "L1-dcache-loads"),
    ("PAPI_SR_INS", "L1-dcache-stores"),
    ("PAPI_L1_DCR", "L1-dcache-loads"),
    ("PAPI_L1_DCW", "L1-dcache-stores"),
    ("PAPI_L1_DCM", "L1-dcache-load-misses"),
    ("PAPI_L1_LDM", "L1-dcache-load-misses"),
    ("PAPI_L1_STM", "L1-dcache-store-misses"),
    ("PAPI_L1_ICM", "L1-icache-load-misses"),
    ("PAPI_L3_TCA", "cache-references"),
    ("PAPI_L3_TCM", "cache-misses"),
    ("PAPI_L3_LDM", "LLC-load-misses"),
    ("PAPI_TLB_DM", "dTLB-load-misses"),
    ("PAPI_TLB_IM", "iTLB-load-misses"),
    ("PAPI_STL_ICY", "stalled-cycles-frontend"),
    ("PAPI_RES_STL", "stalled-cycles-backend"),
];

#[derive(Clone)]
pub struct Generic {
    pub usual_name: String,
    pub kind: u32,
    pub config: u64,
}

/// Every generic event, under each of its names.
pub fn generic() -> Vec<(String, Generic)> {
    let mut all = Vec::new();
    for (kind, table) in [(kind::HARDWARE, &HARDWARE[..]), (kind::SOFTWARE, &SOFTWARE[..])] {
        for (config, names) in (0..).zip(table) {
            all.extend(
                names.iter().map(|name| ((*name).into(), Generic { usual_name: names[0].into(), kind, config })),
            );
        }
    }
    for (cache, cache_name) in (0..).zip(CACHES) {
        for (operation, results) in (0..).zip(OPERATIONS) {
            for (result, ending) in (0..).zip(results) {
                let (name, config) = (format!("{cache_name}-{ending}"), cache | operation << 8 | result << 16);
                all.push((name.clone(), Generic { usual_name: name, kind: kind::CACHE, config }));
            }
        }
    }
    all
}

pub fn find(name: &str) -> Option<Generic> {
    let name = PRESETS.iter().find(|(preset, _)| preset.eq_ignore_ascii_case(name)).map_or(name, |(_, kin)| kin);
    generic().into_iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, event)| event)
}

/// Splits at the commas that are not between a PMU's slashes.
pub fn split(list: &str) -> impl Iterator<Item = &str> {
    let mut is_inside = false;
    let is_end = move |letter| {
        is_inside ^= letter == '/';
        letter == ',' && !is_inside
    };
    list.split(is_end).map(str::trim).filter(|name| !name.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_preset_stands_for_a_generic_event() {
        PRESETS.iter().for_each(|(preset, kin)| assert_eq!(find(preset).unwrap().usual_name, *kin));
    }

    #[test]
    fn a_list_keeps_a_pmus_terms_together() {
        assert!(split("cs, cpu/event=1,umask=2/u,,r1").eq(["cs", "cpu/event=1,umask=2/u", "r1"]));
    }
}
