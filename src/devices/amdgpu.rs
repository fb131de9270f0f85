//! AMD GPUs through the driver's own files, which works with any ROCm release or none.

use super::device::{self, AMD};
use super::gpu_metrics::Layout;
use super::sysfs::{number, text};
use super::{Backend, Card, Client, Metric, Metrics, Source, fill, kfd};
use crate::sys::entries;
use std::fs;
use std::path::PathBuf;

pub const UNNAMED: &str = "AMD GPU";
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

/// Each card's PCI address and folder, by address.
fn folders() -> impl Iterator<Item = (String, PathBuf)> {
    let with_address =
        |folder: PathBuf| Some((folder.file_name()?.to_str().filter(|name| name.contains(':'))?.to_owned(), folder));
    entries("/sys/bus/pci/drivers/amdgpu").into_iter().filter_map(with_address)
}

/// The cards in ROCm-SMI's order, without those of other jobs.
pub fn describe(with_caches: bool) -> Vec<device::Device> {
    let (nodes, withholds_some) = (kfd::nodes(), kfd::withholds_some());
    let describe = |(address, folder): (String, PathBuf)| {
        let name = text(folder.join("product_name"));
        let own = nodes.iter().filter(|node| node.card == address);
        let mut parts: Vec<_> =
            own.map(|node| device::Device { name: name.clone(), ..node.describe(with_caches) }).collect();
        if parts.is_empty() && withholds_some {
            return None;
        }
        let sum = |of: fn(&device::Device) -> Option<u64>| parts.iter().filter_map(of).reduce(u64::saturating_add);
        let mut card = device::Device {
            name,
            vendor: Some(AMD.into()),
            // The driver that comes with the kernel has no version of its own.
            driver_version: text("/sys/module/amdgpu/version").or_else(|| text("/proc/sys/kernel/osrelease")),
            compute_units: sum(|part| part.compute_units),
            xccs: sum(|part| part.xccs),
            memory_bytes: number(folder.join("mem_info_vram_total")).filter(|bytes| *bytes > 0),
            numa_node: number(folder.join("numa_node")),
            pci_address: Some(address),
            ..Default::default()
        };
        let modes = ["current_compute_partition", "current_memory_partition"].map(|file| folder.join(file));
        card.partition_mode = modes.iter().filter_map(text).reduce(|compute, memory| format!("{compute}/{memory}"));
        if parts.len() > 1 {
            card.absorb(device::Device { kfd_node: None, memory_bytes: None, ..parts[0].clone() });
            card.sub_devices = parts;
        } else if let Some(whole) = parts.pop() {
            card.absorb(whole);
        }
        Some(card)
    };
    folders().filter_map(describe).collect()
}

impl Amdgpu {
    pub fn open() -> Self {
        let nodes = kfd::nodes();
        let device = |(pci_address, folder): (String, PathBuf)| {
            let own = || nodes.iter().filter(|node| node.card == pci_address);
            // Table formats 2 and 3 are those of desktop and laptop APUs, which have no memory of their own to load.
            let is_apu = MI300A.contains(&&*text(folder.join("device"))?)
                || own().any(kfd::Node::has_cpu_cores)
                || !folder.join("mem_busy_percent").exists()
                    && fs::read(folder.join("gpu_metrics")).is_ok_and(|table| table.get(2) > Some(&1));
            let kfd_ids = own().map(|node| node.gpu_id).collect();
            let card = Card {
                name: text(folder.join("product_name")).unwrap_or(UNNAMED.into()),
                memory_total: number(folder.join(if is_apu { "mem_info_gtt_total" } else { "mem_info_vram_total" })),
                source: Backend::Amdgpu.name().into(),
                pci_address,
                uuid: None,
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
        Self(folders().filter_map(device).collect())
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
        entries(format!("{}/proc", kfd::ROOT)).into_iter().filter_map(client).collect()
    }
}
