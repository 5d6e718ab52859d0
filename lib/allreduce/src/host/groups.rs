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
use super::pool::{Pool, StationId};
use super::rdma::{Candidate, Facing, Pinning, Rdma, Upgrades, port_for};
use crate::MAX_RANKS;
use crate::dial::{Hangup, Line};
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
    pub pool: Pool,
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
    seats: Vec<Seat>,
    tenancy: Tenancy,
    /// Bytes each way under earlier plans.
    earlier_bytes: u64,
}

/// A group's shards under one plan.
#[derive(Debug)]
struct Tenancy {
    epoch: u64,
    shape: Shape,
    slots: u32,
    memory: u64,
    stations: Vec<StationId>,
    /// One for each station.
    pinnings: Vec<Arc<Pinning>>,
    /// Made for the first RDMA link.
    upgrades: Option<Upgrades>,
    meter: Meter,
}

/// Where a rank's link to a shard belongs.
pub struct Berth {
    group: GroupKey,
    rank: u32,
    shard: u32,
    /// Or why it stays on TCP.
    pub port: Result<Arc<Port>, String>,
}

#[derive(Clone, Debug, Default)]
struct Seat {
    /// The rank's session, and the last plan that it joined.
    session: Option<(Line, u64)>,
    host_name: String,
    address: Option<SocketAddr>,
    facing: Option<Facing>,
}

