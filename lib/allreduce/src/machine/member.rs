//! A rank's side of the control protocol.

use std::collections::{BTreeMap, VecDeque};

use super::{Pipeline, Route};
use crate::plan::MAX_STREAMS;
use crate::wire::control::{HostId, HostInfo, Measurement, Order, Plan, Report};
use crate::wire::{GroupFailure, HostFault, Notice, Peer};

/// What the driver must do, in this order.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Report(Report),
    /// Answer with [`Member::probed`].
    Probe(HostId, Peer),
    /// Stop all data transfer, drop the links, and join the plan's hosts. Answer for each with
    /// [`Member::joined`] or [`Member::host_lost`].
    Join(Plan),
    /// Restart the pipeline over the joined links, which are numbered in the plan's order, and
    /// answer with [`Member::linked`]. All that can fail happens here, ahead of the verdict.
    Link(Plan, Vec<Route>),
    /// The plan is running. The first time, this is the verdict on `connect`.
    Started,
    /// Stop all data transfer, and then fail every operation with this cause.
    Fail(GroupFailure),
    /// The rank may close.
    Release,
}

#[derive(Debug, Default)]
pub struct Member {
    phase: Phase,
    plan: Option<Plan>,
    /// The slots that each joined host has granted.
    granted: BTreeMap<HostId, u32>,
    /// The hosts of the plan that this rank has lost.
    lost: Vec<HostId>,
    /// The shards whose links have ended, each behind its last result.
    ended_shards: Vec<usize>,
    survey: Survey,
    flush: Option<u64>,
    drain: Option<u64>,
    /// Why no further plan can come.
    fatal_error: Option<GroupFailure>,
    /// Whether `connect` has succeeded.
    connected: bool,
    /// A fatal notice that came before `connect` had returned.
    early_failure: Option<GroupFailure>,
    leaving: bool,
    actions: VecDeque<Action>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Phase {
    /// Before the plan's links are up.
    #[default]
    Joining,
    /// The pipeline has the plan's shards, and the other ranks may not be ready.
    Linked,
    Running,
    Over,
}

#[derive(Debug, Default)]
struct Survey {
    asked: usize,
    findings: Vec<(HostId, Result<HostInfo, HostFault>)>,
}

impl Member {
    pub fn next_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    pub fn handle_order(&mut self, order: Order, pipeline: &mut Pipeline) {
        if self.phase == Phase::Over {
            return;
        }
        match order {
            Order::Survey(hosts) => {
                self.survey = Survey { asked: hosts.len(), findings: Vec::new() };
                self.actions
                    .extend(hosts.into_iter().map(|(host, peer)| Action::Probe(host, peer)));
            }
            Order::Plan(plan) if plan.placements.iter().any(|host| host.shards > MAX_STREAMS) => {
                self.fail(GroupFailure::BadPlan);
            }
            Order::Plan(plan) => {
                self.phase = Phase::Joining;
                self.granted.clear();
                self.lost.clear();
                self.ended_shards.clear();
                self.plan = Some(plan.clone());
                self.actions.push_back(Action::Join(plan));
            }
            Order::Go if self.phase != Phase::Linked => self.fail(GroupFailure::BadPlan),
            Order::Go => {
                (self.phase, self.connected) = (Phase::Running, true);
                pipeline.set_sending(true);
                self.actions.push_back(Action::Started);
                self.early_failure.take().into_iter().for_each(|cause| self.fail(cause));
            }
            // The links stay, because a rank that has finished and left looks just like a lost
            // host at first, and its last results may still be on their way to this one.
            Order::Halt => {
                pipeline.set_sending(false);
                self.drain = None;
                self.report(Report::Halted { completed_prefix: pipeline.completed_prefix() });
            }
            Order::Hold => self.report(Report::Held { limit: pipeline.hold() }),
            Order::Reweight { from, weights } => {
                let placements = self.plan.iter().flat_map(|plan| &plan.placements);
                let by_shard = placements
                    .zip(weights)
                    .flat_map(|(host, weight)| std::iter::repeat_n(weight, host.shards as usize));
                if self.phase != Phase::Running || pipeline.reweight(from, by_shard).is_err() {
                    self.fail(GroupFailure::BadPlan);
                }
            }
            Order::Drain { upto } => {
                pipeline.set_limit(upto);
                self.drain = Some(upto);
            }
            Order::Flush { upto } => self.flush = Some(upto),
            Order::Gone { cause } => {
                pipeline.rule_out_replays();
                pipeline.set_sending(self.phase == Phase::Running);
                self.fatal_error.get_or_insert(cause);
            }
            Order::Fail { cause } => self.end(Action::Fail(cause)),
        }
        self.review(pipeline);
    }

    /// Whether [`Member::review`] is due after every change to the pipeline.
    pub fn is_watching(&self) -> bool {
        self.flush.is_some() || self.drain.is_some() || self.fatal_error.is_some()
    }

    pub fn review(&mut self, pipeline: &Pipeline) {
        // Holding the results is not enough: an operation may await the leaver's receipt.
        if self.flush.take_if(|upto| pipeline.finished_prefix() >= *upto).is_some() {
            self.report(Report::Flushed);
        }
        if self.drain.take_if(|upto| pipeline.completed_prefix() >= *upto).is_some() {
            self.report(Report::Drained);
        }
        let Some(cause) = &self.fatal_error else { return };
        let stuck = self.phase != Phase::Running
            || pipeline.is_held()
            || pipeline.awaited_shard().is_some_and(|shard| self.ended_shards.contains(&shard));
        if self.leaving {
            self.end(Action::Release);
        } else if stuck && (!self.connected || !pipeline.in_flight().is_empty()) {
            self.end(Action::Fail(cause.clone()));
        }
    }

