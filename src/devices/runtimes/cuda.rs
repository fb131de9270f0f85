//! The CUDA driver API. No context is made, so no memory of a card is taken.

use super::{call, load, text};
use crate::devices::device::{self, Aspect, Cache, Device, Handle, Holds, NVIDIA};
use anyhow::{Result, ensure};
use libloading::Library;

/// `CUDA_ERROR_STUB_LIBRARY` and `CUDA_ERROR_NO_DEVICE`.
const NOTHING_THERE: [i32; 2] = [34, 100];

// Of `CUdevice_attribute`.
const MULTIPROCESSOR_COUNT: u32 = 16;
const PCI_BUS_ID: u32 = 33;
const PCI_DEVICE_ID: u32 = 34;
const L2_CACHE_SIZE: u32 = 38;
const PCI_DOMAIN_ID: u32 = 50;
const COMPUTE_CAPABILITY_MAJOR: u32 = 75;
const COMPUTE_CAPABILITY_MINOR: u32 = 76;
const MANAGED_MEMORY: u32 = 83;

pub fn devices() -> Result<Vec<Device>> {
    let Some(library) = load(["libcuda.so.1"]) else { return Ok(Vec::new()) };
    let (status, mut count, mut version) = (call!(library, "cuInit"(0 => u32)), 0, 0);
    if NOTHING_THERE.contains(&status) {
        return Ok(Vec::new());
    }
    ensure!(status == 0, "cuInit failed with error {status}; see whether nvidia-smi works");
    call!(library, "cuDeviceGetCount"(&raw mut count => *mut u32));
    call!(library, "cuDriverGetVersion"(&raw mut version => *mut u32));
    let version = (version > 0).then(|| format!("{}.{}", version / 1000, version % 1000 / 10));
    let with_handle = |index| {
        let handles = vec![Handle { version: version.clone(), ..Handle::new("CUDA", index) }];
        Some(Device { handles, ..describe(library, index)? })
    };
    Ok((0..count).filter_map(with_handle).collect())
}

fn describe(library: &Library, index: u32) -> Option<Device> {
    let (mut id, mut name, mut uuid, mut memory) = (0, [0; 256], [0; 16], 0);
    if call!(library, "cuDeviceGet"(&raw mut id => *mut i32, index => u32)) != 0 {
        return None;
    }
    call!(library, "cuDeviceGetName"(name.as_mut_ptr() => *mut u8, 255 => i32, id => i32));
    // The first version gives a MIG instance the UUID of its card.
    call!(library, "cuDeviceGetUuid_v2"(&raw mut uuid => *mut [u8; 16], id => i32));
    call!(library, "cuDeviceTotalMem_v2"(&raw mut memory => *mut usize, id => i32));
    let get = |attribute: u32| {
        let mut value = 0;
        let status = call!(library, "cuDeviceGetAttribute"(&raw mut value => *mut u32, attribute => u32, id => i32));
        (status == 0).then_some(u64::from(value))
    };
    let address = || Some(device::pci_address(get(PCI_DOMAIN_ID)?, get(PCI_BUS_ID)? << 8 | get(PCI_DEVICE_ID)? << 3));
    let mut found = of_capability(get(COMPUTE_CAPABILITY_MAJOR).zip(get(COMPUTE_CAPABILITY_MINOR)));
    found.aspects.extend((get(MANAGED_MEMORY) == Some(1)).then_some(Aspect::UnifiedMemory));
    found.caches.extend(get(L2_CACHE_SIZE).map(|bytes| Cache { level: Some(2), holds: Holds::Both, bytes }));
    Some(Device {
        name: text(&name),
        compute_units: get(MULTIPROCESSOR_COUNT),
        memory_bytes: Some(memory as u64).filter(|bytes| *bytes > 0),
        pci_address: address(),
        uuid: device::uuid(u128::from_be_bytes(uuid)),
        ..found
    })
}

/// What follows from a compute capability.
pub fn of_capability(capability: Option<(u64, u64)>) -> Device {
    let since = |first| capability >= Some(first);
    Device {
        vendor: Some(NVIDIA.into()),
        architecture: capability.map(|(major, minor)| format!("sm_{major}{minor}")),
        aspects: device::aspects([
            (Aspect::Fp16, since((5, 3))),
            (Aspect::Fp64, since((1, 3))),
            (Aspect::Atomics, since((1, 2))),
        ]),
        ..Device::default()
    }
}
