//! `p2p-bench matrix`: every link between N ranks, in about N rounds.

mod args;
mod diagnosis;
mod schedule;
mod table;

use std::collections::BTreeMap;
use std::fs::File;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::json;
use sumcast_console::{Format, count};

pub use self::args::Args;
pub use self::diagnosis::USUAL_PERCENTILE;
use self::diagnosis::{Fabric, Rates};
use crate::backends::{Kind, Setup};
use crate::buffer::anonymous_file;
use crate::network::Network;
use crate::output;
use crate::pair::Pair;
use crate::progress::Progress;
use crate::results::{Backend, Benchmark, Folder, Results, Row, Status};
use crate::transfer::{Direction, Figures, MTU_HINT, Meter, Point};
use crate::world::World;
use crate::{memory, session};

const LATENCY_SIZE: usize = 8;
/// Roughly.
const PHASES_IN_TURN: u32 = 50;
const MOST_FAILURES_TOLD: usize = 3;

/// What a rank has to tell after a round.
#[derive(Default, Serialize, Deserialize)]
struct Turn {
    /// The link on which it sent, and how that went.
    sent: Option<([usize; 2], Result<Row, String>)>,
    log: String,
}

struct Matrix<'a> {
    world: &'a World,
    args: &'a Args,
    network: Network,
    point: Point,
    results: Results,
    links: BTreeMap<[usize; 2], Result<Row, String>>,
    folder: Option<Folder>,
}

pub fn run(world: &World, args: &Args, network: Result<Network>, stdout: File) -> Result<()> {
    let (kind, method) = (args.backend, &args.method);
    let network = world.step("reading its flags", || network)?;
    ensure!(
        world.size() > 1,
        "it takes two ranks or more: start it with mpirun or `srun --mpi=pmix`"
    );
    world.check_same_flags((
        kind,
        args.size,
        args.device,
        args.threshold,
        method,
        network.transport,
    ))?;
    ensure!(kind != Kind::CudaCopy, "cuda-copy joins no two ranks: choose another --backend");
    let point = Point::new(kind.operations()[0], Direction::OneWay, args.size, 1, method.window())?;
    let abilities = world.step(&format!("loading {kind}"), || {
        memory::check(world, 1, point.layout().bytes() as u64)?;
        args.output.check(world)?;
        let usable = || {
            kind.check_point(point)?;
            kind.check_route(network.transport, world.ranks_on_host().count() == world.size())?;
            let abilities = kind.probe(&network, &args.home, &|| Ok(()))?;
            abilities.check(args.device, point.layout().bytes())?;
            Ok(abilities)
        };
        usable().map_err(|error: anyhow::Error| error.context(kind.to_string()))
    })?;

    let settings =
        json!({ "method": method.method(), "window": point.window, "threshold": args.threshold });
    let mut results = Results::start(world, Benchmark::Matrix, settings)?;
    results.backends.push(Backend {
        name: kind.to_string(),
        version: abilities.version,
        ..Backend::default()
    });
    let folder = world.step("making the output folder", || args.output.claim(world, &results))?;
    let mut matrix =
        Matrix { world, args, network, point, results, links: BTreeMap::new(), folder };

    let mut rounds = schedule::rounds(world.size());
    matrix.play(&rounds, "round")?;
    // A passing disturbance, or a neighbour's traffic, must not get a healthy node drained.
    let rates = matrix.rates();
    let fabric = Fabric::new(&rates, world.hosts(), args.threshold);
    let is_doubtful = |link| fabric.is_slow(link) && rates[&link] > 0.0;
    for round in &mut rounds {
        round.retain(|&[a, b]| is_doubtful([a, b]) || is_doubtful([b, a]));
    }
    rounds.retain(|round| !round.is_empty());
    matrix.play(&rounds, "second look")?;
    matrix.finish(&stdout)
}