    pub fn measured(&mut self, measurement: Measurement) {
        if self.phase == Phase::Running {
            self.report(Report::Measured(measurement));
        }
    }

    pub fn probed(&mut self, host: HostId, finding: Result<HostInfo, HostFault>) {
        self.survey.findings.push((host, finding));
        if self.survey.findings.len() == self.survey.asked {
            let findings = std::mem::take(&mut self.survey.findings);
            self.report(Report::Surveyed(findings));
        }
    }

    /// The rank now has a link to each of the host's shards.
    pub fn joined(&mut self, host: HostId, slots: u32) {
        self.granted.insert(host, slots);
        let is_due = |plan: &&Plan| {
            plan.placements.len() == self.granted.len() && self.fatal_error.is_none()
        };
        let Some(plan) = self.plan.as_ref().filter(is_due) else { return };
        let routes = plan.placements.iter().flat_map(|placement| {
            let slots = self.granted.get(&placement.host).copied().unwrap_or(0);
            std::iter::repeat_n(
                Route { weight: placement.weight, slots },
                placement.shards as usize,
            )
        });
        self.actions.push_back(Action::Link(plan.clone(), routes.collect()));
    }

    pub fn linked(&mut self) {
        if let (Some(plan), Phase::Joining) = (&self.plan, self.phase) {
            self.phase = Phase::Linked;
            self.report(Report::Ready { epoch: plan.epoch });
        }
    }

    /// The host could not be joined, or its session has ended. Links to a host
    /// that closed the session still hold its last results, and end on their own.
    pub fn host_lost(&mut self, host: HostId, cause: HostFault) {
        if let Some(plan) = &self.plan
            && !self.lost.contains(&host)
        {
            self.lost.push(host);
            self.report(Report::Lost { epoch: plan.epoch, host, cause });
        }
    }

    /// The host is silent, so nothing more will come from any of its shards.
    pub fn host_silent(&mut self, host: HostId, cause: HostFault, pipeline: &Pipeline) {
        let shards = self.hosts_by_shard().enumerate().filter(|&(_, owner)| owner == host);
        let shards: Vec<_> = shards.map(|(shard, _)| shard).collect();
        self.ended_shards.extend(shards);
        self.host_lost(host, cause);
        self.review(pipeline);
    }

    pub fn host_draining(&mut self, host: HostId) {
        self.report(Report::Draining { host });
    }

    pub fn host_shared(&mut self, host: HostId, jobs: f32) {
        self.report(Report::Shared { host, jobs });
    }

    /// A shard's link has ended, with the shard's notice or its own error.
    pub fn shard_ended(&mut self, shard: usize, notice: Notice, pipeline: &Pipeline) {
        let host = self.hosts_by_shard().nth(shard);
        match notice {
            Notice::Host(fault) => {
                self.ended_shards.push(shard);
                host.into_iter().for_each(|host| self.host_lost(host, fault.clone()));
                self.review(pipeline);
            }
            // `connect` has succeeded on other ranks, so it must succeed here too.
            Notice::Fatal(cause) if !self.connected => self.early_failure = Some(cause),
            Notice::Fatal(cause) => self.fail(cause),
        }
    }

    /// Fails the whole group.
    pub fn fail(&mut self, cause: GroupFailure) {
        self.report(Report::Failed { cause: cause.clone() });
        self.end(Action::Fail(cause));
    }

    /// Starts to close a rank that has no operation in flight.
    pub fn leave(&mut self, pipeline: &Pipeline) {
        self.leaving = true;
        self.report(Report::Leaving { completed_prefix: pipeline.completed_prefix() });
        self.review(pipeline);
    }

    fn hosts_by_shard(&self) -> impl Iterator<Item = HostId> {
        let placements = self.plan.iter().flat_map(|plan| &plan.placements);
        placements
            .flat_map(|placement| std::iter::repeat_n(placement.host, placement.shards as usize))
    }

    fn report(&mut self, report: Report) {
        if self.phase != Phase::Over {
            self.actions.push_back(Action::Report(report));
        }
    }

    fn end(&mut self, action: Action) {
        if self.phase != Phase::Over {
            self.phase = Phase::Over;
            self.actions.push_back(action);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Geometry;
    use crate::wire::control::Placement;

    #[test]
    fn a_plan_starts_only_once_its_links_are_up() {
        let peer = Peer { address: ([127, 0, 0, 1], 1).into(), worker: None };
        let placements = vec![Placement { host: 0, peer, shards: 1, weight: 1, slots: 4 }];
        let geometry = Geometry::fixed(8, 4);
        let plan = Plan { epoch: 0, resume: 0, geometry, rate: 1, placements, losses: Vec::new() };
        for (is_linked, outcome) in
            [(true, Action::Started), (false, Action::Fail(GroupFailure::BadPlan))]
        {
            let (mut member, mut pipeline) = (Member::default(), Pipeline::default());
            member.handle_order(Order::Plan(plan.clone()), &mut pipeline);
            if is_linked {
                member.linked();
            }
            member.handle_order(Order::Go, &mut pipeline);
            assert_eq!(member.actions.back(), Some(&outcome));
        }
    }
}
