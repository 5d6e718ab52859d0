//! What carries a burst's messages: the plugin's net table, or plain TCP.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};

use anyhow::{Result, ensure};
use socket2::SockRef;
use sumcast_nccl_abi::loader::{RecvComm, SendComm, Span};

pub const MESSAGE_BYTES: usize = 800_000;

/// Sends and receives one message for each connection: `begin`, `poll` until done, `received`.
pub trait Carrier {
    /// Each message starts at its offset in the bytes that the carrier was made with.
    fn begin(&mut self, offsets: &[usize]);
    fn poll(&mut self) -> Result<Progress>;
    fn received(&self, connection: usize) -> Result<&[u8]>;
}

pub enum Progress {
    Idle,
    Moved,
    Done,
}

impl Progress {
    fn new(is_done: bool, has_moved: bool) -> Self {
        match (is_done, has_moved) {
            (true, _) => Self::Done,
            (false, true) => Self::Moved,
            (false, false) => Self::Idle,
        }
    }
}

pub struct NetTable(Vec<Connection>);

struct Connection {
    sender: SendComm,
    receiver: RecvComm,
    source: Span,
    sink: Span,
    /// The requests that the plugin has yet to take.
    to_send: Option<Span>,
    to_receive: Option<Span>,
}

impl NetTable {
    pub fn new(pairs: Vec<(SendComm, RecvComm)>, bytes: &[u8]) -> Result<Self> {
        let mut connections = Vec::new();
        for (mut sender, mut receiver) in pairs {
            let (source, sink) = (sender.register(bytes.len())?, receiver.register(MESSAGE_BYTES)?);
            sender.bytes_mut(source)?.copy_from_slice(bytes);
            let (to_send, to_receive) = (None, None);
            connections.push(Connection { sender, receiver, source, sink, to_send, to_receive });
        }
        Ok(Self(connections))
    }
}

impl Connection {
    /// Returns whether a request began or ended.
    fn poll(&mut self) -> Result<bool> {
        let before = self.steps_left();
        if let Some(span) = self.to_receive
            && self.receiver.receive(span)?
        {
            self.to_receive = None;
        }
        if let Some(span) = self.to_send
            && self.sender.send(span)?
        {
            self.to_send = None;
        }
        if self.sender.in_flight() > 0 {
            self.sender.poll()?;
        }
        if self.receiver.in_flight() > 0
            && let Some(size) = self.receiver.poll()?
        {
            ensure!(size == MESSAGE_BYTES, "a message arrived with {size} bytes");
        }
        Ok(self.steps_left() < before)
    }

    /// Each request has to begin and to end.
    fn steps_left(&self) -> usize {
        let waiting = [self.to_send, self.to_receive].iter().flatten().count();
        2 * waiting + self.sender.in_flight() + self.receiver.in_flight()
    }
}

impl Carrier for NetTable {
    fn begin(&mut self, offsets: &[usize]) {
        for (connection, &offset) in self.0.iter_mut().zip(offsets) {
            connection.to_send = Some(connection.source.slice(offset, MESSAGE_BYTES));
            connection.to_receive = Some(connection.sink);
        }
    }

    fn poll(&mut self) -> Result<Progress> {
        let mut has_moved = false;
        for connection in &mut self.0 {
            has_moved |= connection.poll()?;
        }
        Ok(Progress::new(self.0.iter().all(|each| each.steps_left() == 0), has_moved))
    }

    fn received(&self, connection: usize) -> Result<&[u8]> {
        let Connection { receiver, sink, .. } = &self.0[connection];
        Ok(receiver.bytes(*sink)?)
    }
}

/// One stream each way, which carries the messages one after another.
pub struct PlainTcp {
    outgoing: TcpStream,
    incoming: TcpStream,
    source: Vec<u8>,
    sink: Vec<u8>,
    offsets: Vec<usize>,
    sent: usize,
    received: usize,
}

impl PlainTcp {
    pub fn connect(
        listener: &TcpListener,
        peer: SocketAddr,
        messages: usize,
        source: Vec<u8>,
    ) -> Result<Self> {
        let (outgoing, incoming) = (TcpStream::connect(peer)?, listener.accept()?.0);
        outgoing.set_nodelay(true)?;
        outgoing.set_nonblocking(true)?;
        incoming.set_nonblocking(true)?;
        let sink = vec![0; messages * MESSAGE_BYTES];
        Ok(Self { outgoing, incoming, source, sink, offsets: Vec::new(), sent: 0, received: 0 })
    }

    pub fn congestion_control(&self) -> Result<String> {
        let name = SockRef::from(&self.outgoing).tcp_congestion()?;
        Ok(String::from_utf8_lossy(&name).trim_end_matches('\0').to_owned())
    }
}

impl Carrier for PlainTcp {
    fn begin(&mut self, offsets: &[usize]) {
        offsets.clone_into(&mut self.offsets);
        (self.sent, self.received) = (0, 0);
    }

    fn poll(&mut self) -> Result<Progress> {
        let before = (self.sent, self.received);
        if let Some(&offset) = self.offsets.get(self.sent / MESSAGE_BYTES) {
            let message = &self.source[offset..][..MESSAGE_BYTES];
            self.sent += moved(self.outgoing.write(&message[self.sent % MESSAGE_BYTES..]))?;
        }
        if self.received < self.sink.len() {
            self.received += moved(self.incoming.read(&mut self.sink[self.received..]))?;
        }
        let after = (self.sent, self.received);
        Ok(Progress::new(after == (self.sink.len(), self.sink.len()), after != before))
    }

    fn received(&self, connection: usize) -> Result<&[u8]> {
        Ok(&self.sink[connection * MESSAGE_BYTES..][..MESSAGE_BYTES])
    }
}

/// The bytes that a call on a non-blocking stream moved.
fn moved(outcome: io::Result<usize>) -> io::Result<usize> {
    match outcome {
        Ok(0) => Err(ErrorKind::UnexpectedEof.into()),
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(0),
        other => other,
    }
}
