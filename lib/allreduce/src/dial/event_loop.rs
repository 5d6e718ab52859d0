//! The event loop over a thread's control connections, with their deadlines and heartbeats.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Waker};
use serde::Serialize;
use sumcast_fabric::socket;

use super::connection::{Connection, Disconnect, Received};
use crate::Token;
use crate::wire::handle::Handle;
use crate::wire::handshake::Handshake;
use sumcast_fabric::random;
use sumcast_fabric::sync;

/// A connection's number. Numbers are never reused.
pub type ConnectionId = usize;

const WAKER: mio::Token = mio::Token(0);
const LISTENER: mio::Token = mio::Token(1);
/// Heartbeats per peer timeout.
const HEARTBEATS: u32 = 8;
/// How long a caller has to prove the token and say what it wants.
const CALLER_PATIENCE: Duration = Duration::from_secs(10);
/// Callers that have not said so yet. Past this many, the oldest makes room.
const MAX_CALLERS: usize = 16_384;
/// The longest message taken from a peer that we chose to dial.
const DIALLED_FRAME_LIMIT: usize = 64 << 20;
/// Frames handled between two looks at the poller, so that a chatty peer starves nobody.
const TURNS: usize = 256;

/// Where and on what terms to take calls.
#[derive(Debug)]
pub struct Listener {
    pub listener: TcpListener,
    pub token: Option<Token>,
    pub frame_limit: usize,
}

/// Whom to dial, and on what terms.
#[derive(Clone, Debug)]
pub struct Call {
    pub address: SocketAddr,
    pub token: Option<Token>,
    /// Until [`EventLoop::keep_alive`], the connection ends this long after it was dialled.
    pub patience: Duration,
    pub peer_timeout: Duration,
}

impl Call {
    pub fn to_rank(handle: &Handle, peer_timeout: Duration) -> Self {
        Self {
            address: handle.address,
            token: Some(handle.token()),
            patience: peer_timeout,
            peer_timeout,
        }
    }
}

#[derive(Debug)]
pub enum Event<R> {
    Message(ConnectionId, R, Vec<u8>),
    /// The line is gone.
    Disconnect(ConnectionId, R, Disconnect),
    /// The waker fired, or the deadline passed.
    Idle,
}

/// `R` says what a connection is for. A caller starts with the default.
#[derive(Debug)]
pub struct EventLoop<R> {
    poll: Poll,
    events: Events,
    listener: Option<Listener>,
    /// Whether callers are queued that a lack of descriptors kept out.
    accept_failed: bool,
    lines: BTreeMap<ConnectionId, Entry<R>>,
    next_id: ConnectionId,
    ready: VecDeque<ConnectionId>,
    turns: usize,
    hangups: VecDeque<(ConnectionId, R, Disconnect)>,
    woken: bool,
    next_sweep: Option<Instant>,
}

#[derive(Debug)]
struct Entry<R> {
    connection: Connection,
    role: R,
    peer: SocketAddr,
    accepted: bool,
    patience: Duration,
    /// When the connection began, and once it is kept alive, when the peer was last heard.
    since: Instant,
    /// When the next heartbeat is due, if the connection is kept alive.
    heartbeat: Option<Instant>,
}

impl<R: Copy + Default> EventLoop<R> {
    pub fn new(mut listener: Option<Listener>) -> io::Result<(Self, Waker)> {
        let poll = Poll::new()?;
        let waker = Waker::new(poll.registry(), WAKER)?;
        if let Some(listener) = &mut listener {
            poll.registry().register(&mut listener.listener, LISTENER, Interest::READABLE)?;
        }
        let event_loop = Self {
            poll,
            events: Events::with_capacity(TURNS),
            listener,
            accept_failed: false,
            lines: BTreeMap::new(),
            next_id: 2,
            ready: VecDeque::new(),
            turns: 0,
            hangups: VecDeque::new(),
            woken: false,
            next_sweep: None,
        };
        Ok((event_loop, waker))
    }

    /// Dials and sends `request` once the handshake is through. A failure comes as an event.
    pub fn dial(&mut self, call: Call, role: R, request: &impl Serialize) -> ConnectionId {
        let line = self.new_id();
        let dialled = random().and_then(|nonce| {
            let handshake = Handshake::dialler(call.token, nonce, call.peer_timeout);
            let stream = socket::dial(call.address)?;
            let mut connection = Connection::new(stream, handshake, None, DIALLED_FRAME_LIMIT);
            connection.send(request);
            self.add(line, Entry::new(connection, role, call.address, false, call.patience))
        });
        if let Err(cause) = dialled {
            let disconnect = if socket::is_exhaustion(&cause) {
                Disconnect::Exhausted
            } else {
                Disconnect::Closed
            };
            self.hangups.push_back((line, role, disconnect(cause.to_string())));
        }
        line
    }

