//! A rank's NIC among those of its host, and the address of a server that faces it.

use std::net::{IpAddr, SocketAddr};

use sumcast_hardware::{InterfaceAddress, interface_addresses};

#[derive(Clone, Debug)]
pub struct Interfaces {
    /// That on which the rank listens.
    own: Option<InterfaceAddress>,
    all: Vec<InterfaceAddress>,
}

impl Interfaces {
    pub fn around(ip: IpAddr) -> Self {
        let all = interface_addresses().unwrap_or_default();
        Self { own: all.iter().find(|own| own.ip == ip).cloned(), all }
    }

    /// One of a server's `addresses` to use in place of `current`.
    pub fn better_address(
        &self,
        current: SocketAddr,
        addresses: &[SocketAddr],
    ) -> Option<SocketAddr> {
        self.own.as_ref()?.facing(&self.all, current, addresses).filter(|&it| it != current)
    }

    /// The NIC that has this address, unless it is the rank's.
    pub fn other_device(&self, ip: IpAddr) -> Option<&str> {
        let device = self.all.iter().find(|address| address.ip == ip)?.device();
        (device != self.own.as_ref()?.device()).then_some(device)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_nic_gets_the_servers_address_that_faces_it() {
        let nic = |name: &str, subnet, last| InterfaceAddress {
            name: name.into(),
            ip: [10, subnet, 0, last].into(),
            prefix_len: 24,
            scope_id: 0,
            running: true,
        };
        let all = vec![nic("eth0", 1, 1), nic("eth1", 1, 2), nic("eth2", 2, 1), nic("eth3", 3, 1)];
        let server = [[10, 1, 0, 8], [10, 1, 0, 9], [10, 2, 0, 8]].map(|ip| (ip, 1).into());
        let better = |index: usize| {
            Interfaces { own: Some(all[index].clone()), all: all.clone() }
                .better_address(server[0], &server)
        };
        assert_eq!([0, 1, 2, 3].map(better), [None, Some(server[1]), Some(server[2]), None]);
    }
}
