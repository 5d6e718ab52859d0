//! Why a host is not used, and why a group fails.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};
use sumcast_fabric::Disconnect;
use sumcast_fabric::message::Text;
use sumcast_units::format_size;

use super::{Peer, RankName};
use crate::MAX_RANKS;

/// Lists in messages are cut to this many items.
const LISTED: usize = 8;

/// Why a host turns a request down.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    #[error("it is shutting down")]
    ShuttingDown,
    #[error(
        "the group needs {} but only {} of --max-memory {} is free",
        format_size(*needed), format_size(*free), format_size(*most)
    )]
    NoMemory { needed: u64, free: u64, most: u64 },
    #[error(
        "the group needs {needed} connections but only {free} more can be open: raise `ulimit -Hn` there"
    )]
    NoDescriptors { needed: u64, free: u64 },
    #[error("it cannot map the group's memory: {0}")]
    CannotMap(Text),
    #[error("the group has moved on to a newer plan")]
    NewerPlan,
    #[error("the ranks ask for different shards")]
    ShapeDiffers,
    #[error("rank {0} has joined already")]
    AlreadyJoined(u32),
    #[error("the rank has joined no such shard")]
    NoSuchShard,
    #[error("{0} ranks are past the limit of {MAX_RANKS}")]
    TooManyRanks(u32),
    #[error("rank {0} asks for shards past the limits")]
    PastLimits(u32),
    #[error("SUMCAST_TRANSPORT=verbs, but {0}")]
    RankNeedsRdma(Text),
    #[error("it serves over verbs only, but {0}")]
    HostNeedsRdma(Text),
}

/// Why a host cannot be used. The text reads after its name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum HostFault {
    #[error(transparent)]
    Connection(#[from] Disconnect),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("lost rank {rank}: {cause}")]
    LostRank { rank: u32, cause: Disconnect },
    #[error("it has lost its RDMA: {0}")]
    LostRdma(Text),
    #[error("it cannot reduce: {0}")]
    CannotReduce(Text),
    #[error("ranks reach different servers at this address")]
    Ambiguous,
    #[error("it is {0} under another address")]
    Duplicate(Peer),
    #[error("its --max-memory has no room for the group")]
    NoRoom,
}

/// A fault, with the rank that reported it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Observed {
    pub fault: HostFault,
    pub by: Option<u32>,
}

/// A host that a plan does without.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum Loss {
    #[error("{0}: {1}")]
    Host(Peer, Observed),
    #[error("server {name}: {cause}")]
    Unresolved { name: Text, cause: Text },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum GroupFailure {
    #[error("{0} {1}")]
    RankLost(RankName, Disconnect),
    #[error("{0} has left the group: connection closed")]
    RankEnded(RankName),
    #[error("{0} has left the group: it closed its communicator")]
    RankClosed(RankName),
    #[error(
        "{0} never connected ({1}): it has ended, or cannot reach rank 0 over NCCL_SOCKET_IFNAME"
    )]
    NeverConnected(RankName, Disconnect),
    /// The rank's own error, such as a bad setting or a lack of memory.
    #[error("{0}: {1}")]
    AtRank(RankName, Text),
    #[error("{rank} counts {theirs} ranks but rank 0 counts {ours}")]
    SizeDiffers { rank: RankName, theirs: u32, ours: u32 },
    #[error(
        "{variable} differs: \"{}\" on {} but \"{}\" on {}; set it alike on all ranks",
        theirs.1, theirs.0, ours.1, ours.0
    )]
    SettingDiffers { variable: Text, theirs: Box<(RankName, Text)>, ours: Box<(RankName, Text)> },
    #[error(
        "no reduction server is left, and {}: {}",
        if *has_workers { "no worker shard either" } else { "SUMCAST_WORKER_SHARDS is off" },
        if losses.is_empty() { "SUMCAST_SERVERS names none".to_owned() } else { list(losses) }
    )]
    NoHosts { has_workers: bool, losses: Vec<Loss> },
    #[error("{0} alone gets through to no other host, each of which {1}")]
    CutOff(RankName, Disconnect),
    #[error("SUMCAST_FAILOVER is off, and lost {}", list(.0))]
    FailoverOff(Vec<Loss>),
    #[error("SUMCAST_STRICT is on, and the group would go on without {}", list(.0))]
    Strict(Vec<Loss>),
    /// Each rank with its operation.
    #[error("ranks disagree: rank {} has {}, rank {} has {}", .0.0, .0.1, .1.0, .1.1)]
    Disagreement((u32, Text), (u32, Text)),
    #[error("rank {0} sent more than its credit")]
    PastCredit(u32),
    #[error("rank 0 sent a plan that cannot be followed")]
    BadPlan,
}

/// Why a shard, or a rank's link to it, has stopped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Notice {
    /// Another plan may do better.
    Host(HostFault),
    /// The fault lies with the ranks.
    Fatal(GroupFailure),
}

impl HostFault {
    /// How its connection timed out, if it did.
    pub fn timeout(&self) -> Option<&Disconnect> {
        match self {
            Self::Connection(cause) if cause.is_timeout() => Some(cause),
            _ => None,
        }
    }

    /// Whether using the host again may cost the job as much again, although it answers probes.
    /// A closed connection is noticed at once, and may be one rank's doing.
    pub fn needs_backoff(&self) -> bool {
        match self {
            Self::Connection(cause) | Self::LostRank { cause, .. } => {
                !matches!(cause, Disconnect::Closed | Disconnect::Unreachable(_))
            }
            _ => true,
        }
    }
}

impl Loss {
    /// Whether the host is behind a path that passes only small packets.
    pub fn is_black_hole(&self) -> bool {
        matches!(
            self,
            Self::Host(_, Observed { fault: HostFault::Connection(Disconnect::NoReply(_)), .. })
        )
    }
}

impl From<HostFault> for Observed {
    fn from(fault: HostFault) -> Self {
        Self { fault, by: None }
    }
}

impl From<Disconnect> for Notice {
    fn from(cause: Disconnect) -> Self {
        Self::Host(cause.into())
    }
}

impl Display for Observed {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fault.fmt(formatter)?;
        self.by.iter().try_for_each(|rank| write!(formatter, " (seen by rank {rank})"))
    }
}

/// Joins the items of a message, and cuts a long list short.
pub fn list(items: &[impl Display]) -> String {
    let more = items.len().checked_sub(LISTED).filter(|&more| more > 0);
    let shown = items.iter().take(LISTED).map(ToString::to_string);
    Vec::from_iter(shown.chain(more.map(|more| format!("and {more} more")))).join("; ")
}
