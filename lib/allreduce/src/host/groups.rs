//! A host's groups: who is admitted, with how much memory, and who has left.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use mio::net::TcpStream;
use sumcast_fabric::sync::Thread;
use sumcast_fabric::verbs::{Carrier, Port};
use sumcast_units::{count, format_size};

use super::HostConfig;
use super::meter::{Meter, Reading};
use super::rdma::{Candidate, Facing, Rdma, RegisteredMemory, Upgrades, port_for};
use super::threads::{ShardId, ShardThreads};
use crate::MAX_RANKS;
use crate::dial::{ConnectionId, Disconnect};
use crate::machine::ShardSpec;
use crate::plan::{Geometry, MAX_STREAMS, MIN_SLOTS};
use crate::status::{GroupStatus, RankStatus, Status, Totals, TraceSpan, group_id};
use crate::wire::control::HostInfo;
use crate::wire::printable;
use crate::wire::session::{GroupKey, Join, Ports, Shape};
use sumcast_fabric::random;

const SHUTTING_DOWN: &str = "it is shutting down";
/// A busy shard always lacks somebody's slice for a moment. That is not waiting.
const NOTICEABLE_WAIT: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub struct Groups {
    pub threads: ShardThreads,
    pub draining: bool,
    /// Without the traffic of the shards that are open.
    pub totals: Totals,
    groups: BTreeMap<GroupKey, Group>,
    instance: u64,
    link_rate: Option<u64>,
    link_rate_is_set: bool,
    rdma: Rdma,
    /// Threads that close the RDMA links of earlier plans.
    closers: Vec<Thread>,
    max_memory: u64,
    memory_used: u64,
}

#[derive(Debug)]
struct Group {
    admitted: Duration,
    sessions: Vec<RankSession>,
    allocation: Allocation,
    /// Bytes each way under earlier plans.
    earlier_bytes: u64,
}

/// A group's shards under one plan.
#[derive(Debug)]
struct Allocation {
    epoch: u64,
    shape: Shape,
    slots: u32,
    memory: u64,
    drivers: Vec<ShardId>,
    /// One for each driver.
    registered: Vec<Arc<RegisteredMemory>>,
    /// Made for the first RDMA link.
    upgrades: Option<Upgrades>,
    meter: Meter,
}

/// Where a rank's link to a shard belongs.
pub struct LinkTarget {
    group: GroupKey,
    rank: u32,
    shard: u32,
    /// Or why it stays on TCP.
    pub port: Result<Arc<Port>, String>,
}

#[derive(Clone, Debug, Default)]
struct RankSession {
    /// The rank's session, and the last plan that it joined.
    session: Option<(ConnectionId, u64)>,
    host_name: String,
    address: Option<SocketAddr>,
    facing: Option<Facing>,
}

impl Groups {
    pub fn new(config: &HostConfig) -> io::Result<Self> {
        Ok(Self {
            threads: ShardThreads::start(
                config.threads,
                config.trace_capacity,
                &config.rdma.nodes(),
            )?,
            draining: false,
            totals: Totals::default(),
            groups: BTreeMap::new(),
            instance: u64::from_le_bytes(random()?),
            link_rate: config.link_rate,
            link_rate_is_set: config.link_rate_is_set,
            rdma: config.rdma.clone(),
            closers: Vec::new(),
            max_memory: config.max_memory,
            memory_used: 0,
        })
    }

