//! The JSON of `status`. It has types of its own, so that the protocol can change while it does not.

use std::net::SocketAddr;

use serde::Serialize;
use sumcast_allreduce::status::{GroupStatus, RankStatus, Status};

#[derive(Default, Serialize)]
pub struct Report {
    pub servers: Vec<Server>,
    pub errors: Vec<String>,
}

#[derive(Serialize)]
pub struct Server {
    pub address: SocketAddr,
    pub version: String,
    pub uptime_seconds: f64,
    pub draining: bool,
    pub threads: u32,
    pub link_bits_per_second: Option<u64>,
    pub memory_bytes: u64,
    pub max_memory_bytes: u64,
    pub totals: Totals,
    pub groups: Vec<Group>,
}

#[derive(Serialize)]
pub struct Totals {
    pub bytes_received: u64,
    pub bytes_sent: u64,
    pub wire_bytes_received: u64,
    pub wire_bytes_sent: u64,
    pub slices: u64,
    pub groups_admitted: u64,
    pub refusals: u64,
    pub auth_failures: u64,
}

#[derive(Serialize)]
pub struct Group {
    pub id: String,
    pub job: Option<String>,
    pub epoch: u64,
    pub shards: u32,
    pub memory_bytes: u64,
    pub age_seconds: f64,
    pub bytes_received: u64,
    pub bytes_sent: u64,
    pub wire_bytes_received: u64,
    pub wire_bytes_sent: u64,
    pub receive_bits_per_second: f64,
    pub send_bits_per_second: f64,
    pub waiting_for: Vec<u32>,
    pub waiting_seconds: f64,
    /// The part of its usual share that the group gives this server.
    pub share: f32,
    pub straggler: Option<u32>,
    pub ranks: Vec<Rank>,
}

#[derive(Serialize)]
pub struct Rank {
    pub rank: u32,
    pub host: String,
    pub address: Option<SocketAddr>,
    /// `tcp` or `verbs`
    pub transport: &'static str,
    pub lag_seconds: f64,
    pub held_up_seconds: f64,
}

impl Server {
    pub fn new(address: SocketAddr, status: Status) -> Self {
        Self {
            address,
            version: status.version,
            uptime_seconds: status.uptime.as_secs_f64(),
            draining: status.draining,
            threads: status.threads,
            link_bits_per_second: status.link_rate,
            memory_bytes: status.memory_used,
            max_memory_bytes: status.max_memory,
            totals: Totals {
                bytes_received: status.totals.bytes_received,
                bytes_sent: status.totals.bytes_sent,
                wire_bytes_received: status.totals.wire_bytes_received,
                wire_bytes_sent: status.totals.wire_bytes_sent,
                slices: status.totals.slices,
                groups_admitted: status.totals.groups_admitted,
                refusals: status.totals.refusals,
                auth_failures: status.totals.auth_failures,
            },
            groups: status.groups.into_iter().map(Group::new).collect(),
        }
    }
}

impl Group {
    fn new(group: GroupStatus) -> Self {
        Self {
            id: group.id,
            job: Some(group.job).filter(|job| !job.is_empty()),
            epoch: group.epoch,
            shards: group.shards,
            memory_bytes: group.memory,
            age_seconds: group.age.as_secs_f64(),
            bytes_received: group.bytes_received,
            bytes_sent: group.bytes_sent,
            wire_bytes_received: group.wire_bytes_received,
            wire_bytes_sent: group.wire_bytes_sent,
            receive_bits_per_second: group.receive_rate,
            send_bits_per_second: group.send_rate,
            waiting_for: group.waiting_for,
            waiting_seconds: group.waiting_time.as_secs_f64(),
            share: group.share,
            straggler: group.straggler,
            ranks: group.ranks.into_iter().map(Rank::new).collect(),
        }
    }
}

impl Rank {
    fn new(rank: RankStatus) -> Self {
        Self {
            rank: rank.rank,
            host: rank.host,
            address: rank.address,
            transport: if rank.rdma { "verbs" } else { "tcp" },
            lag_seconds: rank.lag.as_secs_f64(),
            held_up_seconds: rank.held_up.as_secs_f64(),
        }
    }
}
