//! A rank's control thread: it feeds the member and carries out what the member asks for.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use sumcast_fabric::Disconnect;
use sumcast_fabric::connection::{ConnectionId, Event, Unanswered};
use sumcast_fabric::message::{Text, decode};
use sumcast_fabric::sync::Thread;

use super::acceptor::PendingConnections;
use super::coordination::Coordination;
use super::idle::IdleTimer;
use super::io_pool::IoThreads;
use super::io_thread::{IoConfig, ShardLink};
use super::joins::Joins;
use super::rendezvous::JoinState;
use super::replay::ReplayBuffer;
use super::reservation::Reservation;
use super::role::{RankEventLoop, Role};
use super::shared::{Links, Shared, Signal};
use crate::host::ControlServer;
use crate::machine::{Action, Member, Pipeline, REPORTERS, Route};
use crate::status::group_id;
use crate::wire::control::{Order, Plan, Report};
use crate::wire::{GroupFailure, HostFault, Loss, RankName, list};
use crate::{Error, Settings};

/// The buffers of a smaller window are not worth a new plan.
const LARGE_WINDOW: u64 = 4 << 20;

struct Control {
    shared: Arc<Shared>,
    io_threads: Option<IoThreads>,
    event_loop: RankEventLoop,
    member: Member,
    leader: Leader,
    joins: Joins,
    replay: Option<Arc<ReplayBuffer>>,
    /// The most I/O threads.
    threads: usize,
    link_rate: Option<u64>,
    encrypt: bool,
    settings: Settings,
    group: String,
    /// Of the plan that is linked, and not yet published.
    description: String,
    /// This rank, as the others' messages name it.
    name: RankName,
    /// Why this rank failed the group, if it did.
    own_fault: Option<Error>,
    /// When to name the ranks that have not answered yet.
    diagnosis: Option<Instant>,
    idle: IdleTimer,
    /// The host of its worker shards.
    worker: Option<ControlServer>,
    _reservation: Option<Reservation>,
}

enum Leader {
    Here(Box<Coordination>),
    Remote(ConnectionId),
}

pub fn start(joining: JoinState) -> Result<(Arc<Shared>, Thread), Error> {
    let joins = Joins::new(&joining);
    let JoinState {
        hello, settings, dialer, threads, handles, acceptor, worker, reservation, ..
    } = joining;
    let (PendingConnections { mut event_loop, events }, waker) =
        acceptor.stop().map_err(cannot_wait)?;
    worker.iter().try_for_each(|host| event_loop.watch(&host.event_loop)).map_err(cannot_wait)?;
    let name = RankName { rank: hello.rank, place: Some(hello.host_name.clone()) };
    let (group, encrypt) = (group_id(&dialer.leader.group_key()), dialer.access.encrypt);
    let link_rate = hello.link_rate;
    let leader = if hello.rank == 0 {
        Leader::Here(Box::new(Coordination::new(hello, &settings, dialer, handles)))
    } else {
        let role = Role::Coordinator(dialer.leader.address);
        let id = event_loop.dial(dialer.rank(&dialer.leader), role, &Report::Hello(hello));
        event_loop.keep_alive(id);
        Leader::Remote(id)
    };
    let shared = Arc::new(Shared::new(waker));
    let mut control = Control {
        shared: Arc::clone(&shared),
        io_threads: None,
        event_loop,
        member: Member::default(),
        leader,
        joins,
        replay: None,
        threads,
        link_rate,
        encrypt,
        settings,
        group,
        description: String::new(),
        name,
        own_fault: None,
        diagnosis: Some(Instant::now() + Unanswered::WARN_AFTER),
        idle: IdleTimer::default(),
        worker,
        _reservation: reservation,
    };
    events.into_iter().for_each(|event| control.handle_event(event));
    let thread = Thread::spawn("sumcast-rank", move || control.run());
    Ok((shared, thread.map_err(|cause| Error::system("start a thread", &cause))?))
}

fn cannot_wait(cause: io::Error) -> Error {
    Error::system("wait for peers", &cause)
}

impl Control {
    fn run(mut self) {
        if let Err(error) = self.serve() {
            self.io_threads = None;
            self.shared.fail(error);
        }
    }

