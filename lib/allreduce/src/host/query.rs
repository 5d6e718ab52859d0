//! Asking a host for its status from outside.

use std::net::SocketAddr;
use std::time::Duration;

use sumcast_fabric::connection::{Dial, Event, EventLoop, REFUSAL_GRACE};
use sumcast_fabric::message::decode;
use sumcast_fabric::{Access, Disconnect};

use crate::status::Status;
use crate::wire::session::{Reply, Request};
use crate::{Error, Settings};

/// Blocks for at most `timeout`.
pub fn query_status(
    address: SocketAddr,
    access: &Access,
    timeout: Duration,
) -> Result<Status, Error> {
    let system = |cause| Error::system("wait for a server", &cause);
    let (mut event_loop, _waker) = EventLoop::new(None).map_err(system)?;
    let (credentials, peer_timeout) = (access.for_server(), Settings::default().peer_timeout);
    let dial = Dial { address, credentials, timeout, peer_timeout, refusal_grace: REFUSAL_GRACE };
    event_loop.dial(dial, (), &Request::Status);
    let cause = loop {
        match event_loop.next(None).map_err(system)? {
            Event::Message(_, (), reply) => match decode(&reply) {
                Ok(Reply::Status(status)) => return Ok(*status),
                other => break other.err().unwrap_or_else(Disconnect::unexpected),
            },
            Event::Disconnected(_, (), cause) => break cause,
            Event::Refused(..) | Event::Idle => {}
        }
    };
    Err(Error::Server { address, cause })
}
