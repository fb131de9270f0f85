//! The topology of AMD's compute driver: one node for each GPU, or for each partition of one.

use super::device::{self, AMD, Aspect, Cache, Device, Holds};
use super::sysfs::{number, numbered, property, text};
use std::collections::BTreeSet;
use std::path::PathBuf;

pub const ROOT: &str = "/sys/class/kfd/kfd";
/// `HSA_CAP_SVMAPI_SUPPORTED`.
const SHARES_ADDRESSES: u64 = 0x0800_0000;

pub struct Node {
    number: u64,
    /// What the driver's list of processes calls it.
    pub gpu_id: u64,
    /// The PCI address of its card.
    pub card: String,
    folder: PathBuf,
    properties: String,
}

fn folders() -> Vec<(u64, PathBuf)> {
    numbered(format!("{ROOT}/topology/nodes"), "")
}

/// The address of a card, from its domain and a bus and device word whose function bits may number a partition.
pub fn card_address(domain: u64, location: u64) -> String {
    device::pci_address(domain, location & !7)
}

/// Those of GPUs, in order.
pub fn nodes() -> Vec<Node> {
    let node = |(node, folder): (u64, PathBuf)| {
        let properties = text(folder.join("properties"))?;
        let card = card_address(property(&properties, "domain").unwrap_or(0), property(&properties, "location_id")?);
        Some(Node {
            number: node,
            gpu_id: number(folder.join("gpu_id")).filter(|id| *id != 0)?,
            card,
            folder,
            properties,
        })
    };
    folders().into_iter().filter_map(node).collect()
}

/// The driver refuses to describe the GPUs that a container or a job has not been given.
pub fn withholds_some() -> bool {
    folders().iter().any(|(_, folder)| text(folder.join("properties")).is_none())
}

impl Node {
    fn get(&self, key: &str) -> Option<u64> {
        property(&self.properties, key)
    }

    pub fn has_cpu_cores(&self) -> bool {
        self.get("cpu_cores_count") > Some(0)
    }

    fn lists(&self, name: &str) -> impl Iterator<Item = String> {
        numbered(self.folder.join(name), "").into_iter().filter_map(|(_, folder)| text(folder.join("properties")))
    }

    fn caches(&self) -> BTreeSet<Cache> {
        let cache = |list: String| {
            let holds = match property(&list, "type")? & 3 {
                1 => Holds::Data,
                2 => Holds::Instructions,
                _ => Holds::Both,
            };
            let bytes = property(&list, "size").filter(|size| *size > 0)?.checked_mul(1024)?;
            Some(Cache { level: property(&list, "level"), holds, bytes })
        };
        self.lists("caches").filter_map(cache).collect()
    }

    /// The caches are hundreds of files.
    pub fn describe(&self, with_caches: bool) -> Device {
        let version = self.get("gfx_target_version").filter(|version| *version > 0);
        let is_vram = |bank: &String| matches!(property(bank, "heap_type"), Some(1 | 2));
        let banks = self.lists("mem_banks").filter(is_vram).filter_map(|bank| property(&bank, "size_in_bytes"));
        Device {
            vendor: Some(AMD.into()),
            architecture: version.map(|it| format!("gfx{}{:x}{:x}", it / 10_000, it / 100 % 100, it % 100)),
            compute_units: self.get("simd_count").and_then(|simds| simds.checked_div(self.get("simd_per_cu")?)),
            xccs: self.get("num_xcc"),
            memory_bytes: banks.reduce(u64::saturating_add),
            caches: if with_caches { self.caches() } else { BTreeSet::new() },
            aspects: device::aspects([
                (Aspect::Fp16, version >= Some(80_000)),
                (Aspect::Fp64, true),
                (Aspect::Atomics, true),
                (Aspect::UnifiedMemory, self.get("capability").is_some_and(|bits| bits & SHARES_ADDRESSES != 0)),
            ]),
            pci_address: self.get("location_id").map(|it| device::pci_address(self.get("domain").unwrap_or(0), it)),
            kfd_node: Some(self.number),
            ..Device::default()
        }
    }
}
