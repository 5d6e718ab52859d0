//! One-way, ordered messages: the transport behind NCCL's net table. No call blocks.
//!
//! Over TCP a channel has a main stream and any number of lanes. The main stream carries each
//! message's length, and small messages whole; whoever polls the channel moves it, with no hand-off.
//! Larger messages are cut into pieces for the lanes, which [`Helpers`] move. If both ends bring
//! [`Rdma`], the main stream only sets up queue pairs.

mod data_stream;
mod dialer;
#[cfg(test)]
mod fuzz;
mod helpers;
mod invitation;
mod listener;
mod main_stream;
mod stripes;
mod tcp;
#[cfg(test)]
mod tests;
mod upgrade;
mod verbs;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

pub use dialer::Dialer;
pub use helpers::Helpers;
pub use invitation::Invitation;
pub use listener::Listener;
pub use upgrade::Rdma;

use crate::Region;

/// Requests that one channel holds until they have been polled to their end.
pub const MAX_REQUESTS: usize = 32;
pub const MAX_LANES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Send,
    Receive,
}

/// Why a channel, or the attempt to make one, has ended.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot connect to {peer}: {cause}")]
    Connect { peer: SocketAddr, cause: Arc<io::Error> },
    #[error("no RDMA connection with {peer}: {cause}")]
    NoRdma { peer: SocketAddr, cause: String },
    #[error("lost the connection to {peer}: {cause}")]
    Lost { peer: SocketAddr, cause: Arc<io::Error> },
    #[error(
        "{peer} sent {len} bytes to a receive of {capacity}: do all ranks pass the same sizes?"
    )]
    TooLong { peer: SocketAddr, len: u64, capacity: usize },
    #[error("memory was withdrawn during a transfer with {peer}")]
    Cancelled { peer: SocketAddr },
    #[error("no such request is in flight")]
    UnknownRequest,
    #[error("cannot set up a connection or a transfer: {0}")]
    Local(Arc<io::Error>),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Local(Arc::new(error))
    }
}

/// One end of a channel. Dropping it cancels what is in flight; finished sends still arrive.
#[derive(Debug)]
pub struct Channel {
    peer: SocketAddr,
    direction: Direction,
    transport: Transport,
    fallback_reason: Option<String>,
    /// The memory of each request that has not been polled to its end.
    requests: [Option<Region>; MAX_REQUESTS],
    failure: Option<Error>,
}

#[derive(Debug)]
enum Transport {
    Tcp(Box<tcp::Streams>),
    Verbs(Box<verbs::Writes>),
}

impl Channel {
    fn new(
        peer: SocketAddr,
        direction: Direction,
        transport: Transport,
        fallback_reason: Option<String>,
    ) -> Self {
        Self {
            peer,
            direction,
            transport,
            fallback_reason,
            requests: [None; MAX_REQUESTS],
            failure: None,
        }
    }

    pub fn peer(&self) -> SocketAddr {
        self.peer
    }

    /// Why it is on TCP, although this end has an RDMA port.
    pub fn fallback_reason(&self) -> Option<&str> {
        self.fallback_reason.as_deref()
    }

    pub fn direction(&self) -> Direction {
        self.direction
    }

    /// Starts to send `region`, or to receive a message that fits it. Returns the request's number,
    /// below [`MAX_REQUESTS`], or `None` while all are taken.
    pub fn start(&mut self, region: Region) -> Result<Option<usize>, Error> {
        self.failure.clone().map_or(Ok(()), Err)?;
        let Some(request) = self.requests.iter().position(Option::is_none) else { return Ok(None) };
        match &mut self.transport {
            Transport::Tcp(streams) => streams.start(request, region),
            Transport::Verbs(writes) => writes.start(request, region),
        }?;
        self.requests[request] = Some(region);
        Ok(Some(request))
    }

    /// Moves the channel on, and gives the message's length once the request is done. After an
    /// error the channel touches no region again.
    pub fn poll(&mut self, request: usize) -> Result<Option<usize>, Error> {
        self.failure.clone().map_or(Ok(()), Err)?;
        let region = self.requests.get(request).copied().flatten().ok_or(Error::UnknownRequest)?;
        let outcome = match &mut self.transport {
            Transport::Tcp(streams) => streams.poll(request, region),
            Transport::Verbs(writes) => writes.poll(request),
        };
        Ok(outcome.map_err(|error| self.fail(error))?.inspect(|_| self.requests[request] = None))
    }

    /// Returns once nothing [relies on](Region::relies_on) `region`. A request that still did ends
    /// the channel, because a stream cannot skip bytes.
    pub fn release(&mut self, region: Region) {
        let is_done = |request, used| match &self.transport {
            Transport::Tcp(streams) => streams.is_done(request, used),
            Transport::Verbs(writes) => writes.is_done(request),
        };
        let needs_it = |request: usize| {
            self.requests[request]
                .is_some_and(|used| used.relies_on(region) && !is_done(request, used))
        };
        if self.failure.is_none() && (0..MAX_REQUESTS).any(needs_it) {
            self.fail(Error::Cancelled { peer: self.peer });
        }
    }

    fn fail(&mut self, error: Error) -> Error {
        match &mut self.transport {
            Transport::Tcp(streams) => streams.close(),
            Transport::Verbs(writes) => writes.close(),
        }
        self.failure.insert(error).clone()
    }
}

fn closed_by_peer() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "closed by the peer")
}
