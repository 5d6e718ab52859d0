//! Everything that can happen, and the network that decides when.

use std::collections::BTreeMap;
use std::collections::VecDeque;

use sumcast_allreduce::machine::ShardSpec;
use sumcast_allreduce::wire::control::{HostId, HostInfo, Order, Report};
use sumcast_allreduce::wire::{Frame, Slice};

pub type Time = u64;
pub const TICK: Time = 1_000;
pub const PEER_TIMEOUT: Time = 3_000;

/// The protocol's steps, the data path first. Faults are aimed at each of them.
pub const STEPS: [&str; 24] = [
    "contribution header",
    "contribution",
    "result sent",
    "result header",
    "result",
    "notice",
    "hello",
    "survey",
    "probe",
    "surveyed",
    "plan",
    "join",
    "joined",
    "ready",
    "go",
    "lost",
    "draining",
    "halt",
    "halted",
    "leaving",
    "flush",
    "flushed",
    "gone",
    "post",
];

/// A rank's connection to a host. Its links share its fate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Session {
    pub number: u32,
    pub rank: u16,
    pub host: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    pub session: Session,
    pub epoch: u16,
    pub shard: u16,
}

#[derive(Debug)]
pub enum Event {
    Coordinator(ToCoordinator),
    Rank(usize, ToRank),
    Host(usize, ToHost),
}

#[derive(Debug)]
pub enum ToCoordinator {
    Report(usize, Box<Report>),
    Closed(usize),
    Silent(usize),
    Tick,
}

#[derive(Debug)]
pub enum ToRank {
    Order(Box<Order>),
    Probed(HostId, Box<Result<HostInfo, String>>),
    Joined(Session, u64, Option<u32>),
    Draining(Session),
    SessionEnded(Session, Ending),
    Header(Link, Frame),
    Payload(Link, Box<[u8]>),
    LinkEnded(Link),
    Post,
    Dispatch,
}

#[derive(Debug)]
pub enum ToHost {
    Probe(usize, HostId),
    Join(Session, u64, usize, Box<ShardSpec>),
    SessionEnded(Session),
    Header(Link, Slice),
    Payload(Link, Box<[u8]>),
    LinkEnded(Link),
    /// The link's socket has room for another frame.
    Writable(Link),
    Restart,
    Heal(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Closed,
    Silent,
}

/// An ordered stream. Each has its own delay and its own stalls.
#[derive(Clone, Copy, Debug)]
pub enum Pipe {
    Reports(usize),
    Orders(usize),
    /// From the rank if true.
    Session(Session, bool),
    Link(Link, bool),
}

#[derive(Debug)]
pub struct Network {
    pub now: Time,
    pub random: fastrand::Rng,
    seed: u64,
    /// Sessions whose traffic, their links' included, is lost from now on.
    severed: Vec<bool>,
    queue: BTreeMap<Time, VecDeque<Event>>,
}

impl Event {
    pub fn step(&self) -> &'static str {
        match self {
            Self::Coordinator(ToCoordinator::Report(_, report)) => match **report {
                Report::Hello(_) => "hello",
                Report::Surveyed(_) => "surveyed",
                Report::Ready { .. } => "ready",
                Report::Lost { .. } => "lost",
                Report::Draining { .. } => "draining",
                Report::Halted { .. } => "halted",
                Report::Leaving { .. } => "leaving",
                Report::Flushed => "flushed",
                Report::Failed { .. } => "",
            },
            Self::Rank(_, ToRank::Order(order)) => match **order {
                Order::Survey(_) => "survey",
                Order::Plan(_) => "plan",
                Order::Go => "go",
                Order::Halt => "halt",
                Order::Flush { .. } => "flush",
                Order::Gone { .. } => "gone",
                Order::Fail { .. } => "",
            },
            Self::Rank(_, ToRank::Header(_, Frame::Notice { .. })) => "notice",
            Self::Rank(_, ToRank::Header(..)) => "result header",
            Self::Rank(_, ToRank::Payload(..)) => "result",
            Self::Rank(_, ToRank::Joined(..)) => "joined",
            Self::Rank(_, ToRank::Post) => "post",
            Self::Host(_, ToHost::Probe(..)) => "probe",
            Self::Host(_, ToHost::Join(..)) => "join",
            Self::Host(_, ToHost::Header(..)) => "contribution header",
            Self::Host(_, ToHost::Payload(..)) => "contribution",
            Self::Host(_, ToHost::Writable(_)) => "result sent",
            _ => "",
        }
    }

