//! The devices of a run. One card has one number and label, whether its counters or its kernels tell of it first.

use crate::devices::device::{self, Device, NVIDIA, Type};
use crate::devices::registry::{Place, Registry};
use crate::devices::survey::{self, Library};
use crate::devices::{Backend, Card};
use crate::sys::clock::{self, SECOND};
use crate::wire::gpu::{Api, Identity};
use rustc_hash::FxHashMap;

/// How long the collector waits for NVML, if a program has begun to use a GPU before the poller has listed any.
const PATIENCE: u64 = 2 * SECOND;
/// A target can describe devices without end. Those beyond share one member.
const MOST: u32 = 1000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    /// For a whole GPU, its index.
    pub number: u32,
    /// As in "GPU 0", or "GPU 0.3" for a partition or MIG instance of it.
    pub label: String,
    pub name: String,
}

#[derive(Default)]
pub struct Roster {
    registry: Registry,
    /// The drivers' cards are in the registry, and so have their physical indices.
    is_numbered: bool,
    /// What has been handed out never changes, as tracks are named by it.
    members: FxHashMap<Place, Member>,
}

impl Member {
    /// Of its group of tracks.
    pub fn title(&self) -> String {
        format!("{}: {}", self.label, self.name)
    }
}

impl Roster {
    /// Takes NVML's list, which is empty if it has failed, and numbers all cards.
    pub fn number(&mut self, nvidia: Vec<Device>) {
        nvidia.into_iter().for_each(|card| _ = self.registry.add_card(card));
        if !std::mem::replace(&mut self.is_numbered, true) {
            survey::add_kernels_cards(&mut self.registry, false);
        }
    }

    /// The card that a poller reads.
    pub fn card(&mut self, card: &Card) -> Member {
        self.number(Vec::new());
        let (name, pci_address) = (Some(card.name.clone()), Some(card.pci_address.clone()));
        let place = self.registry.add_card(Device { name, pci_address, uuid: card.uuid.clone(), ..Device::default() });
        self.member(place)
    }

    /// The device that a runtime has described.
    pub fn join(&mut self, api: Api, identity: &Identity, name: &str) -> Member {
        if !self.is_numbered && !identity.is_cpu {
            let ask = || Library::Nvml.ask()(clock::now() + PATIENCE).ok();
            self.number(Backend::present().contains(&Backend::Nvml).then(ask).flatten().unwrap_or_default());
        }
        let device = Device {
            kind: if identity.is_cpu { Type::Cpu } else { Type::Gpu },
            name: Some(name.into()),
            vendor: (api == Api::Cuda).then(|| NVIDIA.into()),
            pci_address: identity.pci.map(|pci| device::pci_address(pci >> 16, pci)),
            uuid: identity.uuid.and_then(device::uuid),
            kfd_node: identity.kfd_node,
            ..Device::default()
        };
        if self.members.len() >= MOST as usize {
            let known = self.registry.find(&device).and_then(|place| self.members.get(&place)).cloned();
            return known.unwrap_or(Member {
                number: u32::MAX,
                label: "Others".into(),
                name: "further devices".into(),
            });
        }
        let place = self.registry.add_offered(device);
        self.member(place)
    }

