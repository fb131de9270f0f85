//! The few functions of `rocm_smi.h` that rprof calls, for ROCm 5.x to 7.x.

#![allow(unsafe_code)]

use anyhow::{Result, ensure};
use std::ffi::{CStr, OsStr};

pub const CLOCK_CORE: u32 = 0;
pub const CLOCK_MEMORY: u32 = 4;
pub const SENSOR_EDGE: u32 = 0;
pub const SENSOR_JUNCTION: u32 = 1;
pub const SENSOR_MEMORY: u32 = 2;
/// Keeps the library off the lock that it shares with every other client, where a stopped one would hang us.
const THREAD_ONLY_MUTEX: u64 = 1 << 58;

/// No call takes the size of its structure, and the structures grow: 4,544 bytes is the largest so far.
#[repr(C, align(8))]
pub struct Buffer(pub [u8; 16384]);

pub struct Library(libloading::Library);

/// Calls `name(arguments…, &mut result, extra…)`, and gives the result if the status is success.
macro_rules! get {
    ($library:expr, $name:literal ($($argument:expr => $kind:ty),*) -> $result:ty = $start:expr $(, $extra:expr => $extra_kind:ty)*) => {{
        let mut result: $result = $start;
        // SAFETY: each use spells the function's type as in the header.
        unsafe {
            let function = $library.0.get::<unsafe extern "C" fn($($kind,)* *mut $result $(, $extra_kind)*) -> u32>($name).ok();
            function.is_some_and(|function| function($($argument,)* &raw mut result $(, $extra)*) == 0).then_some(result)
        }
    }};
}

impl Library {
    pub fn load(path: &OsStr) -> Result<Self> {
        // SAFETY: this runs in the poller's own process, whose only purpose is to take this risk.
        unsafe {
            let library = libloading::Library::new(path)?;
            let status = library.get::<unsafe extern "C" fn(u64) -> u32>("rsmi_init")?(THREAD_ONLY_MUTEX);
            ensure!(status == 0, "rsmi_init failed with status {status}");
            Ok(Self(library))
        }
    }

    /// ROCm 6.0 changed the layouts. Neither the file's name nor its version tells, but this function came with it.
    pub fn is_6_or_later(&self) -> bool {
        // SAFETY: the symbol is not used.
        unsafe { self.0.get::<*const u8>("rsmi_dev_power_get") }.is_ok()
    }

    pub fn device_count(&self) -> Option<u32> {
        get!(self, "rsmi_num_monitor_devices"() -> u32 = 0)
    }

    pub fn pci_id(&self, device: u32) -> Option<u64> {
        get!(self, "rsmi_dev_pci_id_get"(device => u32) -> u64 = 0)
    }

    /// From ROCm 6.1.
    pub fn kfd_node(&self, device: u32) -> Option<u32> {
        get!(self, "rsmi_dev_node_id_get"(device => u32) -> u32 = 0)
    }

    pub fn name(&self, device: u32) -> Option<String> {
        let name = get!(self, "rsmi_dev_name_get"(device => u32) -> [u8; 256] = [0; 256], 255 => usize)?;
        Some(CStr::from_bytes_until_nul(&name).ok()?.to_string_lossy().into_owned())
    }

    pub fn busy(&self, device: u32) -> Option<u32> {
        get!(self, "rsmi_dev_busy_percent_get"(device => u32) -> u32 = 0)
    }

    pub fn memory_busy(&self, device: u32) -> Option<u32> {
        get!(self, "rsmi_dev_memory_busy_percent_get"(device => u32) -> u32 = 0)
    }

    pub fn vram_used(&self, device: u32) -> Option<u64> {
        get!(self, "rsmi_dev_memory_usage_get"(device => u32, 0 => u32) -> u64 = 0)
    }

    pub fn microwatts(&self, device: u32) -> Option<u64> {
        let mut kind = 0;
        let newer = get!(self, "rsmi_dev_power_get"(device => u32) -> u64 = 0, &raw mut kind => *mut u32);
        newer.or_else(|| get!(self, "rsmi_dev_power_ave_get"(device => u32, 0 => u32) -> u64 = 0))
    }

    pub fn millidegrees(&self, device: u32, sensor: u32) -> Option<i64> {
        get!(self, "rsmi_dev_temp_metric_get"(device => u32, sensor => u32, 0 => u32) -> i64 = 0)
    }

    /// An `rsmi_frequencies_t`.
    pub fn frequencies(&self, device: u32, clock: u32) -> Option<Buffer> {
        get!(self, "rsmi_dev_gpu_clk_freq_get"(device => u32, clock => u32) -> Buffer = Buffer([0; 16384]))
    }

    /// An `rsmi_gpu_metrics_t`. Whatever lies past this release's structure reads as "not reported".
    pub fn metrics(&self, device: u32) -> Option<Buffer> {
        get!(self, "rsmi_dev_gpu_metrics_info_get"(device => u32) -> Buffer = Buffer([0xff; 16384]))
    }
}
