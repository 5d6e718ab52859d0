//! One control connection: the preamble, then frames of a 32-bit length and a message.
//! An empty frame is a heartbeat.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::time::Duration;

use mio::net::TcpStream;
use serde::Serialize;
use sumcast_fabric::socket;

use crate::wire::handshake::{Handshake, Outcome, PREAMBLE_LEN, Step, check_preamble, preamble};
use crate::wire::{decode, encode};

const LENGTH_LEN: usize = 4;
/// All that a peer can make us hold before it has proved the token.
const HANDSHAKE_FRAME_LIMIT: usize = 256;
/// A peer that lets this much pile up is not reading.
const BACKLOG_LIMIT: usize = 1 << 20;

/// Why a connection has ended. The text reads after the peer's name.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Disconnect {
    #[error("{0}")]
    Closed(String),
    #[error("{0}")]
    Silent(String),
    /// The peer could not prove the token.
    #[error("{0}")]
    Denied(String),
    /// This process could not even start the call, which is no fault of the peer's.
    #[error("{0}")]
    Exhausted(String),
}

pub enum Received {
    Nothing,
    /// The peer is alive, and there may be more to read.
    Progress,
    Message(Vec<u8>),
}

#[derive(Debug)]
pub struct Connection {
    pub stream: TcpStream,
    /// The dialler's peer timeout, once the handshake is through.
    pub peer_timeout: Option<Duration>,
    connected: bool,
    handshake: Handshake,
    frame_limit: usize,
    reading: Part,
    inbox: Vec<u8>,
    outbox: VecDeque<u8>,
    /// Messages that wait for the end of the handshake.
    held_back: Vec<u8>,
}

#[derive(Clone, Copy, Debug)]
enum Part {
    Preamble,
    Length,
    Body(usize),
}

impl Connection {
    /// `opening` is the acceptor's challenge; the dialler has none.
    pub fn new(
        stream: TcpStream,
        handshake: Handshake,
        opening: Option<Step>,
        frame_limit: usize,
    ) -> Self {
        let mut outbox = VecDeque::from(preamble());
        outbox.extend(opening.iter().flat_map(|step| frame(&encode(step))));
        Self {
            stream,
            peer_timeout: None,
            connected: opening.is_some(),
            handshake,
            frame_limit,
            reading: Part::Preamble,
            inbox: Vec::new(),
            outbox,
            held_back: Vec::new(),
        }
    }

    pub fn send(&mut self, message: &impl Serialize) {
        self.send_frame(&encode(message));
    }

    pub fn send_heartbeat(&mut self) {
        if self.peer_timeout.is_some() && self.outbox.is_empty() {
            self.send_frame(&[]);
        }
    }

    /// Makes the peer see the close even if a forked child still holds the descriptor.
    pub fn shut_down(&self) {
        // It fails only if the connection is down already.
        let _ = self.stream.shutdown(Shutdown::Both);
    }

    /// Moves the connection on by at most one frame. Never reads past it, so that the stream can be
    /// put to another use after any message.
    pub fn receive(&mut self) -> Result<Received, Disconnect> {
        self.connected = self.connected || socket::is_connected(&self.stream).map_err(closed)?;
        self.flush();
        while self.connected && self.fill().map_err(closed)? {
            let bytes = std::mem::take(&mut self.inbox);
            match std::mem::replace(&mut self.reading, Part::Length) {
                Part::Preamble => check_preamble(&bytes).map_err(Disconnect::Closed)?,
                Part::Length => {
                    let len =
                        bytes.first_chunk().map_or(0, |&len| u32::from_le_bytes(len)) as usize;
                    let limit =
                        self.peer_timeout.map_or(HANDSHAKE_FRAME_LIMIT, |_| self.frame_limit);
                    if len > limit {
                        let cause =
                            format!("sent a message of {len} bytes, past the limit of {limit}");
                        return Err(Disconnect::Closed(cause));
                    }
                    self.reading = Part::Body(len);
                }
                Part::Body(_) if self.peer_timeout.is_none() => return self.shake_hands(&bytes),
                Part::Body(0) => return Ok(Received::Progress),
                Part::Body(_) => return Ok(Received::Message(bytes)),
            }
        }
        Ok(Received::Nothing)
    }

    fn shake_hands(&mut self, step: &[u8]) -> Result<Received, Disconnect> {
        let (reply, outcome) = self.handshake.advance(decode(step).map_err(Disconnect::Closed)?);
        self.outbox.extend(reply.iter().flat_map(|step| frame(&encode(step))));
        if let Outcome::Open { peer_timeout } = outcome {
            self.peer_timeout = Some(peer_timeout);
            self.outbox.extend(std::mem::take(&mut self.held_back));
        }
        self.flush();
        match outcome {
            Outcome::Pending | Outcome::Open { .. } => Ok(Received::Progress),
            Outcome::Denied(cause) => Err(Disconnect::Denied(cause)),
            Outcome::Failed(cause) => Err(Disconnect::Closed(cause)),
        }
    }

    fn send_frame(&mut self, body: &[u8]) {
        if self.outbox.len() > BACKLOG_LIMIT {
            self.shut_down();
        } else if self.peer_timeout.is_none() {
            self.held_back.extend(frame(body));
        } else {
            self.outbox.extend(frame(body));
            self.flush();
        }
    }

    /// A failed write is left for the reading side to report, behind whatever the peer said last.
    fn flush(&mut self) {
        while self.connected && !self.outbox.is_empty() {
            match self.stream.write(self.outbox.as_slices().0) {
                Ok(count @ 1..) => drop(self.outbox.drain(..count)),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                _ => break,
            }
        }
    }

    /// Returns whether the part being read is whole. The inbox grows only as bytes really arrive.
    fn fill(&mut self) -> io::Result<bool> {
        let wanted = match self.reading {
            Part::Preamble => PREAMBLE_LEN,
            Part::Length => LENGTH_LEN,
            Part::Body(len) => len,
        };
        let missing = (wanted - self.inbox.len()) as u64;
        match (&self.stream).take(missing).read_to_end(&mut self.inbox) {
            Ok(_) if self.inbox.len() == wanted => Ok(true),
            Ok(_) => Err(io::Error::new(io::ErrorKind::UnexpectedEof, "connection closed")),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(false),
            Err(error) => Err(error),
        }
    }
}

pub fn frame(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32).to_le_bytes(), body].concat()
}

fn closed(cause: io::Error) -> Disconnect {
    Disconnect::Closed(cause.to_string())
}
