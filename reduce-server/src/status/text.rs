//! The status as an operator reads it.

use std::fmt;
use std::time::Duration;

use sumcast_console::{count, one_line, table};
use sumcast_units::{format_duration, format_rate, format_size};

use super::report::{Group, Report, Server};

/// A larger group shows its slowest ranks only. JSON has all.
const SHOWN_RANKS: usize = 16;

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let servers: Vec<_> = self.servers.iter().map(Server::to_string).collect();
        f.write_str(&servers.join("\n"))
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(
            f,
            "{}: {}, release {}, up {}",
            self.address,
            if self.draining { "draining" } else { "serving" },
            one_line(&self.version),
            seconds(self.uptime_seconds),
        )?;
        writeln!(
            f,
            "  {}, link {}, buffers {} of {}",
            count(self.threads as usize, "thread"),
            self.link_bits_per_second.map_or("unknown".into(), |rate| format_rate(rate as f64)),
            format_size(self.memory_bytes),
            format_size(self.max_memory_bytes),
        )?;
        let totals = &self.totals;
        writeln!(
            f,
            "  since start: {} in, {} out, {}, {}, {}",
            bytes(totals.bytes_received, totals.wire_bytes_received),
            bytes(totals.bytes_sent, totals.wire_bytes_sent),
            count(totals.groups_admitted as usize, "group"),
            count(totals.refusals as usize, "refusal"),
            count(totals.auth_failures as usize, "bad token"),
        )?;
        if self.groups.is_empty() {
            writeln!(f, "  no groups")?;
        }
        self.groups.iter().try_for_each(|group| write!(f, "\n{group}"))
    }
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(
            f,
            "  group {}{}: {}, {}, plan {}, here for {}",
            one_line(&self.id),
            self.job.as_ref().map_or(String::new(), |job| format!(" of job {}", one_line(job))),
            count(self.ranks.len(), "rank"),
            count(self.shards as usize, "shard"),
            self.epoch,
            seconds(self.age_seconds),
        )?;
        writeln!(
            f,
            "    in {} ({} so far), out {} ({} so far)",
            format_rate(self.receive_bits_per_second),
            bytes(self.bytes_received, self.wire_bytes_received),
            format_rate(self.send_bits_per_second),
            bytes(self.bytes_sent, self.wire_bytes_sent),
        )?;
        if !self.waiting_for.is_empty() {
            let shown = self.waiting_for.iter().take(SHOWN_RANKS);
            let mut names: Vec<_> = shown.map(|&rank| self.name(rank)).collect();
            if self.waiting_for.len() > SHOWN_RANKS {
                names.push(format!("and {} more", self.waiting_for.len() - SHOWN_RANKS));
            }
            writeln!(f, "    waiting {} for {}", seconds(self.waiting_seconds), names.join(", "))?;
        }
        if self.share < 1.0 {
            let percent = 100.0 * self.share;
            writeln!(f, "    slow: the group gives this server {percent:.0}% of its share")?;
        }
        if let Some(rank) = self.straggler {
            writeln!(f, "    straggler: {} steadily holds the others up", self.name(rank))?;
        }

        let mut ranks: Vec<_> = self.ranks.iter().collect();
        if ranks.len() > SHOWN_RANKS {
            writeln!(f, "    the {SHOWN_RANKS} slowest ranks:")?;
            ranks.sort_by(|a, b| b.lag_seconds.total_cmp(&a.lag_seconds));
        }
        let rows = ranks.iter().take(SHOWN_RANKS).map(|rank| {
            let address = rank.address.map_or("not connected".into(), |at| at.ip().to_string());
            let (lag, held_up) = (seconds(rank.lag_seconds), seconds(rank.held_up_seconds));
            vec![
                rank.rank.to_string(),
                one_line(&rank.host),
                address,
                rank.transport.into(),
                lag,
                held_up,
            ]
        });
        let table = table(&["rank>", "host", "address", "over", "lag>", "held up>"], rows);
        table.lines().try_for_each(|line| writeln!(f, "    {line}"))
    }
}

impl Group {
    fn name(&self, rank: u32) -> String {
        match self.ranks.iter().find(|known| known.rank == rank && !known.host.is_empty()) {
            Some(known) => format!("rank {rank} on {}", one_line(&known.host)),
            None => format!("rank {rank} (not connected)"),
        }
    }
}

fn bytes(plain: u64, wire: u64) -> String {
    if wire == plain {
        return format_size(plain);
    }
    format!("{} compressed to {}", format_size(plain), format_size(wire))
}

fn seconds(seconds: f64) -> String {
    format_duration(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}

#[cfg(test)]
mod tests {
    use sumcast_allreduce::status::{GroupStatus, RankStatus, Status};

    use super::*;

    #[test]
    fn a_large_group_stays_short_and_its_host_names_stay_text() {
        let rank = |rank| RankStatus {
            rank,
            host: format!("gpu{rank}\x1b[2J\n"),
            lag: Duration::from_millis(rank.into()),
            ..RankStatus::default()
        };
        let group = GroupStatus {
            ranks: (0..1024).map(rank).collect(),
            waiting_for: (0..100).collect(),
            straggler: Some(1023),
            share: 0.25,
            ..GroupStatus::default()
        };
        let status = Status { groups: vec![group], ..Status::default() };
        let text = Server::new(([127, 0, 0, 1], 1).into(), status).to_string();
        assert!(text.lines().count() < 30 && !text.contains('\x1b'), "{text}");
        for part in [
            r"straggler: rank 1023 on gpu1023\u{1b}[2J\n",
            "and 84 more",
            "server 25% of",
            "gpu1008",
        ] {
            assert!(text.contains(part), "{part} is not in {text}");
        }
    }
}
