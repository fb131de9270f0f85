//! AMD GPUs through ROCm-SMI, which is found at run time.

mod ffi;

use super::device::{self, AMD, Device, Handle};
use super::gpu_metrics::Layout;
use super::{Backend, Card, Metric, Metrics, Source, amdgpu, fill, kfd};
use crate::sys::{elf::field, entries};
use anyhow::{Context, Result};
use ffi::Library;
use std::path::PathBuf;

pub struct RocmSmi {
    library: Library,
    is_6_or_later: bool,
    /// Each card's first partition. The others repeat its readings or have none.
    devices: Vec<(u32, Card)>,
}

/// Where one of ROCm's libraries may be: the user's ROCm first, then the loader's path, then the usual places.
pub fn candidates(library: &'static str) -> impl Iterator<Item = PathBuf> {
    let chosen = |variable| std::env::var_os(variable).map(|root| PathBuf::from(root).join("lib"));
    let versioned = |folder: &str, start: &'static str| {
        let matches =
            move |path: &PathBuf| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(start));
        entries(PathBuf::from(folder)).into_iter().rev().filter(matches).map(|path| path.join("lib"))
    };
    let fixed = [
        chosen("ROCM_PATH"),
        Some("".into()),
        chosen("CONDA_PREFIX"),
        Some("/opt/rocm/lib".into()),
        Some("/opt/rocm/rocm_smi/lib".into()),
    ];
    let folders = fixed.into_iter().flatten().chain(versioned("/opt/rocm", "core")).chain(versioned("/opt", "rocm-"));
    folders.flat_map(move |folder| {
        ["", ".1", ".7", ".6", ".5"].map(|version| folder.join(format!("{library}.so{version}")))
    })
}

impl RocmSmi {
    pub fn open() -> Result<Self> {
        Self::find()?.context("librocm_smi64.so was not found")
    }

    /// `None` if it is not installed.
    pub fn find() -> Result<Option<Self>> {
        let load = |path: PathBuf| match Library::load(path.as_os_str()) {
            Err(error) if error.is::<libloading::Error>() => None,
            loaded => Some(loaded),
        };
        let Some(library) = candidates("librocm_smi64").find_map(load).transpose()? else { return Ok(None) };
        let is_6_or_later = library.is_6_or_later();
        let mut devices: Vec<(u32, Card)> = Vec::new();
        for device in 0..library.device_count().context("ROCm-SMI cannot count its devices")? {
            let Some(id) = library.pci_id(device) else { continue };
            let pci_address = kfd::card_address(id >> 32, id);
            if devices.iter().all(|(_, card)| card.pci_address != pci_address) {
                let name = library.name(device).unwrap_or(amdgpu::UNNAMED.into());
                let source = format!("{} {}", Backend::RocmSmi.name(), if is_6_or_later { "6 or later" } else { "5" });
                devices.push((
                    device,
                    Card {
                        name,
                        pci_address,
                        uuid: None,
                        source,
                        memory_total: None,
                        is_apu: false,
                        device_file: None,
                    },
                ));
            }
        }
        Ok(Some(Self { library, is_6_or_later, devices }))
    }

    /// Its own numbering, in which later releases count each partition.
    pub fn describe(&self) -> Vec<Device> {
        let describe = |index| {
            let id = self.library.pci_id(index)?;
            Some(Device {
                // For a card that it does not know, it gives the device id.
                name: self.library.name(index).filter(|name| !name.is_empty() && !name.starts_with("0x")),
                vendor: Some(AMD.into()),
                pci_address: Some(device::pci_address(id >> 32, id)),
                kfd_node: self.library.kfd_node(index).map(u64::from),
                handles: vec![Handle::new(Backend::RocmSmi.name(), index)],
                ..Device::default()
            })
        };
        (0..self.library.device_count().unwrap_or(0)).filter_map(describe).collect()
    }

    fn megahertz(&self, device: u32, clock: u32) -> Option<f64> {
        let table = self.library.frequencies(device, clock)?.0;
        // From 6.0 a flag comes first, and the list moves up by a word.
        let (count_at, list_at) = if self.is_6_or_later { (4, 16) } else { (0, 8) };
        let number = |at| field(&table, at).map(u32::from_le_bytes);
        let current = number(count_at + 4).filter(|current| Some(*current) < number(count_at))?;
        Some(u64::from_le_bytes(field(&table, list_at + 8 * current as usize)?) as f64 / 1e6)
    }
}

impl Source for RocmSmi {
    fn cards(&self) -> Vec<Card> {
        self.devices.iter().map(|(_, card)| card.clone()).collect()
    }

    fn read(&mut self, card: usize, metrics: &mut Metrics) {
        let (library, device) = (&self.library, self.devices[card].0);
        let degrees = |sensor| library.millidegrees(device, sensor).map(|value| value as f64 / 1e3);
        fill(metrics, Metric::Busy, || library.busy(device).map(f64::from));
        fill(metrics, Metric::MemoryBusy, || library.memory_busy(device).map(f64::from));
        fill(metrics, Metric::Memory, || library.vram_used(device).map(|bytes| bytes as f64));
        fill(metrics, Metric::Power, || library.microwatts(device).map(|value| value as f64 / 1e6));
        fill(metrics, Metric::Temperature, || degrees(ffi::SENSOR_JUNCTION).or_else(|| degrees(ffi::SENSOR_EDGE)));
        fill(metrics, Metric::MemoryTemperature, || degrees(ffi::SENSOR_MEMORY));
        fill(metrics, Metric::Clock, || self.megahertz(device, ffi::CLOCK_CORE));
        fill(metrics, Metric::MemoryClock, || self.megahertz(device, ffi::CLOCK_MEMORY));
        // Older releases abort on a table that is newer than they are.
        if let Some(table) = self.is_6_or_later.then(|| library.metrics(device)).flatten() {
            Layout::ROCM_SMI.read(&table.0, &mut None, metrics);
        }
    }
}
