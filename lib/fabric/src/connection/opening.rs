//! A new socket, until each side has the other's preamble and handshake record.

use std::io::{self, Read, Write};

use mio::net::TcpStream;

use super::handshake::{PREAMBLE, RECORD_LEN, Record, check_preamble};
use super::supervisor::Failure;
use crate::socket;

const LEN: usize = PREAMBLE.len() + RECORD_LEN;

#[derive(Debug)]
pub struct Opening {
    pub stream: TcpStream,
    is_connected: bool,
    inbox: Box<[u8; LEN]>,
    filled: usize,
}

impl Opening {
    pub fn new(stream: TcpStream) -> Self {
        Self { stream, is_connected: false, inbox: Box::new([0; LEN]), filled: 0 }
    }

    /// Returns true once, when the socket has connected.
    pub fn connects(&mut self) -> Result<bool, Failure> {
        if self.is_connected {
            return Ok(false);
        }
        self.is_connected = socket::is_connected(&self.stream).map_err(Failure::of_connect)?;
        Ok(self.is_connected)
    }

    /// A new socket has room for all of a handshake. A failure is left for `receive` to report,
    /// after what the peer has sent.
    pub fn send(&mut self, bytes: &[u8]) {
        let _ = self.stream.write_all(bytes);
    }

    /// Never reads past the record, since frames follow it.
    pub fn receive(&mut self) -> Result<Option<&Record>, Failure> {
        while self.filled < LEN {
            match self.stream.read(&mut self.inbox[self.filled..]) {
                Ok(0) => return Err(Failure::Interrupted),
                Ok(count) => self.filled += count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
                Err(_) => return Err(Failure::Interrupted),
            }
            if self.filled >= PREAMBLE.len() {
                check_preamble(&self.inbox[..]).map_err(Failure::Preamble)?;
            }
        }
        Ok(self.inbox.last_chunk())
    }
}