    fn serve(&mut self) -> Result<(), Error> {
        loop {
            let signals = std::mem::take(&mut self.shared.lock().signals);
            signals.into_iter().for_each(|signal| self.take_signal(signal));
            if let Leader::Here(coordination) = &mut self.leader {
                coordination.run_timers(&mut self.event_loop, &self.shared)?;
            }
            self.free_idle_memory();
            if self.diagnosis.take_if(|due| *due <= Instant::now()).is_some() {
                self.name_silent_ranks();
            }
            let measurement = self.shared.lock().gauge.take();
            measurement.into_iter().for_each(|measurement| self.member.measured(measurement));
            self.with_pipeline(|member, pipeline| member.review(pipeline));
            if self.settle()? {
                return Ok(());
            }
            let deadline = match &self.leader {
                Leader::Here(coordination) => Some(coordination.next_tick),
                Leader::Remote(_) => self.diagnosis,
            };
            let deadline = deadline.into_iter().chain(self.serve_worker()).min();
            let event = self.event_loop.next(deadline).map_err(cannot_wait)?;
            self.handle_event(event);
            // Before any signal, which could otherwise be about links that this event has ended.
            if self.settle()? {
                return Ok(());
            }
        }
    }

    /// Returns when it is due again. Without its worker shards the rank goes on as without a server.
    fn serve_worker(&mut self) -> Option<Instant> {
        self.worker.as_mut()?.catch_up().unwrap_or_else(|cause| {
            tracing::error!("the worker shards of {} have stopped: {cause}", self.name);
            self.worker = None;
            None
        })
    }

    /// A new plan has new buffers on all ranks and hosts, whose pages cost nothing until they are used.
    /// Over RDMA they would be pinned at once.
    fn free_idle_memory(&mut self) {
        let Leader::Here(coordination) = &mut self.leader else { return };
        let state = self.shared.lock();
        if self.joins.resources.has_several_groups()
            && self.joins.domain.is_none()
            && state.links.geometry.window_bytes() >= LARGE_WINDOW
            && self.idle.fires(self.shared.now(), state.pipeline.in_flight())
        {
            coordination.coordinator.renew();
        }
    }

    fn name_silent_ranks(&self) {
        let silent = self.event_loop.unanswered().filter_map(|(role, address)| match role {
            Role::Coordinator(_) => Some(format!("rank 0 at {address}")),
            Role::Absent(rank) => Some(format!("rank {rank} at {address}")),
            _ => None,
        });
        if let silent @ [_, ..] = &Vec::from_iter(silent)[..] {
            tracing::warn!(
                "{} still has no answer from {}. {}",
                self.name,
                list(silent),
                Unanswered::ADVICE
            );
        }
    }

    /// Runs the machines until they have nothing more to say. Returns whether the rank may close.
    fn settle(&mut self) -> Result<bool, Error> {
        loop {
            match self.member.next_action() {
                Some(Action::Report(report)) => self.report(report),
                Some(Action::Probe(host, peer)) => {
                    self.joins.probe(&mut self.event_loop, &mut self.member, host, &peer)
                }
                Some(Action::Join(plan)) => self.join(&plan),
                Some(Action::Link(plan, routes)) => match self.start_io_threads(&plan, routes) {
                    Ok(()) => self.member.linked(),
                    Err(cause) => self.fail(Error::system("start its I/O threads", &cause)),
                },
                Some(Action::Started) => {
                    let mut state = self.shared.lock();
                    state.description = Some(std::mem::take(&mut self.description));
                    self.shared.notify(&state);
                }
                Some(Action::Fail(cause)) => {
                    // The others hear of it before they see this rank's connections close.
                    while self.next_order().is_some() {}
                    return Err(self
                        .own_fault
                        .take()
                        .unwrap_or_else(|| Error::Group(cause.into())));
                }
                Some(Action::Release) => return Ok(true),
                None => match self.next_order() {
                    Some(order) => self.handle_order(order),
                    None => return Ok(false),
                },
            }
        }
    }

    fn report(&mut self, report: Report) {
        tracing::debug!("group {}: {} reports {report}", self.group, self.name);
        match &mut self.leader {
            Leader::Here(coordination) => coordination.coordinator.handle_message(0, report),
            Leader::Remote(id) => self.event_loop.send(*id, &report),
        }
    }

    fn next_order(&mut self) -> Option<Order> {
        let Leader::Here(coordination) = &mut self.leader else { return None };
        coordination.announce_cuts(&self.group, &self.joins, &mut self.event_loop);
        coordination.broadcast(&mut self.event_loop)
    }

