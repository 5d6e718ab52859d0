//! How a group or a query fails.

use std::io;
use std::net::SocketAddr;

use sumcast_fabric::Disconnect;

use crate::wire::GroupFailure;

/// A failure whose text names the peer and the cause.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    /// The caller asked for something that cannot be done.
    #[error("{0}")]
    Usage(String),
    /// Another rank or a server failed, disagreed or could not be reached.
    #[error(transparent)]
    Group(Box<GroupFailure>),
    #[error("server {address}: {cause}")]
    Server { address: SocketAddr, cause: Disconnect },
    /// This machine refused a socket, a thread or memory.
    #[error("cannot {doing}: {cause}")]
    System { doing: &'static str, cause: String },
}

impl Error {
    pub(crate) fn usage(message: impl Into<String>) -> Self {
        Self::Usage(message.into())
    }

    pub(crate) fn system(doing: &'static str, cause: &io::Error) -> Self {
        Self::System { doing, cause: cause.to_string() }
    }
}
