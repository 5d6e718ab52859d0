//! The test's side of its rank processes.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use sumcast_nccl_abi::tables::Status;

use super::orders::{Event, Failure, Order, Reply, Usage, Work};
use super::process::Process;
use super::server::TOKEN;
use super::{ARTIFACTS, HANG_TIMEOUT, Host, Server, assert_mentions, rank};

/// What NCCL 2.28 loads.
const DEFAULT_VERSION: u32 = 11;

pub type Variables<'a> = &'a [(&'a str, &'a str)];

pub struct Job {
    pub ranks: Vec<Rank>,
}

pub struct Rank {
    process: Process,
    heard: Arc<(Mutex<Heard>, Condvar)>,
}

#[derive(Default)]
struct Heard {
    warnings: Vec<String>,
    infos: Vec<String>,
    rounds: u64,
    outcomes: VecDeque<(Result<Reply, Failure>, Instant)>,
    ended: bool,
}

impl Job {
    /// Connected ranks on loopback.
    pub fn start(ranks: usize, servers: &[Server], variables: Variables) -> Self {
        Self::start_on(&vec![Host::LOCAL; ranks], servers, variables)
    }

    pub fn start_on(hosts: &[Host], servers: &[Server], variables: Variables) -> Self {
        let job = Self::spawn_on(hosts, servers, variables);
        job.connect(DEFAULT_VERSION);
        job
    }

    /// Ranks that have not loaded the plugin yet.
    pub fn spawn_on(hosts: &[Host], servers: &[Server], variables: Variables) -> Self {
        Self { ranks: hosts.iter().map(|&host| Rank::spawn(host, servers, variables)).collect() }
    }

    /// Ranks on loopback, each with its own variables, that have not loaded the plugin yet.
    pub fn spawn_each(servers: &[Server], variables: &[Variables]) -> Self {
        Self { ranks: variables.iter().map(|own| Rank::spawn(Host::LOCAL, servers, own)).collect() }
    }

    pub fn connect(&self, version: u32) {
        self.begin_connect(version);
        self.finish();
    }

    /// Has every rank listen and call `connect`, whose outcomes are left to collect.
    pub fn begin_connect(&self, version: u32) {
        let mut handles = self.handles(&Order::Listen { version });
        // NCCL 2.21 passes on only so much of a handle.
        handles
            .iter_mut()
            .zip(1..)
            .for_each(|(it, garbage): (_, u32)| it[120..].fill(garbage as u8));
        for (rank, process) in self.ranks.iter().enumerate() {
            process.order(&Order::Connect { handles: handles.clone(), rank });
        }
    }

    /// Joins the ranks in a ring on the net table too.
    pub fn connect_ring(&self) {
        let mut handles = self.handles(&Order::ListenForRing);
        handles.rotate_left(1);
        self.ranks
            .iter()
            .zip(handles)
            .for_each(|(rank, next)| rank.order(&Order::ConnectRing(next)));
        self.finish();
    }

    fn handles(&self, listen: &Order) -> Vec<Vec<u8>> {
        self.order(listen);
        let handles = self.ranks.iter().map(|rank| match rank.reply() {
            Reply::Handle(handle) => handle,
            other => panic!("{other:?} is no handle"),
        });
        handles.collect()
    }

    /// The failure of each rank's `connect`.
    pub fn refused(&self) -> Vec<Failure> {
        self.begin_connect(DEFAULT_VERSION);
        self.failures()
    }

    pub fn order(&self, order: &Order) {
        self.ranks.iter().for_each(|rank| rank.order(order));
    }

    /// Waits until every rank has carried out its order.
    pub fn finish(&self) {
        self.ranks.iter().for_each(|rank| assert_eq!(rank.reply(), Reply::Done));
    }

    pub fn failures(&self) -> Vec<Failure> {
        self.ranks.iter().map(|rank| rank.failure().0).collect()
    }

    pub fn run(&self, order: &Order) {
        self.order(order);
        self.finish();
    }

    pub fn reduce(&self, works: impl IntoIterator<Item = Work>) {
        self.run(&Order::Reduce(works.into_iter().collect()));
    }

    pub fn begin_load(&self) {
        self.order(&Order::Load);
        self.await_progress();
    }

    /// Returns once every rank has checked operations that it started after this call.
    pub fn await_progress(&self) {
        for rank in &self.ranks {
            let goal = rank.wait_for("its state", |heard| Some(heard.rounds)) + 4;
            rank.wait_for("progress", |heard| {
                assert!(heard.outcomes.is_empty(), "the load ended: {:?}", heard.outcomes);
                (heard.rounds >= goal).then_some(())
            });
        }
    }

    pub fn end_load(&self) {
        self.await_progress();
        self.ranks[0].order(&Order::Stop);
        self.finish();
    }

    /// Returns once every rank has logged a warning that names the server.
    pub fn await_warning_of(&self, server: &Server) {
        self.ranks[0].await_warning(&server.address.to_string());
    }

