//! Connections: the real `Supervisor` and `Sequence` at each end, over a model of sockets. This file
//! stands in for the fabric's event loop and TCP link.

use std::time::Duration;

use sumcast_allreduce::wire::Frame;
use sumcast_fabric::connection::{Break, Dial, Failure, Step, Supervisor};
use sumcast_fabric::link::Sequence;
use sumcast_fabric::message::Text;
use sumcast_fabric::{Disconnect, Source};

use crate::clock::{Event, PEER_TIMEOUT, Time, duration, time};
use crate::network::{Message, Network, News, Process, Purpose};

/// The event loop's wait for a caller's first message.
const CALLER_TIMEOUT: Duration = Duration::from_secs(10);

/// Twice its connection's number, and one more at the acceptor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct End(u32);

#[derive(Debug)]
pub struct Connection {
    pub purpose: Purpose,
    /// The dialer's first, here and below.
    pub processes: [u16; 2],
    /// The frames that have left for the first time, since the owner last asked.
    newly_sent: [u32; 2],
    /// None once closed, before the acceptor knows it, and without supervision.
    states: [Option<Box<State>>; 2],
    sockets: u32,
}

#[derive(Debug)]
struct State {
    supervisor: Supervisor,
    sequence: Sequence<Message>,
    due: Time,
    socket: Option<u32>,
    attempt: Option<u32>,
    latest_socket: u32,
    /// The sockets that deliver nothing more to this end.
    jammed: Vec<u32>,
    /// The frames that have left at least once.
    sent: u64,
    owes_ping: bool,
    owes_ack: bool,
    /// Whether the owner has had the header of the next frame.
    has_header: bool,
    /// False between the event loop and the link's next thread.
    is_served: bool,
    gets_corrupted: bool,
}

/// A frame carries its sender's count of received messages.
#[derive(Debug)]
pub enum Packet {
    Syn,
    SynAck,
    Refused,
    Hello {
        resumes: bool,
    },
    Welcome {
        is_known: bool,
    },
    Frame(u64, Kind),
    Fin,
    Reset,
    /// From the end's own kernel.
    TimedOut,
}

#[derive(Debug)]
pub enum Kind {
    Key,
    Header(Box<Frame>),
    Payload(Message),
    Ping,
    Ack,
    Close,
}

impl End {
    pub fn dialer(connection: usize) -> Self {
        Self(2 * connection as u32)
    }

    pub fn connection(self) -> usize {
        self.0 as usize / 2
    }

    pub fn side(self) -> usize {
        self.0 as usize % 2
    }

    pub fn is_dialer(self) -> bool {
        self.side() == 0
    }

    pub fn peer(self) -> Self {
        Self(self.0 ^ 1)
    }
}

impl Packet {
    pub fn is_frame(&self) -> bool {
        matches!(self, Self::Frame(..))
    }

    pub fn is_retransmitted(&self) -> bool {
        matches!(self, Self::Frame(..) | Self::Hello { .. } | Self::Welcome { .. })
    }
}

/// For the owners of the ends.
impl Network {
    /// All but probes are kept alive.
    pub fn dial(&mut self, rank: usize, peer: usize, purpose: Purpose, terms: &Dial) -> End {
        let (end, now) = (End::dialer(self.connections.len()), duration(self.clock.now));
        let Dial { peer_timeout, timeout, refusal_grace, .. } = *terms;
        let supervisor = || Supervisor::dialer(now, peer_timeout, timeout, refusal_grace);
        let states = [self.is_supervised.then(supervisor).map(State::new), None];
        let processes = [self.servers + rank, peer].map(|process| process as u16);
        self.connections.push(Connection {
            purpose,
            processes,
            newly_sent: [0; 2],
            states,
            sockets: 0,
        });
        if !matches!(purpose, Purpose::Probe(_)) {
            self.keep_alive(end);
        }
        self.advance(end);
        end
    }

    pub fn send(&mut self, end: End, message: Message) {
        if !self.is_supervised {
            self.connections[end.connection()].newly_sent[end.side()] += 1;
            self.transmit_message(end, 0, 0, message);
        } else if let Some(state) = self.state(end) {
            state.sequence.push(message);
            self.flush(end);
        }
    }

