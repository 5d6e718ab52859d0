//! `p2p-bench report`: draws a folder's reports anew, with other benchmarks' logs beside our rows.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use sumcast_console::{Format, text};

use crate::results::{Benchmark, Folder, RUN_FILE, Results, Row, number_runs, tables};
use crate::{flags, import};

const LARGEST_LOG: u64 = 256 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// A folder of results, one of BenchP2P's with its logs/, or a new one
    #[arg(long, value_name = "FOLDER", value_parser = flags::path())]
    output_dir: PathBuf,

    /// Add the output of nixlbench, tebench, transfer_engine_bench, UCCL's or MORI's benchmark,
    /// nccl-tests, perftest, iperf3 or the OSU benchmarks; may be repeated
    #[arg(long, value_name = "BACKEND=PATH", value_parser = named_log)]
    from_log: Vec<(String, PathBuf)>,

    /// Replace reports that p2p-bench did not write
    #[arg(long)]
    overwrite: bool,

    /// How to print the summary
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

fn named_log(text: &str) -> Result<(String, PathBuf)> {
    let parts =
        text.split_once('=').filter(|(name, path)| !name.trim().is_empty() && !path.is_empty());
    let (name, path) = parts.context("write BACKEND=PATH, as in nixl=nixlbench.log")?;
    Ok((name.trim().to_lowercase(), flags::expand_tilde(path.into())))
}

#[derive(Serialize)]
struct Summary {
    rows: Vec<Row>,
    #[serde(skip)]
    pointer: String,
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "{}", tables::summary(&self.rows).to_text())?;
        tables::wrong_data(&self.rows).iter().try_for_each(|sentence| writeln!(f, "{sentence}"))?;
        writeln!(f, "{}", self.pointer)
    }
}

pub fn run(args: &Args) -> Result<()> {
    let path = &args.output_dir;
    if !args.overwrite {
        Folder::check_no_foreign_reports(path)?;
    }
    let is_ours = path.join(RUN_FILE).exists();
    let mut results = match is_ours {
        true => Results::load(path)?,
        false => Results { is_complete: true, ..Results::new(Benchmark::Run) },
    };
    ensure!(
        results.benchmark != Benchmark::Matrix || args.from_log.is_empty(),
        "{} holds a matrix, which has no place for logs: give another --output-dir",
        path.display()
    );
    // BenchP2P keeps a log for each rank, and the target's has no figures.
    for (backend, log) in if is_ours { Vec::new() } else { Folder::logs(path) } {
        add(&mut results.rows, read(&backend, &log)?);
    }
    for (backend, log) in &args.from_log {
        let rows = read(backend, log)?;
        ensure!(!rows.is_empty(), "{} has no results of {}", log.display(), import::KNOWN);
        add(&mut results.rows, rows);
    }
    ensure!(
        !results.rows.is_empty(),
        "{} holds no results: name a log with --from-log",
        path.display()
    );
    let folder = Folder::open(path)?;
    folder.save_all(&results)?;
    Ok(args.format.print(&Summary { rows: results.rows, pointer: folder.pointer() })?)
}

fn read(backend: &str, log: &Path) -> Result<Vec<Row>> {
    let text = text::read_lossy(log, LARGEST_LOG);
    let text = text.with_context(|| format!("cannot read {}", log.display()))?;
    Ok(import::parse(backend, &std::path::absolute(log)?.to_string_lossy(), &text))
}

/// A row that is read again replaces its earlier self. A target's row gives way to its initiator's.
fn add(rows: &mut Vec<Row>, new: Vec<Row>) {
    // Not by its figures, whose last bit may change on their way through JSON.
    let origin =
        |row: &Row| [&row.backend, &row.operation, &row.source, &row.raw_line].map(String::clone);
    let mut places = HashMap::<_, Vec<_>>::new();
    for (place, row) in rows.iter().enumerate().rev() {
        places.entry(origin(row)).or_default().push(place);
    }
    for row in new {
        match places.get_mut(&origin(&row)).and_then(Vec::pop) {
            Some(place) => rows[place] = row,
            None => rows.push(row),
        }
    }

    rows.iter_mut().for_each(|row| row.run = None);
    let is_target = |row: &Row| ["server", "target"].iter().any(|role| row.role.contains(role));
    let initiated: HashSet<_> = rows.iter().filter(|row| !is_target(row)).map(Row::name).collect();
    rows.retain(|row| !is_target(row) || !initiated.contains(&row.name()));
    number_runs(rows);
}