    fn handle_event(&mut self, event: Event<Role>) {
        match (event, &mut self.leader) {
            (Event::Message(id, role, message), _) => self.handle_message(id, role, &message),
            (Event::Disconnected(_, role, cause), _) => self.connection_lost(role, cause.into()),
            (Event::Refused(_, cause), Leader::Here(coordination)) => {
                coordination.refusal = Some(cause)
            }
            (Event::Refused(..) | Event::Idle, _) => {}
        }
    }

    fn handle_message(&mut self, id: ConnectionId, role: Role, message: &[u8]) {
        let outcome = match (role, &mut self.leader) {
            (Role::Caller | Role::Rank(_), Leader::Here(coordination)) => {
                return coordination.handle_message(&mut self.event_loop, id, role, message);
            }
            // Rank 0 is asking whether this rank lives.
            (Role::Caller, Leader::Remote(_)) => return self.event_loop.keep_alive(id),
            (Role::Coordinator(_), _) => {
                decode(message).map(|order| self.handle_order(order)).map_err(HostFault::from)
            }
            _ => {
                let Self { event_loop, member, shared, .. } = self;
                self.joins.handle_message(event_loop, member, shared, id, role, message)
            }
        };
        if let Err(fault) = outcome {
            self.event_loop.close(id);
            self.connection_lost(role, fault);
        }
    }

    /// Only a host's connection can end with another fault than its own.
    fn connection_lost(&mut self, role: Role, fault: HostFault) {
        if let Role::Probe(host) | Role::Session(host) = role {
            self.joins.note_outcome(host, Some(&fault));
        }
        match (role, fault) {
            (Role::Probe(host), fault) => self.member.probed(host, Err(fault)),
            (Role::Caller, _) => {}
            (_, HostFault::Connection(Disconnect::Local(cause))) => {
                let cause = format!(
                    "{cause}; worker shards need at least 5 descriptors per rank, see `ulimit -n`"
                );
                self.fail(Error::System { doing: "open a connection", cause });
            }
            (Role::Session(host), fault) => {
                self.joins.session_ended(host);
                if fault.timeout().is_some() {
                    self.with_pipeline(|member, pipeline| {
                        member.host_silent(host, fault, pipeline)
                    });
                } else {
                    self.member.host_lost(host, fault);
                }
            }
            (Role::Attach(host, _), fault) => self.member.host_lost(host, fault),
            (Role::Coordinator(address), HostFault::Connection(cause)) => {
                let name = RankName { rank: 0, place: Some(Text::of(address)) };
                self.handle_order(match cause {
                    Disconnect::Closed => Order::Gone { cause: GroupFailure::RankEnded(name) },
                    cause => Order::Fail { cause: GroupFailure::RankLost(name, cause) },
                });
            }
            (role, fault) => {
                if let (Leader::Here(coordination), HostFault::Connection(cause)) =
                    (&mut self.leader, fault)
                {
                    coordination.disconnected(role, cause);
                }
            }
        }
    }

    fn take_signal(&mut self, signal: Signal) {
        match signal {
            Signal::ShardEnded(shard, notice) => {
                self.with_pipeline(|member, pipeline| member.shard_ended(shard, notice, pipeline));
            }
            Signal::Upgraded { epoch, host, shard, outcome } => {
                if let Err(cause) =
                    self.joins.linked(&mut self.member, epoch, (host, shard), outcome)
                {
                    self.member.host_lost(host, cause);
                }
            }
            Signal::Resolved(addresses, failures) => {
                if let Leader::Here(coordination) = &mut self.leader {
                    coordination.resolved(&addresses, failures);
                }
            }
            Signal::Close if self.shared.lock().pipeline.in_flight().is_empty() => {
                self.with_pipeline(|member, pipeline| member.leave(pipeline));
            }
            Signal::Close => self.fail(Error::usage("closed with an all-reduce in flight")),
            Signal::Cancel => {
                self.fail(Error::usage("cancelled an all-reduce by deregistering its memory"))
            }
            Signal::Crashed(error) => self.fail(error),
        }
    }

    fn handle_order(&mut self, order: Order) {
        tracing::debug!("group {}: {} is told to {order}", self.group, self.name);
        self.with_pipeline(|member, pipeline| member.handle_order(order, pipeline));
    }

    fn fail(&mut self, error: Error) {
        self.member.fail(GroupFailure::AtRank(self.name.clone(), Text::of(&error)));
        self.own_fault.get_or_insert(error);
    }

