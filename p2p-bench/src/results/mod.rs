//! The results of every command, and the files that are made of them.

mod folder;
mod pages;
mod sheets;
pub mod tables;

use std::collections::HashMap;
use std::hash::Hash;
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sumcast_console::text;
use sumcast_units::format_size;

pub use folder::{Folder, OutputFlags, RUN_FILE};

use crate::machine::Machine;
use crate::world::World;

/// Rises when a field is removed or changes its meaning.
const FORMAT_VERSION: u32 = 1;
/// The `source` of rows that we measured.
const OWN_SOURCE: &str = "p2p-bench";
const LARGEST_FILE: u64 = 1 << 30;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Benchmark {
    #[default]
    Run,
    Matrix,
    Allreduce,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Results {
    pub format_version: u32,
    pub benchmark: Benchmark,
    pub version: String,
    pub started: String,
    pub command: Vec<String>,
    /// False while the run goes on, and if it was cut short.
    pub is_complete: bool,
    pub settings: Value,
    pub machines: Vec<Machine>,
    pub backends: Vec<Backend>,
    /// What `matrix` found to be slow.
    pub findings: Vec<Finding>,
    pub rows: Vec<Row>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Backend {
    pub name: String,
    pub version: String,
    pub status: Status,
    /// Why it failed, or why some or all of it was skipped.
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    #[default]
    Pending,
    Done,
    Failed,
    Skipped,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    /// A node's. For a link, the sender and then the receiver.
    pub ranks: Vec<usize>,
    pub text: String,
}

/// BenchP2P's fields come first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Row {
    pub backend: String,
    pub size_bytes: u64,
    pub gbps: f64,
    pub gb_s: f64,
    /// The median in our rows.
    pub latency_us: Option<f64>,
    pub role: String,
    pub batch_size: u64,
    pub operation: String,
    pub source: String,
    pub raw_line: String,

    pub memory: String,
    pub direction: String,
    pub window: Option<u64>,
    pub latency_p99_us: Option<f64>,
    pub latency_max_us: Option<f64>,
    pub bandwidth_spread_percent: Option<f64>,
    pub latency_spread_percent: Option<f64>,
    pub initiator_cpu_percent: Option<f64>,
    pub target_cpu_percent: Option<f64>,
    pub transfers: Option<u64>,
    pub latency_samples: Option<u64>,
    pub verified: bool,
    pub path: String,
    pub carrier: String,
    /// An all-reduce's `busbw`.
    pub bus_gb_s: Option<f64>,
    /// Of `matrix`, whose latency is that of a small transfer.
    pub from_rank: Option<usize>,
    pub to_rank: Option<usize>,
    pub latency_size_bytes: Option<u64>,
    /// Of a log's row: who printed it, and in which of several sweeps, from 1.
    pub program: String,
    pub run: Option<u32>,
    /// Whether that program found wrong data, and how much if it says.
    pub failed_check: bool,
    pub wrong_elements: Option<u64>,
}

impl Results {
    pub fn new(benchmark: Benchmark) -> Self {
        Self {
            format_version: FORMAT_VERSION,
            benchmark,
            version: env!("CARGO_PKG_VERSION").into(),
            started: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            command: std::env::args_os().map(|word| word.to_string_lossy().into()).collect(),
            ..Self::default()
        }
    }

    /// All ranks call it.
    pub fn start(world: &World, benchmark: Benchmark, settings: Value) -> Result<Self> {
        Ok(Self {
            settings,
            machines: world.gather(&Machine::here(world))?,
            ..Self::new(benchmark)
        })
    }

    /// Reads a folder of results, or one of its JSON files. BenchP2P's are read too.
    pub fn load(path: &Path) -> Result<Self> {
        let mut files = [RUN_FILE, folder::METRICS_FILE].into_iter().map(|name| path.join(name));
        let file = match path.is_dir() {
            true => files.find(|file| file.exists()),
            false => Some(path.into()),
        };
        let file = file.with_context(|| format!("{} holds no {RUN_FILE}", path.display()))?;
        let read = || Self::parse(&text::read(&file, LARGEST_FILE)?);
        read().with_context(|| format!("cannot read {}", file.display()))
    }

    fn parse(text: &str) -> Result<Self> {
        let json = serde_json::from_str(text)
            .with_context(|| format!("it is not JSON; give the folder or its {RUN_FILE}"))?;
        let results = match json {
            rows @ Value::Array(_) => json!({ "format_version": FORMAT_VERSION, "rows": rows }),
            results => results,
        };
        let (version, rows) = (results["format_version"].as_u64().zip(results["rows"].as_array()))
            .context("it is not a file that --output-dir makes")?;
        ensure!(version <= FORMAT_VERSION.into(), "its format, {version}, needs a newer p2p-bench");
        // Other fields may be missing, but zeros in place of these would pass every comparison.
        for (number, row) in (1..).zip(rows) {
            for field in ["backend", "size_bytes", "gb_s"] {
                ensure!(!row[field].is_null(), "its row {number} has no {field}");
            }
        }
        let mut results: Self = serde_json::from_value(results)?;
        number_runs(&mut results.rows);
        Ok(results)
    }

    pub fn to_json(&self) -> Result<String> {
        Ok(serde_json::to_string_pretty(self)? + "\n")
    }

    pub fn reasons(&self) -> Vec<String> {
        self.backends.iter().filter(|it| !it.notes.is_empty()).map(Backend::reason).collect()
    }

    /// The definitions that a reader of the figures needs.
    pub fn legend(&self) -> &'static str {
        match self.benchmark {
            Benchmark::Allreduce => {
                "Bandwidth is size over mean time (algbw). Latency is one all-reduce on its slowest rank."
            }
            _ => {
                "Latency is a round trip: from posting one transfer until the initiator knows that it has \
                 arrived.\nCPU is the initiator's and the target's share of a core. GB/s are decimal."
            }
        }
    }
}

