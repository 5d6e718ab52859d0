//! Why a connection has ended for good, or never began.

use std::fmt::Display;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::PROTOCOL_VERSION;
use crate::message::Text;

/// The text reads after the peer's name. A reset or a corrupted frame is none of these, since the
/// connection resumes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Disconnect {
    /// The peer closed it, or its process has ended.
    #[error("connection closed")]
    Closed,
    /// The first dial failed.
    #[error("{0}")]
    Unreachable(Text),
    #[error(
        "did not answer within {0:?}: it is down, or a firewall or a wrong route drops the packets"
    )]
    NoAnswer(Duration),
    /// The handshake's packets are small.
    #[error(
        "completed the handshake, but did not answer within {0:?}: large packets may be lost on \
         the way, so check the MTU of both hosts and of the switch ports between them"
    )]
    NoReply(Duration),
    #[error("was silent for {0:?}")]
    Silent(Duration),
    #[error("refused access: {0}")]
    Denied(Denial),
    #[error(
        "speaks protocol version {0} but this side speaks version {PROTOCOL_VERSION}: upgrade the \
         older side, so that all servers and ranks run the same Sumcast release"
    )]
    Version(u32),
    #[error("does not speak Sumcast's protocol")]
    Foreign,
    /// The peer holds the keys, and sent what no sound peer does.
    #[error("sent {0}")]
    Protocol(Text),
    #[error("{0}")]
    Rdma(Text),
    /// This process lacks descriptors or memory, which is no fault of the peer's.
    #[error("{0}")]
    Local(Text),
}

/// Why a listener refuses a dialer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Denial {
    #[error("a token is needed: set SUMCAST_TOKEN or SUMCAST_TOKEN_FILE")]
    TokenNeeded,
    #[error(
        "the listening side has no token: give it the caller's, or unset SUMCAST_TOKEN and \
         SUMCAST_TOKEN_FILE on the caller"
    )]
    NoToken,
    #[error("wrong token: SUMCAST_TOKEN or SUMCAST_TOKEN_FILE must match on both sides")]
    WrongToken,
    #[error("only the listening side encrypts: set SUMCAST_ENCRYPT alike on both")]
    EncryptionNeeded,
    #[error("only the calling side encrypts: set SUMCAST_ENCRYPT alike on both")]
    NoEncryption,
    #[error("the peer timeout is out of range")]
    PeerTimeout,
}

impl Disconnect {
    pub fn protocol(what: impl Display) -> Self {
        Self::Protocol(Text::of(what))
    }

    pub fn unexpected() -> Self {
        Self::protocol("a message that makes no sense here")
    }

    pub fn local(cause: impl Display) -> Self {
        Self::Local(Text::of(cause))
    }

    /// Whether the peer stopped answering, as when it is frozen or cut off.
    pub fn is_timeout(&self) -> bool {
        matches!(self, Self::NoAnswer(_) | Self::NoReply(_) | Self::Silent(_))
    }
}
