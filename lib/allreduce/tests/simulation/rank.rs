//! A simulated rank: the real member and pipeline, under a caller who checks every result.

use std::collections::BTreeMap;

use sumcast_allreduce::machine::{
    Action, Destination, Dispatch, Member, Pipeline, Route, ShardSpec,
};
use sumcast_allreduce::wire::control::{HostId, Order, Plan, Report};
use sumcast_allreduce::wire::{Frame, Notice};

use crate::event::{
    Ending, Event, Link, Network, Pipe, Session, TICK, ToCoordinator, ToHost, ToRank,
};
use crate::scenario::{Sabotage, Scenario, narrow, widen};

pub struct Rank<'a> {
    index: usize,
    scenario: &'a Scenario,
    member: Member,
    pipeline: Pipeline,
    /// By host: the coordinator's number for it, the session, and its first shard in the plan.
    sessions: BTreeMap<u16, (HostId, Session, usize)>,
    ports: Vec<Port>,
    /// Until the plan is linked, what comes on its links waits in the sockets.
    unread: Option<Vec<ToRank>>,
    window: usize,
    kept: BTreeMap<usize, Vec<u8>>,
    /// Input and output by operation. They are freed the moment that it completes.
    memory: BTreeMap<u64, (Option<Vec<u8>>, Vec<u8>)>,
    /// Where each slice was first read from, for the sabotage that reads it there again.
    offsets: BTreeMap<u64, usize>,
    posted: usize,
    pub connected: bool,
    pub results: Vec<Vec<u8>>,
    pub outcome: Option<Result<(), String>>,
    pub frames: usize,
    pub replays: usize,
}

struct Port {
    link: Link,
    open: bool,
    incoming: Option<(Frame, Destination)>,
}

impl<'a> Rank<'a> {
    pub fn new(index: usize, scenario: &'a Scenario) -> Self {
        Self {
            index,
            scenario,
            member: Member::default(),
            pipeline: Pipeline::new(scenario.wire),
            sessions: BTreeMap::new(),
            ports: Vec::new(),
            unread: None,
            window: 0,
            kept: BTreeMap::new(),
            memory: BTreeMap::new(),
            offsets: BTreeMap::new(),
            posted: 0,
            connected: false,
            results: Vec::new(),
            outcome: None,
            frames: 0,
            replays: 0,
        }
    }

    pub fn take(&mut self, event: ToRank, network: &mut Network) -> Result<(), String> {
        self.react(event, network)?;
        self.member.review(&self.pipeline);
        while let Some(action) = self.member.next_action() {
            self.act(action, network)?;
        }
        if self.pipeline.has_queued(0) {
            network.soon(Event::Rank(self.index, ToRank::Dispatch));
        }
        Ok(())
    }

    /// Lets the coordinator and the hosts find out that the rank has ended.
    pub fn disconnect(&mut self, ending: Ending, network: &mut Network) {
        let news = match ending {
            Ending::Closed => ToCoordinator::Closed(self.index),
            Ending::Silent => ToCoordinator::Silent(self.index),
        };
        network.send_ending(Pipe::Reports(self.index), ending, Event::Coordinator(news));
        if ending == Ending::Closed {
            self.drop_links(network);
        }
        for (host, (_, session, _)) in std::mem::take(&mut self.sessions) {
            network.send_ending(
                Pipe::Session(session, true),
                ending,
                Event::Host(host.into(), ToHost::SessionEnded(session)),
            );
        }
    }

    fn react(&mut self, event: ToRank, network: &mut Network) -> Result<(), String> {
        match event {
            ToRank::Order(mut order) => {
                if let (Order::Plan(plan), Some(Sabotage::ResumeLate)) =
                    (&mut *order, self.scenario.sabotage)
                {
                    plan.resume += u64::from(plan.resume > 0);
                }
                self.member.handle_order(*order, &mut self.pipeline);
            }
            ToRank::Probed(id, finding) => self.member.probed(id, *finding),
            ToRank::Joined(session, epoch, slots) => {
                let current =
                    self.ports.first().is_some_and(|port| u64::from(port.link.epoch) == epoch);
                match (self.host_id(session).filter(|_| current), slots) {
                    (Some(id), Some(slots)) => self.member.joined(id, slots),
                    (Some(id), None) => {
                        self.close(session, network);
                        self.member.host_lost(id, "refused".to_owned());
                    }
                    (None, _) => {}
                }
            }
            ToRank::Draining(session) => {
                self.host_id(session).into_iter().for_each(|id| self.member.host_draining(id))
            }
            ToRank::SessionEnded(session, ending) => {
                let Some(id) = self.host_id(session) else { return Ok(()) };
                self.close(session, network);
                match ending {
                    Ending::Closed => self.member.host_lost(id, "closed".to_owned()),
                    Ending::Silent => {
                        self.member.host_silent(id, "silent".to_owned(), &self.pipeline)
                    }
                }
            }
            ToRank::Post => self.post(network),
            ToRank::Dispatch => {
                while self.unread.is_none()
                    && self.dispatch(network)?
                    && network.random.u16(..self.window as u16) > 0
                {}
            }
            on_link => match &mut self.unread {
                Some(unread) => unread.push(on_link),
                None => self.receive(on_link, network)?,
            },
        }
        Ok(())
    }

