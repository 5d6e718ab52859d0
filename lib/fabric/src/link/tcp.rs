//! A link over TCP: sealed frames, which go on over a new socket where the old one stopped.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use mio::event::Event;
use mio::{Registry, Token};

use super::envelope::{Envelope, Kind};
use super::socket::SealedSocket;
use super::{Arrival, HEADER_LEN, Header, Sequence};
use crate::connection::{Break, LinkHandle, Slot};
use crate::framing::Received;
use crate::seal::{Cipher, Corrupt, Seal};
use crate::{Disconnect, Sealer, Sink, Source, socket};

/// An acceptor that receives and has nothing to send acknowledges this often, since the dialer's
/// ping may wait behind much data.
const ACK_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub struct TcpLink {
    /// None while the event loop finds another.
    socket: Option<SealedSocket>,
    sequence: Sequence<(Header, Source)>,
    slot: Arc<Slot>,
    sealer: Sealer,
    /// Of the peer's payloads.
    opener: Cipher,
    is_dialer: bool,
    /// Frames that have been wholly sent at least once, and those that `flush` has reported.
    sent: u64,
    reported: u64,
    owes: Owed,
    last_write: Instant,
    /// The length and seal of the payload whose header has come.
    incoming: Option<(usize, Seal)>,
    /// The sink of a payload that is to come again. Its owner has had the header.
    interrupted: Option<Sink>,
    receive_room: Option<usize>,
    unsent_limit: Option<usize>,
    end: Option<Disconnect>,
}

/// Frames of the link's own that wait for `flush`.
#[derive(Debug, Default)]
struct Owed {
    key: bool,
    ping: bool,
    ack: bool,
}

/// Why receiving has stopped.
enum Stop {
    Socket(Break),
    Connection(Disconnect),
}

impl TcpLink {
    pub fn new(slot: Arc<Slot>, sealer: Sealer, is_dialer: bool) -> Self {
        Self {
            socket: None,
            sequence: Sequence::default(),
            slot,
            sealer,
            opener: Cipher::new(None),
            is_dialer,
            sent: 0,
            reported: 0,
            owes: Owed::default(),
            last_write: Instant::now(),
            incoming: None,
            interrupted: None,
            receive_room: None,
            unsent_limit: None,
            end: None,
        }
    }

    pub fn register(
        &mut self,
        registry: &Arc<Registry>,
        token: Token,
        depth: usize,
    ) -> io::Result<()> {
        self.sequence.reserve(depth);
        self.slot.set_owner(Some((registry, token)))
    }

    /// Takes it out of its event loop. The frames so far are no concern of the next owner's.
    pub fn detach(&mut self) {
        // With no owner there is nothing to register.
        let _ = self.slot.set_owner(None);
        self.reported = self.sequence.acknowledged() + self.sequence.unacknowledged() as u64;
    }

    pub fn handle(&self) -> LinkHandle {
        LinkHandle(Arc::clone(&self.slot))
    }

    pub fn sealer(&self) -> &Sealer {
        &self.sealer
    }

    pub fn use_sealer(&mut self, sealer: &Sealer) {
        (self.sealer, self.owes.key) = (sealer.clone(), true);
    }

    pub fn notify(&mut self, event: &Event) {
        self.take_news();
        self.socket.iter_mut().for_each(|socket| socket.frames.notify(event));
    }

    pub fn send(&mut self, header: Header, payload: Source) {
        self.sequence.push((header, payload));
    }

    pub fn send_message(&mut self, message: Vec<u8>) {
        self.send([0; HEADER_LEN], Source::Bytes(message));
        self.flush();
    }

    /// Has the peer acknowledge all that has been queued so far.
    pub fn ping(&mut self) {
        self.owes.ping = true;
    }

    pub fn flush(&mut self) -> usize {
        self.take_news();
        if let Err(cause) = self.write() {
            self.close(Disconnect::local(cause));
        }
        let newly_sent = self.sent.saturating_sub(self.reported);
        self.reported += newly_sent;
        newly_sent as usize
    }

    pub fn receive(&mut self) -> Result<Option<Arrival>, Disconnect> {
        self.take_news();
        match self.read() {
            Ok(arrival) => return Ok(arrival),
            Err(Stop::Connection(cause)) => self.close(cause),
            Err(Stop::Socket(cause)) => {
                self.socket.iter().for_each(|it| self.slot.report(it.frames.socket(), cause));
                self.drop_socket();
            }
        }
        self.end.clone().map_or(Ok(None), Err)
    }

