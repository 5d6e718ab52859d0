//! A rank's control thread: it feeds the member and carries out what the member asks for.

use std::io;
use std::sync::Arc;

use super::acceptor::PendingConnections;
use super::coordination::Coordination;
use super::io_thread::IoThreads;
use super::joins::Joins;
use super::rendezvous::JoinState;
use super::replay::ReplayBuffer;
use super::role::{RankEventLoop, Role};
use super::shared::{Links, Shared, Signal};
use crate::dial::{Call, ConnectionId, Disconnect, Event};
use crate::machine::{Action, Member, Pipeline, Route};
use crate::status::group_id;
use crate::wire::control::{Order, Plan, Report};
use crate::wire::decode;
use crate::{Error, Host, Wire};
use sumcast_fabric::sync::Thread;

struct Control {
    shared: Arc<Shared>,
    io_threads: Option<IoThreads>,
    event_loop: RankEventLoop,
    member: Member,
    leader: Leader,
    joins: Joins,
    replay: Option<Arc<ReplayBuffer>>,
    threads: usize,
    failover: bool,
    wire: Wire,
    group: String,
    /// Of the plan that is linked, and not yet published.
    description: String,
    /// This rank, as the others' messages name it.
    name: String,
    /// Why this rank failed the group, if it did.
    own_fault: Option<Error>,
    _worker: Option<Host>,
}

enum Leader {
    Here(Box<Coordination>),
    Remote(ConnectionId),
}