    fn act(&mut self, action: Action, network: &mut Network) -> Result<(), String> {
        match action {
            Action::Report(report) => self.report(report, network),
            Action::Probe(id, peer) => {
                let host = usize::from(peer.address.port());
                network.soon(Event::Host(host, ToHost::Probe(self.index, id)));
            }
            Action::Join(plan) => self.join(&plan, network),
            Action::Link(plan, routes) => self.link(&plan, &routes, network)?,
            Action::Started => {
                if !std::mem::replace(&mut self.connected, true) {
                    network.soon(Event::Rank(self.index, ToRank::Post));
                }
            }
            Action::Fail(cause) => self.outcome = Some(Err(cause)),
            Action::Release => self.outcome = Some(Ok(())),
        }
        Ok(())
    }

    pub fn report(&self, report: Report, network: &mut Network) {
        network.send(
            Pipe::Reports(self.index),
            Event::Coordinator(ToCoordinator::Report(self.index, Box::new(report))),
        );
    }

    fn join(&mut self, plan: &Plan, network: &mut Network) {
        self.drop_links(network);
        self.unread = Some(Vec::new());
        let mut earlier = std::mem::take(&mut self.sessions);
        for placement in &plan.placements {
            let host = placement.peer.address.port();
            let session = earlier
                .remove(&host)
                .map_or_else(|| network.dial(self.index, host.into()), |(_, session, _)| session);
            self.sessions.insert(host, (placement.host, session, self.ports.len()));
            let link = |shard| Link { session, epoch: plan.epoch as u16, shard };
            self.ports.extend((0..placement.shards as u16).map(|shard| Port {
                link: link(shard),
                open: true,
                incoming: None,
            }));
            let spec = ShardSpec {
                ranks: self.scenario.ranks,
                slots: placement.slots as usize,
                slice_bytes: plan.geometry.slice_bytes as usize,
                worker: placement.peer.worker.map(|rank| rank as usize),
            };
            let join = ToHost::Join(session, plan.epoch, placement.shards as usize, Box::new(spec));
            network.send(Pipe::Session(session, true), Event::Host(host.into(), join));
        }
        earlier.into_values().for_each(|(_, session, _)| self.close(session, network));
    }

    fn link(&mut self, plan: &Plan, routes: &[Route], network: &mut Network) -> Result<(), String> {
        if let Err(cause) = self.pipeline.restart(plan.geometry, plan.resume, routes, 1) {
            self.member.fail(cause);
            return Ok(());
        }
        self.window = plan.geometry.window as usize;
        self.member.linked();
        self.unread.take().into_iter().flatten().try_for_each(|event| self.receive(event, network))
    }

    /// Mostly posts right away, and is sometimes late by far more than the peer timeout.
    fn post(&mut self, network: &mut Network) {
        let operation = self.posted;
        if let Some(number) = self.pipeline.post(self.scenario.work(self.index, operation)) {
            let input = self.scenario.input(self.index, operation);
            let (_, in_place) = self.scenario.operations[operation];
            let memory = if in_place {
                (None, input)
            } else {
                (Some(input.clone()), vec![0xdd; input.len()])
            };
            self.memory.insert(number, memory);
            self.posted += 1;
        }
        if self.posted < self.scenario.operations.len() {
            let most = if network.random.u8(..40) == 0 {
                10 * TICK
            } else {
                network.random.choice([1, 1, 100]).unwrap()
            };
            let delay = network.random.u64(1..=most);
            network.after(delay, Event::Rank(self.index, ToRank::Post));
        }
    }

    fn dispatch(&mut self, network: &mut Network) -> Result<bool, String> {
        let Some(Dispatch { shard, slice, mut place, mut input_offset }) =
            self.pipeline.dispatch(0)
        else {
            return Ok(false);
        };
        self.replays += usize::from(input_offset.is_none());
        match self.scenario.sabotage {
            Some(Sabotage::KeepOneWindow) => place %= self.window,
            Some(Sabotage::ReplayFromInput) if self.memory.contains_key(&slice.operation) => {
                input_offset =
                    Some(*self.offsets.entry(slice.index).or_insert(input_offset.unwrap_or(0)));
            }
            _ => {}
        }
        if let Some(offset) = input_offset {
            let (input, output) =
                self.memory.get(&slice.operation).ok_or("read an input that was freed")?;
            let input = &input.as_ref().unwrap_or(output)[offset..][..slice.memory_len()];
            self.kept.insert(place, if slice.narrowed { narrow(input) } else { input.to_vec() });
        }
        if self.kept.len() > 2 * self.window {
            return Err("a rank ran past its memory".to_owned());
        }
        let Port { link, open, .. } = self.ports[shard];
        if open {
            let mut bytes = self.kept[&place].clone();
            bytes.resize(slice.len as usize, 0);
            let host = usize::from(link.session.host);
            network.send(Pipe::Link(link, true), Event::Host(host, ToHost::Header(link, slice)));
            network.send(
                Pipe::Link(link, true),
                Event::Host(host, ToHost::Payload(link, bytes.into())),
            );
            self.frames += 1;
        }
        Ok(true)
    }

