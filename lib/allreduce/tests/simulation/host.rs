//! A simulated server or worker: real shards behind a model of admission and sockets.

use std::collections::BTreeSet;
use std::time::Duration;

use sumcast_allreduce::machine::{Shard, ShardSpec};
use sumcast_allreduce::wire::control::HostInfo;
use sumcast_fabric::{Buffer, Source};

use crate::event::{Ending, Event, Link, Network, Pipe, Session, ToHost, ToRank};

#[derive(Debug)]
pub struct Host {
    index: usize,
    link_rate: u64,
    tight_memory: bool,
    pub restarts: u64,
    /// How its end looks to those who call, once it has ended.
    pub ended: Option<Ending>,
    draining: bool,
    unreachable_from: BTreeSet<usize>,
    /// Each rank's session, and the last plan that it joined.
    seats: Vec<Option<(Session, u64)>>,
    epoch: u64,
    stations: Vec<ShardDriver>,
    pub load: Load,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    pub slices: usize,
    pub slots: usize,
}

#[derive(Debug)]
struct ShardDriver {
    shard: Shard,
    receiving: Vec<Option<Buffer>>,
}

impl Host {
    pub fn new(index: usize, ranks: usize, link_rate: u64, tight_memory: bool) -> Self {
        Self {
            index,
            link_rate,
            tight_memory,
            restarts: 0,
            ended: None,
            draining: false,
            unreachable_from: BTreeSet::new(),
            seats: vec![None; ranks],
            epoch: 0,
            stations: Vec::new(),
            load: Load::default(),
        }
    }

    pub fn take(&mut self, event: ToHost, network: &mut Network) -> Result<(), String> {
        match event {
            ToHost::Restart => {
                let fresh =
                    Self::new(self.index, self.seats.len(), self.link_rate, self.tight_memory);
                self.end(Ending::Closed, false, network);
                *self = Self { restarts: self.restarts + 1, ..fresh };
            }
            ToHost::Heal(rank) => drop(self.unreachable_from.remove(&rank)),
            ToHost::Probe(rank, id) => {
                let instance = 1 + (self.index as u64) + (self.restarts << 16);
                let info = HostInfo {
                    instance,
                    link_rate: Some(self.link_rate),
                    threads: 2,
                    free_memory: u64::MAX,
                };
                let refusal = self.refusal(rank).or(self.draining.then_some(Ending::Closed));
                let finding =
                    Box::new(refusal.map_or(Ok(info), |ending| Err(format!("{ending:?}"))));
                let pipe = Pipe::Session(network.dial(rank, self.index), false);
                network.send_ending(
                    pipe,
                    refusal.unwrap_or(Ending::Closed),
                    Event::Rank(rank, ToRank::Probed(id, finding)),
                );
            }
            ToHost::Join(session, epoch, shards, spec) => {
                self.join(session, epoch, shards, *spec, network)
            }
            ToHost::SessionEnded(session) => {
                let rank = usize::from(session.rank);
                if self.seats[rank]
                    .take_if(|(seated, _)| *seated == session)
                    .is_some_and(|(_, epoch)| epoch == self.epoch)
                {
                    (0..self.stations.len()).for_each(|shard| self.lose(shard, rank, network));
                }
                if self.seats.iter().all(Option::is_none) {
                    self.stations.clear();
                }
            }
            ToHost::Header(link, slice) => {
                let Some(station) =
                    self.station(link).filter(|station| !station.shard.is_stopped())
                else {
                    return Ok(());
                };
                let rank = usize::from(link.session.rank);
                station.receiving[rank] = station.shard.announce(rank, slice);
                match (&station.receiving[rank], station.shard.is_stopped()) {
                    (Some(_), _) => {}
                    (None, true) => self.offer(link.shard.into(), network),
                    (None, false) => return Err("a shard ran past its memory".to_owned()),
                }
            }
            ToHost::Payload(link, bytes) => {
                let Some(station) = self.station(link) else { return Ok(()) };
                let rank = usize::from(link.session.rank);
                let Some(mut input) = station.receiving[rank].take() else { return Ok(()) };
                input[..bytes.len()].copy_from_slice(&bytes);
                if station.shard.deliver(rank, input, Duration::from_micros(network.now)) {
                    self.load.slices += 1;
                    self.offer(link.shard.into(), network);
                }
            }
            ToHost::LinkEnded(link) => {
                if self.station(link).is_some() {
                    self.lose(link.shard.into(), link.session.rank.into(), network);
                }
            }
            ToHost::Writable(link) => self.write(link, network),
        }
        Ok(())
    }

    /// Stops the host. A killed one's kernel may still deliver what it holds, or lose it.
    pub fn end(&mut self, ending: Ending, lose_unsent: bool, network: &mut Network) {
        for rank in 0..self.seats.len() {
            self.disconnect(rank, ending, lose_unsent, network);
            self.seats[rank] = None;
        }
        self.stations.clear();
        self.ended.get_or_insert(ending);
    }

