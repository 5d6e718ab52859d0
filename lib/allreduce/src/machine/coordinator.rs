//! Rank 0's side of the control protocol: one verdict, and one plan at a time.
//!
//! A change of plan takes two rounds. Every rank stops sending and reports its completed prefix.
//! Then every rank joins the new plan, which resumes at the shortest prefix. If a host is lost
//! meanwhile, both rounds start again.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;

use super::host_table::HostTable;
use crate::plan::{Geometry, Tuning};
use crate::wire::control::{Hello, HostId, HostInfo, Order, Plan, Report};

/// Lists in messages are cut to this many items.
const LISTED: usize = 8;
/// How often a group with no host left tries them all again, while no slice gets through.
const MAX_RETRIES: u32 = 3;

/// Rank 0's settings, as far as they steer the plans.
#[derive(Clone, Copy, Debug)]
pub struct Policy {
    pub failover: bool,
    pub tuning: Tuning,
    /// Calls of [`Coordinator::tick`] in a peer timeout.
    pub timeout_ticks: u32,
}

#[derive(Debug)]
pub struct Coordinator {
    policy: Policy,
    hellos: Vec<Option<Hello>>,
    host_table: HostTable,
    phase: Phase,
    epoch: u64,
    geometry: Option<Geometry>,
    /// Whether `connect` has succeeded.
    connected: bool,
    /// Whether the host table calls for a better plan than the one being joined.
    outdated: bool,
    survey: Option<Survey>,
    /// The slice at which the group last ran out of hosts, and how often it has there.
    retries: (u64, u32),
    /// The first rank to leave, and how many ranks hold all that it holds.
    leaver: Option<usize>,
    flushed: usize,
    orders: VecDeque<Order>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Gathering {
        greeted: usize,
    },
    /// The next plan waits for a survey. After a `whole` one there is nothing more to try.
    Surveying {
        resume: u64,
        whole: bool,
    },
    Joining {
        ready: usize,
    },
    Running,
    Halting {
        halted: usize,
        resume: u64,
    },
    /// A rank has gone. The others finish what they can.
    Closing,
    Failed,
}

#[derive(Debug, Default)]
struct Survey {
    answers: usize,
    findings: BTreeMap<HostId, Result<HostInfo, String>>,
}

impl Coordinator {
    pub fn new(ranks: usize, policy: Policy) -> Self {
        Self {
            policy,
            hellos: vec![None; ranks],
            host_table: HostTable::new(policy.timeout_ticks),
            phase: Phase::Gathering { greeted: 0 },
            epoch: 0,
            geometry: None,
            connected: false,
            outdated: false,
            survey: None,
            retries: (0, 0),
            leaver: None,
            flushed: 0,
            orders: VecDeque::new(),
        }
    }

    /// The next order for all ranks.
    pub fn next_order(&mut self) -> Option<Order> {
        self.orders.pop_front()
    }

    /// Takes the addresses that the server names stand for, at the start and whenever they change.
    pub fn set_servers(&mut self, addresses: &[SocketAddr]) {
        self.host_table.set_servers(addresses);
    }

    /// Takes a server that could not even be looked up, for the ranks' logs.
    pub fn note_loss(&mut self, loss: String) {
        self.host_table.note_loss(loss);
    }

    /// Call at a steady pace: hosts that are out of use are tried again.
    pub fn tick(&mut self) {
        self.host_table.tick();
        if self.phase == Phase::Running && self.policy.failover && self.survey.is_none() {
            self.start_survey();
        }
    }

