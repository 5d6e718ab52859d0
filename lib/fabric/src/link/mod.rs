//! An ordered stream of frames whose payloads land where the receiver wants them.

mod tcp;
mod verbs;

use std::io;
use std::sync::Arc;

use mio::event::Event;
use mio::{Registry, Token};

use crate::verbs::Carrier;
use crate::{Buffer, Region};

pub const HEADER_LEN: usize = 32;

/// What precedes each payload. Its meaning, the payload's length included, is the user's.
pub type Header = [u8; HEADER_LEN];

/// One end of a connection, driven by its owner's event loop. No call blocks.
///
/// A turn is [`Link::notify`] if there was an event, [`Link::flush`], [`Link::receive`] until it has
/// nothing, and [`Link::wants_turn`]. A header never overtakes the report that the frames were sent
/// which the peer had received before it.
#[derive(Debug)]
pub struct Link(Transport);

#[derive(Debug)]
enum Transport {
    Tcp(tcp::Stream),
    Verbs(verbs::Frames),
}

/// A payload to send. The link drops it once it is sent.
///
/// Over RDMA, buffers must be registered in the link's domain, and bytes cost a registration.
#[derive(Debug)]
pub enum Source {
    /// The first bytes of a buffer that several links may be sending.
    Buffer(Arc<Buffer>, usize),
    /// Only one that the link [`Link::reaches`].
    Region(Region),
    Bytes(Vec<u8>),
}

/// A place for a payload, on the terms of [`Source`]. The link hands it back once it is full.
#[derive(Debug)]
pub enum Sink {
    /// The first bytes of a buffer.
    Buffer(Buffer, usize),
    Region(Region),
    Bytes(Vec<u8>),
}

/// Payloads come in the order of their headers. More headers may come before one's payload.
#[derive(Debug)]
pub enum Arrival {
    /// The owner must answer with [`Link::place`] before it receives again.
    Header(Header),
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
    /// Takes over a connection that no event loop is watching, and has its events reported under
    /// `token`. `depth` frames can be queued without allocating.
    pub fn new(
        carrier: Carrier,
        depth: usize,
        registry: &Registry,
        token: Token,
    ) -> io::Result<Self> {
        Ok(Self(match carrier {
            Carrier::Tcp(stream, _) => {
                Transport::Tcp(tcp::Stream::new(stream, depth, registry, token)?)
            }
            Carrier::Verbs(established) => {
                Transport::Verbs(verbs::Frames::new(established.0, depth, registry, token)?)
            }
        }))
    }

    pub fn is_verbs(&self) -> bool {
        matches!(self.0, Transport::Verbs(_))
    }

    /// Whether a payload can leave from the region, or land in it, with no copy by the owner.
    pub fn reaches(&self, region: Region) -> bool {
        match self.0 {
            Transport::Tcp(_) => !region.is_on_gpu(),
            Transport::Verbs(_) => region.remote_address().is_some(),
        }
    }

    /// Whether the first `len` bytes of the buffer would leave without the CPU reading them.
    pub fn sends_in_place(&self, buffer: &Buffer, len: usize) -> bool {
        match &self.0 {
            Transport::Tcp(link) => link.pages(buffer, len).is_some(),
            Transport::Verbs(_) => true,
        }
    }

    pub fn notify(&mut self, event: &Event) {
        either!(&mut self.0, link => link.notify(event));
    }

    /// Makes the next [`Link::receive`] look at the connection though no event has come, for an owner
    /// that spins and so saves the call that asks for events.
    pub fn expect_data(&mut self) {
        if let Transport::Tcp(link) = &mut self.0 {
            link.expect_data();
        }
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
    pub fn receive(&mut self) -> io::Result<Option<Arrival>> {
        either!(&mut self.0, link => link.receive())
    }

    /// Whether there may be more to receive, which the kernel holds for as long as it takes.
    pub fn has_backlog(&self) -> bool {
        matches!(&self.0, Transport::Tcp(link) if link.has_backlog())
    }

    /// Lets a backlog grow to `bytes` before it holds the peer up.
    pub fn make_room(&self, bytes: usize) {
        if let Transport::Tcp(link) = &self.0 {
            link.make_room(bytes);
        }
    }

    /// Says where the payload of the header just received goes, and so how long it is.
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

    /// Closes the link without sending what the kernel still holds.
    pub fn abandon(self) {
        if let Transport::Tcp(link) = self.0 {
            link.abandon();
        }
    }
}

impl Sink {
    fn len(&self) -> usize {
        match self {
            Self::Buffer(buffer, len) => buffer.len().min(*len),
            Self::Region(region) => region.len(),
            Self::Bytes(bytes) => bytes.len(),
        }
    }
}