    pub fn drain(&mut self, network: &mut Network) {
        self.draining = true;
        for &(session, _) in self.seats.iter().flatten() {
            reply(session, ToRank::Draining(session), network);
        }
    }

    pub fn partition(&mut self, rank: usize, network: &mut Network) {
        self.unreachable_from.insert(rank);
        self.disconnect(rank, Ending::Silent, true, network);
        if let Some((session, _)) = self.seats[rank] {
            let event = Event::Host(self.index, ToHost::SessionEnded(session));
            network.send_ending(Pipe::Session(session, true), Ending::Silent, event);
        }
    }

    fn disconnect(&self, rank: usize, ending: Ending, lose_unsent: bool, network: &mut Network) {
        let Some((session, epoch)) = self.seats[rank] else { return };
        if lose_unsent {
            network.sever(session);
        }
        network.send_ending(
            Pipe::Session(session, false),
            ending,
            Event::Rank(rank, ToRank::SessionEnded(session, ending)),
        );
        // A link to a silent host says nothing: only the session notices.
        for shard in (0..2).filter(|_| ending == Ending::Closed) {
            let link = Link { session, epoch: epoch as u16, shard };
            network.send(Pipe::Link(link, false), Event::Rank(rank, ToRank::LinkEnded(link)));
        }
    }

    fn refusal(&self, rank: usize) -> Option<Ending> {
        self.unreachable_from.contains(&rank).then_some(Ending::Silent).or(self.ended)
    }

    fn join(
        &mut self,
        session: Session,
        epoch: u64,
        shards: usize,
        mut spec: ShardSpec,
        network: &mut Network,
    ) {
        let rank = usize::from(session.rank);
        if let Some(ending) = self.refusal(rank) {
            network.sever(session);
            let event = Event::Rank(rank, ToRank::SessionEnded(session, ending));
            return network.send_ending(Pipe::Session(session, false), ending, event);
        }
        if self.tight_memory {
            spec.slots = 2;
        }
        let known = !self.stations.is_empty();
        if (known && epoch > self.epoch) || (!known && !self.draining) {
            for &(session, epoch) in self.seats.iter().flatten() {
                for link in (0..2).map(|shard| Link { session, epoch: epoch as u16, shard }) {
                    network.send(
                        Pipe::Link(link, false),
                        Event::Rank(session.rank.into(), ToRank::LinkEnded(link)),
                    );
                }
            }
            let station = |_| ShardDriver {
                shard: Shard::new(spec).unwrap(),
                receiving: (0..spec.ranks).map(|_| None).collect(),
            };
            (self.epoch, self.stations) = (epoch, (0..shards).map(station).collect());
            self.load.slots = spec.slots;
        }
        let admitted = !self.stations.is_empty() && epoch == self.epoch;
        if admitted {
            self.seats[rank] = Some((session, epoch));
        }
        reply(
            session,
            ToRank::Joined(session, epoch, admitted.then_some(spec.slots as u32)),
            network,
        );
        if self.draining {
            reply(session, ToRank::Draining(session), network);
        }
    }

    fn station(&mut self, link: Link) -> Option<&mut ShardDriver> {
        let current = self.link(link.shard.into(), link.session.rank.into()) == Some(link);
        self.stations.get_mut(usize::from(link.shard)).filter(|_| current)
    }

    fn link(&self, shard: usize, rank: usize) -> Option<Link> {
        let (session, epoch) = self.seats[rank].filter(|&(_, epoch)| epoch == self.epoch)?;
        Some(Link { session, epoch: epoch as u16, shard: shard as u16 })
    }

    fn lose(&mut self, shard: usize, rank: usize, network: &mut Network) {
        self.stations[shard].shard.lose(rank, "its connection ended");
        self.offer(shard, network);
    }

    fn offer(&self, shard: usize, network: &mut Network) {
        for link in (0..self.seats.len()).filter_map(|rank| self.link(shard, rank)) {
            network.soon(Event::Host(self.index, ToHost::Writable(link)));
        }
    }

    fn write(&mut self, link: Link, network: &mut Network) {
        let Some(ShardDriver { shard, .. }) = self.station(link) else { return };
        let (rank, worker) = (usize::from(link.session.rank), shard.spec().worker);
        let mut wrote = false;
        while let Some((frame, payload)) = shard.next_frame(rank) {
            let bytes = match payload {
                Source::Buffer(buffer, len) => buffer[..len].into(),
                Source::Bytes(bytes) => bytes.into(),
                Source::Region(_) => unreachable!("a shard sends only its own buffers"),
            };
            network.send(Pipe::Link(link, false), Event::Rank(rank, ToRank::Header(link, frame)));
            network.send(Pipe::Link(link, false), Event::Rank(rank, ToRank::Payload(link, bytes)));
            shard.sent(rank);
            wrote = true;
        }
        if let Some(own) =
            worker.filter(|_| wrote).and_then(|worker| self.link(link.shard.into(), worker))
        {
            self.write(own, network);
        }
    }
}

fn reply(session: Session, message: ToRank, network: &mut Network) {
    network.send(Pipe::Session(session, false), Event::Rank(session.rank.into(), message));
}