    pub fn take_sent(&mut self, end: End) -> u32 {
        std::mem::take(&mut self.connections[end.connection()].newly_sent[end.side()])
    }

    pub fn keep_alive(&mut self, end: End) {
        self.state(end).into_iter().for_each(|state| state.supervisor.keep_alive());
    }

    pub fn outlive_silence(&mut self, end: End) {
        self.state(end).into_iter().for_each(|state| state.supervisor.outlive_silence());
    }

    pub fn set_served(&mut self, end: End, is_served: bool) {
        let now = duration(self.clock.now);
        if let Some(state) = self.state(end) {
            state.supervisor.heard(now);
            state.is_served = is_served;
            self.flush(end);
        }
    }

    pub fn close(&mut self, end: End) {
        if let Some(State { socket: Some(socket), sequence, .. }) = self.state(end)
            && sequence.is_drained()
        {
            let (socket, goodbye) = (*socket, Packet::Frame(sequence.received(), Kind::Close));
            self.transmit(end, socket, goodbye);
        }
        self.drop_end(end, false);
    }

    /// The reset may overtake what was sent, the goodbye too.
    pub fn abandon(&mut self, end: End) {
        if self.clock.random.bool() { self.drop_end(end, true) } else { self.close(end) }
    }

    pub fn is_open(&self, end: End) -> bool {
        self.connections[end.connection()].states[end.side()].is_some()
    }
}

/// For the network and its faults.
impl Network {
    pub fn drop_end(&mut self, end: End, loses_unsent: bool) {
        let state = self.connections[end.connection()].states[end.side()].take();
        if let Some(socket) = state.and_then(|state| state.socket.or(state.attempt)) {
            if loses_unsent {
                self.jam(end.peer(), socket);
            }
            self.transmit(end, socket, if loses_unsent { Packet::Reset } else { Packet::Fin });
        }
    }

    /// Loses what is on its way. An end that gets no reset finds out when it next sends.
    pub fn reset(&mut self, dialer: End) {
        let socket = self.state(dialer).and_then(|state| state.socket.or(state.attempt));
        let Some(socket) = socket else { return };
        let spared = [None, None, Some(dialer), Some(dialer.peer())][self.clock.random.usize(..4)];
        for end in [dialer, dialer.peer()].into_iter().filter(|&end| Some(end) != spared) {
            self.jam(end, socket);
            self.transmit(end.peer(), socket, Packet::Reset);
        }
    }

    /// The next frame that comes to this end fails its check.
    pub fn corrupt(&mut self, end: End) {
        self.state(end).into_iter().for_each(|state| state.gets_corrupted = true);
    }

    /// Returns whether that is news.
    pub fn jam(&mut self, end: End, socket: u32) -> bool {
        let Some(state) = self.state(end) else { return true };
        let is_new = !state.jammed.contains(&socket);
        state.jammed.extend(is_new.then_some(socket));
        is_new
    }

    pub fn timer(&mut self, end: End) {
        let now = self.clock.now;
        if self.processes[self.process(end)] == Process::Running
            && let Some(state) = self.state(end).filter(|state| state.due == now)
        {
            state.due = Time::MAX;
            self.advance(end);
        }
    }

    pub fn receive(&mut self, end: End, socket: u32, packet: Packet) {
        match (packet, self.processes[self.process(end)]) {
            (Packet::Frame(_, kind), _) if !self.is_supervised => match kind {
                Kind::Header(frame) => self.inbox.push_back((end, News::Header(frame))),
                Kind::Payload(message) => self.inbox.push_back((end, News::Message(message))),
                _ => {}
            },
            (Packet::Syn, Process::Ended) => self.transmit(end, socket, Packet::Refused),
            (Packet::Syn, _) => self.transmit(end, socket, Packet::SynAck),
            (_, Process::Frozen) => {}
            (Packet::Hello { resumes }, Process::Running) => self.accept(end, socket, resumes),
            (packet, _) => match self.state(end) {
                Some(state) if state.attempt == Some(socket) => self.go_on(end, socket, packet),
                Some(state) if state.socket == Some(socket) => match packet {
                    Packet::Reset => self.give_up_socket(end, Break::Reset),
                    Packet::TimedOut => self.give_up_socket(end, Break::Stalled),
                    _ if state.jammed.contains(&socket) => {}
                    Packet::Frame(count, kind) => self.take_frame(end, count, kind),
                    _ => self.give_up_socket(end, Break::Eof),
                },
                _ if packet.is_retransmitted() => self.transmit(end, socket, Packet::Reset),
                _ => {}
            },
        }
    }
}