    pub fn handle_message(&mut self, rank: usize, report: Report) {
        let (ranks, current) = (self.hellos.len(), self.epoch);
        match (report, &mut self.phase) {
            (_, Phase::Failed) => {}
            (Report::Failed { cause }, _) => self.fail(cause),
            (_, Phase::Closing) => {}
            (Report::Hello(hello), Phase::Gathering { greeted }) if hello.rank as usize == rank => {
                *greeted += usize::from(self.hellos[rank].replace(hello).is_none());
                if *greeted == ranks {
                    self.begin();
                }
            }
            (Report::Surveyed(findings), _) => self.merge_survey(rank, findings),
            (Report::Ready { epoch }, Phase::Joining { ready }) if epoch == current => {
                *ready += 1;
                if *ready == ranks {
                    self.go();
                }
            }
            (Report::Lost { epoch, host, cause }, _) if epoch == current => {
                self.host_table.lose(host, format!("{cause} (seen by rank {rank})"));
                self.halt();
            }
            (Report::Draining { host }, _) if self.policy.failover => {
                let replaceable = self.host_table.drain(host);
                if replaceable {
                    self.improve();
                }
            }
            (Report::Halted { completed_prefix }, Phase::Halting { halted, resume }) => {
                (*halted, *resume) = (*halted + 1, completed_prefix.min(*resume));
                if *halted == ranks {
                    let resume = *resume;
                    self.epoch += 1;
                    self.plan(resume, self.connected && self.policy.failover);
                }
            }
            (Report::Leaving { completed_prefix }, _) if self.leaver.is_none() => {
                self.leaver = Some(rank);
                self.orders.push_back(Order::Flush { upto: completed_prefix });
            }
            (Report::Flushed, _) => {
                self.flushed += 1;
                if let Some(leaver) = self.leaver.filter(|_| self.flushed == ranks) {
                    self.gone(leaver, "it closed its communicator");
                }
            }
            // A late report about a plan that has been replaced.
            _ => {}
        }
    }

    /// A rank's connection has closed. It may have finished and exited.
    pub fn gone(&mut self, rank: usize, cause: &str) {
        if !matches!(self.phase, Phase::Closing | Phase::Failed) {
            self.phase = Phase::Closing;
            let cause = format!("{} has left the group: {cause}", self.name(rank));
            self.orders.push_back(Order::Gone { cause });
        }
    }

    /// A rank is frozen or cut off.
    pub fn silent(&mut self, rank: usize, cause: &str) {
        self.fail(format!("{} {cause}", self.name(rank)));
    }

    fn begin(&mut self) {
        if let Some(cause) = self.disagreement() {
            return self.fail(cause);
        }
        self.hellos.iter().flatten().for_each(|hello| self.host_table.add_rank(hello));
        self.survey_then_plan(0);
    }

    fn survey_then_plan(&mut self, resume: u64) {
        self.phase = Phase::Surveying { resume, whole: self.survey.is_none() };
        if self.survey.is_none() && !self.start_survey() {
            self.plan(resume, false);
        }
    }

    fn disagreement(&self) -> Option<String> {
        let mut expected = None;
        for (rank, hello) in self.hellos.iter().flatten().enumerate() {
            let name = || self.name(rank);
            let settings = match &hello.settings {
                Ok(settings) => settings,
                Err(cause) => return Some(format!("{}: {cause}", name())),
            };
            if hello.ranks as usize != self.hellos.len() {
                let (theirs, ours) = (hello.ranks, self.hellos.len());
                return Some(format!("{} counts {theirs} ranks but rank 0 counts {ours}", name()));
            }
            let mut pairs = settings.iter().zip(*expected.get_or_insert(settings));
            if let Some(((variable, theirs), (_, ours))) =
                pairs.find(|(theirs, ours)| theirs != ours)
            {
                return Some(format!(
                    "{variable} differs: {theirs:?} on {} but {ours:?} on {}; set it alike on all ranks",
                    name(),
                    self.name(0)
                ));
            }
        }
        None
    }

    fn start_survey(&mut self) -> bool {
        let idle = self.host_table.idle();
        if !idle.is_empty() {
            self.survey = Some(Survey::default());
            self.orders.push_back(Order::Survey(idle));
        }
        self.survey.is_some()
    }

