//! How messages name hosts and ranks.

use std::fmt;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
use sumcast_fabric::message::Text;

/// A host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Peer {
    pub address: SocketAddr,
    /// The rank that it lives in, unless it is a server.
    pub worker: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RankName {
    pub rank: u32,
    /// Its host's name or its address, once that is known.
    pub place: Option<Text>,
}

impl fmt::Display for Peer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.worker {
            Some(rank) => write!(formatter, "the worker shard of rank {rank} at {}", self.address),
            None => write!(formatter, "server {}", self.address),
        }
    }
}

impl fmt::Display for RankName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "rank {}", self.rank)?;
        self.place.iter().try_for_each(|place| write!(formatter, " ({place})"))
    }
}