impl Network {
    fn state(&mut self, end: End) -> Option<&mut State> {
        self.connections[end.connection()].states[end.side()].as_deref_mut()
    }

    /// Does what the supervisor says.
    fn advance(&mut self, end: End) {
        let (ticks, now) = (self.clock.now, duration(self.clock.now));
        while let Some(state) = self.state(end) {
            if !state.is_served {
                state.supervisor.heard(now);
            }
            match state.supervisor.poll(now) {
                Some(Step::Ping) => {
                    state.owes_ping = true;
                    self.flush(end);
                }
                Some(Step::Reset) => self.give_up_socket(end, Break::Stalled),
                Some(Step::Dial) => {
                    let Connection { sockets, states, .. } =
                        &mut self.connections[end.connection()];
                    *sockets += 1;
                    let socket = *states[end.side()].as_mut().unwrap().attempt.insert(*sockets);
                    self.transmit(end, socket, Packet::Syn);
                }
                Some(Step::End(cause)) => self.finish(end, cause),
                None => {
                    let due = time(state.supervisor.due(now));
                    if due < state.due {
                        state.due = due;
                        self.clock.after(due - ticks, Event::Timer(end));
                    }
                    return;
                }
            }
        }
    }

    fn finish(&mut self, end: End, cause: Disconnect) {
        self.drop_end(end, true);
        self.inbox.push_back((end, News::Ended(cause)));
    }

    /// Takes the answer to a dial or a hello.
    fn go_on(&mut self, end: End, socket: u32, packet: Packet) {
        let now = duration(self.clock.now);
        let State { supervisor, attempt, jammed, .. } = self.state(end).unwrap();
        let failure = match packet {
            Packet::Refused => Some(Failure::Refused(Text::of("Connection refused"))),
            Packet::Reset | Packet::Fin => Some(Failure::Interrupted),
            _ if jammed.contains(&socket) => return,
            Packet::SynAck => None,
            Packet::Welcome { is_known: true } => return self.connected(end, socket),
            Packet::Welcome { is_known: false } => Some(Failure::Final(Disconnect::Closed)),
            _ => return,
        };
        if let Some(failure) = failure {
            *attempt = None;
            supervisor.failed(now, failure);
        } else {
            supervisor.reached(now);
            let hello = Packet::Hello { resumes: supervisor.was_connected() };
            if end.is_dialer() { self.transmit(end, socket, hello) } else { *attempt = None }
        }
        self.advance(end);
    }

    fn accept(&mut self, end: End, socket: u32, resumes: bool) {
        let now = duration(self.clock.now);
        let state = &mut self.connections[end.connection()].states[end.side()];
        if state.is_none() && !resumes {
            let supervisor =
                Supervisor::acceptor(now, duration(PEER_TIMEOUT), CALLER_TIMEOUT, true);
            *state = Some(State::new(supervisor));
        }
        match state {
            None => self.transmit(end, socket, Packet::Welcome { is_known: false }),
            Some(state) if state.jammed.contains(&socket) => {
                self.transmit(end, socket, Packet::Reset)
            }
            Some(state) if socket > state.latest_socket => {
                self.transmit(end, socket, Packet::Welcome { is_known: true });
                self.connected(end, socket);
            }
            Some(_) => {}
        }
    }