impl Matrix<'_> {
    fn play(&mut self, rounds: &[Vec<[usize; 2]>], name: &str) -> Result<()> {
        let (world, progress) = (self.world, Progress::new(self.world, rounds.len()));
        for (number, round) in (1..).zip(rounds) {
            progress.start_stage(&format!("{name} {number}, {}", count(round.len(), "pair")));
            let own = round.iter().find(|pair| pair.contains(&world.rank()));
            let turn = own.map(|&pair| self.take_turn(pair)).transpose()?.unwrap_or_default();
            // A pair's own deadlines come first. This one is for a rank that froze outside them.
            let patience = self.args.method.timeout().saturating_mul(PHASES_IN_TURN);
            let turns = world.gather_within(patience, &turn)?;
            for (link, outcome) in turns.iter().filter_map(|turn| turn.sent.clone()) {
                let rate = |outcome: &Result<Row, String>| {
                    outcome.as_ref().map_or(f64::INFINITY, |row| row.gbps)
                };
                if self.links.get(&link).is_none_or(|earlier| rate(earlier) < rate(&outcome)) {
                    self.links.insert(link, outcome);
                }
            }
            world.step("saving", || {
                let Some(folder) = &self.folder else { return Ok(()) };
                for (rank, turn) in
                    turns.iter().enumerate().filter(|(_, turn)| !turn.log.is_empty())
                {
                    folder.save_log(&self.args.backend.to_string(), rank, &turn.log)?;
                }
                self.results.rows = self.links.values().flatten().cloned().collect();
                folder.save_figures(&self.results)
            })?;
            progress.advance(1);
        }
        Ok(())
    }

    /// One direction after the other, since a fault may be in either.
    fn take_turn(&self, [a, b]: [usize; 2]) -> Result<Turn> {
        let mut turn = Turn::default();
        for link in [[a, b], [b, a]] {
            let pair = Pair::meet(self.world, link, self.args.method.timeout())?;
            let log = pair.step("making a log", |_| anonymous_file())?;
            let outcome = self.measure(&pair, &log).map_err(|error| format!("{error:#}"));
            // Only a failure's log is worth sending round a large job.
            if let Err(cause) = &outcome {
                session::note(&log, &format!("rank {} to {} failed: {cause}", link[0], link[1]));
                turn.log += &session::read_log(&log).unwrap_or_default();
            }
            if pair.side == 0 {
                turn.sent = Some((link, outcome));
            }
        }
        Ok(turn)
    }

    fn measure(&self, pair: &Pair, log: &File) -> Result<Row> {
        let (Args { backend: kind, device, home, method, .. }, network) =
            (self.args, &self.network);
        let abilities = &session::probe(pair, *kind, network, home)?;
        let points = &[self.point, Point { size: LATENCY_SIZE, ..self.point }];
        let setup = Setup {
            pair,
            network,
            device: *device,
            points,
            abilities,
            async_api: false,
            engines: home,
            log,
        };
        kind.check(&setup)?;
        let mut meter = Meter::new(pair, network, method.method())?;
        session::with_endpoint(*kind, &setup, |endpoint| {
            let bandwidth = meter.bandwidth(endpoint, points[0])?;
            let Figures { latency, latency_spread, latency_samples, .. } =
                meter.latency(endpoint, points[1])?;
            let figures = Figures { latency, latency_spread, latency_samples, ..bandwidth };
            Ok(Row {
                from_rank: Some(pair.ranks[0]),
                to_rank: Some(pair.ranks[1]),
                latency_size_bytes: Some(LATENCY_SIZE as u64),
                ..session::row(*kind, &setup, self.point, &figures, endpoint.path())
            })
        })
    }

    fn rates(&self) -> Rates {
        let rate =
            |outcome: &Result<Row, String>| outcome.as_ref().map_or(0.0, |row| row.gbps * 1e9);
        self.links.iter().map(|(&link, outcome)| (link, rate(outcome))).collect()
    }

    fn finish(mut self, stdout: &File) -> Result<()> {
        let (world, args) = (self.world, self.args);
        let failures: Vec<_> = (self.links.iter())
            .filter_map(|([from, to], outcome)| {
                Some(format!("rank {from} to {to}: {}", outcome.as_ref().err()?))
            })
            .collect();
        self.results.rows = self.links.values().flatten().cloned().collect();
        if !self.results.rows.is_empty() {
            let rates = self.rates();
            let mut fabric = Fabric::new(&rates, world.hosts(), args.threshold);
            for (&link, outcome) in &self.links {
                fabric.stalled.extend(
                    outcome.as_ref().is_err_and(|it| it.ends_with(MTU_HINT)).then_some(link),
                );
            }
            self.results.findings = fabric.findings();
        }
        self.results.backends[0].status =
            if failures.is_empty() { Status::Done } else { Status::Failed };
        self.results.backends[0].notes.clone_from(&failures);
        self.results.is_complete = true;
        world.step("saving", || {
            self.folder.as_ref().map_or(Ok(()), |folder| folder.save_all(&self.results))?;
            match args.format {
                _ if !world.is_root() => Ok(()),
                Format::Text => output::write(stdout, &self.text()),
                Format::Json => output::write(stdout, &self.results.to_json()?),
            }
        })?;
        let told = failures[..failures.len().min(MOST_FAILURES_TOLD)].join(". ");
        ensure!(
            failures.is_empty(),
            "{} of {} links failed. {told}",
            failures.len(),
            self.links.len()
        );
        let slow = self.results.findings.len();
        ensure!(slow == 0 || !args.fail_if_slow, "the matrix has {}", count(slow, "finding"));
        Ok(())
    }
}