    pub fn send(&mut self, line: ConnectionId, message: &impl Serialize) {
        if let Some(entry) = self.lines.get_mut(&line) {
            entry.connection.send(message);
        }
    }

    pub fn set_role(&mut self, line: ConnectionId, role: R) {
        self.lines.entry(line).and_modify(|entry| entry.role = role);
    }

    /// From now on the line carries heartbeats, and ends only after a peer timeout of silence.
    pub fn keep_alive(&mut self, line: ConnectionId) {
        let now = Instant::now();
        if let Some(entry) = self.lines.get_mut(&line).filter(|entry| entry.heartbeat.is_none()) {
            (entry.since, entry.heartbeat) = (now, Some(now));
            self.sweep_by(now);
        }
    }

    pub fn peer(&self, line: ConnectionId) -> Option<SocketAddr> {
        self.lines.get(&line).map(|entry| entry.peer)
    }

    pub fn close(&mut self, line: ConnectionId) {
        self.hangups.retain(|&(gone, ..)| gone != line);
        if let Some(entry) = self.lines.remove(&line) {
            entry.connection.shut_down();
        }
    }

    /// Hands over the line's stream, for data. It fails once the peer has taken nothing for the
    /// time that comes with it.
    pub fn detach(&mut self, line: ConnectionId) -> io::Result<(TcpStream, Duration)> {
        let entry = self.lines.remove(&line).ok_or(io::ErrorKind::NotConnected)?;
        let Connection { mut stream, peer_timeout, .. } = entry.connection;
        self.poll.registry().deregister(&mut stream)?;
        let patience = peer_timeout.unwrap_or(entry.patience);
        socket::fail_when_stalled(&stream, patience)?;
        Ok((stream, patience))
    }

    pub fn next(&mut self, deadline: Option<Instant>) -> io::Result<Event<R>> {
        loop {
            if let Some((line, role, disconnect)) = self.hangups.pop_front() {
                return Ok(Event::Disconnect(line, role, disconnect));
            }
            if self.turns < TURNS
                && let Some(line) = self.ready.pop_front()
            {
                self.turns += 1;
                match self.serve(line) {
                    Some((role, message)) => return Ok(Event::Message(line, role, message)),
                    None => continue,
                }
            }
            let now = Instant::now();
            if let Some(due) = self.next_sweep.take_if(|due| *due <= now) {
                self.sweep(now, now - due);
            } else if std::mem::take(&mut self.woken) || deadline.is_some_and(|due| due <= now) {
                return Ok(Event::Idle);
            } else {
                let due = deadline.into_iter().chain(self.next_sweep).min();
                self.wait(if self.ready.is_empty() {
                    due.map(|due| due - now)
                } else {
                    Some(Duration::ZERO)
                })?;
            }
        }
    }

    fn wait(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        sync::poll(&mut self.poll, &mut self.events, timeout)?;
        self.turns = 0;
        let mut knocked = false;
        for event in &self.events {
            match event.token() {
                WAKER => self.woken = true,
                LISTENER => knocked = true,
                mio::Token(line) => self.ready.push_back(line),
            }
        }
        if knocked {
            self.accept_all();
        }
        Ok(())
    }

    fn serve(&mut self, line: ConnectionId) -> Option<(R, Vec<u8>)> {
        let entry = self.lines.get_mut(&line)?;
        let opening = entry.connection.peer_timeout.is_none();
        let message = match entry.connection.receive() {
            Ok(Received::Nothing) => return None,
            Ok(Received::Progress) => None,
            Ok(Received::Message(message)) => Some((entry.role, message)),
            Err(disconnect) => {
                self.end(line, disconnect);
                return None;
            }
        };
        if let Some(heartbeat) = &mut entry.heartbeat {
            let now = Instant::now();
            entry.since = now;
            // The handshake replaces our patience by the peer timeout, which may be far shorter.
            if opening {
                *heartbeat = now;
                self.sweep_by(now);
            }
        }
        self.ready.push_back(line);
        message
    }

