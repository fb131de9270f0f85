//! AMD GPUs through the driver's own files, which works with any ROCm release or none.

use super::gpu_metrics::Layout;
use super::{Backend, Card, Client, Metric, Metrics, Source, fill};
use crate::sys::entries;
use std::fs;
use std::path::{Path, PathBuf};

pub const UNNAMED: &str = "AMD GPU";
const KFD: &str = "/sys/class/kfd/kfd";
/// The PCI device ids of the MI300A, and of its virtual function.
const MI300A: [&str; 2] = ["0x74a0", "0x74b4"];

struct Device {
    card: Card,
    folder: PathBuf,
    sensors: PathBuf,
    /// What the compute driver calls each of its partitions.
    kfd_ids: Vec<u64>,
    residency: Option<[u32; 6]>,
}

pub struct Amdgpu(Vec<Device>);

fn text(path: impl AsRef<Path>) -> Option<String> {
    fs::read_to_string(path).ok().map(|text| text.trim().to_owned()).filter(|text| !text.is_empty())
}

fn number(path: impl AsRef<Path>) -> Option<u64> {
    text(path)?.parse().ok()
}

/// The address of a card, from its domain and a bus and device word whose function bits may number a partition.
pub fn pci_address(domain: u64, location: u64) -> String {
    format!("{domain:04x}:{:02x}:{:02x}.0", location >> 8 & 0xff, location >> 3 & 0x1f)
}

/// Each compute node's card, its id, and whether it has CPU cores too.
fn kfd_nodes() -> Vec<(String, u64, bool)> {
    let node = |folder: PathBuf| {
        let properties = text(folder.join("properties"))?;
        let property = |name| properties.lines().find_map(|line| line.strip_prefix(name)?.trim().parse::<u64>().ok());
        let address = pci_address(property("domain ").unwrap_or(0), property("location_id ")?);
        Some((address, number(folder.join("gpu_id")).filter(|id| *id != 0)?, property("cpu_cores_count ") > Some(0)))
    };
    entries(format!("{KFD}/topology/nodes")).into_iter().filter_map(node).collect()
}

impl Amdgpu {
    pub fn open() -> Self {
        let nodes = kfd_nodes();
        let device = |folder: PathBuf| {
            let pci_address = folder.file_name()?.to_str().filter(|name| name.contains(':'))?.to_owned();
            let own = || nodes.iter().filter(|(address, ..)| *address == pci_address);
            // Table formats 2 and 3 are those of desktop and laptop APUs, which have no memory of their own to load.
            let is_apu = MI300A.contains(&&*text(folder.join("device"))?)
                || own().any(|(.., has_cpu)| *has_cpu)
                || !folder.join("mem_busy_percent").exists()
                    && fs::read(folder.join("gpu_metrics")).is_ok_and(|table| table.get(2) > Some(&1));
            let kfd_ids = own().map(|(_, id, _)| *id).collect();
            let card = Card {
                name: text(folder.join("product_name")).unwrap_or(UNNAMED.into()),
                memory_total: number(folder.join(if is_apu { "mem_info_gtt_total" } else { "mem_info_vram_total" })),
                source: Backend::Amdgpu.name().into(),
                pci_address,
                is_apu,
                device_file: None,
            };
            Some(Device {
                card,
                sensors: entries(folder.join("hwmon")).pop().unwrap_or_default(),
                folder,
                kfd_ids,
                residency: None,
            })
        };
        Self(entries("/sys/bus/pci/drivers/amdgpu").into_iter().filter_map(device).collect())
    }

    /// Any other reading would wake a sleeping card, and be falsely high.
    pub fn is_awake(&self, card: usize) -> bool {
        text(self.0[card].folder.join("power/runtime_status")).is_none_or(|status| !status.starts_with("suspend"))
    }

    pub fn is_apu(&self, card: usize) -> bool {
        self.0[card].card.is_apu
    }
}

impl Source for Amdgpu {
    fn cards(&self) -> Vec<Card> {
        self.0.iter().map(|device| device.card.clone()).collect()
    }

    fn read(&mut self, card: usize, metrics: &mut Metrics) {
        if !self.is_awake(card) {
            metrics.insert(Metric::Busy, 0.0);
            return;
        }
        let Device { card, folder, sensors, residency, .. } = &mut self.0[card];
        let memory = if card.is_apu { "mem_info_gtt_used" } else { "mem_info_vram_used" };
        // The driver numbers its sensors alike on every card: edge, junction and memory; core and memory clocks.
        for (metric, folder, file, unit) in [
            (Metric::Busy, &*folder, "gpu_busy_percent", 1.0),
            (Metric::MemoryBusy, folder, "mem_busy_percent", 1.0),
            (Metric::Memory, folder, memory, 1.0),
            (Metric::Power, sensors, "power1_input", 1e6),
            (Metric::Power, sensors, "power1_average", 1e6),
            (Metric::Temperature, sensors, "temp2_input", 1e3),
            (Metric::Temperature, sensors, "temp1_input", 1e3),
            (Metric::MemoryTemperature, sensors, "temp3_input", 1e3),
            (Metric::Clock, sensors, "freq1_input", 1e6),
            (Metric::MemoryClock, sensors, "freq2_input", 1e6),
        ] {
            fill(metrics, metric, || Some(number(folder.join(file))? as f64 / unit));
        }
        let table = fs::read(folder.join("gpu_metrics")).unwrap_or_default();
        Layout::of_driver(&table).inspect(|layout| layout.read(&table, residency, metrics));
    }

    /// Every process that has opened the compute driver is listed on every card, so only memory or a queue counts.
    fn clients(&mut self, card: usize) -> Vec<Client> {
        const MERELY_OPEN: u64 = 1 << 20;
        let ids = &self.0[card].kfd_ids;
        let client = |folder: PathBuf| {
            let memory: u64 = ids.iter().filter_map(|id| number(folder.join(format!("vram_{id}")))).sum();
            let has_queue = || {
                entries(folder.join("queues"))
                    .iter()
                    .filter_map(|queue| number(queue.join("gpuid")))
                    .any(|id| ids.contains(&id))
            };
            let pid = folder.file_name()?.to_str()?.parse().ok()?;
            (memory > MERELY_OPEN || has_queue())
                .then_some(Client { pid, memory: Some(memory).filter(|bytes| *bytes > 0) })
        };
        entries(format!("{KFD}/proc")).into_iter().filter_map(client).collect()
    }
}
