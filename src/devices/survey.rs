//! Finds every device of the machine. Each vendor library is asked in a child process of its own, with a time limit.

use super::device::{Device, Type};
use super::poller::{self, Poller, Report};
use super::registry::Registry;
use super::{Backend, Source, accel, amdgpu, cpus, nvml, rocm_smi, runtimes, sysfs};
use crate::sys::clock;
use anyhow::{Result, bail, ensure};
use serde::Serialize;
use std::time::Duration;

/// The subcommand that runs [`answer`].
pub const SUBCOMMAND: &str = "describe-devices";

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Library {
    Nvml,
    RocmSmi,
    Cuda,
    Hip,
    OpenCl,
}

#[derive(Serialize)]
pub struct Survey {
    pub devices: Vec<Device>,
    /// Why the list may lack something.
    pub problems: Vec<String>,
}

impl Library {
    fn name(self) -> &'static str {
        match self {
            Self::Nvml => Backend::Nvml.name(),
            Self::RocmSmi => Backend::RocmSmi.name(),
            Self::Cuda => "CUDA",
            Self::Hip => "HIP",
            Self::OpenCl => "OpenCL",
        }
    }

    /// One that is not installed has no devices. NVML comes with the driver, so there its absence is a fault.
    fn devices(self) -> Result<Vec<Device>> {
        match self {
            Self::Nvml => match nvml::Nvml::open() {
                Err(_) if !Backend::present().contains(&Backend::Nvml) => Ok(Vec::new()),
                opened => Ok(opened?.devices()),
            },
            Self::RocmSmi if !Backend::present().contains(&Backend::RocmSmi) => Ok(Vec::new()),
            Self::RocmSmi => Ok(rocm_smi::RocmSmi::find()?.map(|library| library.describe()).unwrap_or_default()),
            Self::Cuda => runtimes::cuda::devices(),
            Self::Hip => runtimes::hip::devices(),
            Self::OpenCl => runtimes::opencl::devices(),
        }
    }

    /// Starts its child. The closure waits for the answer, until a deadline.
    pub fn ask(self) -> impl FnOnce(u64) -> Result<Vec<Device>> {
        let child = Poller::spawn(SUBCOMMAND, self);
        move |deadline| {
            let mut child = child?;
            let answer = listen(&mut child, deadline);
            child.dismiss();
            answer
        }
    }
}

fn listen(child: &mut Poller, deadline: u64) -> Result<Vec<Device>> {
    loop {
        child.wait(deadline);
        let (reports, open) = child.receive();
        match reports.into_iter().next() {
            Some(Report::Devices(devices)) => return Ok(devices),
            Some(Report::Failed(reason)) => bail!("{reason}"),
            _ => ensure!(open, "the library crashed; upgrade it, or its driver"),
        }
        ensure!(clock::now() < deadline, "the library did not answer in time; see --timeout");
    }
}

/// The child's side.
pub fn answer(library: Library) -> Result<()> {
    poller::send(library.devices().map_or_else(|error| Report::Failed(format!("{error:#}")), Report::Devices))
}

/// The cards that the kernel's own files tell of. They are numbered after NVML's.
pub fn add_kernels_cards(registry: &mut Registry, with_caches: bool) {
    amdgpu::describe(with_caches).into_iter().chain(accel::describe()).for_each(|card| _ = registry.add_card(card));
}

impl Survey {
    pub fn take(timeout: Duration) -> Self {
        let deadline = clock::now().saturating_add(timeout.as_nanos().try_into().unwrap_or(u64::MAX));
        let order = [Library::Nvml, Library::RocmSmi, Library::Cuda, Library::Hip, Library::OpenCl];
        let (asked, mut registry, mut problems) = (order.map(|it| (it, it.ask())), Registry::default(), Vec::new());
        registry.add_card(cpus::describe("/".as_ref()));
        for (library, answer) in asked {
            let mut complain = |problem| problems.push(format!("{}: {problem}", library.name()));
            for device in answer(deadline).map_err(|error| complain(format!("{error:#}"))).unwrap_or_default() {
                // Releases of both give every partition of a card that address, so it names no more than the card.
                let is_vague = matches!(library, Library::Hip | Library::RocmSmi)
                    && device.kfd_node.is_none()
                    && device.pci_address.as_ref().is_some_and(|address| address.ends_with(".0"));
                if library == Library::Nvml || is_vague {
                    registry.add_card(device);
                } else if device.is_anonymous()
                    && registry.has_listed_the_likes_of(&device)
                    && registry.find(&device).is_none()
                {
                    let name = device.name.unwrap_or_default();
                    complain(format!("it gives no address for its {name}, so which card that is cannot be told"));
                } else {
                    registry.add_offered(device);
                }
            }
            if library == Library::Nvml {
                add_kernels_cards(&mut registry, true);
            }
        }
        let mut devices = registry.into_devices();
        for device in devices.iter_mut().filter(|device| device.numa_node.is_none()) {
            let node = |address| sysfs::number(format!("/sys/bus/pci/devices/{address}/numa_node"));
            device.numa_node = device.pci_address.as_ref().and_then(node);
        }
        Self { devices, problems }
    }

    /// Of whole cards.
    pub fn count(&self, kind: Type) -> usize {
        self.devices.iter().filter(|device| device.kind == kind).count()
    }
}
