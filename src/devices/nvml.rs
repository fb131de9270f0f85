//! NVIDIA GPUs through NVML.

use super::{Backend, Card, Client, Metric, Metrics, Source, fill};
use anyhow::{Context, Result};
use nvml_wrapper::Device;
use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::{Clock, TemperatureSensor};
use nvml_wrapper::enums::device::UsedGpuMemory;

pub struct Nvml(Vec<Device<'static>>);

impl Nvml {
    pub fn open() -> Result<Self> {
        // The poller's process ends with the library still loaded.
        let library = Box::leak(Box::new(nvml_wrapper::Nvml::init().context("libnvidia-ml.so.1 did not start")?));
        // A card that belongs to another job's cgroup gives no handle.
        Ok(Self((0..library.device_count()?).flat_map(|index| library.device_by_index(index)).collect()))
    }
}

impl Source for Nvml {
    fn cards(&self) -> Vec<Card> {
        let card = |(index, device): (usize, &Device)| Card {
            name: device.name().unwrap_or("NVIDIA GPU".into()),
            pci_address: device.pci_info().map_or(format!("unknown-{index}"), |pci| {
                format!("{:04x}:{:02x}:{:02x}.0", pci.domain, pci.bus, pci.device)
            }),
            source: Backend::Nvml.name().into(),
            memory_total: device.memory_info().ok().map(|memory| memory.total),
            is_apu: false,
            device_file: device.minor_number().ok().map(|minor| format!("/dev/nvidia{minor}")),
        };
        self.0.iter().enumerate().map(card).collect()
    }

    fn read(&mut self, card: usize, metrics: &mut Metrics) {
        let device = &self.0[card];
        let load = device.utilization_rates().ok();
        let limits = ThrottleReasons::SW_POWER_CAP
            | ThrottleReasons::HW_SLOWDOWN
            | ThrottleReasons::SW_THERMAL_SLOWDOWN
            | ThrottleReasons::HW_THERMAL_SLOWDOWN
            | ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN;
        fill(metrics, Metric::Busy, || Some(load.as_ref()?.gpu.into()));
        fill(metrics, Metric::MemoryBusy, || Some(load.as_ref()?.memory.into()));
        fill(metrics, Metric::Memory, || Some(device.memory_info().ok()?.used as f64));
        fill(metrics, Metric::Power, || Some(f64::from(device.power_usage().ok()?) / 1e3));
        fill(metrics, Metric::Energy, || Some(device.total_energy_consumption().ok()? as f64 / 1e3));
        fill(metrics, Metric::Temperature, || Some(device.temperature(TemperatureSensor::Gpu).ok()?.into()));
        fill(metrics, Metric::Clock, || Some(device.clock_info(Clock::SM).ok()?.into()));
        fill(metrics, Metric::MemoryClock, || Some(device.clock_info(Clock::Memory).ok()?.into()));
        fill(metrics, Metric::Throttled, || {
            Some(if device.current_throttle_reasons().ok()?.intersects(limits) { 100.0 } else { 0.0 })
        });
    }

    fn clients(&mut self, card: usize) -> Vec<Client> {
        let lists = [self.0[card].running_compute_processes(), self.0[card].running_graphics_processes()];
        let memory = |used| if let UsedGpuMemory::Used(bytes) = used { Some(bytes) } else { None };
        let mut clients: Vec<_> = lists
            .into_iter()
            .flatten()
            .flatten()
            .map(|it| Client { pid: it.pid, memory: memory(it.used_gpu_memory) })
            .collect();
        clients.sort_by_key(|client| client.pid);
        clients.dedup_by_key(|client| client.pid);
        clients
    }
}