impl Groups {
    pub fn new(config: &HostConfig) -> io::Result<Self> {
        Ok(Self {
            pool: Pool::start(config.threads, config.trace_capacity, &config.rdma.nodes())?,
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
        line: Line,
        address: Option<SocketAddr>,
    ) -> Result<u32, String> {
        let facing = check_limits(join).and_then(|()| self.rdma.face(&join.ports));
        let admitted = facing.and_then(|facing| match self.groups.get(&join.group) {
            Some(group) if group.tenancy.epoch >= join.epoch => Ok(facing),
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
            self.groups.get_mut(&join.group).filter(|group| group.tenancy.epoch == join.epoch);
        let Group { seats, tenancy, .. } = group.ok_or("the group has moved on to a newer plan")?;
        if tenancy.shape != join.shape {
            return Err("the ranks ask for different shards".to_owned());
        }
        let seat = &mut seats[join.rank as usize];
        if seat.session.is_some_and(|(_, epoch)| epoch == join.epoch) {
            return Err(format!("rank {} has joined already", join.rank));
        }
        *seat = Seat {
            session: Some((line, join.epoch)),
            host_name: printable(&join.host_name),
            address,
            facing,
        };
        Ok(tenancy.slots)
    }

    /// The shard that a seated rank asks to be linked to.
    pub fn berth(
        &self,
        key: &GroupKey,
        epoch: u64,
        rank: u32,
        shard: u32,
    ) -> Result<Berth, String> {
        let find = || {
            let group = self.groups.get(key).filter(|group| group.tenancy.epoch == epoch)?;
            let (seat, shards) = (group.seats.get(rank as usize)?, group.tenancy.shape.shards);
            seat.session.filter(|&(_, joined)| joined == epoch && shard < shards)?;
            let port =
                seat.facing.clone()?.map(|ports| Arc::clone(port_for(&ports, shards, shard, rank)));
            Some(Berth { group: *key, rank, shard, port })
        };
        find().ok_or_else(|| "the rank has joined no such shard".to_owned())
    }

    pub fn attach(&mut self, berth: Berth, line: io::Result<(TcpStream, Duration)>) {
        let Berth { group, rank, shard, port } = berth;
        let Some(Group { tenancy, .. }) = self.groups.get_mut(&group) else { return };
        let doorway = self.pool.doorway(tenancy.stations[shard as usize], rank as usize);
        match (line, port) {
            (Ok((stream, patience)), Ok(port)) => {
                let (pinning, required) =
                    (Arc::clone(&tenancy.pinnings[shard as usize]), self.rdma.required);
                let candidate =
                    Candidate { shard, rank, stream, patience, port, pinning, required };
                tenancy.upgrades.get_or_insert_default().start(candidate, doorway);
            }
            (line, _) => doorway.attach(line.map(|(stream, _)| Carrier::Tcp(stream, None))),
        }
    }

    pub fn leave(&mut self, key: &GroupKey, rank: u32, line: Line, hangup: &Hangup) {
        let Some(Group { seats, tenancy, .. }) = self.groups.get_mut(key) else { return };
        let Some(seat) = seats.get_mut(rank as usize) else { return };
        let Some((_, epoch)) = seat.session.take_if(|(session, _)| *session == line) else {
            return;
        };
        seat.address = None;
        if matches!(hangup, Hangup::Silent(_)) && tenancy.shape.worker.is_none() {
            tracing::warn!("group {}: rank {rank} ({}) {hangup}", group_id(key), seat.host_name);
        }
        if epoch == tenancy.epoch {
            let cause = format!("{} {hangup}", seat.host_name);
            tenancy
                .stations
                .iter()
                .for_each(|&station| self.pool.lose(station, rank as usize, &cause));
        }
        if seats.iter().all(|seat| seat.session.is_none())
            && let Some(group) = self.remove(key)
            && group.tenancy.shape.worker.is_none()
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

    pub fn sessions(&self) -> impl Iterator<Item = Line> {
        let seats = self.groups.values().flat_map(|group| &group.seats);
        seats.filter_map(|seat| seat.session).map(|(line, _)| line)
    }

    pub fn info(&self, caller: &Ports) -> Result<HostInfo, String> {
        if self.draining {
            return Err(SHUTTING_DOWN.to_owned());
        }
        let facing = self.rdma.face(caller)?.ok().filter(|_| !self.link_rate_is_set);
        Ok(HostInfo {
            instance: self.instance,
            link_rate: facing.map_or(self.link_rate, |ports| ports.rate),
            threads: self.pool.threads() as u32,
            free_memory: self.max_memory - self.memory_used,
        })
    }

    /// Feeds the meters. Fails if a shard thread has died, since its groups would wait forever.
    pub fn sample(&mut self) -> io::Result<()> {
        for Group { tenancy, .. } in self.groups.values_mut() {
            tenancy.meter.record(self.pool.read(&tenancy.stations));
            tenancy.upgrades.iter_mut().for_each(Upgrades::tidy);
        }
        self.pool.check()
    }

    pub fn status(&self) -> Status {
        let mut totals = self.totals;
        let describe = |(key, group): (&GroupKey, &Group)| {
            let reading = self.pool.read(&group.tenancy.stations);
            add_traffic(&mut totals, &reading);
            group.status(key, &reading)
        };
        let groups = self.groups.iter().map(describe).collect();
        Status {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            instance: self.instance,
            uptime: self.pool.now(),
            draining: self.draining,
            threads: self.pool.threads() as u32,
            link_rate: self.link_rate,
            memory_used: self.memory_used,
            max_memory: self.max_memory,
            totals,
            groups,
        }
    }

    pub fn trace(&self) -> Vec<TraceSpan> {
        self.pool.trace()
    }

    fn admit(&mut self, join: &Join, facing: &Facing) -> Result<(), String> {
        let Shape { ranks, shards, slots, slice_bytes, worker } = join.shape;
        let earlier = self.remove(&join.group).filter(|group| group.seats.len() == ranks as usize);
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
            self.pool.open(&join.group, &(0..shards).map(home).collect::<Vec<_>>(), spec(slots));
        let (stations, pinnings) =
            opened.map_err(|cause| format!("it cannot map the group's memory: {cause}"))?;
        let memory = per_slot * u64::from(slots);
        self.memory_used += memory;
        let meter = Meter::new(self.pool.read(&stations));
        let tenancy = Tenancy {
            epoch: join.epoch,
            shape: join.shape,
            slots,
            memory,
            stations,
            pinnings,
            upgrades: None,
            meter,
        };
        let group = match earlier {
            Some(earlier) => Group { tenancy, ..earlier },
            None => {
                self.totals.groups_admitted += 1;
                if worker.is_none() {
                    let (id, memory) = (group_id(&join.group), format_size(memory));
                    let ranks = count(ranks as usize, "rank");
                    let shards = count(shards as usize, "shard");
                    tracing::info!("admitted group {id}: {ranks}, {shards}, {memory}");
                }
                let seats = vec![Seat::default(); ranks as usize];
                Group { admitted: self.pool.now(), seats, tenancy, earlier_bytes: 0 }
            }
        };
        self.groups.insert(join.group, group);
        Ok(())
    }

    /// Closes the group's shards, frees their memory and books their traffic.
    fn remove(&mut self, key: &GroupKey) -> Option<Group> {
        let mut group = self.groups.remove(key)?;
        let (stations, mut reading) =
            (self.pool.close(&group.tenancy.stations), Reading::default());
        stations.iter().for_each(|station| reading.add(station));
        let pinnings = std::mem::take(&mut group.tenancy.pinnings);
        if let Some(upgrades) = group.tenancy.upgrades.take() {
            // Thousands of queue pairs take seconds to close, which would stall every heartbeat.
            // Without a thread to be had, they are closed here.
            self.closers.retain(|closer| !closer.is_finished());
            let close = move || drop((upgrades, stations, pinnings));
            self.closers.extend(Thread::spawn("sumcast-closer", close));
        }
        add_traffic(&mut self.totals, &reading);
        group.earlier_bytes += reading.bytes;
        self.memory_used -= group.tenancy.memory;
        Some(group)
    }
}

impl Group {
    fn status(&self, key: &GroupKey, reading: &Reading) -> GroupStatus {
        let Tenancy { epoch, shape, memory, meter, .. } = &self.tenancy;
        let age = reading.at.saturating_sub(self.admitted);
        let absent = (0..).zip(&self.seats).filter(|(_, seat)| seat.host_name.is_empty());
        let absent: Vec<_> = absent.map(|(rank, _)| rank).collect();
        let waiting =
            reading.waiting.clone().map(|(since, ranks)| (reading.at.saturating_sub(since), ranks));
        let (waiting_time, waiting_for) = match waiting {
            _ if !absent.is_empty() => (age, absent),
            Some((time, ranks)) if time >= NOTICEABLE_WAIT => (time, ranks),
            _ => (Duration::ZERO, Vec::new()),
        };
        let ranks = (0..).zip(&self.seats).zip(meter.lags(reading)).zip(&reading.arrivals);
        let ranks = ranks.map(|(((rank, seat), lag), arrivals)| RankStatus {
            rank,
            rdma: reading.over_rdma[rank as usize],
            host: seat.host_name.clone(),
            address: seat.address,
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
