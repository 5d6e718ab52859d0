//! Finds the shares that carry the most, by trying them.
//!
//! A rank cannot tell a slow server from a slow link of its own, or from another job's load. So
//! latencies and hints only suggest a change. It is kept if the group's rate then bears it out, and
//! the time that failed trials lose is kept to a small share.
//!
//! All times are seconds in which slices were in flight.

use std::collections::{BTreeMap, VecDeque};

use crate::wire::control::HostId;

/// A host's share is halved down to this, and then it gets nothing. Less would gain about 1%, and
/// could still hold every window up.
const LEAST_FACTOR: f64 = 0.25;
/// A host that has held a trial up gets at most this much of what it carried then. Too little
/// costs far less than too much.
const OF_CARRIED: f64 = 0.8;
/// How many times its peers' latency marks a host as the bottleneck.
const OUTLIER: f64 = 2.0;
/// Stated rates are believed if the group reaches this much of what they promise.
const AS_PROMISED: f64 = 0.85;
/// The gain for which a step away from the hints is kept at once, and after so many rounds.
const CLEAR_GAIN: f64 = 1.25;
const LEAST_GAIN: f64 = 1.06;
const SEARCH_ROUNDS: usize = 3;
/// Both gains rise by this many times the usual difference between two rounds, and by less for a mean
/// of several. One difference counts for at most this much, since it may be a real change.
const NOISE_MARGIN: f64 = 2.0;
const MOST_NOISE: f64 = 0.5;
/// A step back towards the hints may lose this much, and the noise. Less than that gain, so that no pair of
/// steps repeats.
const NO_LOSS: f64 = 0.97;
/// In the first round, a shaper's burst and the queues take what a host cannot.
const RECOVERY_ROUNDS: usize = 2;
/// The latest rounds that a trial is compared with.
const BASE_ROUNDS: usize = 4;
/// A step that keeps this much has not found the bottleneck, and a longer one may.
const FLAT: f64 = 0.92;
/// The share of the time that trials may lose: to look for a better split, to do so with cause, and to
/// take hosts back. There is less to spare when the servers give nothing, and the rate is the workers' own.
const SEARCH_BUDGET: f64 = 0.01;
const URGENT_BUDGET: f64 = 0.03;
const RECOVERY_BUDGET: f64 = 0.07;
const LEAST_RECOVERY_BUDGET: f64 = 0.02;
const LEAST_REST: f64 = 1.0;
/// The rest doubles after each search that finds nothing, this often.
const MOST_DOUBLINGS: u32 = 5;
/// Two rounds at these shares of the usual rate, less the noise, end a rest early, and at once.
const DROP: f64 = 0.8;
const COLLAPSE: f64 = 0.55;

/// How the shares differ from those that the stated rates give.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Bias {
    /// The hosts that get only this part of their share.
    pub factors: BTreeMap<HostId, f64>,
    /// What all servers' links are taken to carry, as a multiple of their rates.
    pub servers: Option<f64>,
}

/// A measurement under the balancer's latest bias.
#[derive(Clone, Debug)]
pub struct Round {
    pub rate: f64,
    pub time: f64,
    /// How long new weights hold beside their rounds.
    pub unmeasured_time: f64,
    /// What the stated rates promise.
    pub promised: f64,
    /// Each measured host's latency over that of its peers.
    pub slowness: Vec<(HostId, f64)>,
    /// What the servers' links claim to carry together, as a part of what the workers' could send. None
    /// if servers or workers cannot take the others' share.
    pub supply: Option<f64>,
    /// Whether the servers are so far that any share of theirs delays every operation.
    pub servers_are_far: bool,
}

#[derive(Debug, Default)]
pub struct Balancer {
    settled: Bias,
    trial: Option<Trial>,
    /// The rates under the settled bias: the latest, newest first, their average and their noise.
    latest: Vec<f64>,
    usual: f64,
    noise: f64,
    /// The round after a trial is too good, since a shaper has saved up a burst meanwhile.
    follows_trial: bool,
    queue: VecDeque<Step>,
    search: Rest,
    recovery: Rest,
    fruitless_searches: u32,
}

