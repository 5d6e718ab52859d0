//! PCI functions: what they are, their links, and the way from one to another.

use std::fmt;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::Sysfs;
use crate::sysfs::{entries, is_bdf, pci_function, read};

const NVIDIA: u32 = 0x10de;
const AMD: u32 = 0x1002;
/// 3D controllers, other display controllers, and processing accelerators.
const ACCELERATORS: [u32; 3] = [0x0302, 0x0380, 0x1200];

/// One PCI function, by its directory under `devices`, whose ancestors are its bridges.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PciDevice {
    path: PathBuf,
}

/// Widths in lanes and speeds in GT/s.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PciLink {
    pub width: u32,
    pub max_width: u32,
    pub speed: Option<f32>,
    pub max_speed: Option<f32>,
}

/// What traffic between two functions crosses, nearest first. Prints as in `nvidia-smi topo`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Distance {
    OneSwitch,
    Switches,
    HostBridge,
    NumaNode,
    System,
}

impl Sysfs {
    /// NVIDIA's display and 3D controllers, by address.
    pub fn gpus(&self) -> Vec<PciDevice> {
        self.devices(|vendor| vendor == NVIDIA, &[0x0300, 0x0302])
    }

    /// AMD's Instinct GPUs. Its VGA controllers are left out: most only drive a console.
    pub fn amd_gpus(&self) -> Vec<PciDevice> {
        self.devices(|vendor| vendor == AMD, &ACCELERATORS)
    }

    /// The GPUs and accelerators of every other vendor.
    pub fn other_accelerators(&self) -> Vec<PciDevice> {
        self.devices(|vendor| vendor != AMD && vendor != NVIDIA, &ACCELERATORS)
    }

    pub fn nvswitches(&self) -> Vec<PciDevice> {
        self.devices(|vendor| vendor == NVIDIA, &[0x0680])
    }

    fn devices(&self, is_vendor: fn(u32) -> bool, classes: &[u32]) -> Vec<PciDevice> {
        let all = entries(&self.root.join("bus/pci/devices")).into_iter().map(|(_, link)| link);
        all.filter(|link| hexadecimal(&link.join("vendor")).is_some_and(is_vendor))
            .filter(|link| {
                hexadecimal(&link.join("class")).is_some_and(|c| classes.contains(&(c >> 8)))
            })
            .filter_map(|link| pci_function(&link).map(PciDevice::at))
            .collect()
    }
}

impl PciDevice {
    /// `path` must have its links resolved, as in [`crate::RdmaPort::pci_path`].
    pub fn at(path: PathBuf) -> Self {
        Self { path }
    }

    /// Such as `0000:3b:00.0`.
    pub fn address(&self) -> &str {
        self.path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }

    pub fn numa_node(&self) -> Option<u32> {
        read(&self.path.join("numa_node"))
    }

    /// The bridges above this function, nearest first.
    pub fn bridges(&self) -> Vec<Self> {
        let above = self.path.ancestors().skip(1).map(|path| Self::at(path.into()));
        above.take_while(|device| is_bdf(device.address())).collect()
    }

    /// `None` where there is no real link, as for a virtual function.
    pub fn link(&self) -> Option<PciLink> {
        let width = |name| read(&self.path.join(name)).filter(|lanes| (1..=32).contains(lanes));
        let speed = |name| read::<String>(&self.path.join(name))?.split(' ').next()?.parse().ok();
        Some(PciLink {
            width: width("current_link_width")?,
            max_width: width("max_link_width")?,
            speed: speed("current_link_speed"),
            max_speed: speed("max_link_speed"),
        })
    }

    /// Whether Access Control Services send peer traffic up to the CPU. `None` if the extended
    /// configuration space cannot be read, which takes root.
    pub fn redirects_peer_traffic(&self) -> Option<bool> {
        const ACS: u32 = 0x000d;
        const REDIRECT_REQUESTS_OR_COMPLETIONS: u32 = 0b1100;
        let config = File::open(self.path.join("config")).ok()?;
        let word = |offset: u32| {
            let mut bytes = [0; 4];
            config.read_exact_at(&mut bytes, offset.into()).ok()?;
            Some(u32::from_le_bytes(bytes))
        };
        let mut offset = 0x100;
        // Bounded, because a broken list can loop.
        for _ in 0..480 {
            let header = word(offset)?;
            if header & 0xffff == ACS {
                return Some((word(offset + 4)? >> 16) & REDIRECT_REQUESTS_OR_COMPLETIONS != 0);
            }
            offset = (header >> 20) & !3;
            if offset < 0x100 {
                return Some(false);
            }
        }
        None
    }

    /// The bridges that direct traffic to `other` crosses. `None` if it must pass the CPU.
    pub fn bridges_to(&self, other: &Self) -> Option<Vec<Self>> {
        let (ours, theirs) = (self.bridges(), other.bridges());
        let shared = ours.iter().find(|bridge| theirs.contains(bridge))?;
        let below = |bridges: &[Self]| -> Vec<Self> {
            bridges.iter().take_while(|&bridge| bridge != shared).cloned().collect()
        };
        Some([below(&ours), below(&theirs)].concat())
    }

    pub fn distance(&self, other: &Self) -> Distance {
        match self.bridges_to(other) {
            Some(bridges) if bridges.len() <= 2 => Distance::OneSwitch,
            Some(_) => Distance::Switches,
            None if self.host_bridge() == other.host_bridge() => Distance::HostBridge,
            None if self.numa_node() == other.numa_node() => Distance::NumaNode,
            None => Distance::System,
        }
    }

    fn host_bridge(&self) -> Option<&Path> {
        self.path.ancestors().nth(self.bridges().len() + 1)
    }
}

impl fmt::Display for Distance {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::OneSwitch => "PIX",
            Self::Switches => "PXB",
            Self::HostBridge => "PHB",
            Self::NumaNode => "NODE",
            Self::System => "SYS",
        })
    }
}

fn hexadecimal(path: &Path) -> Option<u32> {
    u32::from_str_radix(read::<String>(path)?.strip_prefix("0x")?, 16).ok()
}
