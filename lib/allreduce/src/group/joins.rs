//! A rank's dealings with hosts: probes, sessions, and the links of the plan being joined.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use mio::net::TcpStream;
use sumcast_fabric::verbs::{Carrier, Domain, Side, Terms, Upgrade};

use super::rendezvous::JoinState;
use super::role::{RankEventLoop, Role};
use super::shared::{Shared, Signal};
use crate::Token;
use crate::dial::{Call, ConnectionId};
use crate::machine::Member;
use crate::wire::control::{HostId, Peer, Placement, Plan};
use crate::wire::session::{GroupKey, Join, Ports, Reply, Request, Shape};
use crate::wire::{decode, printable};

/// The longest wait for a host to answer a call. A lost SYN is sent again after 1, 3 and 7 seconds.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub struct Joins {
    group: GroupKey,
    rank: u32,
    ranks: u32,
    host_name: String,
    server_token: Option<Token>,
    group_token: Token,
    peer_timeout: Duration,
    ports: Ports,
    pub domain: Option<Domain>,
    /// They outlast plans, so a host sees a group stay while its shards are replaced.
    sessions: BTreeMap<HostId, ConnectionId>,
    epoch: u64,
    hosts: BTreeMap<HostId, Joining>,
    attaching: Vec<ConnectionId>,
    upgrades: Vec<Upgrade>,
    /// The hosts that an earlier plan reached over RDMA.
    had_rdma: BTreeSet<HostId>,
}

#[derive(Debug)]
struct Joining {
    placement: Placement,
    slots: u32,
    links: BTreeMap<u32, Carrier>,
}

impl Joining {
    fn is_over_rdma(&self) -> bool {
        self.links.values().all(Carrier::is_verbs)
    }

    fn fallback_reason(&self) -> Option<&str> {
        self.links.values().find_map(Carrier::fallback_reason)
    }
}

impl Joins {
    pub fn new(arrival: &JoinState) -> Self {
        Self {
            group: arrival.handles[0].group_key(),
            rank: arrival.hello.rank,
            ranks: arrival.hello.ranks,
            host_name: arrival.hello.host_name.clone(),
            server_token: arrival.settings.token.clone(),
            group_token: arrival.handles[0].token(),
            peer_timeout: arrival.settings.peer_timeout,
            ports: arrival.ports.clone(),
            domain: arrival.domain.clone(),
            sessions: BTreeMap::new(),
            epoch: 0,
            hosts: BTreeMap::new(),
            attaching: Vec::new(),
            upgrades: Vec::new(),
            had_rdma: BTreeSet::new(),
        }
    }

    pub fn probe(&self, event_loop: &mut RankEventLoop, host: HostId, peer: &Peer) {
        event_loop.dial(self.call(peer), Role::Probe(host), &Request::Probe(self.ports.clone()));
    }

    /// Gives up the last plan, and asks every host of this one for its shards.
    pub fn begin(&mut self, event_loop: &mut RankEventLoop, plan: &Plan) {
        self.attaching.drain(..).for_each(|line| event_loop.close(line));
        self.upgrades.clear();
        self.epoch = plan.epoch;
        let joining = |placement: &Placement| {
            (
                placement.host,
                Joining { placement: placement.clone(), slots: 0, links: BTreeMap::new() },
            )
        };
        self.hosts = plan.placements.iter().map(joining).collect();
        let unused = self.sessions.extract_if(.., |host, _| !self.hosts.contains_key(host));
        unused.for_each(|(_, line)| event_loop.close(line));

        for &Placement { host, ref peer, shards, slots, .. } in &plan.placements {
            let slice_bytes = plan.geometry.slice_bytes;
            let request = Request::Join(Join {
                group: self.group,
                epoch: plan.epoch,
                rank: self.rank,
                host_name: self.host_name.clone(),
                shape: Shape { ranks: self.ranks, shards, slots, slice_bytes, worker: peer.worker },
                ports: self.ports.clone(),
            });
            if let Some(&session) = self.sessions.get(&host) {
                event_loop.send(session, &request);
            } else {
                let session = event_loop.dial(self.call(peer), Role::Session(host), &request);
                event_loop.keep_alive(session);
                self.sessions.insert(host, session);
            }
        }
    }

