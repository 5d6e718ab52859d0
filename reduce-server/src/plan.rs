//! `reduce-server plan`: what each number of servers gains over NCCL's ring.

mod job;

use std::fmt;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use sumcast_allreduce::plan::{MOST_CODED_RATE, predict, predict_shrunk};
use sumcast_allreduce::{MAX_RANKS, MAX_SERVERS};
use sumcast_console::{Format, count, table};
use sumcast_units::{format_duration, format_rate, format_size, parse_duration, parse_rate};

use self::job::{Bytes, Gradients, Job, Kind, parse_parameters};

/// The text shows about this many rows, evenly spread. JSON has all.
const TEXT_ROWS: usize = 32;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  reduce-server plan --workers 8 --link 100G --server-link 200G\n  \
    reduce-server plan --workers 4 --gpus 8 --link 25G --parameters 1.3B --compute 400ms"
)]
pub struct Args {
    /// Nodes in the job
    #[arg(long, value_name = "N", value_parser = workers_parser())]
    workers: usize,

    /// Each worker's link, such as 100G or 12.5GB/s
    #[arg(long, alias = "link-rate", value_name = "RATE", value_parser = parse_rate)]
    link: u64,

    /// Each server's link [default: --link]
    #[arg(long, value_name = "RATE", value_parser = parse_rate)]
    server_link: Option<u64>,

    /// Links of that rate on each worker
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=64))]
    nics: u8,

    /// GPUs on each worker
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=128))]
    gpus: u8,

    /// What the gradients are, which decides how far they shrink
    #[arg(long, value_enum, default_value = "autocast")]
    gradients: Gradients,

    /// The model's size, such as 350M or 7B, for the time of a step
    #[arg(long, value_name = "COUNT", value_parser = parse_parameters, requires = "compute")]
    parameters: Option<u64>,

    /// A step's time with no network, such as on one node with the same batch on each GPU
    #[arg(long, value_name = "TIME", value_parser = parse_duration, requires = "parameters")]
    compute: Option<Duration>,

    /// The kind of job
    #[arg(long, value_enum, default_value = "ddp", requires = "parameters")]
    job: Kind,

    /// How to print the result
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub fn workers_parser() -> clap::builder::RangedU64ValueParser<usize> {
    (2..=MAX_RANKS as u64).into()
}

#[derive(Serialize)]
struct Report {
    workers: usize,
    nics: u8,
    /// Of each NIC.
    link_bits_per_second: u64,
    server_link_bits_per_second: u64,
    ring_bits_per_second: f64,
    gradients: Gradients,
    /// The shares of their size that inputs and sums keep on the wire.
    inputs_keep: f64,
    sums_keep: f64,
    /// Null without --parameters.
    step: Option<Step>,
    rows: Vec<Row>,
}

#[derive(Serialize)]
struct Step {
    job: Kind,
    /// With no servers.
    bytes: Bytes,
    nccl_alone_seconds: f64,
}

#[derive(Serialize)]
struct Row {
    servers: usize,
    /// These four are for data that does not shrink.
    gain: f64,
    bits_per_second: f64,
    server_share: f64,
    worker_share: f64,
    compressed_gain: f64,
    server_cores: u32,
    worker_cores: u32,
    step_seconds: Option<f64>,
    /// These two are for each NIC.
    window_bytes: u64,
    channels: u32,
}

pub fn main(args: &Args) -> Result<()> {
    let (server_link, nics) = (args.server_link.unwrap_or(args.link), u32::from(args.nics));
    let job = Job {
        kind: args.job,
        gradients: args.gradients,
        nodes: args.workers,
        gpus: args.gpus.into(),
    };
    // Each NIC has a group of its own, and the groups share the servers.
    let (shrinkage, for_each_nic) = (job.shrinkage(), (server_link / u64::from(nics)).max(1));
    let with = |servers| predict(args.workers, servers, args.link, for_each_nic);
    let all_nics = |rate: f64| rate * f64::from(nics);
    let model = args.parameters.zip(args.compute);
    let on_ring = |bytes: f64| 8.0 * bytes / all_nics(args.link as f64);
    let step = model.map(|(parameters, compute)| {
        let bytes = job.bytes(parameters);
        Step {
            job: job.kind,
            bytes,
            nccl_alone_seconds: job.step_seconds(compute, on_ring(bytes.plain)),
        }
    });
    let mut report = Report {
        workers: args.workers,
        nics: args.nics,
        link_bits_per_second: args.link,
        server_link_bits_per_second: server_link,
        ring_bits_per_second: all_nics(with(0).ring_rate),
        gradients: args.gradients,
        inputs_keep: shrinkage.inputs,
        sums_keep: shrinkage.results,
        step,
        rows: Vec::new(),
    };
    for servers in 0..=MAX_SERVERS {
        let (plain, shrunk) = (
            with(servers),
            predict_shrunk(args.workers, servers, args.link, for_each_nic, shrinkage),
        );
        let step_seconds = model.map(|(parameters, compute)| {
            let Bytes { plain, wire } = job.bytes(parameters);
            let transfer = match job.kind {
                Kind::Ddp => {
                    8.0 * parameters as f64 * args.gradients.size() / all_nics(shrunk.rate)
                }
                // The codec's limit holds for the net table too.
                _ => {
                    on_ring(wire).max((8.0 * plain / all_nics(MOST_CODED_RATE)).min(on_ring(plain)))
                }
            };
            job.step_seconds(compute, transfer)
        });
        report.rows.push(Row {
            servers,
            gain: plain.gain,
            bits_per_second: all_nics(plain.rate),
            server_share: plain.server_share,
            worker_share: plain.worker_share,
            compressed_gain: shrunk.gain,
            server_cores: nics * shrunk.server_threads,
            worker_cores: nics * shrunk.worker_threads,
            step_seconds,
            window_bytes: plain.window_bytes,
            channels: plain.channels,
        });
        if report.fills_links() || job.kind != Kind::Ddp {
            break;
        }
    }
    Ok(args.format.print(&report)?)
}

