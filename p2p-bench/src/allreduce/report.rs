//! The results, in the shape of the JSON output.

use serde::Serialize;

use super::args::{Data, Expect, SweepArgs};
use crate::backends::Memory;
use crate::results::{self, Backend, Status};
use crate::statistics::{percentile, spread, spread_of_median};
use crate::world::World;

/// Rises when a field is removed or changes its meaning.
const FORMAT_VERSION: u32 = 1;

#[derive(Serialize)]
pub struct Report {
    format_version: u32,
    benchmark: &'static str,
    pub version: &'static str,
    pub ranks: usize,
    pub hosts: Vec<String>,
    pub warmup_iterations: u32,
    pub iterations: u32,
    pub data: Data,
    expect: Expect,
    pub backends: Vec<Section>,
    pub skipped: Vec<Skipped>,
}

impl Report {
    pub fn new(world: &World, args: &SweepArgs) -> Self {
        Self {
            format_version: FORMAT_VERSION,
            benchmark: "allreduce",
            version: env!("CARGO_PKG_VERSION"),
            ranks: world.size(),
            hosts: world.hosts().to_vec(),
            warmup_iterations: args.warmup_iters,
            iterations: args.iters,
            data: args.data,
            expect: args.expect,
            backends: Vec::new(),
            skipped: Vec::new(),
        }
    }

    pub fn settings(&self) -> serde_json::Value {
        let Self { warmup_iterations, iterations, data, expect, .. } = self;
        serde_json::json!({ "warmup_iters": warmup_iterations, "iters": iterations, "data": data, "expect": expect })
    }

    pub fn outcomes(&self) -> Vec<Backend> {
        let names =
            self.backends.iter().map(|it| it.name).chain(self.skipped.iter().map(|it| it.name));
        let outcome = |name: &str| {
            let section = self.backends.iter().find(|section| section.name == name);
            let error = section.and_then(|section| section.error.clone());
            let status = match section {
                _ if error.is_some() => Status::Failed,
                Some(section) if !section.rows.is_empty() => Status::Done,
                _ => Status::Skipped,
            };
            let skipped =
                self.skipped.iter().filter(|it| it.name == name).map(|it| it.reason.clone());
            Backend {
                name: name.into(),
                version: String::new(),
                status,
                notes: error.into_iter().chain(skipped).collect(),
            }
        };
        results::distinct(names).into_iter().map(outcome).collect()
    }
}

/// One backend's results, as far as it got.
#[derive(Serialize)]
pub struct Section {
    pub name: &'static str,
    pub detail: String,
    pub rows: Vec<Row>,
    pub error: Option<String>,
}

/// A backend, or a part of the sweep on it, that cannot run.
#[derive(Serialize, PartialEq)]
pub struct Skipped {
    pub name: &'static str,
    pub reason: String,
}

#[derive(Serialize)]
pub struct Row {
    pub size_bytes: usize,
    pub count: usize,
    #[serde(rename = "type")]
    pub data_type: &'static str,
    pub op: String,
    pub out_of_place: Option<Timing>,
    pub in_place: Option<Timing>,
}

impl Row {
    pub fn timings(&self) -> [Option<Timing>; 2] {
        [self.out_of_place, self.in_place]
    }

    pub fn for_results(&self, section: &Section, memory: Memory) -> Vec<results::Row> {
        let row = |(timing, placement): (Option<Timing>, &str)| {
            let timing = timing?;
            Some(results::Row {
                latency_us: Some(timing.p50_time_us),
                role: "slowest rank".into(),
                operation: format!("{} {} {placement}", self.data_type, self.op),
                memory: memory.name().into(),
                latency_p99_us: Some(timing.p99_time_us),
                latency_max_us: Some(timing.max_time_us),
                bandwidth_spread_percent: timing.spread_percent,
                latency_spread_percent: timing.p50_spread_percent,
                transfers: Some(timing.iterations),
                latency_samples: Some(timing.iterations),
                verified: timing.wrong == 0,
                path: section.detail.clone(),
                bus_gb_s: Some(timing.busbw_gb_per_s),
                ..results::Row::measured(
                    section.name,
                    self.size_bytes as u64,
                    1,
                    timing.algbw_gb_per_s,
                )
            })
        };
        self.timings().into_iter().zip(["out-of-place", "in-place"]).filter_map(row).collect()
    }
}

#[derive(Clone, Copy, Serialize)]
pub struct Timing {
    pub time_us: f64,
    pub p50_time_us: f64,
    pub p99_time_us: f64,
    pub max_time_us: f64,
    pub spread_percent: Option<f64>,
    #[serde(skip)]
    pub p50_spread_percent: Option<f64>,
    #[serde(skip)]
    pub iterations: u64,
    pub algbw_gb_per_s: f64,
    pub busbw_gb_per_s: f64,
    /// Elements, over all ranks and iterations, warm-up included.
    pub wrong: u64,
}

impl Timing {
    /// `seconds` has each iteration's time.
    pub fn new(bytes: usize, ranks: usize, seconds: &[f64], wrong: u64) -> Self {
        let mean = seconds.iter().sum::<f64>() / seconds.len() as f64;
        let algbw = bytes as f64 / mean / 1e9;
        // nccl-tests' definition: the rate that a ring would need on each link to be as fast.
        let busbw = algbw * 2.0 * (ranks - 1) as f64 / ranks as f64;
        let [p50, p99, max] = [50, 99, 100].map(|percent| percentile(seconds, percent) * 1e6);
        Self {
            time_us: mean * 1e6,
            p50_time_us: p50,
            p99_time_us: p99,
            max_time_us: max,
            spread_percent: spread(seconds).map(|spread| 100.0 * spread),
            p50_spread_percent: spread_of_median(seconds).map(|spread| 100.0 * spread),
            iterations: seconds.len() as u64,
            algbw_gb_per_s: algbw,
            busbw_gb_per_s: busbw,
            wrong,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_slow_iteration_is_no_noise_in_the_median() {
        let mut seconds = [1.0; 20];
        seconds[7] = 50.0;
        let (out_of_place, in_place) = (Some(Timing::new(8, 2, &seconds, 0)), None);
        let op = "sum".into();
        let row = Row { size_bytes: 8, count: 2, data_type: "float", op, out_of_place, in_place };
        let section = Section { name: "mpi", detail: String::new(), rows: Vec::new(), error: None };
        let saved = &row.for_results(&section, Memory::Host)[0];
        assert_eq!((saved.latency_us, saved.latency_spread_percent), (Some(1e6), Some(0.0)));
    }
}
