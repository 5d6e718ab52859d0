//! One-way, ordered messages: the transport behind NCCL's net table. Only closing blocks.
//!
//! NCCL opens dozens of channels to each peer and bursts on all at once, which overflows any queue
//! if each has TCP streams of its own. So all channels from one [`Endpoint`] to another share a
//! *path*: as few streams as fill the link, each a [`crate::Link`]. If both ends bring [`Rdma`], the
//! path only sets up the channel's queue pairs, and tells of the peer's end.
//!
//! Over TCP the path's threads leave out the blocks that the peer has cached, and compress the rest.

mod attachment;
mod backlog;
mod cache;
mod coder;
mod control;
mod delivery;
mod dialer;
mod endpoint;
mod exit;
mod frame;
mod free_list;
#[cfg(test)]
mod fuzz;
mod inbox;
mod listener;
mod pacer;
mod path;
mod resizing;
mod resources;
mod scheduler;
mod sending;
mod staging;
mod state;
mod stream;
mod traffic;
mod upgrade;
mod verbs;
mod workers;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use attachment::Attachment;
pub use cache::{CacheBudget, CacheSize};
pub use dialer::Dialer;
pub use endpoint::{Config, Endpoint};
pub use listener::Listener;
use staging::Staging;
use state::Failure;
pub use sumcast_codec::Mode as Compression;
pub use traffic::{Traffic, traffic};
pub use upgrade::Rdma;

use crate::message::Text;
use crate::verbs::Domain;
use crate::{Disconnect, PathEstimate, Region};

/// Requests that one channel holds until they have been polled to their end.
pub const MAX_REQUESTS: usize = 32;
pub const MAX_STREAMS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Send,
    Receive,
}

/// Why a channel, or the attempt to make one, has ended.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot connect to {peer}: {cause}")]
    Connect { peer: SocketAddr, cause: Disconnect },
    #[error("no RDMA connection with {peer}: {cause}")]
    NoRdma { peer: SocketAddr, cause: Text },
    #[error("lost the connection to {peer}: {cause}")]
    Lost { peer: SocketAddr, cause: Disconnect },
    #[error(
        "{peer} sent {len} bytes to a receive of {capacity}: do all ranks pass the same sizes?"
    )]
    TooLong { peer: SocketAddr, len: usize, capacity: usize },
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

/// One end of a channel. Dropping it cancels what is in flight. Finished sends still arrive: the
/// last sender on a path waits for that, and so does the process's exit.
#[derive(Debug)]
pub struct Channel {
    transport: Transport,
    attachment: Attachment,
    fallback_reason: Option<Text>,
    /// The message and memory of each request that has not been polled to its end.
    requests: [Option<(u64, Region)>; MAX_REQUESTS],
    started: u64,
    failure: Option<Error>,
}

#[derive(Debug)]
enum Transport {
    Tcp(Option<Box<Staging>>),
    Verbs(Box<verbs::Writes>),
}

fn request_of(message: u64) -> usize {
    (message % MAX_REQUESTS as u64) as usize
}

impl Transport {
    fn tcp(domain: Option<Domain>) -> Self {
        Self::Tcp(domain.map(Staging::new).map(Box::new))
    }
}

impl Channel {
    fn new(attachment: Attachment, transport: Transport, fallback_reason: Option<Text>) -> Self {
        let requests = [None; MAX_REQUESTS];
        Self { transport, attachment, fallback_reason, requests, started: 0, failure: None }
    }

    /// Starts to send `region`, or to receive a message that fits it. Returns the request's number,
    /// below [`MAX_REQUESTS`], or `None` while the oldest of so many has not been polled to its end.
    pub fn start(&mut self, region: Region) -> Result<Option<usize>, Error> {
        self.failure.clone().map_or(Ok(()), Err)?;
        let (request, direction) = (request_of(self.started), self.direction());
        if self.requests[request].is_some() {
            return Ok(None);
        }
        match &mut self.transport {
            Transport::Tcp(staging) if region.is_on_gpu() => {
                let staging =
                    staging.as_mut().ok_or_else(|| io::Error::other("GPU memory needs RDMA"))?;
                self.attachment.start(request, staging.start(request, region, direction)?);
            }
            Transport::Tcp(_) => self.attachment.start(request, region),
            Transport::Verbs(writes) => writes.start(request, region)?,
        }
        self.requests[request] = Some((self.started, region));
        self.started += 1;
        Ok(Some(request))
    }