    fn with_pipeline(&mut self, step: impl FnOnce(&mut Member, &mut Pipeline)) {
        let mut state = self.shared.lock();
        state.watched = false;
        step(&mut self.member, &mut state.pipeline);
        self.shared.announce(&mut state);
        state.watched = self.member.is_watching();
    }

    fn join(&mut self, plan: &Plan) {
        self.io_threads = None;
        if !plan.losses.is_empty() {
            self.shared.lock().traffic.failovers += u64::from(self.replay.is_some());
            let (group, losses) = (&self.group, list(&plan.losses));
            let news = format!("group {group}: going on without {losses}; now using {plan}");
            // A job needs one warning, and each rank's own log still tells what happened.
            // A black hole would stall other traffic too, so it goes in every log.
            if self.name.rank == 0 || plan.losses.iter().any(Loss::is_black_hole) {
                tracing::warn!("{news}");
            } else {
                tracing::info!("{news}");
            }
        } else if self.replay.is_some() {
            tracing::info!("group {}: now using {plan}", self.group);
        }
        self.joins.begin(&mut self.event_loop, plan);
    }

    fn start_io_threads(&mut self, plan: &Plan, routes: Vec<Route>) -> io::Result<()> {
        let needed = self
            .settings
            .threads
            .unwrap_or(self.settings.tuning.threads(plan.rate as f64) as usize);
        let count = needed.min(self.threads).min(routes.len()).max(1);
        let mut state = self.shared.lock();
        let pipeline = &mut state.pipeline;
        pipeline.restart(plan.geometry, plan.resume, &routes, count).map_err(io::Error::other)?;
        let is_idle = pipeline.in_flight().is_empty() && pipeline.completed_prefix() == plan.resume;
        drop(state);
        let frees_memory = is_idle && self.joins.domain.is_none();
        self.replay.take_if(|replay| frees_memory || replay.geometry != plan.geometry);
        let replay = match &mut self.replay {
            Some(replay) => replay,
            none => none.insert(Arc::new(ReplayBuffer::new(
                plan.geometry,
                self.settings.failover,
                self.encrypt,
                self.joins.domain.clone(),
            )?)),
        };
        if let fallback_reasons @ [_, ..] = &self.joins.fallback_reasons()[..] {
            let list = list(fallback_reasons);
            if self.settings.strict {
                return Err(io::Error::other(format!(
                    "SUMCAST_STRICT is on, and only TCP reaches {list}"
                )));
            }
            tracing::warn!("group {}: using TCP in place of RDMA to {list}", self.group);
        }
        let detours = self.joins.detours(&self.event_loop);
        let links = self.joins.take_links(plan).into_iter().flat_map(|(peer, links)| {
            links.into_iter().map(move |link| (link, peer.worker.is_none()))
        });
        let link = |((link, is_to_server), route)| ShardLink { link, route, is_to_server };
        let links = Vec::from_iter(links.zip(routes).map(link));
        let rdma = links.iter().filter(|each| each.link.is_verbs()).count();
        let mut state = self.shared.lock();
        state.links =
            Links { rdma, tcp: links.len() - rdma, io_threads: count, geometry: plan.geometry };
        let reports = self.settings.adapt && (self.name.rank as usize) < REPORTERS;
        state.gauge.restart(plan.geometry, if reports { links.len() } else { 0 });
        drop(state);
        let port_rate = self.link_rate.filter(|_| rdma > 0);
        let config = IoConfig { threads: count, compress: self.settings.compress, port_rate };
        let threads = self.joins.resources.io_threads.assign(count, self.threads)?;
        self.io_threads = Some(IoThreads::start(&self.shared, replay, links, threads, config)?);

        self.description = format!("group {}, {plan}, {} wire", self.group, self.settings.wire);
        if self.shared.lock().links.tcp > 0 {
            self.description +=
                if self.encrypt { ", TCP encrypted" } else { ", TCP not encrypted" };
            if !detours.is_empty() {
                self.description += &format!(", but it reaches {}", list(&detours));
            }
        }
        Ok(())
    }
}

impl Drop for Control {
    /// However the thread ends, a panic included, callers stop waiting and get their memory back.
    fn drop(&mut self) {
        self.io_threads = None;
        self.shared.fail(Error::usage("the group's control thread has ended"));
    }
}
