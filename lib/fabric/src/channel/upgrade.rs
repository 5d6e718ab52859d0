//! The last step in making a channel: RDMA if both ends can, and else the streams as they are.

use std::net::SocketAddr;
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::sync::{Arc, Mutex};
use std::{fmt, io};

use mio::net::TcpStream;

use super::tcp::Streams;
use super::verbs::Writes;
use super::{Channel, Direction, Error, Helpers, Transport};
use crate::sync::lock;
use crate::verbs::{Carrier, Domain, Side, Terms, Upgrade};

/// What an end with an RDMA port brings.
#[derive(Clone, Debug)]
pub struct Rdma {
    /// In which the channel's memory is registered.
    pub domain: Domain,
    /// Whether TCP is an error.
    pub required: bool,
    /// The communicator's own. The sender's counts.
    pub traffic_class: Option<u8>,
}

pub(super) struct Upgrading {
    peer: SocketAddr,
    direction: Direction,
    rdma: Rdma,
    outcome: Mutex<Receiver<io::Result<Carrier>>>,
    _upgrade: Upgrade,
}

impl Upgrading {
    pub fn start(
        peer: SocketAddr,
        direction: Direction,
        stream: TcpStream,
        rdma: Rdma,
    ) -> io::Result<Self> {
        let (domain, options) = (rdma.domain.clone(), rdma.domain.port().options);
        let side = match direction {
            Direction::Send => Side::Dialling(options.class(rdma.traffic_class)),
            Direction::Receive => Side::Accepting,
        };
        let terms = Terms { side, patience: options.patience(), sleeps: false };
        let (sender, outcome) = mpsc::sync_channel(1);
        let upgrade =
            Upgrade::start(stream, terms, || Ok(domain), move |end| drop(sender.send(end)))?;
        Ok(Self { peer, direction, rdma, outcome: Mutex::new(outcome), _upgrade: upgrade })
    }

    /// `None` until the upgrade has ended.
    pub fn poll(&self, helpers: &Helpers) -> Option<Result<Channel, Error>> {
        let Self { peer, direction, .. } = *self;
        let outcome = match lock(&self.outcome).try_recv() {
            Err(TryRecvError::Empty) => return None,
            outcome => outcome.unwrap_or_else(|cause| Err(io::Error::other(cause))),
        };
        Some(match outcome {
            Ok(Carrier::Verbs(established)) => {
                let writes = Writes::new(peer, direction, established.0);
                Ok(Channel::new(peer, direction, Transport::Verbs(Box::new(writes)), None))
            }
            Ok(Carrier::Tcp(stream, cause)) => {
                let rdma = Some((&self.rdma, cause.unwrap_or_default()));
                over_tcp(peer, direction, (stream, Vec::new()), helpers, rdma)
            }
            Err(cause) => Err(Error::Connect { peer, cause: Arc::new(cause) }),
        })
    }
}

/// `rdma` is what this end would have used, with the reason why it does not.
pub(super) fn over_tcp(
    peer: SocketAddr,
    direction: Direction,
    streams: (TcpStream, Vec<TcpStream>),
    helpers: &Helpers,
    rdma: Option<(&Rdma, impl fmt::Display)>,
) -> Result<Channel, Error> {
    let (domain, fallback_reason) = match rdma {
        Some((rdma, cause)) if rdma.required => {
            return Err(Error::NoRdma { peer, cause: cause.to_string() });
        }
        rdma => rdma.map(|(rdma, cause)| (rdma.domain.clone(), cause.to_string())).unzip(),
    };
    let streams = Streams::new(peer, direction, streams, helpers, domain)?;
    Ok(Channel::new(peer, direction, Transport::Tcp(Box::new(streams)), fallback_reason))
}
