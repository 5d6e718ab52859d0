//! Drives the coordinator, in rank 0: the other ranks' lines, its timers, and name lookups.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::role::{RankEventLoop, Role};
use super::shared::{Shared, Signal};
use crate::dial::{Call, ConnectionId, Disconnect};
use crate::machine::{Coordinator, Policy};
use crate::wire::control::{Hello, Order, Report};
use crate::wire::decode;
use crate::wire::handle::Handle;
use crate::{Error, MAX_SERVERS, ServerName, Settings};
use sumcast_fabric::sync::Thread;

const TICK: Duration = Duration::from_millis(500);
/// Servers behind a name come back under new addresses, as pods do.
const LOOKUP_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub struct Coordination {
    pub coordinator: Coordinator,
    lines: Vec<Option<ConnectionId>>,
    servers: Vec<ServerName>,
    /// Rank 0 says hello only once it knows the servers, which holds back the first plan.
    hello: Option<Hello>,
    peer_timeout: Duration,
    /// Every rank's handle, until the absent ones have been called.
    handles: Vec<Handle>,
    /// Those calls, by rank.
    absent: BTreeMap<usize, ConnectionId>,
    next_liveness_check: Instant,
    pub next_tick: Instant,
    next_lookup: Option<Instant>,
    lookup: Option<Thread>,
}

impl Coordination {
    pub fn new(hello: Hello, settings: &Settings, handles: Vec<Handle>) -> Self {
        let ranks = hello.ranks as usize;
        let timeout_ticks = settings.peer_timeout.div_duration_f64(TICK).ceil() as u32;
        let policy = Policy { failover: settings.failover, tuning: settings.tuning, timeout_ticks };
        let now = Instant::now();
        Self {
            coordinator: Coordinator::new(ranks, policy),
            lines: vec![None; ranks],
            servers: settings.servers.clone(),
            hello: Some(hello),
            peer_timeout: settings.peer_timeout,
            handles,
            absent: BTreeMap::new(),
            next_liveness_check: now + TICK,
            next_tick: now,
            next_lookup: Some(now),
            lookup: None,
        }
    }

    /// Sends the next order to the other ranks, and returns it for this one.
    pub fn broadcast(&mut self, event_loop: &mut RankEventLoop) -> Option<Order> {
        let order = self.coordinator.next_order()?;
        self.lines.iter().flatten().for_each(|&line| event_loop.send(line, &order));
        Some(order)
    }

    pub fn handle_message(
        &mut self,
        event_loop: &mut RankEventLoop,
        line: ConnectionId,
        role: Role,
        message: &[u8],
    ) {
        match (role, decode(message)) {
            (Role::Rank(rank), Ok(report)) => self.coordinator.handle_message(rank, report),
            (Role::Rank(rank), Err(cause)) => self.coordinator.silent(rank, &cause),
            (_, Ok(Report::Hello(hello)))
                if hello.rank > 0 && self.lines.get(hello.rank as usize) == Some(&None) =>
            {
                let rank = hello.rank as usize;
                self.lines[rank] = Some(line);
                self.absent.remove(&rank).into_iter().for_each(|call| event_loop.close(call));
                event_loop.set_role(line, Role::Rank(rank));
                event_loop.keep_alive(line);
                self.coordinator.handle_message(rank, Report::Hello(hello));
            }
            _ => event_loop.close(line),
        }
    }

    pub fn disconnected(&mut self, role: Role, disconnect: &Disconnect) {
        match (role, disconnect) {
            (Role::Rank(rank), Disconnect::Silent(cause)) => self.coordinator.silent(rank, cause),
            (Role::Rank(rank), _) => self.coordinator.gone(rank, &disconnect.to_string()),
            (Role::Absent(rank), _) => {
                let cause = format!(
                    "never connected ({disconnect}): it has ended, or cannot reach rank 0 over NCCL_SOCKET_IFNAME"
                );
                self.coordinator.silent(rank, &cause);
            }
            _ => {}
        }
    }

    pub fn run_timers(
        &mut self,
        event_loop: &mut RankEventLoop,
        shared: &Arc<Shared>,
    ) -> Result<(), Error> {
        let now = Instant::now();
        if now < self.next_tick {
            return Ok(());
        }
        self.next_tick = now + TICK;
        self.coordinator.tick();
        if now >= self.next_liveness_check {
            let handles = std::mem::take(&mut self.handles);
            for (rank, handle) in
                handles.iter().enumerate().skip(1).filter(|&(rank, _)| self.lines[rank].is_none())
            {
                let line = event_loop.dial(
                    Call::to_rank(handle, self.peer_timeout),
                    Role::Absent(rank),
                    &"present?",
                );
                event_loop.keep_alive(line);
                self.absent.insert(rank, line);
            }
        }
        if self.next_lookup.take_if(|due| *due <= now).is_some() {
            // On its own thread, since DNS can block for longer than the peer timeout.
            let (servers, shared) = (self.servers.clone(), Arc::clone(shared));
            let lookup = Thread::spawn("sumcast-lookup", move || shared.signal(resolve(&servers)));
            self.lookup = Some(lookup.map_err(|cause| Error::system("start a thread", &cause))?);
        }
        Ok(())
    }

    pub fn resolved(&mut self, addresses: &[SocketAddr], failures: Vec<String>) {
        self.lookup = None;
        if self.servers.iter().any(|server| matches!(server, ServerName::Name(..))) {
            self.next_lookup = Some(Instant::now() + LOOKUP_INTERVAL);
        }
        self.coordinator.set_servers(addresses);
        let Some(mut hello) = self.hello.take() else { return };
        failures.into_iter().for_each(|failure| self.coordinator.note_loss(failure));
        let count = addresses.len();
        if count > MAX_SERVERS {
            hello.settings = Err(format!(
                "SUMCAST_SERVERS stands for {count} servers, past the limit of {MAX_SERVERS}"
            ));
        }
        self.coordinator.handle_message(0, Report::Hello(hello));
    }
}

fn resolve(servers: &[ServerName]) -> Signal {
    let (mut addresses, mut failures) = (Vec::new(), Vec::new());
    for server in servers {
        match server.resolve() {
            Ok(found) => addresses.extend(found),
            Err(cause) => failures.push(format!("server {server}: {cause}")),
        }
    }
    Signal::Resolved(addresses, failures)
}