    fn connected(&mut self, end: End, socket: u32) {
        let now = duration(self.clock.now);
        let state = self.state(end).unwrap();
        let resumes = end.is_dialer() && state.supervisor.was_connected();
        state.supervisor.connected(now);
        state.sequence.rewind();
        (state.socket, state.attempt, state.latest_socket) = (Some(socket), None, socket);
        (state.owes_ping, state.owes_ack) = (resumes, false);
        let key = Packet::Frame(state.sequence.received(), Kind::Key);
        self.repairs.resumptions += usize::from(resumes);
        self.transmit(end, socket, key);
        self.resume_sending(end);
        self.advance(end);
    }

    fn give_up_socket(&mut self, end: End, cause: Break) {
        let now = duration(self.clock.now);
        let state = self.state(end).unwrap();
        state.supervisor.broken(now, cause);
        if let Some(socket) = state.socket.take() {
            self.transmit(end, socket, Packet::Reset);
        }
        self.advance(end);
    }

    fn take_frame(&mut self, end: End, count: u64, kind: Kind) {
        let now = duration(self.clock.now);
        let state = self.state(end).unwrap();
        if std::mem::take(&mut state.gets_corrupted) {
            self.repairs.corruptions += 1;
            return self.give_up_socket(end, Break::Corrupt);
        }
        let goes_on = state.sequence.acknowledge(count).unwrap();
        if matches!(kind, Kind::Payload(_) | Kind::Ping | Kind::Ack) {
            state.supervisor.heard(now);
        }
        state.owes_ack |= matches!(kind, Kind::Ping);
        let news = match kind {
            Kind::Header(frame) if !std::mem::replace(&mut state.has_header, true) => {
                Some(News::Header(frame))
            }
            Kind::Payload(message) => {
                state.sequence.note_received();
                state.has_header = false;
                Some(News::Message(message))
            }
            Kind::Close => return self.finish(end, Disconnect::Closed),
            _ => None,
        };
        if goes_on || state.owes_ack {
            self.resume_sending(end);
        }
        self.inbox.extend(news.map(|news| (end, news)));
    }

    fn resume_sending(&mut self, end: End) {
        if self.flush(end) > 0 {
            self.inbox.push_back((end, News::Sent));
        }
    }

    /// Returns how many messages have left for the first time.
    fn flush(&mut self, end: End) -> u32 {
        let mut newly_sent = 0;
        while let Some(state) = self.state(end).filter(|state| state.is_served)
            && let Some(socket) = state.socket
        {
            let received = state.sequence.received();
            if let Some((number, message)) = state.sequence.next_to_send() {
                let (message, is_new) = (message.clone(), number == state.sent);
                state.sent += u64::from(is_new);
                newly_sent += u32::from(is_new);
                self.repairs.frames_sent_again += usize::from(!is_new);
                self.transmit_message(end, socket, received, message);
            } else if state.sequence.is_drained() && (state.owes_ping || state.owes_ack) {
                let kind = if state.owes_ping { Kind::Ping } else { Kind::Ack };
                (state.owes_ping, state.owes_ack) = (false, false);
                self.transmit(end, socket, Packet::Frame(received, kind));
            } else {
                break;
            }
        }
        self.connections[end.connection()].newly_sent[end.side()] += newly_sent;
        newly_sent
    }

    /// The wire gets a copy of a buffer, which only the sequence goes on holding.
    fn transmit_message(&mut self, end: End, socket: u32, received: u64, mut message: Message) {
        if let Message::Data(data) = &mut message {
            if let Source::Buffer(buffer, len) = &data.1 {
                data.1 = Source::Bytes(buffer[..*len].to_vec());
            }
            self.transmit(end, socket, Packet::Frame(received, Kind::Header(Box::new(data.0))));
        }
        self.transmit(end, socket, Packet::Frame(received, Kind::Payload(message)));
    }
}

impl State {
    fn new(supervisor: Supervisor) -> Box<Self> {
        Box::new(Self {
            supervisor,
            sequence: Sequence::default(),
            due: Time::MAX,
            socket: None,
            attempt: None,
            latest_socket: 0,
            jammed: Vec::new(),
            sent: 0,
            owes_ping: false,
            owes_ack: false,
            has_header: false,
            is_served: true,
            gets_corrupted: false,
        })
    }
}
