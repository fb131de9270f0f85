//! NVIDIA GPUs through NVML.

use super::device::{self, Handle};
use super::runtimes::cuda;
use super::{Backend, Card, Client, Metric, Metrics, Source, fill};
use crate::sys::clock::{self, MILLISECOND};
use anyhow::{Context, Result};
use nvml_wrapper::Device;
use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::{Clock, TemperatureSensor};
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::enums::gpm::GpmMetricId;
use nvml_wrapper::gpm::{GpmSample, gpm_metrics_get};

const MIB: f64 = 1_048_576.0;
/// What GPM measures, from Hopper on, and each one's unit.
const ACTIVITY: [(GpmMetricId, Metric, f64); 5] = [
    (GpmMetricId::SmUtil, Metric::SmActive, 1.0),
    (GpmMetricId::AnyTensorUtil, Metric::TensorActive, 1.0),
    (GpmMetricId::DramBwUtil, Metric::DramBandwidth, 1.0),
    (GpmMetricId::NvlinkTotalRxPerSec, Metric::NvlinkReceived, MIB),
    (GpmMetricId::NvlinkTotalTxPerSec, Metric::NvlinkSent, MIB),
];
/// The driver refreshes its counters this often, and a shorter span gives nonsense.
const SHORTEST_SPAN: u64 = 100 * MILLISECOND;

struct Gpu {
    index: u32,
    device: Device<'static>,
    has_gpm: bool,
    /// The last one, and its time.
    sample: Option<(u64, GpmSample<'static>)>,
}

pub struct Nvml(Vec<Gpu>);

impl Nvml {
    pub fn open() -> Result<Self> {
        // The poller's process ends with the library still loaded.
        let library = &*Box::leak(Box::new(nvml_wrapper::Nvml::init().context("libnvidia-ml.so.1 did not start")?));
        // A card that belongs to another job's cgroup gives no handle.
        let open = |index| {
            let device = library.device_by_index(index).ok()?;
            Some(Gpu { index, has_gpm: device.gpm_support().unwrap_or(false), device, sample: None })
        };
        Ok(Self((0..library.device_count()?).filter_map(open).collect()))
    }
}

fn pci_address(device: &Device) -> Option<String> {
    let pci = device.pci_info().ok()?;
    Some(device::pci_address(pci.domain.into(), (pci.bus << 8 | pci.device << 3).into()))
}

/// NVML writes "GPU-" or "MIG-" before it.
fn uuid(device: &Device) -> Option<String> {
    device::uuid(u128::from_str_radix(&device.uuid().ok()?.split_once('-')?.1.replace('-', ""), 16).ok()?)
}

impl Gpu {
    fn describe(&self) -> device::Device {
        let Self { index, device: card, .. } = self;
        let capability = card.cuda_compute_capability().ok().map(|it| (it.major as u64, it.minor as u64));
        let common = |it: &Device| device::Device {
            name: it.name().ok(),
            memory_bytes: it.memory_info().ok().map(|memory| memory.total),
            uuid: uuid(it),
            ..cuda::of_capability(capability)
        };
        let instance = |it: Device| device::Device {
            compute_units: it.attributes().ok().map(|sizes| sizes.multiprocessor_count.into()),
            ..common(&it)
        };
        let is_mig = card.mig_mode().is_ok_and(|mode| mode.current == 1);
        let slots = 0..if is_mig { card.mig_device_count().unwrap_or(0) } else { 0 };
        device::Device {
            driver_version: card.nvml().sys_driver_version().ok(),
            pci_address: pci_address(card),
            handles: vec![Handle::new(Backend::Nvml.name(), *index)],
            partition_mode: is_mig.then(|| "MIG".into()),
            sub_devices: slots.flat_map(|slot| card.mig_device_by_index(slot)).map(instance).collect(),
            ..common(card)
        }
    }

    /// Means over the time since the last sample.
    fn read_activity(&mut self, metrics: &mut Metrics) -> Option<()> {
        if !self.has_gpm || self.sample.as_ref().is_some_and(|(time, _)| clock::now() < time + SHORTEST_SPAN) {
            return None;
        }
        let fresh = self.device.gpm_sample().ok()?;
        let (_, before) = self.sample.replace((clock::now(), fresh))?;
        let (_, now) = self.sample.as_ref()?;
        let results = gpm_metrics_get(now.nvml(), &before, now, &ACTIVITY.map(|(id, ..)| id)).ok()?;
        for (result, (_, metric, unit)) in results.into_iter().zip(ACTIVITY) {
            fill(metrics, metric, || Some(result.ok()?.value * unit));
        }
        Some(())
    }
}

impl Source for Nvml {
    fn cards(&self) -> Vec<Card> {
        let card = |Gpu { index, device, .. }: &Gpu| Card {
            name: device.name().unwrap_or("NVIDIA GPU".into()),
            pci_address: pci_address(device).unwrap_or(format!("unknown-{index}")),
            uuid: uuid(device),
            source: Backend::Nvml.name().into(),
            memory_total: device.memory_info().ok().map(|memory| memory.total),
            is_apu: false,
            device_file: device.minor_number().ok().map(|minor| format!("/dev/nvidia{minor}")),
        };
        self.0.iter().map(card).collect()
    }

    fn devices(&self) -> Vec<device::Device> {
        self.0.iter().map(Gpu::describe).collect()
    }

    fn read(&mut self, card: usize, metrics: &mut Metrics) {
        self.0[card].read_activity(metrics);
        let device = &self.0[card].device;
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
        let device = &self.0[card].device;
        let lists = [device.running_compute_processes(), device.running_graphics_processes()];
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
