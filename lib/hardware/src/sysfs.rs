//! Link speed and placement of network interfaces.

use std::fs;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use crate::InterfaceAddress;

/// The root of a sysfs tree: `/sys` by default.
#[derive(Clone, Debug)]
pub struct Sysfs {
    pub(crate) root: PathBuf,
}

/// What sysfs knows of one interface. Virtual interfaces lack most of it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Nic {
    /// In bit/s.
    pub link_rate: Option<u64>,
    /// The PCI function's directory, with links resolved.
    pub pci_path: Option<PathBuf>,
    pub numa_node: Option<u32>,
}

impl Default for Sysfs {
    fn default() -> Self {
        Self::at("/sys")
    }
}

impl Sysfs {
    pub fn at(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into() }
    }

    /// Describes an interface. An alias such as `eth0:1` stands for its interface.
    pub fn nic(&self, name: &str) -> Nic {
        let directory = self.interface(name);
        // Drivers write "unknown" as -1, and old ones as the same in 16 or 32 unsigned bits.
        let megabits = read::<u32>(&directory.join("speed"))
            .filter(|&speed| ![0, u16::MAX.into(), u32::MAX].contains(&speed));
        let pci_path = pci_function(&directory.join("device"));
        Nic {
            link_rate: megabits.map(|megabits| u64::from(megabits) * 1_000_000),
            numa_node: pci_path.as_ref().and_then(|path| read(&path.join("numa_node"))),
            pci_path,
        }
    }

    /// Whether an interface is a device, or lies on one as a bond, a VLAN or a bridge may.
    pub fn reaches_hardware(&self, name: &str) -> bool {
        let directory = self.interface(name);
        let is_lower = |entry: &str| {
            entry.strip_prefix("lower_").is_some_and(|lower| self.reaches_hardware(lower))
        };
        directory.join("device").exists() || entries(&directory).iter().any(|it| is_lower(&it.0))
    }

    pub fn is_bridge(&self, name: &str) -> bool {
        self.interface(name).join("bridge").exists()
    }

    fn interface(&self, name: &str) -> PathBuf {
        let name = name.split_once(':').map_or(name, |(interface, _)| interface);
        self.root.join("class/net").join(name)
    }

    /// Whether a kernel module lets RDMA devices register NVIDIA's GPU memory.
    pub fn has_peer_memory(&self) -> bool {
        let modules = [
            "module/nvidia_peermem",
            "kernel/mm/memory_peers/nv_mem",
            "kernel/mm/memory_peers/nv_mem_nc",
        ];
        modules.iter().any(|module| self.root.join(module).join("version").exists())
    }

    /// The rate in bit/s of the interface that holds `ip`, or of the fastest one for a wildcard.
    pub fn link_rate(&self, addresses: &[InterfaceAddress], ip: IpAddr) -> Option<u64> {
        let ip = ip.to_canonical();
        // The IPv6 wildcard accepts IPv4 too.
        let is_served = |address: &&InterfaceAddress| match ip.is_unspecified() {
            true => address.running && (ip.is_ipv6() || address.ip.is_ipv4()),
            false => address.ip == ip,
        };
        let nics = addresses.iter().filter(is_served).map(|address| self.nic(&address.name));
        nics.filter_map(|nic| nic.link_rate).max()
    }
}

/// A directory's names and paths, by name. One that cannot be read is empty.
pub(crate) fn entries(directory: &Path) -> Vec<(String, PathBuf)> {
    let found = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut entries: Vec<_> =
        found.map(|entry| (entry.file_name().to_string_lossy().into(), entry.path())).collect();
    entries.sort();
    entries
}

pub(crate) fn read<T: FromStr>(path: &Path) -> Option<T> {
    fs::read_to_string(path).ok()?.trim().parse().ok()
}

/// The nearest PCI function at or above `device`: virtio and USB interfaces hang below theirs.
pub(crate) fn pci_function(device: &Path) -> Option<PathBuf> {
    let device = device.canonicalize().ok()?;
    let is_function = |path: &&Path| path.file_name().and_then(|n| n.to_str()).is_some_and(is_bdf);
    device.ancestors().find(is_function).map(Path::to_path_buf)
}