pub fn start(arrival: JoinState) -> Result<(Arc<Shared>, Thread), Error> {
    let joins = Joins::new(&arrival);
    let JoinState { hello, settings, threads, handles, acceptor, worker, .. } = arrival;
    let (PendingConnections { mut event_loop, messages }, waker) =
        acceptor.relieve().map_err(|cause| Error::system("wait for peers", &cause))?;
    let name = format!("rank {} ({})", hello.rank, hello.host_name);
    let group = group_id(&handles[0].group_key());
    let leader = if hello.rank == 0 {
        let mut coordination = Coordination::new(hello, &settings, handles);
        for (line, message) in messages {
            coordination.handle_message(&mut event_loop, line, Role::Caller, &message);
        }
        Leader::Here(Box::new(coordination))
    } else {
        let call = Call::to_rank(&handles[0], settings.peer_timeout);
        let line =
            event_loop.dial(call, Role::Coordinator(handles[0].address), &Report::Hello(hello));
        event_loop.keep_alive(line);
        Leader::Remote(line)
    };
    let shared = Arc::new(Shared::new(settings.wire, waker));
    let control = Control {
        shared: Arc::clone(&shared),
        io_threads: None,
        event_loop,
        member: Member::default(),
        leader,
        joins,
        replay: None,
        threads,
        failover: settings.failover,
        wire: settings.wire,
        group,
        description: String::new(),
        name,
        own_fault: None,
        _worker: worker,
    };
    let thread = Thread::spawn("sumcast-rank", move || control.run());
    Ok((shared, thread.map_err(|cause| Error::system("start a thread", &cause))?))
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
            self.with_pipeline(|member, pipeline| member.review(pipeline));
            if self.settle()? {
                return Ok(());
            }
            let deadline = match &self.leader {
                Leader::Here(coordination) => Some(coordination.next_tick),
                Leader::Remote(_) => None,
            };
            match self
                .event_loop
                .next(deadline)
                .map_err(|cause| Error::system("wait for peers", &cause))?
            {
                Event::Message(line, role, message) => self.handle_message(line, role, &message),
                Event::Disconnect(_, role, disconnect) => self.disconnected(role, disconnect),
                Event::Idle => {}
            }
            // Before any signal, which could otherwise be about links that this event has ended.
            if self.settle()? {
                return Ok(());
            }
        }
    }

    /// Runs the machines until they have nothing more to say. Returns whether the rank may close.
    fn settle(&mut self) -> Result<bool, Error> {
        loop {
            match self.member.next_action() {
                Some(Action::Report(report)) => match &mut self.leader {
                    Leader::Here(coordination) => {
                        coordination.coordinator.handle_message(0, report)
                    }
                    Leader::Remote(line) => self.event_loop.send(*line, &report),
                },
                Some(Action::Probe(host, peer)) => {
                    self.joins.probe(&mut self.event_loop, host, &peer)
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
                    // The others handle_message of it before they see this rank's connections close.
                    while self.next_order().is_some() {}
                    return Err(self.own_fault.take().unwrap_or_else(|| Error::remote(cause)));
                }
                Some(Action::Release) => return Ok(true),
                None => match self.next_order() {
                    Some(order) => self.handle_order(order),
                    None => return Ok(false),
                },
            }
        }
    }

    fn next_order(&mut self) -> Option<Order> {
        let Leader::Here(coordination) = &mut self.leader else { return None };
        coordination.broadcast(&mut self.event_loop)
    }

    fn handle_message(&mut self, line: ConnectionId, role: Role, message: &[u8]) {
        let outcome = match (role, &mut self.leader) {
            (Role::Caller | Role::Rank(_), Leader::Here(coordination)) => {
                return coordination.handle_message(&mut self.event_loop, line, role, message);
            }
            // Rank 0 is asking whether this rank lives.
            (Role::Caller, Leader::Remote(_)) => return self.event_loop.keep_alive(line),
            (Role::Coordinator(_), _) => decode(message).map(|order| self.handle_order(order)),
            _ => self.joins.handle_message(
                &mut self.event_loop,
                &mut self.member,
                &self.shared,
                line,
                role,
                message,
            ),
        };
        if let Err(cause) = outcome {
            self.event_loop.close(line);
            self.disconnected(role, Disconnect::Closed(cause));
        }
    }

    fn disconnected(&mut self, role: Role, disconnect: Disconnect) {
        let (silent, cause) = (matches!(disconnect, Disconnect::Silent(_)), disconnect.to_string());
        match role {
            Role::Caller => {}
            Role::Coordinator(_) | Role::Session(_) | Role::Attach(..)
                if matches!(disconnect, Disconnect::Exhausted(_)) =>
            {
                let cause = io::Error::other(format!(
                    "{cause}; worker shards need 5 descriptors per rank, see `ulimit -n`"
                ));
                self.fail(Error::system("open a connection", &cause));
            }
            Role::Rank(_) | Role::Absent(_) => {
                if let Leader::Here(coordination) = &mut self.leader {
                    coordination.disconnected(role, &disconnect);
                }
            }
            Role::Coordinator(address) if silent => {
                self.handle_order(Order::Fail { cause: format!("rank 0 ({address}) {cause}") });
            }
            Role::Coordinator(address) => {
                self.handle_order(Order::Gone {
                    cause: format!("rank 0 ({address}) has left the group: {cause}"),
                });
            }
            Role::Probe(host) => self.member.probed(host, Err(cause)),
            Role::Session(host) if silent => {
                self.joins.session_ended(host);
                self.with_pipeline(|member, pipeline| member.host_silent(host, cause, pipeline));
            }
            Role::Session(host) => {
                self.joins.session_ended(host);
                self.member.host_lost(host, cause);
            }
            Role::Attach(host, _) => self.member.host_lost(host, cause),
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
        self.with_pipeline(|member, pipeline| member.handle_order(order, pipeline));
    }

    fn fail(&mut self, error: Error) {
        self.member.fail(format!("{}: {error}", self.name));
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
            tracing::warn!(
                "group {}: going on without {}; now using {plan}",
                self.group,
                plan.losses.join("; ")
            );
        } else if self.replay.is_some() {
            tracing::info!("group {}: now using {plan}", self.group);
        }
        self.joins.begin(&mut self.event_loop, plan);
    }

    fn start_io_threads(&mut self, plan: &Plan, routes: Vec<Route>) -> io::Result<()> {
        let count = self.threads.min(routes.len()).max(1);
        let restarted =
            self.shared.lock().pipeline.restart(plan.geometry, plan.resume, &routes, count);
        restarted.map_err(io::Error::other)?;
        let replay = match &mut self.replay {
            Some(replay) => replay,
            none => none.insert(Arc::new(ReplayBuffer::new(
                plan.geometry,
                self.failover,
                self.joins.domain.clone(),
            )?)),
        };
        if let fallback_reasons @ [_, ..] = &self.joins.fallback_reasons()[..] {
            let list = crate::machine::list(fallback_reasons.to_vec(), "; ");
            tracing::warn!("group {}: using TCP in place of RDMA to {list}", self.group);
        }
        let links = self.joins.take_links(plan);
        let rdma = links.iter().filter(|link| link.is_verbs()).count();
        self.shared.lock().links =
            Links { rdma, tcp: links.len() - rdma, io_threads: count, geometry: plan.geometry };
        let links = links.into_iter().zip(routes).collect();
        self.io_threads = Some(IoThreads::start(&self.shared, replay, links, count)?);

        let wire = if self.wire == Wire::Bf16 { "bf16" } else { "exact" };
        self.description = format!("group {}, {plan}, {wire} wire", self.group);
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
