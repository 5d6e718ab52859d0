//! Asking a host for its status from outside.

use std::net::SocketAddr;
use std::time::Duration;

use crate::dial::{Call, Event, EventLoop};
use crate::status::Status;
use crate::wire::decode;
use crate::wire::session::{Reply, Request};
use crate::{Error, Settings, Token};

/// Blocks for at most `timeout`.
pub fn query_status(
    address: SocketAddr,
    token: Option<&Token>,
    timeout: Duration,
) -> Result<Status, Error> {
    let system = |cause| Error::system("wait for a server", &cause);
    let remote =
        |cause: &dyn std::fmt::Display| Error::remote(format!("server {address}: {cause}"));
    let (mut event_loop, _waker) = EventLoop::<()>::new(None).map_err(system)?;
    let peer_timeout = Settings::default().peer_timeout;
    event_loop.dial(
        Call { address, token: token.cloned(), patience: timeout, peer_timeout },
        (),
        &Request::Status,
    );
    loop {
        match event_loop.next(None).map_err(system)? {
            Event::Message(_, (), reply) => {
                return match decode(&reply).map_err(|cause| remote(&cause))? {
                    Reply::Status(status) => Ok(*status),
                    _ => Err(remote(&"did not answer with its status")),
                };
            }
            Event::Disconnect(_, (), disconnect) => return Err(remote(&disconnect)),
            Event::Idle => {}
        }
    }
}
