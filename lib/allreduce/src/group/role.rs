//! What each of a rank's control connections is for.

use std::net::SocketAddr;

use sumcast_fabric::connection::EventLoop;

use crate::wire::control::HostId;

pub type RankEventLoop = EventLoop<Role>;

/// What a connection of the rank is for.
#[derive(Clone, Copy, Debug, Default)]
pub enum Role {
    /// Rank 0 has not heard its hello yet.
    #[default]
    Caller,
    Rank(usize),
    /// Rank 0's call to a rank that is late, to learn whether it still lives.
    Absent(usize),
    Coordinator(SocketAddr),
    Probe(HostId),
    Session(HostId),
    /// It is to become the link to this shard of the host.
    Attach(HostId, u32),
}