    fn accept_all(&mut self) {
        while let Some(listener) = &self.listener {
            let call = socket::accept(&listener.listener).and_then(|call| Ok((call, random()?)));
            self.accept_failed = call.is_err();
            let (stream, peer, nonce) = match call {
                Ok((Some((stream, peer)), nonce)) => (stream, peer, nonce),
                Ok((None, _)) => return,
                Err(_) => {
                    // Out of descriptors, most likely. Callers that have had their chance make room.
                    if !self.drop_oldest_caller(Duration::from_secs(1)) {
                        return self.sweep_by(Instant::now() + Duration::from_millis(100));
                    }
                    continue;
                }
            };
            let (handshake, opening) = Handshake::acceptor(listener.token.clone(), nonce);
            let connection =
                Connection::new(stream, handshake, Some(opening), listener.frame_limit);
            let line = self.new_id();
            // If the poller has no room, the caller sees the connection close.
            let _ =
                self.add(line, Entry::new(connection, R::default(), peer, true, CALLER_PATIENCE));
            if self.lines.len() > MAX_CALLERS {
                self.drop_oldest_caller(Duration::from_secs(1));
            }
        }
    }

    fn drop_oldest_caller(&mut self, older_than: Duration) -> bool {
        let oldest =
            self.lines.iter().find(|(_, entry)| entry.accepted && entry.heartbeat.is_none());
        let oldest = oldest.filter(|(_, entry)| entry.since.elapsed() > older_than);
        oldest.map(|(&line, _)| line).map(|line| self.close(line)).is_some()
    }

    /// Sends the heartbeats that are due, and ends the lines whose time is up.
    fn sweep(&mut self, now: Instant, overslept: Duration) {
        let mut expired = Vec::new();
        for (&line, entry) in &mut self.lines {
            let peer_timeout = entry.heartbeat.and(entry.connection.peer_timeout);
            let limit = peer_timeout.unwrap_or(entry.patience);
            // Time in which this process did not run says nothing about the peer, whose frames may
            // be waiting unread. A suspended job thus resumes instead of failing.
            if overslept > limit / HEARTBEATS {
                entry.since = now.min(entry.since + overslept);
            }
            if let Some(heartbeat) = &mut entry.heartbeat
                && *heartbeat <= now + limit / HEARTBEATS / 2
            {
                entry.connection.send_heartbeat();
                *heartbeat = now + limit / HEARTBEATS;
            }
            // One beat early, so that the news reaches every rank within the peer timeout.
            let limit = peer_timeout.map_or(limit, |_| limit - limit / HEARTBEATS);
            let deadline = entry.since + limit;
            if deadline <= now {
                let verb = peer_timeout.map_or("did not answer within", |_| "was silent for");
                expired.push((line, Disconnect::Silent(format!("{verb} {limit:?}"))));
            } else {
                self.next_sweep =
                    self.next_sweep.into_iter().chain(entry.heartbeat).chain([deadline]).min();
            }
        }
        expired.into_iter().for_each(|(line, disconnect)| self.end(line, disconnect));
        if self.accept_failed {
            self.accept_all();
        }
    }

    fn add(&mut self, line: ConnectionId, mut entry: Entry<R>) -> io::Result<()> {
        let interest = Interest::READABLE | Interest::WRITABLE;
        self.poll.registry().register(&mut entry.connection.stream, mio::Token(line), interest)?;
        self.sweep_by(entry.since + entry.patience);
        self.lines.insert(line, entry);
        Ok(())
    }

    fn end(&mut self, line: ConnectionId, disconnect: Disconnect) {
        if let Some(entry) = self.lines.remove(&line) {
            let disconnect = match disconnect {
                Disconnect::Denied(cause) if entry.accepted => {
                    Disconnect::Denied(format!("{}: {cause}", entry.peer))
                }
                disconnect => disconnect,
            };
            entry.connection.shut_down();
            self.hangups.push_back((line, entry.role, disconnect));
        }
    }

    fn sweep_by(&mut self, due: Instant) {
        self.next_sweep = Some(self.next_sweep.map_or(due, |next| next.min(due)));
    }

    fn new_id(&mut self) -> ConnectionId {
        self.next_id += 1;
        self.next_id
    }
}

impl<R> Entry<R> {
    fn new(
        connection: Connection,
        role: R,
        peer: SocketAddr,
        accepted: bool,
        patience: Duration,
    ) -> Self {
        Self { connection, role, peer, accepted, patience, since: Instant::now(), heartbeat: None }
    }
}

impl<R> Drop for EventLoop<R> {
    fn drop(&mut self) {
        self.lines.values().for_each(|entry| entry.connection.shut_down());
    }
}
