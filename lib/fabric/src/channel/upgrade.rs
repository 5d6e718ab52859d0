//! The last step in making a channel: RDMA if both ends can, and else the path's streams.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::attachment::Attachment;
use super::frame::Frame;
use super::path::Path;
use super::state::{ChannelState, Failure};
use super::verbs::Writes;
use super::{Channel, Direction, Error, Transport};
use crate::Disconnect;
use crate::message::Text;
use crate::sync::{Thread, lock};
use crate::verbs::{Connection, Domain, Side, Signaling, Terms, negotiate};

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

type Outcome = Result<Result<Box<Connection>, Text>, Disconnect>;

pub(super) struct Opening {
    /// First, so that it ends before the channel closes.
    upgrade: Option<Upgrade>,
    attachment: Attachment,
    rdma: Option<Rdma>,
}

/// Dropping it breaks it off, and joins its thread.
struct Upgrade {
    state: Arc<ChannelState>,
    outcome: Arc<Mutex<Option<Outcome>>>,
    thread: Thread,
}

struct Signals(Arc<Path>, Arc<ChannelState>);

impl Opening {
    /// The channel must be open.
    pub fn start(attachment: Attachment, rdma: Option<Rdma>) -> io::Result<Self> {
        let usable = rdma.as_ref().filter(|_| attachment.state.peer_has_rdma.get() == Some(&true));
        let upgrade = usable.map(|rdma| Upgrade::start(&attachment, rdma)).transpose()?;
        Ok(Self { upgrade, attachment, rdma })
    }

    pub fn is_ready(&self) -> bool {
        self.upgrade.as_ref().is_none_or(|upgrade| upgrade.thread.is_finished())
    }

    pub fn finish(self) -> Result<Channel, Error> {
        let (Self { upgrade, attachment, rdma }, no_port) = (self, "the peer has no RDMA port");
        let (peer, direction) = (attachment.path.peer, attachment.path.direction);
        let outcome = upgrade.map_or_else(
            || Ok(Err(Text::of(no_port))),
            |upgrade| {
                lock(&upgrade.outcome)
                    .take()
                    .unwrap_or(Err(Disconnect::local("the upgrade panicked")))
            },
        );
        let (transport, reason) =
            match (outcome.map_err(|cause| Error::Connect { peer, cause })?, rdma) {
                (Ok(connection), _) => {
                    (Transport::Verbs(Box::new(Writes::new(peer, direction, connection))), None)
                }
                (Err(cause), Some(rdma)) if rdma.required => {
                    return Err(Error::NoRdma { peer, cause });
                }
                (Err(cause), Some(rdma)) => (Transport::tcp(Some(rdma.domain)), Some(cause)),
                (Err(_), None) => (Transport::tcp(None), None),
            };
        Ok(Channel::new(attachment, transport, reason))
    }
}

impl Upgrade {
    fn start(attachment: &Attachment, rdma: &Rdma) -> io::Result<Self> {
        let (domain, options) = (rdma.domain.clone(), rdma.domain.port().options);
        let side = match attachment.path.direction {
            Direction::Send => Side::Dialing(options.class(rdma.traffic_class)),
            Direction::Receive => Side::Accepting,
        };
        let terms = Terms { side, timeout: options.stall_timeout(), sleeps: false };
        let (state, outcome) = (Arc::clone(&attachment.state), Arc::<Mutex<_>>::default());
        let (mut peer, own) =
            (Signals(Arc::clone(&attachment.path), Arc::clone(&state)), Arc::clone(&outcome));
        let thread = Thread::spawn("sumcast-upgrade", move || {
            let agreed = negotiate(&mut peer, terms, || Ok(domain));
            *lock(&own) = Some(agreed);
        })?;
        Ok(Self { state, outcome, thread })
    }
}

impl Drop for Upgrade {
    fn drop(&mut self) {
        if !self.thread.is_finished() {
            self.state.fail(Failure::Lost(Disconnect::Closed));
        }
    }
}

impl Signaling for Signals {
    fn send(&mut self, message: Vec<u8>) {
        self.0.send(self.1.id, Frame::Signal, message);
    }

    fn receive(&mut self) -> Result<Vec<u8>, Disconnect> {
        self.1.wait_for_signal()
    }

    fn pause(&mut self) -> Result<(), Disconnect> {
        std::thread::sleep(Duration::from_millis(1));
        self.1.disconnect().map_or(Ok(()), Err)
    }
}