    /// Seats a rank, and returns the slots of each shard. The first rank to bring a newer plan
    /// replaces the group's shards: by then every rank has halted under the old one.
    pub fn join(
        &mut self,
        join: &Join,
        line: ConnectionId,
        address: Option<SocketAddr>,
    ) -> Result<u32, String> {
        let facing = check_limits(join).and_then(|()| self.rdma.face(&join.ports));
        let admitted = facing.and_then(|facing| match self.groups.get(&join.group) {
            Some(group) if group.allocation.epoch >= join.epoch => Ok(facing),
            None if self.draining => Err(SHUTTING_DOWN.to_owned()),
            _ => self.admit(join, &facing).map(|()| facing),
        });
        if let Err(cause) = &admitted {
            self.totals.refusals += 1;
            if join.rank == 0 {
                tracing::warn!("refused group {}: {cause}", group_id(&join.group));
            }
        }
        let facing = Some(admitted?);
        let group =
            self.groups.get_mut(&join.group).filter(|group| group.allocation.epoch == join.epoch);
        let Group { sessions, allocation, .. } =
            group.ok_or("the group has moved on to a newer plan")?;
        if allocation.shape != join.shape {
            return Err("the ranks ask for different shards".to_owned());
        }
        let rank_session = &mut sessions[join.rank as usize];
        if rank_session.session.is_some_and(|(_, epoch)| epoch == join.epoch) {
            return Err(format!("rank {} has joined already", join.rank));
        }
        *rank_session = RankSession {
            session: Some((line, join.epoch)),
            host_name: printable(&join.host_name),
            address,
            facing,
        };
        Ok(allocation.slots)
    }

    /// The shard that a seated rank asks to be linked to.
    pub fn link_target(
        &self,
        key: &GroupKey,
        epoch: u64,
        rank: u32,
        shard: u32,
    ) -> Result<LinkTarget, String> {
        let find = || {
            let group = self.groups.get(key).filter(|group| group.allocation.epoch == epoch)?;
            let (rank_session, shards) =
                (group.sessions.get(rank as usize)?, group.allocation.shape.shards);
            rank_session.session.filter(|&(_, joined)| joined == epoch && shard < shards)?;
            let port = rank_session
                .facing
                .clone()?
                .map(|ports| Arc::clone(port_for(&ports, shards, shard, rank)));
            Some(LinkTarget { group: *key, rank, shard, port })
        };
        find().ok_or_else(|| "the rank has joined no such shard".to_owned())
    }

    pub fn attach(&mut self, link_target: LinkTarget, line: io::Result<(TcpStream, Duration)>) {
        let LinkTarget { group, rank, shard, port } = link_target;
        let Some(Group { allocation, .. }) = self.groups.get_mut(&group) else { return };
        let attach_handle =
            self.threads.attach_handle(allocation.drivers[shard as usize], rank as usize);
        match (line, port) {
            (Ok((stream, patience)), Ok(port)) => {
                let (memory, required) =
                    (Arc::clone(&allocation.registered[shard as usize]), self.rdma.required);
                let candidate = Candidate { shard, rank, stream, patience, port, memory, required };
                allocation.upgrades.get_or_insert_default().start(candidate, attach_handle);
            }
            (line, _) => attach_handle.attach(line.map(|(stream, _)| Carrier::Tcp(stream, None))),
        }
    }

    pub fn leave(
        &mut self,
        key: &GroupKey,
        rank: u32,
        line: ConnectionId,
        disconnect: &Disconnect,
    ) {
        let Some(Group { sessions, allocation, .. }) = self.groups.get_mut(key) else { return };
        let Some(rank_session) = sessions.get_mut(rank as usize) else { return };
        let Some((_, epoch)) = rank_session.session.take_if(|(session, _)| *session == line) else {
            return;
        };
        rank_session.address = None;
        if matches!(disconnect, Disconnect::Silent(_)) && allocation.shape.worker.is_none() {
            tracing::warn!(
                "group {}: rank {rank} ({}) {disconnect}",
                group_id(key),
                rank_session.host_name
            );
        }
        if epoch == allocation.epoch {
            let cause = format!("{} {disconnect}", rank_session.host_name);
            allocation
                .drivers
                .iter()
                .for_each(|&driver| self.threads.lose(driver, rank as usize, &cause));
        }
        if sessions.iter().all(|rank_session| rank_session.session.is_none())
            && let Some(group) = self.remove(key)
            && group.allocation.shape.worker.is_none()
        {
            let bytes = format_size(group.earlier_bytes);
            tracing::info!("group {} has left, after {bytes} each way", group_id(key));
        }
    }

