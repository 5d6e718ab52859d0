//! A host's side of RDMA: which ports face a rank, and the upgrades of a group's links.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use sumcast_fabric::link::{Upgrade, Upgraded};
use sumcast_fabric::message::Text;
use sumcast_fabric::sync::lock;
use sumcast_fabric::verbs::{Domain, Match, Port, Rails, Side, Terms};
use sumcast_fabric::{BufferPool, Disconnect, Link};

use super::threads::AttachHandle;
use crate::wire::Refusal;
use crate::wire::session::Ports;

/// The ports that a host serves on.
#[derive(Clone, Debug, Default)]
pub struct Rdma {
    pub rails: Rails,
    /// Whether ranks that would use TCP are refused.
    pub required: bool,
}

/// The ports for a rank's links, or why they stay on TCP.
pub type PortChoice = Result<Match, Text>;

/// A shard's memory, with a domain on each port that it is used through. No other group's queue
/// pairs are in these, so its keys are of no use to them.
#[derive(Debug)]
pub struct RegisteredMemory {
    memory: BufferPool,
    domains: Mutex<Vec<Domain>>,
}

/// The upgrades under way for one group, by shard and rank.
#[derive(Debug, Default)]
pub struct Upgrades(BTreeMap<(u32, u32), Upgrade>);

impl Rdma {
    /// Fails if either side requires RDMA and cannot have it.
    pub(super) fn choose(&self, caller: &Ports) -> Result<PortChoice, Refusal> {
        let facing = match &caller.position {
            None => Err("this rank has no RDMA port".to_owned()),
            Some(_) if self.rails.ports().is_empty() => {
                Err(format!("it has no RDMA port: {}", self.rails.absence()))
            }
            Some(position) => self.rails.facing(position).ok_or_else(|| {
                "one side has only InfiniBand and the other RoCE; see NCCL_IB_HCA".to_owned()
            }),
        };
        match facing.map_err(Text::from) {
            Err(cause) if caller.required => Err(Refusal::RankNeedsRdma(cause)),
            Err(cause) if self.required => Err(Refusal::HostNeedsRdma(cause)),
            facing => Ok(facing),
        }
    }

    /// The NUMA nodes of the ports.
    pub(super) fn nodes(&self) -> Vec<u32> {
        let nodes = self.rails.ports().iter().filter_map(|port| port.hardware.numa_node);
        nodes.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
    }
}

/// A shard keeps to one port, and so to one NUMA node, unless that would leave ports unused.
pub fn port_for(facing: &Match, shards: u32, shard: u32, rank: u32) -> &Arc<Port> {
    let spread = if (shards as usize) < facing.width() { rank * shards } else { 0 };
    facing.port((shard + spread) as usize)
}

impl RegisteredMemory {
    pub fn new(memory: BufferPool) -> Arc<Self> {
        Arc::new(Self { memory, domains: Mutex::default() })
    }

    fn domain(&self, port: &Arc<Port>) -> io::Result<Domain> {
        let mut domains = lock(&self.domains);
        if let Some(domain) = domains.iter().find(|domain| Arc::ptr_eq(domain.port(), port)) {
            return Ok(domain.clone());
        }
        let domain = Domain::new(port)?;
        self.memory.register(&domain)?;
        domains.push(domain.clone());
        Ok(domain)
    }
}

/// A link that is to become an RDMA one.
pub struct Candidate {
    pub shard: u32,
    pub rank: u32,
    pub link: Link,
    pub timeout: Duration,
    pub port: Arc<Port>,
    pub memory: Arc<RegisteredMemory>,
    pub required: bool,
}

impl Upgrades {
    /// The link is attached once it is ready. A second one for the same place is closed.
    pub fn start(&mut self, candidate: Candidate, attach_handle: AttachHandle) {
        let Candidate { shard, rank, link, timeout, port, memory, required } = candidate;
        if self.0.contains_key(&(shard, rank)) {
            return;
        }
        let terms = Terms { side: Side::Accepting, timeout, sleeps: true };
        let own = attach_handle.clone();
        let finish = move |outcome: Result<Upgraded, Disconnect>| {
            own.attach(outcome.and_then(
                |Upgraded { link, fallback_reason }| match fallback_reason {
                    Some(cause) if required => Err(Disconnect::Rdma(cause)),
                    _ => Ok(link),
                },
            ));
        };
        match Upgrade::start(link, terms, move || memory.domain(&port), finish) {
            Ok(upgrade) => drop(self.0.insert((shard, rank), upgrade)),
            Err(cause) => attach_handle.attach(Err(Disconnect::local(cause))),
        }
    }

    /// Frees the threads of those that have ended.
    pub fn tidy(&mut self) {
        self.0.retain(|_, upgrade| !upgrade.is_finished());
    }
}