    fn receive(&mut self, event: ToRank, network: &mut Network) -> Result<(), String> {
        let (ToRank::Header(link, _) | ToRank::Payload(link, _) | ToRank::LinkEnded(link)) = event
        else {
            unreachable!()
        };
        let hint = self.sessions.get(&link.session.host).map_or(0, |&(_, _, first)| first);
        let Some(shard) = (hint..self.ports.len())
            .find(|&shard| self.ports[shard].link == link && self.ports[shard].open)
        else {
            return Ok(());
        };
        let notice = match (event, self.ports[shard].incoming.take()) {
            (ToRank::Header(_, frame @ Frame::Result(slice)), _) => {
                let landing =
                    self.pipeline.expect(shard, &slice).ok_or("a result came that was not owed")?;
                // A result that is cut short has already spoilt what it was landing on.
                self.write(frame, landing, &vec![0xee; slice.len as usize])?;
                self.ports[shard].incoming = Some((frame, landing));
                return Ok(());
            }
            (ToRank::Header(_, frame), _) => {
                self.ports[shard].incoming = Some((frame, Destination::Discard));
                return Ok(());
            }
            (ToRank::Payload(_, bytes), Some((frame @ Frame::Result(slice), landing))) => {
                self.write(frame, landing, &bytes)?;
                self.frames += 1;
                self.pipeline.received(slice.index);
                self.collect();
                return Ok(());
            }
            (ToRank::Payload(_, text), Some((Frame::Notice { fatal, .. }, _))) => {
                Notice { fatal, text: String::from_utf8(text.into()).unwrap() }
            }
            _ => Notice { fatal: false, text: "connection closed".to_owned() },
        };
        if !["lost rank", "ranks disagree", "connection closed"]
            .iter()
            .any(|known| notice.text.starts_with(known))
        {
            return Err(format!("a shard ran past its memory: {}", notice.text));
        }
        self.close_link(shard, network);
        self.member.shard_ended(shard, notice, &self.pipeline);
        Ok(())
    }

    fn write(&mut self, frame: Frame, landing: Destination, bytes: &[u8]) -> Result<(), String> {
        if let (Frame::Result(slice), Destination::Output(offset)) = (frame, landing) {
            let (_, output) =
                self.memory.get_mut(&slice.operation).ok_or("wrote an output that was freed")?;
            output[offset..][..slice.memory_len()].copy_from_slice(&if slice.narrowed {
                widen(bytes)
            } else {
                bytes.to_vec()
            });
        }
        Ok(())
    }

    /// Takes the results of completed operations, and closes after the last.
    fn collect(&mut self) {
        while let Some(oldest) = self
            .memory
            .first_entry()
            .filter(|oldest| *oldest.key() < self.pipeline.in_flight().start)
        {
            self.results.push(oldest.remove().1);
            if self.results.len() < self.scenario.operations.len() {
                continue;
            }
            if self.scenario.abrupt_exit || self.scenario.sabotage == Some(Sabotage::CloseAtOnce) {
                self.outcome = Some(Ok(()));
            } else if !self.scenario.ends_at_results {
                self.member.leave(&self.pipeline);
            }
        }
    }

    fn host_id(&self, session: Session) -> Option<HostId> {
        self.sessions.get(&session.host).filter(|&&(_, own, _)| own == session).map(|&(id, ..)| id)
    }

    fn close(&mut self, session: Session, network: &mut Network) {
        self.sessions.remove(&session.host);
        network.send(
            Pipe::Session(session, true),
            Event::Host(session.host.into(), ToHost::SessionEnded(session)),
        );
    }

    fn close_link(&mut self, shard: usize, network: &mut Network) {
        let Port { link, open, .. } = &mut self.ports[shard];
        if std::mem::take(open) {
            network.send(
                Pipe::Link(*link, true),
                Event::Host(link.session.host.into(), ToHost::LinkEnded(*link)),
            );
        }
    }

    fn drop_links(&mut self, network: &mut Network) {
        (0..self.ports.len()).for_each(|shard| self.close_link(shard, network));
        self.ports.clear();
    }
}