    fn member(&mut self, place: Place) -> Member {
        let (kind, index, part) = self.registry.numbers(place);
        // Summaries list devices by number: whole GPUs, their parts, and then the rest.
        let group = if kind == Type::Gpu { u32::from(part.is_some()) } else { 2 + kind as u32 };
        let number = group << 24 | part.map_or(index, |part| 1 << 23 | index << 11 | part);
        let name = self.registry.get(place).name.clone().unwrap_or_default();
        self.members.entry(place).or_insert(Member { number, label: kind.label(index, part), name }).clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::devices::device::Handle;

    /// A roster that does not look at this machine.
    fn roster(cards: Vec<Device>) -> Roster {
        let mut roster = Roster { is_numbered: true, ..Roster::default() };
        roster.number(cards);
        roster
    }

    fn at(bus: u64, function: u64) -> Device {
        Device { pci_address: Some(device::pci_address(0, bus << 8 | function)), ..Device::default() }
    }

    fn nvidia(index: u32, instances: &[u128]) -> Device {
        Device {
            name: Some("H100".into()),
            vendor: Some(NVIDIA.into()),
            uuid: device::uuid(100 + u128::from(index)),
            handles: vec![Handle::new("NVML", index)],
            sub_devices: instances.iter().map(|it| Device { uuid: device::uuid(*it), ..Device::default() }).collect(),
            ..at(0x10 + u64::from(index), 0)
        }
    }

    fn partitioned(bus: u64, first_node: u64) -> Device {
        let part = |part| Device { kfd_node: Some(first_node + part), ..at(bus, part) };
        Device { sub_devices: (0..4).map(part).collect(), ..at(bus, 0) }
    }

    fn identity(pci: Option<u64>, uuid: Option<u128>, kfd_node: Option<u64>) -> Identity {
        Identity { pci, uuid, kfd_node, ..Identity::default() }
    }

    #[test]
    fn any_key_in_any_order_leads_to_the_same_device() {
        let views = [
            (Api::Cuda, identity(Some(0x1300), Some(103), None), "GPU 3"),
            (Api::OpenCl, identity(None, Some(103), None), "GPU 3"),
            (Api::OpenCl, identity(Some(0x1300), None, None), "GPU 3"),
            (Api::Cuda, identity(Some(0x1100), Some(8), None), "GPU 1.1"),
            (Api::Cuda, identity(Some(0x1100), Some(7), None), "GPU 1.0"),
            (Api::OpenCl, identity(Some(0x1100), None, None), "GPU 1"),
            // These partitions have one UUID, and not each has an address of its own.
            (Api::Hip, identity(Some(0x2000), Some(9), Some(2)), "GPU 4.0"),
            (Api::Hip, identity(Some(0x2000), Some(9), Some(4)), "GPU 4.2"),
            (Api::OpenCl, identity(Some(0x2001), Some(9), None), "GPU 4.1"),
            (Api::Hip, identity(None, None, Some(9)), "GPU 5.3"),
            (Api::OpenCl, identity(Some(0x0010), None, None), "GPU 6"),
            (Api::OpenCl, Identity { is_cpu: true, ..Identity::default() }, "CPU 0"),
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            // The card with index 2 has fallen off the bus.
            let cards =
                [nvidia(0, &[]), nvidia(1, &[7, 8]), nvidia(3, &[]), partitioned(0x20, 2), partitioned(0x21, 6)];
            let (mut roster, mut order, mut numbers) =
                (roster(cards.into()), [views, views].concat(), FxHashMap::default());
            random.shuffle(&mut order);
            for (api, identity, label) in order {
                let member = roster.join(api, &identity, "a name");
                assert_eq!((&*member.label, *numbers.entry(member.number).or_insert(label)), (label, label));
            }
            assert_eq!((numbers.len(), numbers[&3]), (10, "GPU 3"));
        }
    }

    #[test]
    fn cards_with_no_address_do_not_fuse() {
        let labels = |cards| {
            let mut roster = roster(cards);
            [0, 1].map(|_| roster.join(Api::OpenCl, &Identity::default(), "H100").label)
        };
        assert_eq!(labels(vec![]), ["GPU 0", "GPU 1"]);
        assert_eq!(labels(vec![nvidia(0, &[]), nvidia(1, &[])]), ["GPU 2", "GPU 3"]);
        // The driver lists one card of this model, so there is no other to mistake it for.
        assert_eq!(labels(vec![nvidia(0, &[])]), ["GPU 0", "GPU 0"]);
    }

    #[test]
    fn a_list_that_comes_too_late_changes_no_label_and_instances_stay_apart_without_it() {
        let mut roster = roster(Vec::new());
        let views = [identity(Some(0x1100), Some(7), None), identity(Some(0x1100), Some(8), None)];
        let early = views.map(|view| roster.join(Api::Cuda, &view, "H100 MIG"));
        roster.number(vec![nvidia(0, &[]), nvidia(1, &[7, 8])]);
        assert_eq!(views.map(|view| roster.join(Api::Cuda, &view, "H100 MIG")), early);
        assert_ne!(early[0].number, early[1].number);
        assert_eq!(roster.join(Api::Cuda, &identity(Some(0x1000), Some(100), None), "H100").label, "GPU 1");
    }

    #[test]
    fn made_up_identities_stay_bounded_and_no_two_labels_share_a_number() {
        let (mut roster, mut random, mut labels) =
            (roster(Vec::new()), fastrand::Rng::with_seed(2), FxHashMap::default());
        for _ in 0..3000 {
            let [pci, uuid, node] = [40, 4000, 4000].map(|limit| random.bool().then(|| random.u64(..limit)));
            let identity = Identity { is_cpu: random.u8(..) == 0, ..identity(pci, uuid.map(u128::from), node) };
            let member = roster.join([Api::Cuda, Api::Hip][random.usize(..2)], &identity, "x");
            assert_eq!(*labels.entry(member.number).or_insert(member.label.clone()), member.label);
        }
        assert_eq!(labels.len(), MOST as usize + 1);
    }
}