    /// The session that carries it. Ends are noticed locally, so nothing carries them.
    fn carrier(&self) -> Option<Session> {
        match *self {
            Self::Rank(_, ToRank::Joined(session, ..) | ToRank::Draining(session))
            | Self::Host(_, ToHost::Join(session, ..)) => Some(session),
            Self::Rank(_, ToRank::Header(link, _) | ToRank::Payload(link, _))
            | Self::Host(_, ToHost::Header(link, _) | ToHost::Payload(link, _)) => {
                Some(link.session)
            }
            _ => None,
        }
    }
}

impl Network {
    pub fn new(seed: u64) -> Self {
        Self {
            now: 0,
            random: fastrand::Rng::with_seed(!seed),
            seed,
            severed: Vec::new(),
            queue: BTreeMap::new(),
        }
    }

    pub fn dial(&mut self, rank: usize, host: usize) -> Session {
        self.severed.push(false);
        Session { number: self.severed.len() as u32 - 1, rank: rank as u16, host: host as u16 }
    }

    pub fn sever(&mut self, session: Session) {
        self.severed[session.number as usize] = true;
    }

    /// Arrival never goes back as `now` goes on, so each pipe stays in order.
    pub fn send(&mut self, pipe: Pipe, event: Event) {
        let identity = match pipe {
            Pipe::Reports(rank) => (rank as u64) << 2,
            Pipe::Orders(rank) => (rank as u64) << 2 | 1,
            Pipe::Session(session, up) => (u64::from(session.number) << 1 | u64::from(up)) << 2 | 2,
            Pipe::Link(Link { session, epoch, shard }, up) => {
                let link =
                    u64::from(session.number) << 16 | u64::from(epoch) << 4 | u64::from(shard);
                (link << 1 | u64::from(up)) << 2 | 3
            }
        };
        let mut traits = fastrand::Rng::with_seed(identity ^ self.seed << 44);
        let slowest = traits.choice([4, 4, 30, 200]).unwrap();
        let (delay, period) = (traits.u64(1..=slowest), traits.u64(1..=slowest));
        self.after((self.now + delay).next_multiple_of(period) - self.now, event);
    }

    /// Like [`Network::send`], for what a peer's end or silence makes known.
    pub fn send_ending(&mut self, pipe: Pipe, ending: Ending, event: Event) {
        match ending {
            Ending::Closed => self.send(pipe, event),
            Ending::Silent => {
                let delay = self.random.u64(PEER_TIMEOUT * 7 / 8..=PEER_TIMEOUT);
                self.after(delay, event);
            }
        }
    }

    /// For a thread's own next step, which mostly comes soon.
    pub fn soon(&mut self, event: Event) {
        let most = self.random.choice([0, 2, 2, 40]).unwrap();
        let delay = self.random.u64(0..=most);
        self.after(delay, event);
    }

    pub fn after(&mut self, delay: Time, event: Event) {
        self.queue.entry(self.now + delay).or_default().push_back(event);
    }

    pub fn next(&mut self) -> Option<Event> {
        loop {
            let mut due = self.queue.first_entry()?;
            self.now = *due.key();
            match due.get_mut().pop_front() {
                Some(event)
                    if event
                        .carrier()
                        .is_some_and(|session| self.severed[session.number as usize]) => {}
                Some(event) => return Some(event),
                None => drop(due.remove()),
            }
        }
    }
}
