//! The IP addresses of this host's interfaces.

use std::io;
use std::net::{IpAddr, SocketAddr, SocketAddrV6};

use nix::ifaddrs::getifaddrs;
use nix::net::if_::InterfaceFlags;
use nix::sys::socket::SockaddrStorage;

/// One address of one interface.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InterfaceAddress {
    /// The interface's name, or an alias of it such as `eth0:1`.
    pub name: String,
    pub ip: IpAddr,
    pub prefix_len: u32,
    /// The interface's index if `ip` is link-local IPv6, else 0.
    pub scope_id: u32,
    /// Up, and with a carrier.
    pub running: bool,
}

/// Every IPv4 and IPv6 address of this network namespace, in the kernel's order.
pub fn interface_addresses() -> io::Result<Vec<InterfaceAddress>> {
    let addresses = getifaddrs()?.filter_map(|entry| {
        let address = entry.address?;
        let mask = entry.netmask.as_ref().and_then(ip_of);
        Some(InterfaceAddress {
            ip: ip_of(&address)?,
            prefix_len: mask.map_or(0, |mask| left_aligned(mask).leading_ones()),
            scope_id: address.as_sockaddr_in6().map_or(0, |v6| v6.scope_id()),
            running: entry.flags.contains(InterfaceFlags::IFF_RUNNING),
            name: entry.interface_name,
        })
    });
    Ok(addresses.collect())
}

impl InterfaceAddress {
    /// What to bind to listen on this address.
    pub fn socket_address(&self, port: u16) -> SocketAddr {
        match self.ip {
            IpAddr::V4(ip) => SocketAddr::from((ip, port)),
            IpAddr::V6(ip) => SocketAddrV6::new(ip, port, 0, self.scope_id).into(),
        }
    }

    pub fn subnet_contains(&self, other: IpAddr) -> bool {
        share_prefix(self.ip, other, self.prefix_len)
    }

    /// An alias such as `eth0:1` stands for its device.
    pub fn device(&self) -> &str {
        self.name.split_once(':').map_or(&self.name, |(device, _)| device)
    }

    /// Which of a peer's `addresses` faces this NIC, on a host that has `all`. The second NIC on a
    /// subnet takes the peer's second address there, and so on. A lone NIC keeps to `known` if it can.
    pub fn facing(
        &self,
        all: &[Self],
        known: SocketAddr,
        addresses: &[SocketAddr],
    ) -> Option<SocketAddr> {
        let is_near = |address: &SocketAddr| self.subnet_contains(address.ip());
        let known = Some(known).filter(is_near);
        if known.is_some() && self.siblings(all).next().is_none() {
            return known;
        }
        let position = self.siblings(all).filter(|other| other.ip < self.ip).count();
        addresses.iter().copied().filter(is_near).cycle().nth(position).or(known)
    }

    /// Those of `addresses` that other NICs have on this one's subnet.
    pub fn siblings<'a>(&self, addresses: &'a [Self]) -> impl Iterator<Item = &'a Self> {
        addresses.iter().filter(|other| {
            other.running
                && other.scope_id == 0
                && other.device() != self.device()
                && other.prefix_len == self.prefix_len
                && self.subnet_contains(other.ip)
        })
    }
}

/// Whether two addresses are of one family and begin with the same `bits` bits.
pub fn share_prefix(one: IpAddr, other: IpAddr, bits: u32) -> bool {
    one.is_ipv4() == other.is_ipv4()
        && (left_aligned(one) ^ left_aligned(other)).leading_zeros() >= bits
}

fn ip_of(address: &SockaddrStorage) -> Option<IpAddr> {
    let v4 = address.as_sockaddr_in().map(|v4| IpAddr::from(v4.ip()));
    v4.or_else(|| address.as_sockaddr_in6().map(|v6| IpAddr::from(v6.ip())))
}

fn left_aligned(ip: IpAddr) -> u128 {
    match ip {
        IpAddr::V4(ip) => u128::from(ip.to_bits()) << 96,
        IpAddr::V6(ip) => ip.to_bits(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loopback_is_listed_with_its_subnet() {
        let addresses = interface_addresses().unwrap();
        let lo = addresses.iter().find(|a| a.ip == IpAddr::from([127, 0, 0, 1])).unwrap();
        assert_eq!((lo.name.as_str(), lo.prefix_len, lo.running), ("lo", 8, true));
        assert!(lo.subnet_contains([127, 255, 0, 9].into()));
        assert!(!lo.subnet_contains([126, 0, 0, 1].into()));
        assert!(!lo.subnet_contains("7f00::1".parse().unwrap()));
    }
}