    /// For a link that carries only control messages.
    pub fn receive_message(&mut self, limit: usize) -> Result<Option<Vec<u8>>, Disconnect> {
        loop {
            match self.receive()? {
                Some(Arrival::Header(_, len)) if len > limit => {
                    let what = format_args!("a message of {len} bytes, past the limit of {limit}");
                    self.close(Disconnect::protocol(what));
                }
                Some(Arrival::Header(_, len)) => self.place(Sink::Bytes(vec![0; len])),
                Some(Arrival::Payload(Sink::Bytes(message))) => return Ok(Some(message)),
                Some(Arrival::Payload(_)) | None => return Ok(None),
            }
        }
    }

    pub fn place(&mut self, sink: Sink) {
        match (&mut self.socket, self.incoming) {
            (Some(socket), Some((len, _))) if len == sink.len() => socket.frames.place(sink),
            (Some(_), Some(_)) => self.close(Disconnect::protocol("a payload of the wrong length")),
            _ => self.interrupted = Some(sink),
        }
    }

    pub fn unacknowledged(&self) -> usize {
        self.sequence.unacknowledged()
    }

    /// Whether a socket has taken all that was queued.
    pub fn is_drained(&self) -> bool {
        self.sequence.is_drained() && self.socket.as_ref().is_some_and(|it| it.frames.queued() == 0)
    }

    /// Whether it would also take more. If not, an event follows once it would.
    pub fn has_room(&self) -> bool {
        self.is_drained()
            && self.socket.as_ref().is_some_and(|it| socket::is_writable(it.frames.socket()))
    }

    pub fn has_backlog(&self) -> bool {
        self.socket.as_ref().is_some_and(|socket| socket.frames.has_backlog())
    }

    pub fn make_room(&mut self, bytes: usize) {
        self.receive_room = Some(bytes);
        self.socket.iter().for_each(|socket| socket::make_room(socket.frames.socket(), bytes));
    }

    /// Has the kernel take little more than `bytes` beyond what is on the wire.
    pub fn limit_unsent(&mut self, bytes: usize) {
        self.unsent_limit = Some(bytes);
        self.socket.iter().for_each(|socket| socket::limit_unsent(socket.frames.socket(), bytes));
    }

    pub fn discard_on_close(&self) {
        // The worst outcome of a failure here is an orderly close.
        let _ = self.socket.as_ref().map(|socket| socket::discard_on_close(socket.frames.socket()));
    }

    fn take_news(&mut self) {
        let Some(news) = self.slot.take_news() else { return };
        if let Some((stream, secrets)) = news.socket {
            self.drop_socket();
            self.socket = Some(SealedSocket::new(stream, secrets));
            self.receive_room.into_iter().for_each(|bytes| self.make_room(bytes));
            self.unsent_limit.into_iter().for_each(|bytes| self.limit_unsent(bytes));
            // An answer shows at once that the connection works again.
            let resumes = self.sequence.acknowledged() + self.sequence.received() > 0;
            self.owes = Owed { key: true, ping: self.is_dialer && resumes, ack: false };
            self.sequence.rewind();
            self.handle().wake();
        }
        self.owes.ping |= news.ping;
        if let Some(cause) = news.end {
            self.socket = None;
            self.end.get_or_insert(cause);
        }
    }

    fn drop_socket(&mut self) {
        let sink = self.socket.take().and_then(|socket| socket.frames.into_sink());
        (self.interrupted, self.incoming) = (self.interrupted.take().or(sink), None);
    }

    /// Ends the connection from this side. The owner's next `receive` gives the cause.
    fn close(&mut self, cause: Disconnect) {
        self.say_goodbye();
        self.socket = None;
        // Only once, or an owner that keeps the link would never sleep.
        if self.end.is_none() {
            self.end = Some(cause);
            self.handle().wake();
        }
    }

    fn say_goodbye(&mut self) {
        // Without it the peer finds out by dialing again, or from its probe.
        if let Some(socket) = self.socket.as_mut().filter(|_| self.sequence.is_drained())
            && socket.queue_own(Kind::Close, [0; HEADER_LEN], self.sequence.received()).is_ok()
        {
            socket.flush();
        }
    }