    pub fn clear(&mut self) {
        while let Some(&key) = self.groups.keys().next() {
            self.remove(&key);
        }
    }

    pub fn count(&self) -> usize {
        self.groups.len()
    }

    pub fn sessions(&self) -> impl Iterator<Item = ConnectionId> {
        let sessions = self.groups.values().flat_map(|group| &group.sessions);
        sessions.filter_map(|rank_session| rank_session.session).map(|(line, _)| line)
    }

    pub fn info(&self, caller: &Ports) -> Result<HostInfo, String> {
        if self.draining {
            return Err(SHUTTING_DOWN.to_owned());
        }
        let facing = self.rdma.face(caller)?.ok().filter(|_| !self.link_rate_is_set);
        Ok(HostInfo {
            instance: self.instance,
            link_rate: facing.map_or(self.link_rate, |ports| ports.rate),
            threads: self.threads.threads() as u32,
            free_memory: self.max_memory - self.memory_used,
        })
    }

    /// Feeds the meters. Fails if a shard thread has died, since its groups would wait forever.
    pub fn sample(&mut self) -> io::Result<()> {
        for Group { allocation, .. } in self.groups.values_mut() {
            allocation.meter.record(self.threads.read(&allocation.drivers));
            allocation.upgrades.iter_mut().for_each(Upgrades::tidy);
        }
        self.threads.check()
    }

    pub fn status(&self) -> Status {
        let mut totals = self.totals;
        let describe = |(key, group): (&GroupKey, &Group)| {
            let reading = self.threads.read(&group.allocation.drivers);
            add_traffic(&mut totals, &reading);
            group.status(key, &reading)
        };
        let groups = self.groups.iter().map(describe).collect();
        Status {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            instance: self.instance,
            uptime: self.threads.now(),
            draining: self.draining,
            threads: self.threads.threads() as u32,
            link_rate: self.link_rate,
            memory_used: self.memory_used,
            max_memory: self.max_memory,
            totals,
            groups,
        }
    }

    pub fn trace(&self) -> Vec<TraceSpan> {
        self.threads.trace()
    }

    fn admit(&mut self, join: &Join, facing: &Facing) -> Result<(), String> {
        let Shape { ranks, shards, slots, slice_bytes, worker } = join.shape;
        let earlier =
            self.remove(&join.group).filter(|group| group.sessions.len() == ranks as usize);
        let spec = |slots: u32| ShardSpec {
            ranks: ranks as usize,
            slots: slots as usize,
            slice_bytes: slice_bytes as usize,
            worker: worker.map(|rank| rank as usize),
        };
        let (per_slot, free) =
            (spec(1).memory() * u64::from(shards), self.max_memory - self.memory_used);
        let least = per_slot * u64::from(MIN_SLOTS);
        if least > free {
            let [least, free, max] = [least, free, self.max_memory].map(format_size);
            return Err(format!(
                "the group needs {least} but only {free} of --max-memory {max} is free"
            ));
        }
        // Beyond its minimum a group takes at most half of what is free, so that others fit later.
        let slots = (free / 2 / per_slot).min(slots.into()).max(MIN_SLOTS.into()) as u32;
        let home = |shard| port_for(facing.as_ref().ok()?, shards, shard, 0).hardware.numa_node;
        let opened =
            self.threads.open(&join.group, &(0..shards).map(home).collect::<Vec<_>>(), spec(slots));
        let (drivers, registered) =
            opened.map_err(|cause| format!("it cannot map the group's memory: {cause}"))?;
        let memory = per_slot * u64::from(slots);
        self.memory_used += memory;
        let meter = Meter::new(self.threads.read(&drivers));
        let allocation = Allocation {
            epoch: join.epoch,
            shape: join.shape,
            slots,
            memory,
            drivers,
            registered,
            upgrades: None,
            meter,
        };
        let group = match earlier {
            Some(earlier) => Group { allocation, ..earlier },
            None => {
                self.totals.groups_admitted += 1;
                if worker.is_none() {
                    let (id, memory) = (group_id(&join.group), format_size(memory));
                    let ranks = count(ranks as usize, "rank");
                    let shards = count(shards as usize, "shard");
                    tracing::info!("admitted group {id}: {ranks}, {shards}, {memory}");
                }
                let sessions = vec![RankSession::default(); ranks as usize];
                Group { admitted: self.threads.now(), sessions, allocation, earlier_bytes: 0 }
            }
        };
        self.groups.insert(join.group, group);
        Ok(())
    }

