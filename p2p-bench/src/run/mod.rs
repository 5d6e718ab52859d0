//! `p2p-bench run`: every backend in turn between two ranks.
//!
//! Both ranks take the same branches, because whatever can differ between them goes through [`Pair`].

mod args;
mod plan;
mod plan_file;
mod table;

use std::fs::File;

use anyhow::{Result, bail, ensure};
use serde_json::json;
use sumcast_console::{Format, log};

pub use args::Args;
pub use plan::Plan;

use crate::backends::{Abilities, Kind, Setup};
use crate::buffer::anonymous_file;
use crate::output;
use crate::pair::Pair;
use crate::progress::Progress;
use crate::results::{Backend, Benchmark, Folder, Results, Status};
use crate::transfer::{Device, Meter, Point, WRONG_DATA};
use crate::world::World;
use crate::{memory, session};

/// How much of a failed engine's log is shown when it is saved nowhere.
const TAIL_LINES: usize = 12;

/// What one backend will measure.
#[derive(Default)]
struct Task {
    abilities: [Abilities; 2],
    sweeps: Vec<(Device, Vec<Point>)>,
}

impl Task {
    fn points(&self) -> usize {
        self.sweeps.iter().map(|(_, points)| points.len()).sum()
    }
}

struct Run<'a> {
    pair: &'a Pair<'a>,
    plan: &'a Plan,
    stdout: File,
    results: Results,
    /// Only rank 0 has one.
    folder: Option<Folder>,
}

pub fn run(world: &World, plan: Result<Plan>, stdout: File) -> Result<()> {
    let plan = &world.step("reading its flags", || plan)?;
    let (args, ranks) = (&plan.args, world.size());
    ensure!(
        ranks != 1 || args.dry_run,
        "it takes two ranks: start it with `mpirun -np 2` or `srun -n 2 --mpi=pmix`"
    );
    ensure!(
        ranks <= 2,
        "`run` takes two ranks, not {ranks}; `p2p-bench matrix` measures all pairs"
    );
    world.check_same_flags(plan.fingerprint())?;
    world.step("checking its memory", || memory::check(world, 1, plan.capacity() as u64))?;
    world.step("checking the output folder", || args.output.check(world))?;

    // A dry run without a launcher pairs its one rank with itself.
    let pair = &Pair::meet(world, [0, ranks - 1], args.method.timeout())?;
    if pair.is_one_host && ranks == 2 {
        pair.step("reading its flags", |_| plan.network.check_within_one_host())?;
    }
    let method = json!({
        "method": args.method.method(), "window": args.method.window(),
        "async_api": args.async_api, "transport": plan.network.transport,
    });
    let results = Results::start(world, Benchmark::Run, method)?;
    let mut run = Run { pair, plan, stdout, results, folder: None };
    let tasks: Vec<_> = plan
        .kinds()
        .into_iter()
        .map(|kind| Ok((kind, run.survey(kind)?)))
        .collect::<Result<_>>()?;
    let total = tasks.iter().map(|(_, task)| task.points()).sum();
    ensure!(total > 0, "nothing can be measured. {}", run.results.reasons().join(". "));
    if args.dry_run {
        run.print_dry_run(&tasks)?;
        return run.verdict();
    }

    run.folder =
        pair.step("making the output folder", |_| args.output.claim(world, &run.results))?;
    run.print(Format::Text, &table::preamble(&run.results))?;
    let progress = Progress::new(world, total);
    for (index, (kind, task)) in tasks.iter().enumerate().filter(|(_, (_, task))| task.points() > 0)
    {
        progress.start_stage(&kind.to_string());
        run.measure(index, *kind, task, &progress)?;
    }
    drop(progress);
    run.finish()
}