    fn write(&mut self) -> io::Result<()> {
        let Some(socket) = &mut self.socket else { return Ok(()) };
        let received = self.sequence.received();
        if std::mem::take(&mut self.owes.key) {
            socket.queue_own(Kind::Key, self.sealer.secret(), received)?;
        }
        loop {
            while socket.has_room()
                && let Some((number, (header, payload))) = self.sequence.next_to_send()
            {
                socket.queue_data(number, *header, payload, received, &mut self.sealer)?;
                self.owes.ack = false;
            }
            // They stay behind the data, so that a path which passes only small packets stays silent.
            if self.sequence.is_drained() && socket.has_room() {
                let (ping, ack) =
                    (std::mem::take(&mut self.owes.ping), std::mem::take(&mut self.owes.ack));
                if ping || ack {
                    let kind = if ping { Kind::Ping } else { Kind::Ack };
                    socket.queue_own(kind, [0; HEADER_LEN], received)?;
                }
            }
            if socket.frames.queued() == 0 {
                return Ok(());
            }
            self.sent = self.sent.max(socket.flush());
            self.slot.note_sent(self.sequence.unacknowledged() > 0);
            self.last_write = Instant::now();
            if socket.frames.queued() > 0 {
                return Ok(());
            }
        }
    }

    fn read(&mut self) -> Result<Option<Arrival>, Stop> {
        self.end.clone().map_or(Ok(()), |cause| Err(Stop::Connection(cause)))?;
        while let Some(socket) = &mut self.socket {
            match socket.frames.receive()? {
                None => break,
                Some(Received::Header(bytes)) => {
                    let envelope = socket
                        .open(bytes)?
                        .ok_or_else(|| violation("a frame of an unknown kind"))?;
                    if let Some(header) = self.take_envelope(envelope)? {
                        return Ok(Some(header));
                    }
                }
                Some(Received::Payload(sink)) => return self.take_payload(sink).map(Some),
            }
        }
        self.end.clone().map_or(Ok(None), |cause| Err(Stop::Connection(cause)))
    }

    fn take_envelope(&mut self, envelope: Envelope) -> Result<Option<Arrival>, Stop> {
        let Envelope { kind, header, received, payload_len, seal } = envelope;
        let goes_on = self.sequence.acknowledge(received);
        if goes_on.map_err(|_| violation("a wrong count of frames"))? {
            self.handle().wake();
        }
        match kind {
            Kind::Data => {
                self.incoming = Some((payload_len as usize, seal));
                let Some(sink) = self.interrupted.take() else {
                    return Ok(Some(Arrival::Header(header, payload_len as usize)));
                };
                self.place(sink);
            }
            Kind::Key => self.opener = Cipher::new(self.sealer.encrypts().then_some(header)),
            Kind::Ping => {
                self.slot.note_heard();
                self.owe_ack();
            }
            Kind::Ack => self.slot.note_heard(),
            Kind::Close => {
                self.socket = None;
                return Err(Stop::Connection(Disconnect::Closed));
            }
        }
        Ok(None)
    }

    fn take_payload(&mut self, mut sink: Sink) -> Result<Arrival, Stop> {
        if let Some((1.., seal)) = self.incoming.take() {
            let opened = sink.write(|bytes| self.opener.open(seal, bytes));
            if opened.map_err(|cause| Stop::Connection(Disconnect::local(cause)))?.is_err() {
                self.interrupted = Some(sink);
                return Err(Corrupt.into());
            }
        }
        self.sequence.note_received();
        self.slot.note_heard();
        if !self.is_dialer && self.last_write.elapsed() >= ACK_INTERVAL {
            self.owe_ack();
        }
        Ok(Arrival::Payload(sink))
    }

    /// Only `flush` writes, so that its count never lags. The event makes the owner call it.
    fn owe_ack(&mut self) {
        if !std::mem::replace(&mut self.owes.ack, true) {
            self.handle().wake();
        }
    }
}

impl Drop for TcpLink {
    fn drop(&mut self) {
        self.say_goodbye();
        self.slot.close();
    }
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        Self::Socket(if error.kind() == io::ErrorKind::UnexpectedEof {
            Break::Eof
        } else {
            Break::Reset
        })
    }
}

impl From<Corrupt> for Stop {
    fn from(Corrupt: Corrupt) -> Self {
        Self::Socket(Break::Corrupt)
    }
}

fn violation(what: &str) -> Stop {
    Stop::Connection(Disconnect::protocol(what))
}