/// It ends at once if it looks bad. While it looks good, more rounds cost nothing.
#[derive(Debug)]
struct Trial {
    step: Step,
    bias: Bias,
    rates: Vec<f64>,
    time: f64,
}

#[derive(Clone, Debug, PartialEq)]
enum Step {
    DropHosts(Vec<HostId>),
    HalveHosts(Vec<HostId>),
    LessToServers,
    NothingToServers,
    MoreToServers,
    AllToServers,
    RestoreHosts(Vec<HostId>),
    RestoreSupply,
    RestoreSupplyWithout(Vec<HostId>),
}

/// The pause after a series of trials.
#[derive(Debug, Default)]
struct Rest {
    lost: f64,
    passed: f64,
}

impl Bias {
    pub fn factor(&self, host: HostId) -> f64 {
        self.factors.get(&host).copied().unwrap_or(1.0)
    }
}

impl Balancer {
    /// The bias to run under now.
    pub fn bias(&self) -> &Bias {
        self.trial.as_ref().map_or(&self.settled, |trial| &trial.bias)
    }

    pub fn settled(&self) -> &Bias {
        &self.settled
    }

    pub fn is_resting(&self) -> bool {
        self.trial.is_none() && self.queue.is_empty()
    }

    /// Starts afresh from the settled bias, for a plan that has these hosts.
    pub fn restart(&mut self, has_host: impl Fn(HostId) -> bool) {
        self.settled.factors.retain(|&host, _| has_host(host));
        if !self.is_resting() {
            self.search = Rest::default();
        }
        (self.trial, self.follows_trial) = (None, false);
        self.queue.clear();
    }

    pub fn observe(&mut self, round: &Round) {
        self.settled.servers.take_if(|_| round.supply.is_none());
        if std::mem::take(&mut self.follows_trial) {
            self.recovery.passed += round.time;
            return;
        }
        if let Some(mut trial) = self.trial.take() {
            trial.rates.push(round.rate);
            trial.time += round.time;
            match self.verdict(&trial) {
                Some(true) => self.keep(trial),
                Some(false) => return self.give_up(&trial, round),
                None => return self.trial = Some(trial),
            }
        } else {
            self.watch(round);
        }
        self.try_next(round);
    }

    /// Whether to keep it, once that is clear.
    fn verdict(&self, Trial { step, rates, .. }: &Trial) -> Option<bool> {
        let (rate, margin) = (mean(rates), NOISE_MARGIN * self.noise);
        let gain = rate / self.base();
        if step.is_recovery() {
            let has_lost = rates.iter().any(|rate| *rate < (NO_LOSS - self.noise) * self.base());
            (has_lost || rates.len() >= RECOVERY_ROUNDS).then_some(!has_lost)
        } else if gain < LEAST_GAIN {
            Some(false)
        } else if self.latest.iter().all(|base| rate >= (CLEAR_GAIN + margin) * base) {
            Some(true)
        } else {
            let margin = margin / (rates.len() as f64).sqrt();
            (rates.len() >= SEARCH_ROUNDS).then_some(gain >= LEAST_GAIN + margin)
        }
    }

    /// It follows a rise at once, which a trial would otherwise get the credit for.
    fn base(&self) -> f64 {
        mean(&self.latest).max(mean(&self.latest[..self.latest.len().min(2)]))
    }

