//! What this host's network hardware, GPUs and memory are, as the kernel describes it.
//!
//! Addresses come from `getifaddrs`, and memory from /proc. The rest comes from a [`Sysfs`] root that tests can replace.

#![forbid(unsafe_code)]

mod address;
mod memory;
mod numa;
mod pci;
mod rdma;
mod sysfs;
mod vendor_networks;

use std::net::IpAddr;

pub use address::{InterfaceAddress, interface_addresses, share_prefix};
pub use memory::Memory;
pub use numa::NumaNode;
pub use pci::{Distance, PciDevice, PciLink};
pub use rdma::{Gid, LinkLayer, RdmaPort};
pub use sysfs::{Nic, Sysfs};
pub use vendor_networks::{EFA, SLINGSHOT};

/// The link rate in bit/s of this host's interface that holds `ip`, or of its fastest one for a
/// wildcard. `None` when the kernel does not know, as on loopback and most virtual machines.
pub fn link_rate(ip: IpAddr) -> Option<u64> {
    Sysfs::default().link_rate(&interface_addresses().ok()?, ip)
}