impl Report {
    /// Whether the last row reaches the rate of the workers' own links.
    fn fills_links(&self) -> bool {
        let full = self.link_bits_per_second as f64 * f64::from(self.nics) * (1.0 - 1e-6);
        self.rows.last().is_some_and(|row| row.bits_per_second >= full)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(
            f,
            "{} at {}{}, servers at {}. NCCL's ring all-reduces {} at best.\n",
            count(self.workers, "worker"),
            if self.nics > 1 { format!("{} x ", self.nics) } else { String::new() },
            format_rate(self.link_bits_per_second as f64),
            format_rate(self.server_link_bits_per_second as f64),
            format_rate(self.ring_bits_per_second)
        )?;
        let last = self.rows.len().saturating_sub(1);
        let stride = last.div_ceil(TEXT_ROWS).max(1);
        let shown = self.rows.iter().filter(|row| row.servers % stride == 0 || row.servers == last);
        match &self.step {
            Some(step) => write_steps(f, step, shown)?,
            None => write_gains(f, shown)?,
        }
        if self.step.as_ref().is_some_and(|step| step.job != Kind::Ddp) {
            return writeln!(
                f,
                "Servers add nothing, as this job all-reduces next to nothing. All figures are estimates."
            );
        }
        if self.fills_links() {
            writeln!(f, "More servers add nothing: the workers' own links are full.")?;
        } else {
            writeln!(
                f,
                "A group uses at most {MAX_SERVERS} servers. Faster ones would gain more."
            )?;
        }
        writeln!(
            f,
            "These are limits for large all-reduces. Compression is estimated for {}:\ninputs shrink \
             to {:.0}% of their size and sums to {:.0}%, as far as the codec keeps up with the link.",
            self.gradients.name(),
            100.0 * self.inputs_keep,
            100.0 * self.sums_keep
        )
    }
}

fn write_gains<'a>(f: &mut fmt::Formatter, rows: impl Iterator<Item = &'a Row>) -> fmt::Result {
    let percent = |share: f64| format!("{:.2}%", 100.0 * share);
    let rows = rows.map(|row| {
        vec![
            row.servers.to_string(),
            format!("{:.3} x", row.gain),
            format_rate(row.bits_per_second),
            percent(row.server_share),
            percent(row.worker_share),
            row.channels.to_string(),
            format!("{:.2} x", row.compressed_gain),
        ]
    });
    let headings = [
        "servers>",
        "gain>",
        "rate>",
        "share per server>",
        "share per worker>",
        "NCCL channels>",
        "gain compressed>",
    ];
    writeln!(f, "{}", table(&headings, rows))
}

fn write_steps<'a>(
    f: &mut fmt::Formatter,
    step: &Step,
    rows: impl Iterator<Item = &'a Row>,
) -> fmt::Result {
    let time = |seconds: f64| {
        format_duration(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
    };
    writeln!(
        f,
        "With NCCL alone a step takes {}, and each worker sends {}. With no servers Sumcast sends {}.\n",
        time(step.nccl_alone_seconds),
        format_size(step.bytes.plain as u64),
        format_size(step.bytes.wire as u64)
    )?;
    let rows = rows.map(|row| {
        let seconds = row.step_seconds.unwrap_or(step.nccl_alone_seconds);
        vec![
            row.servers.to_string(),
            time(seconds),
            format!("{:.2} x", step.nccl_alone_seconds / seconds),
            row.server_cores.to_string(),
            row.worker_cores.to_string(),
        ]
    });
    writeln!(
        f,
        "{}",
        table(&["servers>", "step>", "gain>", "cores per server>", "cores per worker>"], rows)
    )
}
