//! Joins what several libraries say into one device for each card: by KFD node, UUID or PCI address, never by index.
//!
//! A device keeps the index that it is first given, so the drivers' lists are added before any runtime's.

use super::Backend;
use super::device::{Device, NVIDIA, Type};

/// Where a device is in the registry, for good.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    card: usize,
    part: Option<usize>,
}

#[derive(Default)]
pub struct Registry {
    /// With each, whether a driver or its management library has listed it.
    cards: Vec<(Device, bool)>,
}

fn same<T: PartialEq>(one: &Option<T>, other: &Option<T>) -> bool {
    one.is_some() && one == other
}

fn differ<T: PartialEq>(one: &Option<T>, other: &Option<T>) -> bool {
    one.is_some() && other.is_some() && one != other
}

fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}

impl Registry {
    /// Adds a whole card with its sub-devices, as its driver or management library lists it.
    pub fn add_card(&mut self, mut card: Device) -> Place {
        let parts = std::mem::take(&mut card.sub_devices);
        let found = self.find(&card).filter(|_| !card.is_anonymous());
        let place = Place { card: found.map_or_else(|| self.open(&card), |place| place.card), part: None };
        self.cards[place.card].0.absorb(card);
        self.cards[place.card].1 = true;
        for part in parts {
            let mut known = self.cards[place.card].0.sub_devices.iter();
            let found = known.position(|it| same(&it.uuid, &part.uuid) || same(&it.kfd_node, &part.kfd_node));
            let at = found.unwrap_or_else(|| self.open_part(place.card));
            self.cards[place.card].0.sub_devices[at].absorb(part);
        }
        place
    }

    /// Adds a device that a runtime offers, which may be a card or a part of one.
    pub fn add_offered(&mut self, device: Device) -> Place {
        let mut place = self.find(&device).unwrap_or_else(|| Place { card: self.open(&device), part: None });
        let card = &self.cards[place.card].0;
        // Only NVIDIA gives a device the same UUID in every API, so only there does another one mean an instance.
        let is_instance = differ(&card.uuid, &device.uuid) && card.vendor.as_deref() == Some(NVIDIA);
        let is_partition =
            differ(&card.kfd_node, &device.kfd_node) || device.kfd_node.is_some() && !card.sub_devices.is_empty();
        if place.part.is_none() && card.kind != Type::Cpu && (is_instance || is_partition) {
            place.part = Some(self.open_part(place.card));
        }
        let card = &mut self.cards[place.card].0;
        match place.part {
            // The instances of a card share its address, which must go on leading to the card.
            Some(part) => card.sub_devices[part].absorb(Device { pci_address: None, ..device }),
            // Its sizes may be those of one of the parts.
            None if !card.sub_devices.is_empty() => card.handles.extend(device.handles),
            None => card.absorb(device),
        }
        place
    }

    /// The device that `wanted` is another view of, or else its card.
    pub fn find(&self, wanted: &Device) -> Option<Place> {
        let all = |is_match: &dyn Fn(&Device) -> bool| -> Vec<Place> {
            self.places().filter(|place| is_match(self.get(*place))).collect()
        };
        if wanted.kind == Type::Cpu {
            return all(&|it| it.kind == Type::Cpu).first().copied();
        }
        if wanted.is_anonymous() {
            let of_model = all(&|it| it.kind == wanted.kind && same(&it.name, &wanted.name));
            return only(of_model.into_iter().filter(|place| self.cards[place.card].1));
        }
        // AMD's partitions may share a UUID, and so may its cards that have no serial number.
        let is_other = |it: &Device| {
            differ(&it.kfd_node, &wanted.kfd_node)
                || differ(&it.pci_address, &wanted.pci_address) && it.vendor.as_deref() != Some(NVIDIA)
        };
        let by_node = all(&|it| same(&it.kfd_node, &wanted.kfd_node));
        let by_uuid = all(&|it| same(&it.uuid, &wanted.uuid) && !is_other(it));
        by_node.first().copied().or(only(by_uuid.into_iter())).or_else(|| {
            // A partition has its number in the function's place, so the first has the address of its card.
            let by_address = all(&|it| same(&it.pci_address, &wanted.pci_address));
            let part = only(by_address.iter().filter(|place| place.part.is_some()));
            part.copied().or(by_address.first().map(|place| Place { part: None, ..*place }))
        })
    }

    fn open(&mut self, device: &Device) -> usize {
        let taken = || self.cards.iter().filter(|(card, _)| card.kind == device.kind).map(|(card, _)| card.index);
        let wished = device.index_in(Backend::Nvml.name()).filter(|index| taken().all(|other| other != *index));
        let index = wished.unwrap_or_else(|| taken().max().map_or(0, |last| last + 1));
        self.cards.push((Device { kind: device.kind, index, ..Device::default() }, false));
        self.cards.len() - 1
    }

    fn open_part(&mut self, card: usize) -> usize {
        let card = &mut self.cards[card].0;
        let at = card.sub_devices.len();
        card.sub_devices.push(Device { kind: card.kind, index: at as u32, ..Device::default() });
        at
    }

    pub fn places(&self) -> impl Iterator<Item = Place> {
        self.cards.iter().enumerate().flat_map(|(card, (device, _))| {
            [None].into_iter().chain((0..device.sub_devices.len()).map(Some)).map(move |part| Place { card, part })
        })
    }

    pub fn get(&self, place: Place) -> &Device {
        let card = &self.cards[place.card].0;
        place.part.map_or(card, |part| &card.sub_devices[part])
    }

    /// Its type, its card's index, and its own if it is a sub-device.
    pub fn numbers(&self, place: Place) -> (Type, u32, Option<u32>) {
        let card = &self.cards[place.card].0;
        (card.kind, card.index, place.part.map(|part| part as u32))
    }

    /// Tells whether a driver has listed cards of this device's type and vendor, among which it must then be.
    pub fn has_listed_the_likes_of(&self, device: &Device) -> bool {
        self.cards
            .iter()
            .any(|(it, is_listed)| *is_listed && it.kind == device.kind && same(&it.vendor, &device.vendor))
    }

    /// By type and index.
    pub fn into_devices(self) -> Vec<Device> {
        let mut devices: Vec<_> = self.cards.into_iter().map(|(card, _)| card).collect();
        devices.sort_by_key(|device| (device.kind, device.index));
        devices
    }
}
