//! `/metrics` for Prometheus and `/healthz` for probes.

use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Weak};

use anyhow::{Context, Result};
use sumcast_allreduce::Host;
use sumcast_allreduce::status::{GroupStatus, RankStatus, Status};
use sumcast_metrics::http::{self, Response};
use sumcast_metrics::{Counter, Gauge, Labels, Page};

use super::listen_error;

/// Returns the address in use.
pub fn start(address: SocketAddr, host: &Arc<Host>) -> Result<SocketAddr> {
    let listener =
        TcpListener::bind(address).map_err(|e| listen_error("--metrics", address, &e))?;
    let (address, host) = (listener.local_addr()?, Arc::downgrade(host));
    std::thread::Builder::new()
        .name("metrics".into())
        .spawn(move || http::serve(&listener, move |path| respond(&host, path)))
        .context("cannot start the metrics thread")?;
    Ok(address)
}

fn respond(host: &Weak<Host>, path: &str) -> Response {
    if path != "/metrics" && path != "/healthz" {
        return Response::text("404 Not Found", "try /metrics or /healthz");
    }
    match host.upgrade().filter(|host| host.is_running()).map(|host| host.status()) {
        Some(status) if path == "/metrics" => render(&status),
        Some(status) if status.draining => Response::text("503 Service Unavailable", "draining"),
        Some(_) => Response::text("200 OK", "ok"),
        None => Response::text("503 Service Unavailable", "stopped"),
    }
}

fn render(status: &Status) -> Response {
    let (mut page, totals) = (Page::default(), &status.totals);
    let one = |value: u64| vec![(Vec::new(), value as f64)];
    let per_group = |value: fn(&GroupStatus) -> u64| {
        let sample = |group: &GroupStatus| (vec![("group", group.id.clone())], value(group) as f64);
        status.groups.iter().map(sample).collect()
    };
    let per_rank = |value: fn(&GroupStatus, &RankStatus) -> f64| {
        let ranks = status.groups.iter().flat_map(|g| g.ranks.iter().map(move |rank| (g, rank)));
        ranks.map(|(group, rank)| (rank_labels(group, rank), value(group, rank))).collect()
    };

    let version = vec![(vec![("version", status.version.clone())], 1.0)];
    page.add(Gauge, "build_info", "The release, as a label.", version);
    page.add(Gauge, "uptime_seconds", "Time since the start.", one(status.uptime.as_secs()));
    page.add(Gauge, "draining", "1 after SIGTERM.", one(status.draining.into()));
    page.add(Gauge, "threads", "Threads that reduce.", one(status.threads.into()));
    let link = status.link_rate.map(|rate| one(rate / 8)).unwrap_or_default();
    page.add(Gauge, "link_bytes_per_second", "The link's rate, if known.", link);
    page.add(Gauge, "memory_bytes", "Buffers that groups hold.", one(status.memory_used));
    page.add(Gauge, "max_memory_bytes", "The limit on buffers.", one(status.max_memory));
    page.add(Gauge, "groups", "Groups here now.", one(status.groups.len() as u64));
    page.add(Counter, "received_bytes", "From all ranks.", one(totals.bytes_received));
    page.add(Counter, "sent_bytes", "To all ranks.", one(totals.bytes_sent));
    let (received, sent) = (one(totals.wire_bytes_received), one(totals.wire_bytes_sent));
    page.add(Counter, "received_wire_bytes", "From all ranks, as compressed.", received);
    page.add(Counter, "sent_wire_bytes", "To all ranks, as compressed.", sent);
    page.add(Counter, "slices", "Slices reduced.", one(totals.slices));
    page.add(Counter, "groups_admitted", "Groups taken in.", one(totals.groups_admitted));
    page.add(Counter, "refusals", "Requests turned away.", one(totals.refusals));
    page.add(Counter, "auth_failures", "Missing or wrong tokens.", one(totals.auth_failures));

    page.add(Gauge, "group_ranks", "The group's ranks.", per_group(|g| g.ranks.len() as u64));
    page.add(Gauge, "group_epoch", "Rises with each new plan.", per_group(|g| g.epoch));
    page.add(Gauge, "group_memory_bytes", "The group's buffers.", per_group(|g| g.memory));
    let waiting = per_group(|g| g.waiting_time.as_secs());
    page.add(Gauge, "group_waiting_seconds", "How long it has now waited for a rank.", waiting);
    page.add(Counter, "group_received_bytes", "From its ranks.", per_group(|g| g.bytes_received));
    page.add(Counter, "group_sent_bytes", "To its ranks.", per_group(|g| g.bytes_sent));
    let (received, sent) = (per_group(|g| g.wire_bytes_received), per_group(|g| g.wire_bytes_sent));
    page.add(Counter, "group_received_wire_bytes", "From its ranks, as compressed.", received);
    page.add(Counter, "group_sent_wire_bytes", "To its ranks, as compressed.", sent);
    let job = |g: &GroupStatus| (vec![("group", g.id.clone()), ("job_name", g.job.clone())], 1.0);
    page.add(
        Gauge,
        "group_info",
        "The job's name, as a label.",
        status.groups.iter().map(job).collect(),
    );

    let share = |g: &GroupStatus| (vec![("group", g.id.clone())], f64::from(g.share));
    let shares = status.groups.iter().map(share).collect();
    page.add(Gauge, "group_share_ratio", "The part of its share that this server gets.", shares);

    let lag = per_rank(|_, rank| rank.lag.as_secs_f64());
    page.add(Gauge, "rank_lag_seconds", "How long after the first rank its data arrives.", lag);
    let held_up = per_rank(|_, rank| rank.held_up.as_secs_f64());
    page.add(Counter, "rank_held_up_seconds", "Time spent waiting for it alone.", held_up);
    let awaited = per_rank(|group, rank| group.waiting_for.contains(&rank.rank).into());
    page.add(Gauge, "rank_awaited", "1 while its group waits for it.", awaited);
    let straggler = per_rank(|group, rank| (group.straggler == Some(rank.rank)).into());
    page.add(Gauge, "rank_straggler", "1 if it steadily holds the others up.", straggler);
    page.respond()
}

fn rank_labels(group: &GroupStatus, rank: &RankStatus) -> Labels {
    vec![("group", group.id.clone()), ("rank", rank.rank.to_string()), ("host", rank.host.clone())]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_name_stays_inside_its_label() {
        let rank = RankStatus { host: "a\"} 1\nforged{b=\"\\".into(), ..RankStatus::default() };
        let group = GroupStatus { id: "g".into(), ranks: vec![rank], ..GroupStatus::default() };
        let page = render(&Status { groups: vec![group], ..Status::default() }).body;
        let line = r#"sumcast_rank_straggler{group="g",rank="0",host="a\"} 1\nforged{b=\"\\"} 0.0"#;
        assert!(page.lines().any(|found| found == line), "{page}");
    }
}
