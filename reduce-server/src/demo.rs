//! `reduce-server demo`: servers and workers as real processes on loopback.

mod accuracy;
mod child;
mod report;
pub mod worker;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::value_parser;
use indicatif::{ProgressBar, ProgressStyle};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sumcast_console::Format;
use sumcast_units::{format_size, parse_size};

use crate::serve;
use accuracy::Errors;
use child::Child;
use report::Report;
use worker::{Orders, Round, Summary};

/// Each is a process on this one machine.
const MAX_PROCESSES: i64 = 32;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  reduce-server demo --kill-server\n  reduce-server demo --workers 8 --servers 4 --wire bf16"
)]
pub struct Args {
    /// Worker processes, each one rank
    #[arg(long, value_name = "N", default_value_t = 4)]
    #[arg(value_parser = value_parser!(u16).range(2..=MAX_PROCESSES))]
    workers: u16,

    /// Server processes; with fewer than workers, the workers reduce the rest [default: --workers]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(0..=MAX_PROCESSES))]
    servers: Option<u16>,

    /// Each worker's f32 gradient
    #[arg(long, default_value = "16MiB", value_parser = parse_gradient_size)]
    size: usize,

    /// All-reduces, each with fresh gradients
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = value_parser!(u32).range(1..))]
    rounds: u32,

    /// How the f32 gradients travel
    #[arg(long, value_enum, default_value_t)]
    wire: Wire,

    /// Then kill a server, and verify one more all-reduce
    #[arg(long)]
    kill_server: bool,

    /// How to print the result
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Wire {
    #[default]
    Exact,
    Bf16,
    E8m6,
    E8m5,
    E8m4,
    E8m3,
    E8m2,
    E8m1,
}

impl Wire {
    /// As `SUMCAST_WIRE` spells it.
    fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

pub fn main(args: &Args) -> Result<()> {
    ensure!(
        !args.kill_server || args.servers != Some(0),
        "--kill-server needs one: raise --servers"
    );
    // Each worker has an input and a result.
    let needed = (args.size as u64).saturating_mul(2 * u64::from(args.workers));
    let allowed = serve::default_max_memory();
    ensure!(
        needed <= allowed,
        "the workers need {}, more than half of this machine's memory ({}); lower --size or --workers",
        format_size(needed),
        format_size(allowed)
    );
    serve::raise_descriptor_limit();

    let serve = [
        "serve",
        "--quiet",
        "--listen=127.0.0.1:0",
        "--threads=1",
        "--transport=tcp",
        "--stop-with-stdin",
    ];
    let mut servers = (0..args.servers.unwrap_or(args.workers))
        .map(|index| Child::spawn(format!("server {index}"), &serve))
        .collect::<Result<Vec<_>>>()?;
    let mut workers = (0..args.workers)
        .map(|rank| {
            Child::spawn(format!("worker {rank}"), &["demo-worker", "--quiet", &rank.to_string()])
        })
        .collect::<Result<Vec<_>>>()?;

    let addresses = servers.iter_mut().map(|server| {
        Ok(server.receive()?.strip_prefix("listening on ").context("no address")?.to_owned())
    });
    let addresses = addresses.collect::<Result<Vec<_>>>()?.join(",");
    let orders = serde_json::to_string(&Orders {
        servers: addresses,
        handles: gather(&mut workers)?,
        wire: args.wire,
        size: args.size,
        rounds: args.rounds.into(),
    })?;
    workers.iter_mut().try_for_each(|worker| worker.send(&orders))?;

    let servers_at_first = servers.len();
    let time = follow_rounds(&mut workers, args.rounds)?;
    let ranks: Vec<Summary> = gather(&mut workers)?;

    let mut after_kill = None;
    if args.kill_server {
        drop(servers.pop());
        workers.iter_mut().try_for_each(|worker| worker.send(worker::ONCE_MORE))?;
        follow_rounds(&mut workers, 1)?;
        after_kill = Some(gather::<Summary>(&mut workers)?.iter().map(|rank| rank.verified).sum());
    }

    workers.iter_mut().try_for_each(|worker| worker.send("go on"))?;
    let errors = gather::<Option<Errors>>(&mut workers)?.into_iter().flatten().next();
    let errors = errors.context("worker 0 measured no error")?;
    // Killed one by one, those left would report the loss of the others.
    workers.iter_mut().try_for_each(|worker| worker.send("close"))?;
    gather::<()>(&mut workers)?;
    Ok(args.format.print(&Report::new(args, time, &ranks, servers_at_first, errors, after_kill))?)
}

/// Adds up each round's slowest rank's time.
fn follow_rounds(workers: &mut [Child], rounds: u32) -> Result<Duration> {
    let style = ProgressStyle::with_template("all-reduce and verify {wide_bar} {pos}/{len}")?;
    let progress = ProgressBar::new(rounds.into()).with_style(style);
    progress.tick();
    let mut total = Duration::ZERO;
    for _ in 0..rounds {
        total += gather::<Round>(workers)?.iter().map(|round| round.time).max().unwrap_or_default();
        progress.inc(1);
    }
    Ok(total)
}

/// The next message of every worker.
fn gather<T: DeserializeOwned>(workers: &mut [Child]) -> Result<Vec<T>> {
    workers.iter_mut().map(|worker| Ok(serde_json::from_str(&worker.receive()?)?)).collect()
}

fn parse_gradient_size(text: &str) -> Result<usize> {
    let bytes = parse_size(text)?;
    ensure!(
        bytes > 0 && bytes % 4 == 0,
        "an f32 has 4 bytes, so give a multiple of 4, such as 16M"
    );
    Ok(bytes.try_into()?)
}
