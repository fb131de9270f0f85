//! Numbers and describes the devices, and follows the clock of each.

use super::ffi::{self, Object};
use super::objects;
use crate::preload::gpu;
use crate::wire::gpu::{Api, Handle, Identity, Record};

const MOST_IN_PLATFORM: usize = 64;

pub struct Times {
    /// On the host's clock: when the call began and returned, and when the command was found to be complete.
    pub host: [u64; 3],
    /// On the device's: when it was queued, started and ended.
    pub device: [u64; 3],
}

#[derive(Clone, Copy)]
pub struct Device {
    index: u32,
    /// Once it has been described.
    is_cpu: Option<bool>,
    /// From its clock to the host's, once a command has shown that.
    offset: Option<i64>,
}

/// A whole device, which has been described.
#[derive(Clone, Copy)]
pub struct Known {
    pub key: u64,
    pub index: u32,
    pub is_cpu: bool,
}

pub fn handle(index: u32) -> Handle {
    Handle { api: Api::OpenCl, index }
}

/// The device that this one is, or is a part of.
pub fn find(device: Object) -> Option<Known> {
    let whole = core::iter::successors(Some(device), |part| part.related(ffi::DEVICE_PARENT)).take(16).last()?;
    let key = whole.handle() as u64;
    let known = || objects(|all| all.devices.get(key).copied());
    let Device { index, is_cpu, .. } = known().or_else(|| number_platform(whole).and_then(|()| known()))?;
    let is_cpu = is_cpu.or_else(|| {
        let identity = identity(whole);
        gpu::report(&Record::Device(handle(index), identity));
        objects(|all| all.devices.get(key).map(|device| *device.is_cpu.insert(identity.is_cpu)))
    })?;
    Some(Known { key, index, is_cpu })
}

/// Memory that is allocated for a context is put down to its first device.
pub fn of_context(context: Object) -> Option<Known> {
    let mut devices = [0; MOST_IN_PLATFORM];
    context.fill(ffi::CONTEXT_DEVICES, &mut devices)?;
    // SAFETY: the context holds its devices.
    find(unsafe { Object::new(devices[0]) })
}

/// Devices are numbered as their platform lists them, after those of the platforms that the process has used before.
fn number_platform(device: Object) -> Option<()> {
    let mut listed = [0_usize; MOST_IN_PLATFORM];
    let arguments = [ffi::DEVICE_TYPE_ALL, listed.len(), listed.as_mut_ptr() as usize];
    // SAFETY: the runtime writes within the list.
    device
        .related(ffi::DEVICE_PLATFORM)
        .and_then(|it| unsafe { ffi::request(ffi::GET_DEVICE_IDS, it.handle(), &arguments) });
    objects(|all| {
        for key in listed.into_iter().chain([device.handle()]).filter(|it| *it != 0).map(|it| it as u64) {
            if all.devices.get(key).is_none() {
                all.devices.insert(key, Device { index: all.device_count, is_cpu: None, offset: None })?;
                all.device_count += 1;
            }
        }
        Some(())
    })
}

fn identity(device: Object) -> Identity {
    let mut name = [0_u8; 256];
    device.fill(ffi::DEVICE_NAME, &mut name);
    // The collector takes no longer name for a device's.
    let name = name.get(..128).and_then(|name| name.split(|byte| *byte == 0).next()).unwrap_or_default();
    let is_cpu = device.get::<u64>(ffi::DEVICE_TYPE).is_some_and(|kind| kind & ffi::DEVICE_TYPE_CPU != 0);
    let uuid = device.get(ffi::DEVICE_UUID).map(u128::from_be_bytes);
    let pci = if is_cpu { None } else { pci_address(device) };
    Identity { name: gpu::text(name.trim_ascii()), pci, uuid, kfd_node: None, is_cpu }
}

/// By the Khronos extension, or else NVIDIA's own. AMD's own tells no domain, by which alone some cards differ.
fn pci_address(device: Object) -> Option<u64> {
    let nvidia = || {
        let (bus, slot) = (device.get(ffi::DEVICE_PCI_BUS_NV)?, device.get::<u32>(ffi::DEVICE_PCI_SLOT_NV)?);
        Some([device.get(ffi::DEVICE_PCI_DOMAIN_NV).unwrap_or(0), bus, slot >> 3, slot & 7])
    };
    let parts: [u32; 4] = device.get(ffi::DEVICE_PCI_BUS_INFO).or_else(nvidia)?;
    let [domain, bus, slot, function] = parts.map(u64::from);
    Some(domain << 16 | bus << 8 | slot << 3 | function)
}

impl Device {
    /// When a command started and ended, on the host's clock.
    ///
    /// Few runtimes can read both clocks at once. But each command was queued during its call, and ran between that
    /// and the moment that it was found complete. The offset moves only as far as those bounds push it, which narrows
    /// it to within the quickest call, and follows any drift.
    pub fn place(&mut self, Times { host: [before, after, seen], device: [queued, start, end] }: Times) -> [u64; 2] {
        let apart = |host: u64, device: u64| host.wrapping_sub(device) as i64;
        let sure = (apart(before, start), apart(seen, end));
        let is_stamped = queued != 0 && queued <= start;
        let (least, most) = if is_stamped { (apart(before, queued), apart(after, queued)) } else { sure };
        let first = if (least..=most).contains(&0) { 0 } else { least };
        let offset = *self.offset.insert(self.offset.unwrap_or(first).min(most).max(least));
        // A command that was long in its queue has seen some drift since.
        [start, end].map(|time| time.wrapping_add_signed(offset.min(sure.1).max(sure.0)))
    }
}