    fn watch(&mut self, round: &Round) {
        self.latest.insert(0, round.rate);
        self.latest.truncate(BASE_ROUNDS);
        let Some(&previous) = self.latest.get(1) else {
            return self.usual = round.rate;
        };
        self.noise += 0.1 * ((round.rate / previous).ln().abs().min(MOST_NOISE) - self.noise);
        // A round can be slow by accident, as when TCP waits for a timeout, but hardly fast.
        let steady = round.rate.max(previous);
        let fall = (1.0 + NOISE_MARGIN * self.noise) * steady / self.usual;
        if fall < DROP {
            self.latest.truncate(2);
        }
        if round.rate >= DROP * self.usual {
            self.usual += 0.2 * (round.rate - self.usual);
        }
        self.search.passed += round.time;
        self.recovery.passed += round.time;
        if !self.queue.is_empty() {
            return;
        }
        let (slow, doubled) = (outliers(round), f64::from(1 << self.fruitless_searches));
        let patience = match fall {
            ..COLLAPSE => 0.0,
            ..DROP => 1.0 / URGENT_BUDGET,
            _ if !slow.is_empty() => doubled / URGENT_BUDGET,
            _ => doubled / SEARCH_BUDGET,
        };
        let has_spare = self
            .settled
            .servers
            .zip(round.supply)
            .is_none_or(|(scale, stated)| scale * stated >= 0.5);
        let budget = if has_spare { RECOVERY_BUDGET } else { LEAST_RECOVERY_BUDGET };
        let is_biased = self.settled != Bias::default();
        if steady < AS_PROMISED * round.promised && self.search.is_over(patience) {
            (self.search, self.usual) = (Rest::default(), steady);
            self.fruitless_searches =
                if fall < DROP { 0 } else { MOST_DOUBLINGS.min(self.fruitless_searches + 1) };
            // However cheap the search was, the next one waits.
            self.search.lost = LEAST_REST * URGENT_BUDGET;
            self.queue.extend([Step::DropHosts(slow.clone()), Step::HalveHosts(slow)]);
            self.queue.extend([Step::LessToServers, Step::MoreToServers]);
        } else if is_biased
            && self.recovery.passed >= LEAST_REST
            && self.recovery.is_over(1.0 / budget)
        {
            self.recovery = Rest::default();
            self.queue.extend([self.restore_hosts(), Step::RestoreSupply]);
        }
    }

    fn try_next(&mut self, round: &Round) {
        while let Some(step) = self.queue.pop_front() {
            if let Some(bias) =
                step.apply(&self.settled, round.supply).filter(|bias| *bias != self.settled)
            {
                tracing::debug!("at {:.3e} bit/s, trying {step:?}", self.base());
                return self.trial = Some(Trial { step, bias, rates: Vec::new(), time: 0.0 });
            }
        }
    }

    fn keep(&mut self, Trial { step, bias, rates, .. }: Trial) {
        tracing::debug!("at {:.3e} bit/s, keeping {step:?}", mean(&rates));
        // Steps that each lose a little must not add up.
        let rate = self.base().max(mean(&rates));
        (self.settled, self.usual, self.latest) = (bias, rate, vec![rate]);
        match step {
            Step::RestoreHosts(_) => self.queue.push_front(step),
            Step::RestoreSupply | Step::RestoreSupplyWithout(_) => {
                self.queue.push_front(Step::RestoreSupply)
            }
            Step::LessToServers | Step::MoreToServers => self.queue = [step].into(),
            Step::DropHosts(_) | Step::HalveHosts(_) => {
                // Another host may have been hidden behind these.
                (self.search, self.recovery) = Default::default();
                self.queue.clear();
            }
            Step::NothingToServers | Step::AllToServers => self.queue.clear(),
        }
        self.fruitless_searches = 0;
    }

