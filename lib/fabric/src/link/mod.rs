//! An ordered stream of frames whose payloads land where the receiver wants them.

mod envelope;
mod sequence;
mod socket;
mod tcp;
mod upgrade;
mod verbs;

use std::io;
use std::sync::Arc;

pub use envelope::ENVELOPE_LEN;
use mio::event::Event;
use mio::{Registry, Token};
pub use sequence::{BadCount, Sequence};
pub(crate) use tcp::TcpLink;
pub use upgrade::{Upgrade, Upgraded};

use crate::connection::LinkHandle;
use crate::{Disconnect, Region, Sealer, Sink, Source};

pub const HEADER_LEN: usize = 32;

/// What precedes each payload. Its meaning is the owner's.
pub type Header = [u8; HEADER_LEN];

/// One end of a connection, driven by its owner's thread. No call blocks.
///
/// [`Link::register`] it first. Then a turn is [`Link::notify`] if there was an event, [`Link::flush`],
/// [`Link::receive`] until it has nothing, and [`Link::wants_turn`]. Heartbeats are answered in these
/// turns, so a thread that stops taking them counts as dead.
///
/// Before it gives out a header, a link has dropped the payloads that the peer had received by then.
#[derive(Debug)]
pub struct Link(Transport);

#[derive(Debug)]
enum Transport {
    Tcp(Box<TcpLink>),
    Verbs(Box<verbs::VerbsLink>),
}

/// Payloads come in the order of their headers. More headers may come before one's payload.
#[derive(Debug)]
pub enum Arrival {
    /// With its payload's length. The owner must answer with [`Link::place`] before it receives again.
    Header(Header, usize),
    Payload(Sink),
}

macro_rules! either {
    ($link:expr, $transport:ident => $call:expr) => {
        match $link {
            Transport::Tcp($transport) => $call,
            Transport::Verbs($transport) => $call,
        }
    };
}

impl Link {
    /// Has its events reported under `token`, the first at once. `depth` frames can then be in flight
    /// without allocating.
    pub fn register(
        &mut self,
        registry: &Arc<Registry>,
        token: Token,
        depth: usize,
    ) -> io::Result<()> {
        either!(&mut self.0, link => link.register(registry, token, depth))
    }

    /// From now on it takes buffers that `sealer` has sealed. An RDMA link takes no sealed buffer.
    pub fn use_sealer(&mut self, sealer: &Sealer) {
        if let Transport::Tcp(link) = &mut self.0 {
            link.use_sealer(sealer);
        }
    }

    pub fn notify(&mut self, event: &Event) {
        either!(&mut self.0, link => link.notify(event));
    }

    /// Queues a frame for [`Link::flush`].
    pub fn send(&mut self, header: Header, payload: Source) {
        either!(&mut self.0, link => link.send(header, payload));
    }

    /// Sends what the connection takes, and returns how many frames have been sent in full since.
    ///
    /// A failure is reported by [`Link::receive`], after all that the peer sent before it.
    pub fn flush(&mut self) -> usize {
        either!(&mut self.0, link => link.flush())
    }

    /// Returns the next header or whole payload, or `None` until the next turn.
    pub fn receive(&mut self) -> Result<Option<Arrival>, Disconnect> {
        either!(&mut self.0, link => link.receive())
    }

    /// Says where the payload of the header just received goes. The sink must have its length.
    pub fn place(&mut self, sink: Sink) {
        either!(&mut self.0, link => link.place(sink));
    }

    /// Whether the link is to have another turn at once. If not, an event will call for the next.
    pub fn wants_turn(&mut self) -> bool {
        match &mut self.0 {
            Transport::Tcp(_) => false,
            Transport::Verbs(link) => link.wants_turn(),
        }
    }

    pub fn is_verbs(&self) -> bool {
        matches!(self.0, Transport::Verbs(_))
    }

    /// The most headers that it gives out before their payloads.
    pub fn lookahead(&self) -> usize {
        if self.is_verbs() { crate::verbs::WINDOW } else { 1 }
    }

    /// Whether a payload can leave from the region, or land in it, with no copy by the owner.
    pub fn reaches(&self, region: Region) -> bool {
        match self.0 {
            Transport::Tcp(_) => !region.is_on_gpu(),
            Transport::Verbs(_) => region.remote_address().is_some(),
        }
    }

    /// Whether there may be more to receive, which the kernel holds for as long as it takes.
    pub fn has_backlog(&self) -> bool {
        matches!(&self.0, Transport::Tcp(link) if link.has_backlog())
    }

    /// Lets a backlog grow to `bytes` before it holds the peer up.
    pub fn make_room(&mut self, bytes: usize) {
        if let Transport::Tcp(link) = &mut self.0 {
            link.make_room(bytes);
        }
    }

    /// That of its TCP connection, which an RDMA link keeps for heartbeats.
    pub fn handle(&self) -> LinkHandle {
        match &self.0 {
            Transport::Tcp(link) => link.handle(),
            Transport::Verbs(link) => link.control.handle(),
        }
    }

    /// Closes the link without sending what the kernel still holds.
    pub fn abandon(self) {
        if let Transport::Tcp(link) = &self.0 {
            link.discard_on_close();
        }
    }

    pub(crate) fn detached(mut link: TcpLink) -> Self {
        link.detach();
        Self(Transport::Tcp(Box::new(link)))
    }

    pub(crate) fn into_tcp(self) -> Option<TcpLink> {
        match self.0 {
            Transport::Tcp(link) => Some(*link),
            Transport::Verbs(_) => None,
        }
    }
}
