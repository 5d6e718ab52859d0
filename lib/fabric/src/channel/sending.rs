//! The pieces that one stream has sealed, until the peer acknowledges them.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use super::cache::Ticket;
use super::coder::{Coder, Payload};
use super::frame::{Encoding, Frame, PIECE_LEN};
use super::pacer::Load;
use super::path::Path;
use super::stream::SMALL;
use crate::link::TcpLink;
use crate::{Buffer, Sealer, Source};

/// A stream asks for an acknowledgement after a whole piece's bytes, or this many small pieces.
const PIECES_PER_PING: usize = 4;

#[derive(Debug)]
pub struct Sending {
    /// Its number on the path.
    stream: usize,
    sealer: Sealer,
    /// Oldest first, and their plain bytes.
    in_flight: VecDeque<Sent>,
    bytes_in_flight: usize,
    /// How many of the newest no ping follows, and their plain bytes.
    unpinged: (usize, usize),
    /// Whether the pacer counts this stream as waiting for an acknowledgement.
    is_busy: bool,
}

#[derive(Debug)]
struct Sent {
    buffer: Arc<Buffer>,
    load: Load,
    ticket: Option<Ticket>,
}

/// What became of a piece.
struct Sealed {
    len: usize,
    encoding: Encoding,
    ticket: Option<Ticket>,
}

impl Sending {
    pub fn new(stream: usize, link: &TcpLink) -> Self {
        Self {
            stream,
            sealer: link.sealer().clone(),
            in_flight: VecDeque::with_capacity(super::MAX_REQUESTS),
            bytes_in_flight: 0,
            unpinged: (0, 0),
            is_busy: false,
        }
    }

    /// Sends the path's next piece if the socket has room. Returns whether it did. A thread with no
    /// coder takes only small messages, which always go as they are.
    pub fn send_next(
        &mut self,
        path: &Path,
        link: &mut TcpLink,
        coder: Option<&mut Coder>,
    ) -> io::Result<bool> {
        let next = if coder.is_some() {
            let has_room = link.has_room();
            path.update(|state| state.next_piece(self.stream, has_room))
        } else {
            link.is_drained().then(|| path.lock().take_piece(self.stream, SMALL)).flatten()
        };
        let Some((channel, piece, region)) = next else {
            return Ok(false);
        };
        let coder = coder.filter(|_| piece.message_len > SMALL);
        let mut buffer = path.resources.sending.take()?;
        let out = Arc::get_mut(&mut buffer).ok_or(io::ErrorKind::ResourceBusy)?;
        let seal = || region.read(|plain| self.seal(path, plain, coder, out))?;
        // A cancelled channel's piece is not sent, and is collected in its turn.
        let (len, ticket) = match channel.copy(piece, seal)? {
            Some(Sealed { len, encoding, ticket }) => {
                let header = Frame::Piece(piece, encoding).encode(channel.id);
                link.send(header, Source::Buffer(Arc::clone(&buffer), len));
                (len, ticket)
            }
            None => (piece.len(), None),
        };
        let load = Load::new(piece.len(), len);
        if len != piece.len() {
            path.update(|state| state.pacer.encoded(load));
        }
        self.keep(Sent { buffer, load, ticket }, path, link);
        link.flush();
        Ok(true)
    }

    pub fn ask_for_acknowledgement(&mut self, link: &mut TcpLink) {
        if std::mem::take(&mut self.unpinged).0 > 0 {
            link.ping();
        }
    }

    /// Frees the buffers that the link has let go of.
    pub fn collect(&mut self, path: &Path) {
        let mut total = None::<Load>;
        while let Some(Sent { buffer, load, ticket }) =
            self.in_flight.pop_front_if(|sent| Arc::strong_count(&sent.buffer) == 1)
        {
            path.resources.sending.give(buffer);
            ticket.and_then(|ticket| path.update_directory(|it| it.acknowledged(ticket)));
            *total.get_or_insert_default() += load;
        }
        let Some(total) = total else { return };
        self.bytes_in_flight -= total.plain;
        let is_done = self.is_busy && self.in_flight.len() <= self.unpinged.0;
        self.is_busy &= !is_done;
        path.acknowledged(total, is_done);
    }

    /// The link is gone, so its pieces may never have reached the peer's cache.
    pub fn abandon(mut self, path: &Path) {
        self.in_flight.iter_mut().for_each(|sent| sent.ticket = None);
        self.collect(path);
    }

    pub fn is_empty(&self) -> bool {
        self.in_flight.is_empty()
    }

    fn seal(
        &mut self,
        path: &Path,
        plain: &[u8],
        coder: Option<&mut Coder>,
        out: &mut Buffer,
    ) -> io::Result<Sealed> {
        let (Payload { bytes, encoding, traffic }, ticket) = match coder {
            Some(coder) => self.encode(path, plain, coder),
            None => (Payload::plain(plain), None),
        };
        self.sealer.seal(bytes, out, crate::seal::copy)?;
        traffic.count();
        Ok(Sealed { len: bytes.len(), encoding, ticket })
    }

    fn encode<'a>(
        &self,
        path: &Path,
        plain: &'a [u8],
        coder: &'a mut Coder,
    ) -> (Payload<'a>, Option<Ticket>) {
        let rate = path.lock().pacer.thread_rate(path.resources.max_threads);
        let Some(index) = &path.index else { return (coder.encode(plain, rate), None) };
        let intent = index.probe(&path.resources.history, plain, rate);
        // The probe may call for another size.
        path.update_directory(|_| ());
        let Some(intent) = intent else { return (coder.encode(plain, rate), None) };
        let mut ticket = None;
        let payload = coder.encode_blocks(plain, rate, |copy| {
            let table;
            (table, ticket) = index.plan(intent, copy, self.stream).unzip();
            table
        });
        (payload, ticket)
    }

    fn keep(&mut self, sent: Sent, path: &Path, link: &mut TcpLink) {
        self.bytes_in_flight += sent.load.plain;
        self.unpinged = (self.unpinged.0 + 1, self.unpinged.1 + sent.load.plain);
        // Slots of the cache wait for a ticket.
        if self.unpinged.0 >= PIECES_PER_PING
            || self.unpinged.1 >= PIECE_LEN
            || sent.ticket.is_some()
        {
            if self.bytes_in_flight >= PIECE_LEN && !std::mem::replace(&mut self.is_busy, true) {
                path.lock().pacer.stream_busy(path.clock.elapsed());
            }
            self.ask_for_acknowledgement(link);
        }
        self.in_flight.push_back(sent);
    }
}