impl Backend {
    pub fn note(&mut self, reason: &anyhow::Error) {
        let reason = format!("{reason:#}");
        if !self.notes.contains(&reason) {
            self.notes.push(reason);
        }
    }

    pub fn reason(&self) -> String {
        format!("{}: {}", self.name, self.notes.join("; "))
    }
}

impl Status {
    /// What to call a backend that has notes.
    pub fn heading(self) -> &'static str {
        match self {
            Self::Failed => "Failed",
            Self::Skipped => "Skipped",
            Self::Pending | Self::Done => "Partly skipped",
        }
    }
}

impl Row {
    pub fn measured(backend: &str, size_bytes: u64, batch_size: u64, gb_s: f64) -> Self {
        let (backend, role, source) = (backend.into(), "initiator".into(), OWN_SOURCE.into());
        Self {
            backend,
            size_bytes,
            batch_size,
            gb_s,
            gbps: 8.0 * gb_s,
            role,
            source,
            ..Self::default()
        }
    }

    pub fn is_imported(&self) -> bool {
        self.source != OWN_SOURCE
    }

    /// What the tables say of its data, if any was wrong.
    pub fn wrong_data(&self) -> Option<String> {
        let is_wrong = self.failed_check || !(self.verified || self.is_imported());
        is_wrong.then(|| match self.wrong_elements {
            Some(count @ 1..) => format!("{count} WRONG"),
            _ => "WRONG".into(),
        })
    }

    pub fn message_bytes(&self) -> u64 {
        self.size_bytes.saturating_mul(self.batch_size)
    }

    /// Rows from other programs' logs were not measured by our method, and say so wherever they show.
    pub fn backend_label(&self) -> String {
        format!("{}{}", self.backend, if self.is_imported() { " (own log)" } else { "" })
    }

    /// Equal for the rows that belong on one line of a chart.
    pub fn series(&self) -> String {
        let batch =
            if self.batch_size > 1 { format!(" x{}", self.batch_size) } else { String::new() };
        let name = format!("{} {}{batch}", self.backend_label(), self.operation);
        let run = self.run.filter(|&run| run > 1).map(|run| format!(", run {run}"));
        name.trim_end().to_owned() + &run.unwrap_or_default()
    }

    /// Equal for the rows that are fair to draw in one chart.
    pub fn setting(&self) -> String {
        let memory =
            Some(&self.memory).filter(|it| !it.is_empty()).map(|it| format!("{it} memory"));
        let direction = Some(self.direction.replace('-', " ")).filter(|it| !it.is_empty());
        memory.into_iter().chain(direction).collect::<Vec<_>>().join(", ")
    }

    /// Equal for the rows of two runs that measure the same.
    pub fn name(&self) -> String {
        let mut parts = vec![self.series(), format_size(self.size_bytes), self.setting()];
        parts.extend(
            self.from_rank.zip(self.to_rank).map(|(from, to)| format!("rank {from} to {to}")),
        );
        parts.retain(|part| !part.is_empty());
        parts.join(", ")
    }
}

/// A sweep's sizes rise, so in a log a size that does not starts another run.
pub fn number_runs(rows: &mut [Row]) {
    let mut latest = HashMap::new();
    for row in rows.iter_mut().filter(|row| row.is_imported()) {
        row.run = None;
        let sweep = (row.series(), row.setting(), row.program.clone());
        let (run, size) = latest.entry(sweep).or_insert((0, u64::MAX));
        (*run, *size) = (*run + u32::from(row.size_bytes <= *size), row.size_bytes);
        row.run = Some(*run);
    }
}

/// In the order in which they first come.
pub fn distinct<T: PartialEq>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut seen = Vec::new();
    for item in items {
        if !seen.contains(&item) {
            seen.push(item);
        }
    }
    seen
}

/// The rows with each key, in the order in which the keys first come.
pub fn grouped<'a, K: Clone + Eq + Hash>(
    rows: impl IntoIterator<Item = &'a Row>,
    key: impl Fn(&Row) -> K,
) -> Vec<(K, Vec<&'a Row>)> {
    let (mut groups, mut places) = (Vec::<(K, Vec<&Row>)>::new(), HashMap::new());
    for row in rows {
        let place = *places.entry(key(row)).or_insert_with_key(|key| {
            groups.push((key.clone(), Vec::new()));
            groups.len() - 1
        });
        groups[place].1.push(row);
    }
    groups
}
