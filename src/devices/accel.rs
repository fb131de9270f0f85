//! The accelerators of the kernel's `accel` class: NPUs, and training and inference cards.

use super::device::{self, Device, Handle, Type};
use super::sysfs::{number, numbered, text};
use std::path::{Path, PathBuf};

fn real_name(link: &Path) -> Option<String> {
    Some(link.canonicalize().ok()?.file_name()?.to_str()?.to_owned())
}

pub fn describe() -> Vec<Device> {
    let describe = |(index, folder): (u64, PathBuf)| {
        let folder = folder.join("device");
        let driver = real_name(&folder.join("driver"));
        // The class has no file for a name, so each driver has its own or none.
        let name = text(folder.join("device_type")).or(text(folder.join("vbnv"))).or(driver.clone());
        let vendor = text(folder.join("vendor")).and_then(|id| u64::from_str_radix(id.strip_prefix("0x")?, 16).ok());
        Device {
            kind: Type::Accelerator,
            name,
            vendor: vendor.and_then(device::vendor),
            driver_version: text(folder.join("driver/module/version")),
            numa_node: number(folder.join("numa_node")),
            pci_address: real_name(&folder).filter(|name| name.matches(':').count() == 2),
            handles: vec![Handle { platform: driver, ..Handle::new("accel", index as u32) }],
            ..Device::default()
        }
    };
    numbered("/sys/class/accel", "accel").into_iter().map(describe).collect()
}
