//! The paths to the servers: a status, full-size data, and then a rate.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use sumcast_allreduce::status::Status;
use sumcast_allreduce::{ServerName, Settings};
use sumcast_console::one_line;
use sumcast_fabric::verbs::Rail;
use sumcast_units::{format_duration, format_rate};

use super::Task;
use super::interfaces::{self, Interfaces};
use super::report::{Finding, Measurement};
use super::trial::Trial;
use crate::access;

/// More servers than this are timed several at once, so that each still has time enough.
const MAX_TURNS: usize = 8;
/// A rate below this part of another is no accident of a short trial.
const SLOW: f64 = 0.25;
/// Beyond this, small operations wait longer for a server than for a ring within one site.
const FAR: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Paths {
    pub findings: Vec<Finding>,
    pub measurements: Vec<Measurement>,
}

struct Path {
    measurement: Measurement,
    trial: Option<Arc<Trial>>,
    failure: Option<String>,
}

pub fn check(
    settings: &Settings,
    interfaces: Option<&Interfaces>,
    rail: &Result<Rail, String>,
    timeout: Duration,
) -> Paths {
    let mut findings = Vec::new();
    let answers = ask(settings, interfaces, timeout, &mut findings);
    let mut paths = Vec::from_iter(answers.iter().map(|it| Path::new(it, settings, interfaces)));
    connect(&mut paths, settings, rail, timeout);
    time(&mut paths, timeout);
    // The servers would log a group that just vanished.
    let trials = paths.iter_mut().filter_map(|path| path.trial.take());
    let closings = Vec::from_iter(trials.map(|it| Task::start(timeout / 8, move || drop(it))));
    closings.into_iter().for_each(|closing| _ = closing.finish());

    let best = paths.iter().filter_map(|path| path.measurement.bits_per_second).reduce(f64::max);
    for Path { measurement, failure, .. } in &paths {
        findings.push(match failure {
            Some(cause) => Finding::fault(format!("server {}: {cause}", measurement.address))
                .fix("mend that cause, or leave the server out"),
            None => judge(measurement, best),
        });
        findings.extend(interfaces.and_then(|it| judge_route(measurement, it)));
    }
    Paths { findings, measurements: paths.into_iter().map(|path| path.measurement).collect() }
}

/// The servers that are ready, each once.
fn ask(
    settings: &Settings,
    interfaces: Option<&Interfaces>,
    timeout: Duration,
    findings: &mut Vec<Finding>,
) -> Vec<(SocketAddr, Status)> {
    let start = |name: &ServerName| {
        let (names, access) = ([name.clone()], settings.access.clone());
        Task::start(timeout + timeout / 8, move || access::query_all(&names, &access, timeout))
    };
    let tasks = Vec::from_iter(settings.servers.iter().map(start));
    let own = interfaces.and_then(Interfaces::first).filter(|own| !own.ip.is_loopback());
    let (mut ready, mut seen) = (Vec::new(), BTreeSet::new());
    for (name, task) in settings.servers.iter().zip(tasks) {
        let late = || vec![Err(format!("{name}: DNS or the server did not answer in time"))];
        for answer in task.finish().unwrap_or_else(late) {
            match answer {
                Err(problem) => findings.push(Finding::fault(problem).fix(
                    "have `reduce-server serve --listen 0.0.0.0` run there, with this token and \
                     release, and its port open",
                )),
                Ok((address, status)) if status.draining => findings.push(
                    Finding::fault(format!("server {address} is draining")).fix("start it again"),
                ),
                Ok((address, status)) => {
                    if let (ServerName::Name(host, _), Some(own)) = (name, own)
                        && address.ip().is_loopback()
                        && host != "localhost"
                    {
                        let text =
                            format!("{host} means {} here, and on no other host", address.ip());
                        let fix = format!("list the server as {}, or mend /etc/hosts", own.ip);
                        findings.push(Finding::fault(text).fix(fix));
                    }
                    if seen.insert(status.instance) {
                        ready.push((address, status));
                    }
                }
            }
        }
    }
    ready
}

impl Path {
    fn new(
        (address, status): &(SocketAddr, Status),
        settings: &Settings,
        interfaces: Option<&Interfaces>,
    ) -> Self {
        let source = interfaces::source_toward(*address);
        let interface = interfaces.zip(source).and_then(|(all, ip)| all.name_of(ip));
        let own_rate = settings.link_rate.or_else(|| interfaces::link_rate(interface?));
        let measurement = Measurement {
            address: *address,
            version: one_line(&status.version),
            interface: interface.map(String::from),
            mtu_bytes: interface.and_then(interfaces::mtu),
            round_trip_seconds: None,
            bits_per_second: None,
            stated_bits_per_second: status.link_rate.into_iter().chain(own_rate).min(),
        };
        Self { measurement, trial: None, failure: None }
    }

    /// What a step gave, if it ended well and in time. Otherwise the path takes no further step.
    fn accept<T: Send + 'static>(&mut self, step: Task<Result<T>>) -> Option<T> {
        let outcome = step.finish().transpose();
        let value =
            outcome.map_err(|error| self.failure = Some(format!("{error:#}"))).ok().flatten();
        if value.is_none() {
            self.trial = None;
        }
        value
    }
}

