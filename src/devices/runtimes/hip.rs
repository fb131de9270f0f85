//! The HIP runtime, for its numbering alone: the driver's topology tells all the rest.

use super::{call, load, text};
use crate::devices::device::{AMD, Device, Handle};
use crate::devices::rocm_smi;
use anyhow::{Result, ensure};

/// `hipErrorNoDevice` and `hipErrorInvalidDevice`, which older releases give in its place.
const NOTHING_THERE: [i32; 2] = [100, 101];

pub fn devices() -> Result<Vec<Device>> {
    let Some(library) = load(rocm_smi::candidates("libamdhip64")) else { return Ok(Vec::new()) };
    let mut count = 0;
    let status = call!(library, "hipGetDeviceCount"(&raw mut count => *mut u32));
    if NOTHING_THERE.contains(&status) {
        return Ok(Vec::new());
    }
    ensure!(status == 0, "hipGetDeviceCount failed with error {status}; see whether rocminfo works");
    let describe = |index| {
        let (mut name, mut address) = ([0; 256], [0; 256]);
        call!(library, "hipDeviceGetName"(name.as_mut_ptr() => *mut u8, 255 => i32, index => u32));
        call!(library, "hipDeviceGetPCIBusId"(address.as_mut_ptr() => *mut u8, 255 => i32, index => u32));
        Device {
            name: text(&name),
            vendor: Some(AMD.into()),
            pci_address: text(&address).map(|address| address.to_lowercase()),
            handles: vec![Handle::new("HIP", index)],
            ..Device::default()
        }
    };
    Ok((0..count).map(describe).collect())
}
