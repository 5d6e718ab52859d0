//! What the demo found.

use std::fmt;
use std::time::Duration;

use serde::Serialize;
use sumcast_console::{count, table};
use sumcast_units::{format_rate, format_size};

use super::accuracy::Errors;
use super::worker::Summary;
use super::{Args, Wire};

#[derive(Serialize)]
pub struct Report {
    workers: usize,
    servers: usize,
    wire: Wire,
    size_bytes: u64,
    rounds: u32,
    verified_elements: u64,
    /// Null without --kill-server.
    verified_elements_after_kill: Option<u64>,
    bits_per_second: f64,
    share_on_servers: f64,
    /// Per worker and all-reduce, as are the next four.
    sent_bytes: u64,
    received_bytes: u64,
    /// Without compression.
    plain_sent_bytes: u64,
    plain_received_bytes: u64,
    ring_bytes_each_way: u64,
    bf16_relative_error: Errors,
}

impl Report {
    pub fn new(
        args: &Args,
        time: Duration,
        ranks: &[Summary],
        servers: usize,
        errors: Errors,
        verified_elements_after_kill: Option<u64>,
    ) -> Self {
        let (workers, size, rounds) =
            (ranks.len() as u64, args.size as u64, u64::from(args.rounds));
        let share = ranks.first().map_or(0.0, |rank| rank.share_on_servers);
        // What no server got went to worker shards. A rank's part for its own shard stays on its
        // host, and that shard's traffic with the other ranks runs the other way.
        let own = (1.0 - share) / workers as f64;
        let on_link = |field: fn(&Summary) -> [u64; 2]| {
            let mean = |way: usize| {
                ranks.iter().map(|rank| field(rank)[way]).sum::<u64>() as f64
                    / (workers * rounds) as f64
            };
            [0, 1].map(|way| {
                ((1.0 - own) * mean(way) + own * (workers - 1) as f64 * mean(1 - way)) as u64
            })
        };
        let [sent_bytes, received_bytes] = on_link(|rank| rank.wire);
        let [plain_sent_bytes, plain_received_bytes] = on_link(|rank| rank.plain);
        Self {
            workers: ranks.len(),
            servers,
            wire: args.wire,
            size_bytes: size,
            rounds: args.rounds,
            verified_elements: ranks.iter().map(|rank| rank.verified).sum(),
            verified_elements_after_kill,
            bits_per_second: 8.0 * size as f64 * rounds as f64 / time.as_secs_f64(),
            share_on_servers: share,
            sent_bytes,
            received_bytes,
            plain_sent_bytes,
            plain_received_bytes,
            ring_bytes_each_way: 2 * (workers - 1) * size / workers,
            bf16_relative_error: errors,
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(
            f,
            "{} and {} on loopback: {} of {} of f32{}",
            count(self.workers, "worker"),
            count(self.servers, "server"),
            count(self.rounds as usize, "all-reduce"),
            format_size(self.size_bytes),
            if self.wire == Wire::Exact {
                String::new()
            } else {
                format!(", sent as {}", self.wire.name())
            }
        )?;
        let share = 100.0 * self.share_on_servers;
        writeln!(f, "Servers reduced {share:.0}% of the data, and workers {:.0}%", 100.0 - share)?;
        writeln!(f, "Verified: all {} elements have the right bits", self.verified_elements)?;
        if let Some(elements) = self.verified_elements_after_kill {
            writeln!(f, "Failover: with a server killed, the next {elements} are right too")?;
        }
        writeln!(
            f,
            "Rate: {} per worker. On loopback that measures these cores, not a network.\n",
            format_rate(self.bits_per_second)
        )?;

        let bytes = |name: &str, ours: u64| {
            let ring = self.ring_bytes_each_way;
            let ratio = format!("{:.2} x", ring as f64 / ours as f64);
            vec![name.into(), format_size(ours), format_size(ring), ratio]
        };
        let Errors { sumcast, ring } = self.bf16_relative_error;
        let rows = [
            bytes("sent per worker and all-reduce", self.sent_bytes),
            bytes("  without compression", self.plain_sent_bytes),
            bytes("received", self.received_bytes),
            bytes("  without compression", self.plain_received_bytes),
            vec![
                "relative error of a bf16 sum".into(),
                format!("{sumcast:.2e}"),
                format!("{ring:.2e}"),
                format!("{:.2} x", ring / sumcast),
            ],
        ];
        writeln!(f, "{}", table(&["", "Sumcast>", "ring>", "ring/Sumcast>"], rows))?;
        writeln!(
            f,
            "The gradients are made up, with the precision that bf16 autocast leaves. Sumcast's bytes \
             come from\nthe workers' counters, and a ring's are 2(n-1)/n of the gradient. The ring's \
             error comes from adding\nthe same normal values in its order, rounding at each hop."
        )
    }
}