/// All at once, so that black holes cost one timeout together.
fn connect(
    paths: &mut [Path],
    settings: &Settings,
    rail: &Result<Rail, String>,
    timeout: Duration,
) {
    let start = |path: &Path| {
        let (server, settings, rail) = (path.measurement.address, settings.clone(), rail.clone());
        let mtu = path.measurement.mtu_bytes.unwrap_or_default();
        Task::start(timeout, move || {
            let source = interfaces::source_toward(server).context("there is no route")?;
            let trial = Trial::connect(server, source, settings, rail)?;
            let round_trip = trial.round_trip()?;
            Ok(match trial.passes_a_packet(mtu, round_trip)? {
                true => Some((round_trip, trial.rate(Duration::ZERO)?, trial)),
                false => None,
            })
        })
    };
    let tasks = Vec::from_iter(paths.iter().map(start));
    for (path, task) in paths.iter_mut().zip(tasks) {
        if let Some((round_trip, rate, trial)) = path.accept(task).flatten() {
            path.measurement.round_trip_seconds = Some(round_trip.as_secs_f64());
            path.measurement.bits_per_second = Some(rate);
            path.trial = Some(Arc::new(trial));
        }
    }
}

/// In turns, since all paths share this host's link.
fn time(paths: &mut [Path], timeout: Duration) {
    let at_once = paths.len().div_ceil(MAX_TURNS).max(1);
    let turn = timeout / paths.len().div_ceil(at_once).max(2) as u32;
    let deadline = Instant::now() + timeout * 3 / 2;
    for paths in paths.chunks_mut(at_once) {
        let left = deadline.saturating_duration_since(Instant::now());
        let start = |trial: Arc<Trial>| Task::start(left, move || trial.rate(turn));
        let tasks = Vec::from_iter(paths.iter().map(|path| path.trial.clone().map(start)));
        for (path, task) in paths.iter_mut().zip(tasks) {
            let rate = task.and_then(|task| path.accept(task));
            path.measurement.bits_per_second = rate.or(path.measurement.bits_per_second);
        }
    }
}

/// `best` is the rate of the fastest server.
fn judge(measurement: &Measurement, best: Option<f64>) -> Finding {
    let Measurement { address, version, .. } = measurement;
    let interface = measurement.interface.as_deref().unwrap_or("an unknown interface");
    let mtu = measurement.mtu_bytes.map_or("unknown".into(), |mtu| mtu.to_string());
    let path = format!("server {address}, release {version}, through {interface} with MTU {mtu}");
    let (Some(rate), Some(best)) = (measurement.bits_per_second, best) else {
        let suspect = if best.is_some() { "that server's" } else { "this host's" };
        return Finding::fault(format!(
            "{path}: it answers, but full-size data does not come back"
        ))
        .fix(format!("give every port on the path the same MTU, first {suspect} switch port"));
    };
    let round_trip = Duration::from_secs_f64(measurement.round_trip_seconds.unwrap_or_default());
    let text = format!("{path}: {}, round trip {}", format_rate(rate), format_duration(round_trip));
    let stated = measurement.stated_bits_per_second.map(|stated| stated as f64);
    if round_trip > FAR {
        Finding::warning(format!("{text}, which is far")).fix("use servers beside the workers")
    } else if rate < SLOW * best {
        Finding::fault(format!("{text}, where another gives {}", format_rate(best)))
            .fix("check that server's link, CPU and other jobs, or leave it out")
    } else if let Some(stated) = stated.filter(|stated| rate < SLOW * stated) {
        Finding::warning(format!("{text}, on links said to carry {}", format_rate(stated)))
            .fix("unless they were busy, measure them with p2p-bench, and correct --link")
    } else {
        Finding::ok(text)
    }
}

fn judge_route(measurement: &Measurement, interfaces: &Interfaces) -> Option<Finding> {
    let (address, route) = (measurement.address, measurement.interface.as_deref()?);
    let used = &interfaces.first()?.name;
    (!address.ip().is_loopback() && !interfaces.is_used(route)).then(|| {
        Finding::fault(format!(
            "server {address} is reached through {route}, but the job uses {used}"
        ))
        .fix(format!(
            "list it by its address on {used}'s network, or set NCCL_SOCKET_IFNAME={route}"
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::doctor::report::Level::{Fault, Ok, Warning};

    #[test]
    fn a_path_is_judged_beside_the_best_and_its_stated_rate() {
        for (rate, best, round_trip, level, part) in [
            (Some(6e8), Some(9e8), 0.001, Ok, "600 Mbit/s, round trip 1.0 ms"),
            (Some(9e7), Some(9e8), 0.001, Fault, "another gives 900 Mbit/s"),
            (Some(9e7), Some(9e7), 0.001, Warning, "said to carry 1 Gbit/s"),
            (Some(9e7), Some(9e8), 0.08, Warning, "beside the workers"),
            (None, Some(9e8), 0.0, Fault, "that server's switch port"),
            (None, None, 0.0, Fault, "this host's switch port"),
        ] {
            let measurement = Measurement {
                address: ([10, 0, 0, 1], 8918).into(),
                version: "1".into(),
                interface: Some("eth0".into()),
                mtu_bytes: Some(9000),
                round_trip_seconds: Some(round_trip),
                bits_per_second: rate,
                stated_bits_per_second: Some(1_000_000_000),
            };
            let finding = judge(&measurement, best);
            assert!(finding.level == level && format!("{finding:?}").contains(part), "{finding:?}");
        }
    }
}
