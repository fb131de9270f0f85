//! Every platform of the OpenCL loader.

use super::{call, load, text};
use crate::devices::device::{self, Aspect, Cache, Device, Handle, Holds, Type};
use crate::devices::kfd;
use anyhow::{Result, ensure};
use libloading::Library;

const PLATFORM_NOT_FOUND: i32 = -1001;
const PLATFORM_NAME: u32 = 0x0902;
const TYPE_CPU: u64 = 2;
const TYPE_GPU: u64 = 4;
const TYPE_ALL: u64 = 0xffff_ffff;

// Of `cl_device_info`.
const TYPE: u32 = 0x1000;
const VENDOR_ID: u32 = 0x1001;
const MAX_COMPUTE_UNITS: u32 = 0x1002;
const GLOBAL_MEM_CACHE_SIZE: u32 = 0x101e;
const GLOBAL_MEM_SIZE: u32 = 0x101f;
const NAME: u32 = 0x102b;
const VENDOR: u32 = 0x102c;
const DRIVER_VERSION: u32 = 0x102d;
const EXTENSIONS: u32 = 0x1030;
const HOST_UNIFIED_MEMORY: u32 = 0x1035;
const SVM_CAPABILITIES: u32 = 0x1053;
const UUID_KHR: u32 = 0x106a;
const PCI_BUS_ID_NV: u32 = 0x4008;
const PCI_SLOT_ID_NV: u32 = 0x4009;
const PCI_DOMAIN_ID_NV: u32 = 0x400a;
const TOPOLOGY_AMD: u32 = 0x4037;
const BOARD_NAME_AMD: u32 = 0x4038;
const PCI_BUS_INFO_KHR: u32 = 0x410f;
/// Fine-grained sharing, of buffers or of all memory.
const SVM_FINE_GRAIN: u64 = 6;

/// More than any machine has, of platforms or of one platform's devices.
const MOST: usize = 256;

pub fn devices() -> Result<Vec<Device>> {
    let Some(library) = load(["libOpenCL.so.1"]) else { return Ok(Vec::new()) };
    let (mut platforms, mut count, mut found) = ([0; MOST], 0, Vec::new());
    let status = call!(library, "clGetPlatformIDs"(
        MOST as u32 => u32, platforms.as_mut_ptr() => *mut usize, &raw mut count => *mut u32));
    ensure!([0, PLATFORM_NOT_FOUND].contains(&status), "clGetPlatformIDs failed with error {status}; try clinfo");
    for platform in platforms.into_iter().take(count as usize) {
        let (mut name, mut ids, mut count) = ([0; 1024], [0; MOST], 0);
        call!(library, "clGetPlatformInfo"(
            platform => usize, PLATFORM_NAME => u32, 1023 => usize, name.as_mut_ptr() => *mut u8, 0 => usize));
        call!(library, "clGetDeviceIDs"(platform => usize, TYPE_ALL => u64,
            MOST as u32 => u32, ids.as_mut_ptr() => *mut usize, &raw mut count => *mut u32));
        for (index, id) in (0..count).zip(ids) {
            let handle = Handle { platform: text(&name), ..Handle::new("OpenCL", index) };
            found.push(Subject { library, id }.describe(handle));
        }
    }
    Ok(found)
}

struct Subject<'a> {
    library: &'a Library,
    id: usize,
}