    /// Closes the group's shards, frees their memory and books their traffic.
    fn remove(&mut self, key: &GroupKey) -> Option<Group> {
        let mut group = self.groups.remove(key)?;
        let (drivers, mut reading) =
            (self.threads.close(&group.allocation.drivers), Reading::default());
        drivers.iter().for_each(|driver| reading.add(driver));
        let registered = std::mem::take(&mut group.allocation.registered);
        if let Some(upgrades) = group.allocation.upgrades.take() {
            // Thousands of queue pairs take seconds to close, which would stall every heartbeat.
            // Without a thread to be had, they are closed here.
            self.closers.retain(|closer| !closer.is_finished());
            let close = move || drop((upgrades, drivers, registered));
            self.closers.extend(Thread::spawn("sumcast-closer", close));
        }
        add_traffic(&mut self.totals, &reading);
        group.earlier_bytes += reading.bytes;
        self.memory_used -= group.allocation.memory;
        Some(group)
    }
}

impl Group {
    fn status(&self, key: &GroupKey, reading: &Reading) -> GroupStatus {
        let Allocation { epoch, shape, memory, meter, .. } = &self.allocation;
        let age = reading.at.saturating_sub(self.admitted);
        let absent =
            (0..).zip(&self.sessions).filter(|(_, rank_session)| rank_session.host_name.is_empty());
        let absent: Vec<_> = absent.map(|(rank, _)| rank).collect();
        let waiting =
            reading.waiting.clone().map(|(since, ranks)| (reading.at.saturating_sub(since), ranks));
        let (waiting_time, waiting_for) = match waiting {
            _ if !absent.is_empty() => (age, absent),
            Some((time, ranks)) if time >= NOTICEABLE_WAIT => (time, ranks),
            _ => (Duration::ZERO, Vec::new()),
        };
        let ranks = (0..).zip(&self.sessions).zip(meter.lags(reading)).zip(&reading.arrivals);
        let ranks = ranks.map(|(((rank, rank_session), lag), arrivals)| RankStatus {
            rank,
            rdma: reading.over_rdma[rank as usize],
            host: rank_session.host_name.clone(),
            address: rank_session.address,
            lag,
            held_up: arrivals.held_up,
        });
        GroupStatus {
            id: group_id(key),
            epoch: *epoch,
            shards: shape.shards,
            memory: *memory,
            age,
            bytes_received: self.earlier_bytes + reading.bytes,
            bytes_sent: self.earlier_bytes + reading.bytes,
            receive_rate: meter.rate(reading),
            send_rate: meter.rate(reading),
            waiting_for,
            waiting_time,
            straggler: meter.straggler(),
            ranks: ranks.collect(),
        }
    }
}

fn add_traffic(totals: &mut Totals, reading: &Reading) {
    totals.bytes_received += reading.bytes;
    totals.bytes_sent += reading.bytes;
    totals.slices += reading.slices;
}

fn check_limits(&Join { rank, shape, .. }: &Join) -> Result<(), String> {
    let Shape { ranks, shards, slots, slice_bytes, worker } = shape;
    if ranks as usize > MAX_RANKS {
        return Err(format!("{ranks} ranks are past the limit of {MAX_RANKS}"));
    }
    let sound = rank.max(worker.unwrap_or(0)) < ranks
        && (1..=MAX_STREAMS).contains(&shards)
        && Geometry { slice_bytes, window: slots }.is_valid();
    if sound {
        Ok(())
    } else {
        Err(format!("rank {rank} asks for shards past the limits: {shape:?}"))
    }
}