    /// Checks that all but the culprit fail within `limit` of `since`, and name it.
    pub fn assert_all_blame(&self, culprit: usize, since: Instant, limit: Duration) {
        for (index, rank) in self.ranks.iter().enumerate().filter(|(index, _)| *index != culprit) {
            let (failure, time) = rank.failure();
            assert_eq!(Status(failure.status), Status::REMOTE_ERROR, "{failure:?}");
            assert_mentions(&failure.warning, &[&format!("rank {culprit}")]);
            assert!(time - since <= limit, "rank {index} took {:?}: {failure:?}", time - since);
        }
    }

    pub fn assert_no_warning(&self) {
        self.ranks.iter().for_each(|rank| assert_eq!(rank.warnings(), [""; 0]));
    }
}

pub fn rank_variables(servers: &[Server]) -> [(&'static str, OsString); 6] {
    let servers: Vec<_> = servers.iter().map(|server| server.address.to_string()).collect();
    [
        ("NCCL_COLLNET_ENABLE", "1".into()),
        // On a busy machine the shares would follow its load.
        ("SUMCAST_ADAPT", "off".into()),
        ("SUMCAST_TOKEN", TOKEN.into()),
        ("SUMCAST_SERVERS", servers.join(",").into()),
        ("SUMCAST_TEST_PLUGIN", ARTIFACTS.plugin.clone().into()),
        ("SUMCAST_TEST_SERVER", ARTIFACTS.server.clone().into()),
    ]
}

impl Rank {
    pub fn spawn(host: Host, servers: &[Server], variables: Variables) -> Self {
        let mut command = host.command(std::env::current_exe().unwrap());
        command.env(rank::MARKER, "1").envs(rank_variables(servers));
        command.env("NCCL_SOCKET_IFNAME", host.interface());
        let (process, lines) = Process::spawn(command.envs(variables.iter().copied()));

        let heard = Arc::<(Mutex<Heard>, Condvar)>::default();
        let (shared, id) = (Arc::clone(&heard), process.id());
        std::thread::spawn(move || {
            for event in lines.map(|line| serde_json::from_str(&line).ok()).chain([None]) {
                if let Some(Event::Warning(line) | Event::Info(line)) = &event {
                    eprintln!("[{id}] {line}");
                }
                let Ok(mut heard) = shared.0.lock() else { return };
                match event {
                    Some(Event::Warning(line)) => heard.warnings.push(line),
                    Some(Event::Info(line)) => heard.infos.push(line),
                    Some(Event::Round) => heard.rounds += 1,
                    Some(Event::Outcome(outcome)) => {
                        heard.outcomes.push_back((outcome, Instant::now()))
                    }
                    None => heard.ended = true,
                }
                shared.1.notify_all();
            }
        });
        Self { process, heard }
    }

    pub fn order(&self, order: &Order) {
        self.process.write_line(&serde_json::to_string(order).unwrap());
    }

    pub fn signal(&self, signal: Signal) {
        self.process.signal(signal);
    }

    pub fn outcome(&self) -> (Result<Reply, Failure>, Instant) {
        self.wait_for("an outcome", |heard| heard.outcomes.pop_front())
    }

    pub fn reply(&self) -> Reply {
        self.outcome().0.unwrap()
    }

    pub fn failure(&self) -> (Failure, Instant) {
        let (outcome, time) = self.outcome();
        (outcome.unwrap_err(), time)
    }

    /// Whether the last order is still being carried out after `time`.
    pub fn is_busy_for(&self, time: Duration) -> bool {
        let busy = |heard: &mut Heard| heard.outcomes.is_empty() && !heard.ended;
        self.heard
            .1
            .wait_timeout_while(self.heard.0.lock().unwrap(), time, busy)
            .unwrap()
            .1
            .timed_out()
    }

    pub fn await_warning(&self, part: &str) {
        let found =
            |heard: &mut Heard| heard.warnings.iter().any(|w| w.contains(part)).then_some(());
        self.wait_for(&format!("a warning of {part}"), found);
    }

    /// How many rounds of its loads it has checked.
    pub fn rounds(&self) -> u64 {
        self.heard.0.lock().unwrap().rounds
    }

    pub fn usage(&self) -> Usage {
        self.order(&Order::Measure);
        let Reply::Usage(usage) = self.reply() else { panic!("no usage") };
        usage
    }

    pub fn warnings(&self) -> Vec<String> {
        self.heard.0.lock().unwrap().warnings.clone()
    }

    pub fn summary(&self) -> String {
        self.process.summary()
    }

    pub fn infos(&self) -> Vec<String> {
        self.heard.0.lock().unwrap().infos.clone()
    }

    fn wait_for<T>(&self, what: &str, mut look: impl FnMut(&mut Heard) -> Option<T>) -> T {
        let (mut found, heard) = (None, self.heard.0.lock().unwrap());
        let pending = |heard: &mut Heard| {
            found = look(heard);
            found.is_none() && !heard.ended
        };
        let ended = self.heard.1.wait_timeout_while(heard, HANG_TIMEOUT, pending).unwrap().0.ended;
        let fate = if ended { "ended" } else { "hung" };
        found.unwrap_or_else(|| panic!("process {} {fate} before {what}", self.process.id()))
    }
}