/// Whether `name` has the form `0000:3b:00.1`.
pub(crate) fn is_bdf(name: &str) -> bool {
    let fields: Vec<&str> = name.split([':', '.']).collect();
    matches!(fields[..], [_, bus, device, function]
        if bus.len() == 2 && device.len() == 2 && function.len() == 1)
        && fields.iter().all(|field| u32::from_str_radix(field, 16).is_ok())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    const FUNCTION: &str = "devices/pci0000:3a/0000:3a:00.0/0000:3b:00.1";

    fn add(root: &Path, name: &str, speed: &str, device: Option<&str>) {
        let directory = root.join("class/net").join(name);
        fs::create_dir_all(&directory).unwrap();
        fs::write(directory.join("speed"), speed).unwrap();
        if let Some(device) = device {
            fs::create_dir_all(root.join(device)).unwrap();
            symlink(format!("../../../{device}"), directory.join("device")).unwrap();
        }
    }

    fn address(name: &str, ip: &str, running: bool) -> InterfaceAddress {
        let ip = ip.parse().unwrap();
        InterfaceAddress { name: name.into(), ip, prefix_len: 24, scope_id: 0, running }
    }

    #[test]
    fn reads_speed_pci_path_and_numa_node() {
        let root = tempfile::tempdir().unwrap();
        let function = root.path().canonicalize().unwrap().join(FUNCTION);
        add(root.path(), "eth0", "100000\n", Some(FUNCTION));
        add(root.path(), "ens3", "-1\n", Some(&format!("{FUNCTION}/virtio0")));
        fs::write(function.join("numa_node"), "1\n").unwrap();
        let sysfs = Sysfs::at(root.path());

        let eth0 = Nic {
            link_rate: Some(100_000_000_000),
            pci_path: Some(function.clone()),
            numa_node: Some(1),
        };
        assert_eq!(sysfs.nic("eth0"), eth0);
        assert_eq!(sysfs.nic("eth0:1"), eth0);
        assert_eq!(sysfs.nic("ens3"), Nic { link_rate: None, ..eth0 });

        fs::write(function.join("numa_node"), "-1\n").unwrap();
        assert_eq!(sysfs.nic("eth0").numa_node, None);
    }

    #[test]
    fn hardware_is_reached_through_bonds_and_bridges_but_not_through_a_veth() {
        let root = tempfile::tempdir().unwrap();
        add(root.path(), "eth0", "", Some(FUNCTION));
        add(root.path(), "veth1", "", None);
        for (upper, lower) in [("bond0", "eth0"), ("br0", "bond0"), ("cni0", "veth1")] {
            add(root.path(), upper, "", None);
            let link = root.path().join(format!("class/net/{upper}/lower_{lower}"));
            symlink(format!("../{lower}"), link).unwrap();
        }
        let sysfs = Sysfs::at(root.path());
        let found = ["eth0:1", "br0", "cni0", "veth1"].map(|name| sysfs.reaches_hardware(name));
        assert_eq!(found, [true, true, false, false]);
    }

    #[test]
    fn unknown_values_are_none() {
        let root = tempfile::tempdir().unwrap();
        for (index, speed) in ["-1\n", "0\n", "65535\n", "4294967295\n", ""].iter().enumerate() {
            let name = format!("eth{index}");
            add(root.path(), &name, speed, Some("devices/platform/soc.0"));
            assert_eq!(Sysfs::at(root.path()).nic(&name), Nic::default(), "{speed:?}");
        }
        assert_eq!(Sysfs::at(root.path()).nic("absent"), Nic::default());
    }

    #[test]
    fn link_rate_follows_the_address_and_a_wildcard_takes_the_fastest() {
        let root = tempfile::tempdir().unwrap();
        for (name, speed) in [("a", "1000"), ("b", "25000"), ("v6", "40000"), ("down", "400000")] {
            add(root.path(), name, speed, None);
        }
        let addresses = [
            address("lo", "127.0.0.1", true),
            address("a", "10.0.0.1", true),
            address("b", "10.0.1.1", true),
            address("v6", "fd00::1", true),
            address("down", "10.0.2.1", false),
        ];
        let rate = |ip: &str| Sysfs::at(root.path()).link_rate(&addresses, ip.parse().unwrap());
        assert_eq!(rate("10.0.0.1"), Some(1_000_000_000));
        assert_eq!(rate("::ffff:10.0.0.1"), Some(1_000_000_000));
        assert_eq!(rate("0.0.0.0"), Some(25_000_000_000));
        assert_eq!(rate("::"), Some(40_000_000_000));
        assert_eq!(rate("127.0.0.1"), None);
        assert_eq!(rate("10.9.9.9"), None);
    }
}
