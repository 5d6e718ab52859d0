//! The pieces that one stream has sealed, until the peer acknowledges them.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use super::Traffic;
use super::frame::{Frame, PIECE_LEN};
use super::path::Path;
use crate::link::TcpLink;
use crate::{Buffer, Sealer, Source};

/// A stream asks for an acknowledgement after a whole piece's bytes, or this many small pieces.
const PIECES_PER_PING: usize = 4;

#[derive(Debug)]
pub struct Sending {
    sealer: Sealer,
    /// Oldest first, each with its length.
    in_flight: VecDeque<(Arc<Buffer>, usize)>,
    /// How many of the newest no ping follows, and their bytes.
    unpinged: (usize, usize),
    /// Whether the pacer counts this stream as waiting for an acknowledgement.
    is_busy: bool,
}

impl Sending {
    pub fn new(link: &TcpLink) -> Self {
        let in_flight = VecDeque::with_capacity(super::MAX_REQUESTS);
        Self { sealer: link.sealer().clone(), in_flight, unpinged: (0, 0), is_busy: false }
    }

    /// Sends the path's next piece if the socket has room. Returns whether it did.
    pub fn send_next(
        &mut self,
        path: &Path,
        number: usize,
        link: &mut TcpLink,
        max_len: usize,
    ) -> io::Result<bool> {
        if !link.is_drained() {
            return Ok(false);
        }
        let Some((channel, piece, region)) = path.update(|state| state.next_piece(number, max_len))
        else {
            return Ok(false);
        };
        let mut buffer = path.buffers.sending.take()?;
        let sealed = Arc::get_mut(&mut buffer).ok_or(io::ErrorKind::ResourceBusy)?;
        let seal = || region.read(|plain| self.sealer.seal(plain, sealed, crate::seal::copy))?;
        if channel.copy(piece, seal)? {
            Traffic::unchanged(piece.len()).count();
            link.send(
                Frame::Piece(piece).encode(channel.id),
                Source::Buffer(Arc::clone(&buffer), piece.len()),
            );
        }
        self.in_flight.push_back((buffer, piece.len()));
        self.unpinged = (self.unpinged.0 + 1, self.unpinged.1 + piece.len());
        if self.unpinged.0 >= PIECES_PER_PING || self.unpinged.1 >= PIECE_LEN {
            let is_bulk = self.in_flight.iter().map(|(_, len)| len).sum::<usize>() >= PIECE_LEN;
            if is_bulk && !std::mem::replace(&mut self.is_busy, true) {
                path.lock().pacer.stream_busy(path.clock.elapsed());
            }
            self.ask_for_acknowledgement(link);
        }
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
        let mut bytes = None;
        while let Some((buffer, len)) =
            self.in_flight.pop_front_if(|(buffer, _)| Arc::strong_count(buffer) == 1)
        {
            path.buffers.sending.give(buffer);
            *bytes.get_or_insert(0) += len;
        }
        let Some(bytes) = bytes else { return };
        let is_done = self.is_busy && self.in_flight.len() <= self.unpinged.0;
        self.is_busy &= !is_done;
        path.acknowledged(bytes, is_done);
    }

    pub fn is_empty(&self) -> bool {
        self.in_flight.is_empty()
    }
}