    /// Gives the message's length once the request is done. After an error the channel touches no
    /// region again.
    pub fn poll(&mut self, request: usize) -> Result<Option<usize>, Error> {
        self.failure.clone().map_or(Ok(()), Err)?;
        let (message, region) =
            self.requests.get(request).copied().flatten().ok_or(Error::UnknownRequest)?;
        let outcome = match &mut self.transport {
            Transport::Tcp(_) => self.poll_tcp(message, region),
            Transport::Verbs(writes) => writes.poll(request, &self.attachment.state),
        };
        Ok(outcome.map_err(|error| self.fail(error))?.inspect(|_| self.requests[request] = None))
    }

    /// Returns once nothing [relies on](Region::relies_on) `region`. A request that still did ends
    /// the channel, because its messages cannot be skipped.
    pub fn release(&mut self, region: Region) {
        let needs_it = |&(message, used): &(u64, Region)| {
            used.relies_on(region) && (!self.is_done(message) || self.is_staged_receive(used))
        };
        if self.failure.is_none() && self.requests.iter().flatten().any(needs_it) {
            self.fail(Error::Cancelled { peer: self.peer() });
        }
    }

    pub fn peer(&self) -> SocketAddr {
        self.attachment.path.peer
    }

    pub fn direction(&self) -> Direction {
        self.attachment.path.direction
    }

    /// Why it is on TCP, although this end has an RDMA port.
    pub fn fallback_reason(&self) -> Option<&str> {
        self.fallback_reason.as_ref().map(Text::as_str)
    }

    /// Of its path over TCP, with all the channels that share it. Only a sender knows the rate.
    pub fn estimate(&self) -> PathEstimate {
        self.attachment.path.estimate()
    }

    fn poll_tcp(&mut self, message: u64, region: Region) -> Result<Option<usize>, Error> {
        let (state, peer, request) = (&self.attachment.state, self.peer(), request_of(message));
        // Read first, so that a message that was whole before the end still counts.
        let (failure, closed_after) = (state.failure(), state.closed_after());
        if failure.is_some() {
            // No stream may be left to copy it.
            self.attachment.path.deliver_all(state);
        }
        if let Some(len) = state.finished(request) {
            if self.is_staged_receive(region)
                && let Transport::Tcp(Some(staging)) = &mut self.transport
            {
                staging.finish_receive(request, region.slice(0, len))?;
            }
            return Ok(Some(len));
        }
        match failure {
            Some(&Failure::TooLong { len, capacity }) => {
                Err(Error::TooLong { peer, len, capacity })
            }
            Some(Failure::Lost(cause)) => Err(Error::Lost { peer, cause: cause.clone() }),
            // A sender's last pieces may come after its word that it has closed.
            None if closed_after.is_some_and(|sent| message >= sent) => {
                Err(Error::Lost { peer, cause: Disconnect::Closed })
            }
            None => Ok(None),
        }
    }

    fn is_done(&self, message: u64) -> bool {
        match &self.transport {
            Transport::Tcp(_) => self.attachment.state.finished(request_of(message)).is_some(),
            Transport::Verbs(writes) => writes.is_done(request_of(message)),
        }
    }

    fn is_staged_receive(&self, region: Region) -> bool {
        let is_tcp = matches!(self.transport, Transport::Tcp(_));
        is_tcp && region.is_on_gpu() && self.direction() == Direction::Receive
    }

    fn fail(&mut self, error: Error) -> Error {
        self.close();
        self.failure.insert(error).clone()
    }

    fn close(&mut self) {
        self.attachment.state.cancel();
        let messages = match (self.direction(), &mut self.transport) {
            (_, Transport::Verbs(writes)) => writes.close(),
            (Direction::Receive, _) => 0,
            (Direction::Send, _) => {
                let messages = self.requests.iter().flatten().map(|&(message, _)| message);
                messages.filter(|&message| !self.is_done(message)).min().unwrap_or(self.started)
            }
        };
        self.attachment.close(messages);
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        self.close();
    }
}