    fn give_up(&mut self, Trial { step, bias, rates, time }: &Trial, round: &Round) {
        let gain = mean(rates) / self.base();
        self.follows_trial = true;
        tracing::debug!("at {gain:.2} times the rate, giving up {step:?}");
        let rest = if step.is_recovery() { &mut self.recovery } else { &mut self.search };
        rest.lost += (time + round.unmeasured_time) * (1.0 - gain).max(0.0);
        let mut slow = outliers(round);
        if let Step::DropHosts(hosts) | Step::RestoreSupplyWithout(hosts) = step {
            // A host keeps its share if nothing else is left, and the series must end.
            slow.retain(|host| !hosts.contains(host));
        }
        let with_slow = |hosts: &[HostId]| [hosts, &slow].concat();
        match step {
            // One slow host hides the next.
            Step::DropHosts(hosts) if gain >= FLAT && !slow.is_empty() => {
                self.queue.push_front(Step::DropHosts(with_slow(hosts)));
            }
            Step::RestoreSupplyWithout(hosts) if !slow.is_empty() => {
                self.queue.push_front(Step::RestoreSupplyWithout(with_slow(hosts)));
            }
            Step::LessToServers if gain >= FLAT || round.servers_are_far => {
                self.queue.push_front(Step::NothingToServers);
            }
            Step::MoreToServers if gain >= NO_LOSS => self.queue.push_front(Step::AllToServers),
            // A few slow servers must not keep all the others out.
            Step::RestoreSupply if !slow.is_empty() => {
                self.queue.push_front(Step::RestoreSupplyWithout(slow));
            }
            Step::RestoreHosts(hosts) => {
                for (host, factor) in &mut self.settled.factors {
                    let most = OF_CARRIED * gain * bias.factor(*host);
                    if slow.contains(host) && most < *factor {
                        *factor = if most < LEAST_FACTOR / 2.0 { 0.0 } else { most };
                    }
                }
                // The others may have recovered.
                let others =
                    Vec::from_iter(hosts.iter().copied().filter(|host| !slow.contains(host)));
                if others.len() < hosts.len() {
                    self.queue.push_front(Step::RestoreHosts(others));
                }
            }
            _ => {}
        }
    }

    fn restore_hosts(&self) -> Step {
        Step::RestoreHosts(self.settled.factors.keys().copied().collect())
    }
}

impl Step {
    fn is_recovery(&self) -> bool {
        matches!(self, Self::RestoreHosts(_) | Self::RestoreSupply | Self::RestoreSupplyWithout(_))
    }

    /// `stated` is as [`Round::supply`]. Gives none if the step makes no sense now.
    fn apply(&self, from: &Bias, stated: Option<f64>) -> Option<Bias> {
        let half = |part: f64| if part > 1.5 * LEAST_FACTOR { part / 2.0 } else { 0.0 };
        let double = |part: f64| (2.0 * part).clamp(LEAST_FACTOR, 1.0);
        let with_hosts = |hosts: &[HostId], change: &dyn Fn(f64) -> f64| {
            let mut bias = from.clone();
            bias.factors.extend(hosts.iter().map(|&host| (host, change(from.factor(host)))));
            bias.factors.retain(|_, factor| *factor < 1.0);
            Some(bias)
        };
        let with_supply = |change: &dyn Fn(f64, f64) -> f64| {
            // More than the workers can send changes nothing.
            let stated = stated?;
            let (now, most) = ((from.servers.unwrap_or(1.0) * stated).min(1.0), stated.min(1.0));
            let servers = match change(now, most) {
                supply if (supply - most).abs() < 0.01 * most => None,
                supply if supply == now => from.servers,
                supply => Some(supply / stated),
            };
            Some(Bias { servers, ..from.clone() })
        };
        match self {
            Self::DropHosts(hosts) => with_hosts(hosts, &|_| 0.0),
            Self::HalveHosts(hosts) => with_hosts(hosts, &half),
            Self::RestoreHosts(hosts) => with_hosts(hosts, &double),
            Self::LessToServers => with_supply(&|now, _| half(now)),
            Self::NothingToServers => with_supply(&|_, _| 0.0),
            Self::MoreToServers => {
                with_supply(&|now, stated| if now < stated { now } else { double(now) })
            }
            Self::AllToServers => with_supply(&|_, _| 1.0),
            Self::RestoreSupply => with_supply(&|now, stated| double(now).min(stated).max(now)),
            Self::RestoreSupplyWithout(hosts) => {
                Self::RestoreSupply.apply(&with_hosts(hosts, &|_| 0.0)?, stated)
            }
        }
    }
}

impl Rest {
    /// `patience` is how many times the lost time it lasts.
    fn is_over(&self, patience: f64) -> bool {
        self.passed >= patience * self.lost
    }
}

fn mean(rates: &[f64]) -> f64 {
    rates.iter().sum::<f64>() / rates.len() as f64
}

fn outliers(round: &Round) -> Vec<HostId> {
    round
        .slowness
        .iter()
        .filter(|&&(_, slowness)| slowness > OUTLIER)
        .map(|&(host, _)| host)
        .collect()
}