    /// Takes a host's message on any line. An error is why the host cannot be used.
    pub fn handle_message(
        &mut self,
        event_loop: &mut RankEventLoop,
        member: &mut Member,
        shared: &Arc<Shared>,
        line: ConnectionId,
        role: Role,
        message: &[u8],
    ) -> Result<(), String> {
        match (role, decode(message)?) {
            (Role::Probe(host), Reply::Info(info)) => {
                event_loop.close(line);
                member.probed(host, Ok(info));
            }
            (Role::Session(host), Reply::Draining) => member.host_draining(host),
            (Role::Session(_), Reply::Joined { epoch, .. }) if epoch != self.epoch => {}
            (Role::Session(host), Reply::Joined { slots, .. }) => {
                self.attach(event_loop, host, slots.map_err(|cause| printable(&cause))?)?;
            }
            (Role::Attach(host, shard), Reply::Attached(upgrade)) => {
                let (stream, patience) =
                    event_loop.detach(line).map_err(|cause| cause.to_string())?;
                match (upgrade, self.domain.clone()) {
                    (Ok(()), Some(domain)) => {
                        let started = self.upgrade(shared, (host, shard), stream, patience, domain);
                        self.upgrades.push(started.map_err(|cause| cause.to_string())?);
                    }
                    (Ok(()), None) => return Err("it wants RDMA from a rank with none".to_owned()),
                    (Err(cause), domain) => {
                        let carrier = Carrier::Tcp(stream, domain.map(|_| printable(&cause)));
                        self.linked(member, self.epoch, (host, shard), Ok(carrier))?;
                    }
                }
            }
            (_, Reply::Refused(cause)) => return Err(printable(&cause)),
            _ => return Err("it sent a message that makes no sense here".to_owned()),
        }
        Ok(())
    }

    /// Takes a link that is ready for data. An error is why the host cannot be used.
    pub fn linked(
        &mut self,
        member: &mut Member,
        epoch: u64,
        (host, shard): (HostId, u32),
        outcome: io::Result<Carrier>,
    ) -> Result<(), String> {
        let Some(joining) = self.hosts.get_mut(&host).filter(|_| epoch == self.epoch) else {
            return Ok(());
        };
        let carrier = outcome.map_err(|cause| cause.to_string())?;
        if let Some(cause) = carrier.fallback_reason().filter(|_| self.ports.required) {
            return Err(format!("SUMCAST_TRANSPORT=verbs, but {cause}"));
        }
        joining.links.insert(shard, carrier);
        if self.hosts.values().all(|each| each.links.len() == each.placement.shards as usize) {
            self.conclude(member);
        }
        Ok(())
    }

    /// A host that has lost its RDMA would hold the whole group to the pace of its TCP link. So it
    /// counts as lost, and is tried again later, unless TCP is all that this rank has left.
    fn conclude(&self, member: &mut Member) {
        let is_fine =
            |each: &Joining| each.placement.peer.worker != Some(self.rank) && each.is_over_rdma();
        let has_better = self.hosts.values().any(is_fine);
        for (&host, joining) in &self.hosts {
            match joining.fallback_reason().filter(|_| has_better && self.had_rdma.contains(&host))
            {
                Some(cause) => member.host_lost(host, format!("it has lost its RDMA: {cause}")),
                None => member.joined(host, joining.slots),
            }
        }
    }

    /// The hosts that this rank reaches over TCP although it has an RDMA port, and why.
    pub fn fallback_reasons(&self) -> Vec<String> {
        let fallback_reason =
            |each: &Joining| Some(format!("{}: {}", each.placement.peer, each.fallback_reason()?));
        self.hosts.values().filter_map(fallback_reason).collect()
    }

    pub fn session_ended(&mut self, host: HostId) {
        self.sessions.remove(&host);
    }

    /// Hands over the links of a plan that is fully joined, in the order of its shards.
    pub fn take_links(&mut self, plan: &Plan) -> Vec<Carrier> {
        self.upgrades.clear();
        let over_rdma = self.hosts.iter().filter(|(_, joining)| joining.is_over_rdma());
        self.had_rdma.extend(over_rdma.map(|(&host, _)| host));
        let hosts =
            plan.placements.iter().filter_map(|placement| self.hosts.remove(&placement.host));
        hosts.flat_map(|joining| joining.links.into_values()).collect()
    }

    fn attach(
        &mut self,
        event_loop: &mut RankEventLoop,
        host: HostId,
        slots: u32,
    ) -> Result<(), String> {
        let joining = self.hosts.get_mut(&host).filter(|joining| joining.slots == 0 && slots > 0);
        let joining = joining.ok_or("it granted no slots, or granted them twice")?;
        joining.slots = slots.min(joining.placement.slots);
        let Placement { peer, shards, .. } = joining.placement.clone();
        for shard in 0..shards {
            let request =
                Request::Attach { group: self.group, epoch: self.epoch, rank: self.rank, shard };
            self.attaching.push(event_loop.dial(
                self.call(&peer),
                Role::Attach(host, shard),
                &request,
            ));
        }
        Ok(())
    }

    fn upgrade(
        &self,
        shared: &Arc<Shared>,
        (host, shard): (HostId, u32),
        stream: TcpStream,
        patience: Duration,
        domain: Domain,
    ) -> io::Result<Upgrade> {
        let side = Side::Dialling(domain.port().options.class(None));
        let (shared, epoch) = (Arc::clone(shared), self.epoch);
        let finish = move |outcome| shared.signal(Signal::Upgraded { epoch, host, shard, outcome });
        Upgrade::start(stream, Terms { side, patience, sleeps: true }, || Ok(domain), finish)
    }

    fn call(&self, peer: &Peer) -> Call {
        let token = peer.worker.map_or(self.server_token.as_ref(), |_| Some(&self.group_token));
        Call {
            address: peer.address,
            token: token.cloned(),
            patience: self.peer_timeout.min(PATIENCE),
            peer_timeout: self.peer_timeout,
        }
    }
}
