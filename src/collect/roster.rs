//! The devices of a run. One card has one number, whether its counters or its kernels tell of it first.

use crate::wire::gpu::Identity;

#[derive(Clone, Debug)]
pub struct Member {
    pub number: u32,
    /// As in "GPU 0".
    pub label: String,
    pub name: String,
}

#[derive(Default)]
pub struct Roster {
    members: Vec<(String, Member)>,
}

impl Member {
    /// Of its group of tracks.
    pub fn title(&self) -> String {
        format!("{}: {}", self.label, self.name)
    }
}

impl Roster {
    pub fn card(&mut self, pci_address: &str, name: &str) -> Member {
        self.find(pci_address, "GPU", name)
    }

    /// The device that a runtime has described.
    pub fn join(&mut self, identity: &Identity, name: &str) -> Member {
        match identity.pci {
            Some(pci) => {
                self.card(&format!("{:04x}:{:02x}:{:02x}.0", pci >> 16, pci >> 8 & 0xff, pci >> 3 & 0x1f), name)
            }
            None => self.find(name, if identity.is_cpu { "CPU" } else { "GPU" }, name),
        }
    }

    fn find(&mut self, key: &str, kind: &str, name: &str) -> Member {
        let place = self.members.iter().position(|(known, _)| known == key).unwrap_or(self.members.len());
        if place == self.members.len() {
            let index = self.members.iter().filter(|(_, member)| member.label.starts_with(kind)).count();
            let member = Member { number: place as u32, label: format!("{kind} {index}"), name: name.to_owned() };
            self.members.push((key.to_owned(), member));
        }
        self.members[place].1.clone()
    }
}
