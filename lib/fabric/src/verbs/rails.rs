//! A host's ports, and which of them face a caller's.

use std::net::Ipv6Addr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sumcast_hardware::{InterfaceAddress, interface_addresses};

use super::Port;

/// The ports that a process uses.
#[derive(Clone, Debug, Default)]
pub struct Rails {
    ports: Vec<Arc<Port>>,
    subnets: Vec<Subnet>,
    /// Why each other port is not used.
    pub problems: Vec<String>,
}

/// One port, as one of its host's.
#[derive(Clone, Debug)]
pub struct Rail {
    pub port: Arc<Port>,
    pub position: Position,
}

/// What a caller tells of its ports.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    infiniband: bool,
    /// Of its ports with that link layer.
    gids: Vec<Ipv6Addr>,
    /// The one that it calls from.
    index: usize,
}

/// The ports that serve a caller.
#[derive(Clone, Debug)]
pub struct Match {
    /// Never none.
    ports: Vec<Arc<Port>>,
    /// Bits per second that they have for it while all its host's ports call.
    pub rate: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
struct Subnet {
    infiniband: bool,
    gid: Ipv6Addr,
    bits: u32,
}

impl Rails {
    pub fn new(ports: Vec<Arc<Port>>, problems: Vec<String>) -> Self {
        let addresses = interface_addresses().unwrap_or_default();
        let subnets = ports.iter().map(|port| Subnet::of(port, &addresses)).collect();
        Self { ports, subnets, problems }
    }

    pub fn ports(&self) -> &[Arc<Port>] {
        &self.ports
    }

    /// Why there is no port, with the remedies.
    pub fn absence(&self) -> String {
        match self.problems.is_empty() {
            true => "there is no InfiniBand or RoCE port in /sys/class/infiniband".to_owned(),
            false => self.problems.join("; "),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Rail> {
        self.ports.iter().enumerate().map(|(index, port)| Rail {
            port: Arc::clone(port),
            position: Position::among(&self.subnets, index),
        })
    }

    /// `None` if no port has the caller's link layer.
    pub fn facing(&self, caller: &Position) -> Option<Match> {
        let (chosen, sharers) = choose(&self.subnets, caller)?;
        let ports: Vec<_> = chosen.into_iter().map(|at| Arc::clone(&self.ports[at])).collect();
        let rate: Option<u64> = ports.iter().map(|port| port.hardware.rate).sum();
        Some(Match { ports, rate: rate.map(|rate| rate / sharers as u64) })
    }
}

impl Match {
    /// The port for one of the caller's connections. Any numbers spread them evenly.
    pub fn port(&self, number: usize) -> &Arc<Port> {
        &self.ports[number % self.ports.len()]
    }

    pub fn width(&self) -> usize {
        self.ports.len()
    }
}

impl Position {
    fn among(subnets: &[Subnet], index: usize) -> Self {
        let infiniband = subnets[index].infiniband;
        let alike = |subnet: &&Subnet| subnet.infiniband == infiniband;
        Self {
            infiniband,
            gids: subnets.iter().filter(alike).map(|subnet| subnet.gid).collect(),
            index: subnets[..index].iter().filter(alike).count(),
        }
    }
}

impl Subnet {
    fn of(port: &Port, addresses: &[InterfaceAddress]) -> Self {
        let (infiniband, ip) = (port.is_infiniband(), port.gid.ip());
        let prefix = addresses.iter().find(|address| address.ip == ip).map(|a| a.prefix_len);
        let bits = match prefix {
            _ if infiniband => 64,
            Some(bits) if ip.is_ipv4() => 96 + bits,
            bits => bits.unwrap_or(128),
        };
        Self { infiniband, gid: port.gid.address, bits }
    }

    fn contains(&self, gid: Ipv6Addr) -> bool {
        (self.gid.to_bits() ^ gid.to_bits()).leading_zeros() >= self.bits
    }
}

/// Ports on the caller's subnet come first. Among equals the n-th faces the n-th, as rails are
/// cabled, and spare ports are dealt out. Also returns how many of the caller's ports share them.
fn choose(subnets: &[Subnet], caller: &Position) -> Option<(Vec<usize>, usize)> {
    let gid = *caller.gids.get(caller.index)?;
    let alike = || (0..subnets.len()).filter(|&at| subnets[at].infiniband == caller.infiniband);
    let home = alike().map(|at| subnets[at]).find(|subnet| subnet.contains(gid));
    let competes = |gid: Ipv6Addr| home.is_none_or(|home| home.contains(gid));
    let ours: Vec<_> = alike().filter(|&at| competes(subnets[at].gid)).collect();
    let count = |gids: &[Ipv6Addr]| gids.iter().filter(|&&gid| competes(gid)).count();
    let (index, theirs) = (count(&caller.gids[..caller.index]), count(&caller.gids));
    let first = index.checked_rem(ours.len())?;
    let sharers = theirs.div_ceil(ours.len());
    Some((ours.into_iter().skip(first).step_by(theirs).collect(), sharers))
}

#[cfg(test)]
#[path = "fuzz.rs"]
mod fuzz;

#[cfg(test)]
mod tests {
    use super::*;

    fn host(ports: &[&str]) -> Vec<Subnet> {
        let subnet = |text: &&str| match text.split_once('/') {
            Some((ip, bits)) => Subnet {
                infiniband: false,
                gid: format!("::ffff:{ip}").parse().unwrap(),
                bits: 96 + bits.parse::<u32>().unwrap(),
            },
            None => Subnet { infiniband: true, gid: text.parse().unwrap(), bits: 64 },
        };
        ports.iter().map(subnet).collect()
    }

    fn facing(server: &[&str], rank: &[&str]) -> Vec<Option<(Vec<usize>, usize)>> {
        let choice = |index| choose(&host(server), &Position::among(&host(rank), index));
        (0..rank.len()).map(choice).collect()
    }

    #[test]
    fn subnets_match_first_and_then_positions() {
        let one = |port| Some((vec![port], 1));
        let rank = ["10.0.0.1/24", "10.0.1.1/24"];
        assert_eq!(facing(&["10.0.1.9/24", "10.0.0.9/24"], &rank), [one(1), one(0)]);
        assert_eq!(facing(&["10.7.0.0/31", "10.7.0.2/31"], &rank), [one(0), one(1)]);
        let mixed = facing(&["fe80::8", "10.0.0.9/24", "fe80::9"], &["fe80::1", "fe80::2"]);
        assert_eq!(mixed, [one(0), one(2)]);
        assert_eq!(facing(&["fe80::8"], &rank), [None, None]);
    }

    #[test]
    fn spare_ports_are_dealt_out_and_scarce_ones_shared() {
        let (two, four) = (["fe80::1", "fe80::2"], ["fe80::5", "fe80::6", "fe80::7", "fe80::8"]);
        assert_eq!(facing(&four, &two), [Some((vec![0, 2], 1)), Some((vec![1, 3], 1))]);
        assert_eq!(facing(&two, &four), [0, 1, 0, 1].map(|port| Some((vec![port], 2))));
    }

    #[test]
    fn a_position_that_makes_no_sense_matches_nothing() {
        let caller = Position { infiniband: true, gids: Vec::new(), index: 3 };
        assert_eq!(choose(&host(&["fe80::1"]), &caller), None);
    }
}