impl Run<'_> {
    /// Finds what the backend can do of the plan, and records why not the rest.
    fn survey(&mut self, kind: Kind) -> Result<Task> {
        let (plan, mut task) = (self.plan, Task::default());
        let mut backend = Backend { name: kind.to_string(), ..Backend::default() };
        match session::probe(self.pair, kind, &plan.network, &plan.args.home) {
            Err(error) => {
                backend.status = if plan.is_named() { Status::Failed } else { Status::Skipped };
                backend.note(&error);
            }
            Ok(abilities) => {
                let usable: Vec<_> =
                    abilities[0].memories.iter().map(|memory| memory.device()).collect();
                (backend.version, task.abilities) = (abilities[0].version.clone(), abilities);
                let log = self.pair.step("making a log", |_| anonymous_file())?;
                for device in plan::each_or(&plan.args.device, &usable) {
                    let mut points = plan.points(kind);
                    if let Err(reason) =
                        kind.check(&setup(self.pair, plan, &task, device, &points, &log))
                    {
                        backend.note(&reason);
                        continue;
                    }
                    points.retain(|&point| {
                        kind.check_point(point).inspect_err(|it| backend.note(it)).is_ok()
                    });
                    task.sweeps.extend((!points.is_empty()).then_some((device, points)));
                }
                backend.status = if task.points() > 0 { Status::Pending } else { Status::Skipped };
            }
        }
        self.results.backends.push(backend);
        Ok(task)
    }

    /// Fails only if the results cannot be kept. The backend's own failure is part of them.
    fn measure(
        &mut self,
        index: usize,
        kind: Kind,
        task: &Task,
        progress: &Progress,
    ) -> Result<()> {
        let (pair, plan, first_row) = (self.pair, self.plan, self.results.rows.len());
        let own_log = pair.step("making a log", |_| anonymous_file())?;
        let mut meter = Meter::new(pair, &plan.network, plan.args.method.method())?;
        let mut status = Status::Done;
        for (device, points) in &task.sweeps {
            let setup = setup(pair, plan, task, *device, points, &own_log);
            let outcome = session::with_endpoint(kind, &setup, |endpoint| {
                points.iter().try_for_each(|&point| {
                    progress.describe(&format!("{kind}: {point}"));
                    session::note(&own_log, &format!("{point}, {device} memory"));
                    let figures = meter
                        .measure(endpoint, point)
                        .map_err(|it| it.context(point.to_string()))?;
                    let row = session::row(kind, &setup, point, &figures, endpoint.path());
                    self.results.rows.push(row);
                    progress.advance(1);
                    self.save(Folder::save_figures)
                })
            });
            if let Err(error) = outcome {
                session::note(&own_log, &format!("failed: {error:#}"));
                self.results.backends[index].note(&error);
                status = Status::Failed;
            }
        }
        self.results.backends[index].status = status;
        progress.advance(task.points() - (self.results.rows.len() - first_row));

        let logs = pair.share("reading its log", |_| session::read_log(&own_log))?;
        self.save(|folder, results| {
            logs.iter()
                .enumerate()
                .try_for_each(|(rank, log)| folder.save_log(&kind.to_string(), rank, log))?;
            folder.save_figures(results)
        })?;
        let section =
            table::section(&self.results.backends[index], &self.results.rows[first_row..]);
        progress.aside(|| {
            if status == Status::Failed
                && kind.engine().is_some()
                && pair.side == 0
                && self.folder.is_none()
            {
                show_tails(kind, &logs);
            }
            self.print(Format::Text, &section)
        })
    }

    fn finish(mut self) -> Result<()> {
        self.results.is_complete = true;
        self.save(Folder::save_all)?;
        self.print(Format::Text, &table::summary(&self.results, self.folder.as_ref()))?;
        self.print(Format::Json, &self.results.to_json()?)?;
        self.verdict()
    }

    fn verdict(&self) -> Result<()> {
        // A backend that merely happened to be installed may fail, but never by delivering wrong data.
        let counts = |backend: &&Backend| {
            let is_wrong = backend.notes.iter().any(|note| note.contains(WRONG_DATA));
            backend.status == Status::Failed
                && (self.plan.is_named() || is_wrong || self.results.rows.is_empty())
        };
        let failures: Vec<_> =
            self.results.backends.iter().filter(counts).map(Backend::reason).collect();
        if !failures.is_empty() {
            bail!("{}", failures.join(". "));
        }
        Ok(())
    }

    fn print_dry_run(&self, tasks: &[(Kind, Task)]) -> Result<()> {
        let sweeps = tasks
            .iter()
            .flat_map(|(kind, task)| task.sweeps.iter().map(move |sweep| (*kind, sweep)));
        let planned: Vec<_> = sweeps
            .flat_map(|(kind, (device, points))| points.iter().map(move |&it| (kind, *device, it)))
            .collect();
        self.print(Format::Text, &table::dry_run(&self.results, &planned))?;
        let points = planned.iter().map(|(kind, device, point)| {
            json!({
                "backend": kind.to_string(), "device": device, "operation": point.operation,
                "direction": point.direction, "size_bytes": point.size, "batch_size": point.batch,
            })
        });
        let report = json!({
            "format_version": self.results.format_version, "settings": self.results.settings,
            "backends": self.results.backends, "points": points.collect::<Vec<_>>(),
        });
        self.print(Format::Json, &format!("{report:#}\n"))
    }

    fn save(&self, save: impl FnOnce(&Folder, &Results) -> Result<()>) -> Result<()> {
        self.pair
            .step("saving", |_| self.folder.as_ref().map_or(Ok(()), |it| save(it, &self.results)))
    }

    /// Prints on rank 0, if `format` is the one asked for.
    fn print(&self, format: Format, text: &str) -> Result<()> {
        let is_wanted =
            self.pair.world.is_root() && format == self.plan.args.format.unwrap_or_default();
        self.pair
            .step("printing", |_| output::write(&self.stdout, if is_wanted { text } else { "" }))
    }
}

fn setup<'a>(
    pair: &'a Pair,
    plan: &'a Plan,
    task: &'a Task,
    device: Device,
    points: &'a [Point],
    log: &'a File,
) -> Setup<'a> {
    let (network, async_api, engines) = (&plan.network, plan.args.async_api, &plan.args.home);
    Setup { pair, network, device, points, abilities: &task.abilities, async_api, engines, log }
}

fn show_tails(kind: Kind, logs: &[String]) {
    for (rank, text) in logs.iter().enumerate() {
        let lines: Vec<_> = text.lines().collect();
        log(&format!("The log of {kind} on rank {rank} ends:"));
        lines[lines.len().saturating_sub(TAIL_LINES)..]
            .iter()
            .for_each(|line| log(&format!("  | {line}")));
    }
}