impl Subject<'_> {
    /// The answer, followed by zeros.
    fn ask(&self, question: u32) -> Option<Vec<u8>> {
        let mut answer = vec![0; 1 << 16];
        let status = call!(self.library, "clGetDeviceInfo"(self.id => usize, question => u32,
            answer.len() - 1 => usize, answer.as_mut_ptr() => *mut u8, 0 => usize));
        (status == 0).then_some(answer)
    }

    fn number(&self, question: u32) -> Option<u64> {
        Some(u64::from_le_bytes(*self.ask(question)?.first_chunk()?))
    }

    fn text(&self, question: u32) -> Option<String> {
        text(&self.ask(question)?)
    }

    fn pci_address(&self, has: impl Fn(&str) -> bool) -> Option<String> {
        let standard = || {
            let answer = self.ask(PCI_BUS_INFO_KHR)?;
            let [domain, bus, slot, function] = [0, 1, 2, 3].map(|at| u32::from_le_bytes(answer.as_chunks().0[at]));
            Some(device::pci_address(domain.into(), (bus << 8 | slot << 3 | function).into()))
        };
        let nvidia = || {
            let location = self.number(PCI_BUS_ID_NV)? << 8 | self.number(PCI_SLOT_ID_NV)?;
            Some(device::pci_address(self.number(PCI_DOMAIN_ID_NV)?, location))
        };
        // AMD's answer has no domain, so it only serves if one card alone has that bus and slot.
        let amd = || {
            let answer = self.ask(TOPOLOGY_AMD).filter(|answer| answer[0] == 1)?;
            let location = u64::from(answer[21]) << 8 | u64::from(answer[22]) << 3 | u64::from(answer[23]);
            let domain = |node: kfd::Node| {
                let domain = u64::from_str_radix(node.card.split(':').next()?, 16).ok()?;
                (kfd::card_address(domain, location) == node.card).then_some(domain)
            };
            let domains: std::collections::BTreeSet<_> = kfd::nodes().into_iter().filter_map(domain).collect();
            (domains.len() < 2).then(|| device::pci_address(domains.first().copied().unwrap_or(0), location))
        };
        let by = |extension, query: &dyn Fn() -> Option<String>| has(extension).then(query).flatten();
        by("cl_khr_pci_bus_info", &standard)
            .or_else(|| by("cl_nv_device_attribute_query", &nvidia))
            .or_else(|| by("cl_amd_device_attribute_query", &amd))
    }

    fn describe(&self, handle: Handle) -> Device {
        let extensions = self.text(EXTENSIONS).unwrap_or_default();
        let has = |extension: &str| extensions.split(' ').any(|it| it == extension);
        let kind = match self.number(TYPE).unwrap_or(0) {
            bits if bits & TYPE_CPU != 0 => Type::Cpu,
            bits if bits & TYPE_GPU != 0 => Type::Gpu,
            _ => Type::Accelerator,
        };
        // AMD's name for a device is that of its architecture.
        let board = has("cl_amd_device_attribute_query").then(|| self.text(BOARD_NAME_AMD)).flatten();
        let uuid = has("cl_khr_device_uuid").then(|| self.ask(UUID_KHR)?.first_chunk().copied()).flatten();
        let cache = self.number(GLOBAL_MEM_CACHE_SIZE).filter(|bytes| *bytes > 0);
        let is_unified = self.number(HOST_UNIFIED_MEMORY) > Some(0)
            || self.number(SVM_CAPABILITIES).is_some_and(|bits| bits & SVM_FINE_GRAIN != 0)
            || has("cl_intel_unified_shared_memory");
        Device {
            kind,
            name: board.or_else(|| self.text(NAME)),
            vendor: self.number(VENDOR_ID).and_then(device::vendor).or_else(|| self.text(VENDOR)),
            driver_version: self.text(DRIVER_VERSION),
            compute_units: self.number(MAX_COMPUTE_UNITS),
            memory_bytes: self.number(GLOBAL_MEM_SIZE),
            caches: cache.map(|bytes| Cache { level: None, holds: Holds::Data, bytes }).into_iter().collect(),
            aspects: device::aspects([
                (Aspect::Fp16, has("cl_khr_fp16")),
                (Aspect::Fp64, has("cl_khr_fp64")),
                (Aspect::Atomics, has("cl_khr_int64_base_atomics")),
                (Aspect::UnifiedMemory, is_unified),
            ]),
            pci_address: self.pci_address(has),
            uuid: uuid.and_then(|bytes| device::uuid(u128::from_be_bytes(bytes))),
            handles: vec![Handle { version: self.text(DRIVER_VERSION), ..handle }],
            ..Device::default()
        }
    }
}