    fn merge_survey(&mut self, rank: usize, findings: Vec<(HostId, Result<HostInfo, String>)>) {
        let Some(survey) = &mut self.survey else { return };
        for (host, finding) in findings {
            let finding = finding.map_err(|cause| format!("{cause} (seen by rank {rank})"));
            let merged = survey.findings.entry(host).or_insert_with(|| finding.clone());
            match (&*merged, finding) {
                (Ok(ours), Ok(theirs)) if ours.instance != theirs.instance => {
                    *merged = Err("ranks reach different servers at this address".to_owned());
                }
                (Ok(_), Err(cause)) => *merged = Err(cause),
                _ => {}
            }
        }
        survey.answers += 1;
        let Some(survey) = self.survey.take_if(|survey| survey.answers == self.hellos.len()) else {
            return;
        };
        let mut gained = false;
        for (host, finding) in survey.findings {
            gained |= self.host_table.surveyed(host, finding, self.geometry);
        }
        if let Phase::Surveying { resume, whole } = self.phase {
            self.plan(resume, !whole);
        } else if gained {
            self.improve();
        }
    }

    /// Replaces a plan that works with a better one, as soon as that delays nothing else.
    fn improve(&mut self) {
        self.outdated = true;
        if self.phase == Phase::Running {
            self.halt();
        }
    }

    fn halt(&mut self) {
        if matches!(self.phase, Phase::Joining { .. } | Phase::Running) {
            self.phase = Phase::Halting { halted: 0, resume: u64::MAX };
            self.orders.push_back(Order::Halt);
        }
    }

    fn plan(&mut self, resume: u64, may_retry: bool) {
        let tuning = self.policy.tuning;
        let geometry = *self.geometry.get_or_insert_with(|| self.host_table.geometry(tuning));
        let placements = self.host_table.place(geometry, tuning);
        // Connections also end for passing reasons, such as the whole job having been suspended.
        if placements.is_empty() && may_retry {
            let (stuck_at, tries) = self.retries;
            self.retries = (resume, if stuck_at == resume { tries + 1 } else { 1 });
            if self.retries.1 <= MAX_RETRIES {
                self.host_table.reset_backoff();
                return self.survey_then_plan(resume);
            }
        }
        let losses = self.host_table.take_losses();
        if placements.is_empty() {
            let causes = Some(self.host_table.causes()).filter(|causes| !causes.is_empty());
            let causes = list(causes.unwrap_or(losses), "; ");
            let shardless = self.hellos.iter().flatten().all(|hello| hello.worker.is_none());
            let others =
                if shardless { "SUMCAST_WORKER_SHARDS is off" } else { "no worker shard either" };
            let causes = if causes.is_empty() { "SUMCAST_SERVERS names none" } else { &causes };
            return self.fail(format!("no reduction server is left, and {others}: {causes}"));
        }
        if self.connected && !self.policy.failover {
            return self.fail(format!("SUMCAST_FAILOVER is off, and lost {}", list(losses, "; ")));
        }
        self.outdated = false;
        self.phase = Phase::Joining { ready: 0 };
        let plan = Plan { epoch: self.epoch, resume, geometry, placements, losses };
        self.orders.push_back(Order::Plan(plan));
    }

    fn go(&mut self) {
        self.phase = Phase::Running;
        self.connected = true;
        self.orders.push_back(Order::Go);
        if self.outdated {
            self.halt();
        }
    }

    fn fail(&mut self, cause: String) {
        if self.phase != Phase::Failed {
            self.phase = Phase::Failed;
            self.orders.push_back(Order::Fail { cause });
        }
    }

    fn name(&self, rank: usize) -> String {
        match self.hellos.get(rank) {
            Some(Some(hello)) => format!("rank {rank} ({})", hello.host_name),
            _ => format!("rank {rank}"),
        }
    }
}

/// Joins the items of a message, and cuts a long list short.
pub fn list(mut items: Vec<String>, separator: &str) -> String {
    if let Some(more @ 1..) = items.len().checked_sub(LISTED) {
        items.truncate(LISTED);
        items.push(format!("and {more} more"));
    }
    items.join(separator)
}

#[cfg(test)]
#[path = "coordinator_tests.rs"]
mod tests;
