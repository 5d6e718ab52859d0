//! A rank's `/metrics`. Its thread sleeps between scrapes, and lasts as long as the process.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::OwnedFd;

use sumcast_allreduce::Settings;
use sumcast_fabric::socket;
use sumcast_metrics::http::{self, Response};
use sumcast_metrics::{Counter, Gauge, Labels, Page, parse_address};
use sumcast_nccl_settings::Lookup;

use super::{job_rank, ledger};

/// A node's ranks share the setting, so each takes the first free port of so many.
const PORTS: u16 = 16;

pub fn serve(address: &str, job: Option<&str>, lookup: Lookup<'_>) -> Result<(), String> {
    let first = parse_address(address, None)?;
    let rank = job_rank().map(|rank| rank.to_string()).unwrap_or_default();
    // Prometheus keeps the label `job` for itself.
    let labels = vec![("job_name", job.unwrap_or("unnamed").to_owned()), ("rank", rank)];
    let servers = Settings::from_lookup(lookup).map_or(0, |settings| settings.servers.len());
    let respond = move |path: &str| match path {
        "/metrics" => render(&labels, servers),
        _ => Response::text("404 Not Found", "try /metrics"),
    };
    let start = || {
        let listener = listen(first)?;
        tracing::info!("metrics on {}", listener.local_addr()?);
        let thread = std::thread::Builder::new().name("sumcast-metrics".into());
        thread.spawn(move || http::serve(&listener, respond)).map(drop)
    };
    start().map_err(|error| error.to_string())
}

fn listen(first: SocketAddr) -> io::Result<TcpListener> {
    let (mut address, last) = (first, first.port().saturating_add(PORTS - 1));
    // The fabric's sockets are kept from forked children, which would hold on to the port.
    let listener = loop {
        match socket::listen(address) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse && address.port() < last => {
                address.set_port(address.port() + 1);
            }
            outcome => break TcpListener::from(OwnedFd::from(outcome?)),
        }
    };
    listener.set_nonblocking(false).map(|()| listener)
}

fn render(labels: &Labels, servers: usize) -> Response {
    let (mut page, totals) = (Page::default(), ledger::totals());
    let (reduced, net) = (totals.all_reduce, totals.net);
    let one = |value: u64| vec![(labels.clone(), value as f64)];
    let with = |name, text: &str, value: u64| {
        ([labels.clone(), vec![(name, text.to_owned())]].concat(), value as f64)
    };
    let both = |all_reduce, other| {
        vec![with("traffic", "allreduce", all_reduce), with("traffic", "other", other)]
    };
    let version = vec![with("version", env!("CARGO_PKG_VERSION"), 1)];
    page.add(Gauge, "plugin_build_info", "The release, as a label.", version);
    page.add(
        Gauge,
        "plugin_groups",
        "Groups that it is in now.",
        one(ledger::open_groups() as u64),
    );
    page.add(Gauge, "plugin_listed_servers", "Entries of SUMCAST_SERVERS.", one(servers as u64));
    for (name, help, samples) in [
        ("plugin_input_bytes", "From NCCL.", both(reduced.input, net.plain)),
        ("plugin_plain_bytes", "Sent, before any saving.", both(reduced.plain, net.plain)),
        ("plugin_sent_bytes", "Sent, to its own shard too.", both(reduced.wire, net.wire)),
        ("plugin_server_bytes", "Input that servers reduced.", one(reduced.through_servers)),
        ("plugin_cache_saved_bytes", "Not sent, as the peer had them.", one(net.saved_by_cache)),
        ("plugin_estimated_link_bytes", "What crossed the network.", one(totals.on_link())),
        ("plugin_estimated_ring_bytes", "What NCCL alone sends.", one(totals.without_sumcast())),
        ("plugin_failovers", "New plans after a loss.", one(reduced.failovers)),
        ("plugin_fallbacks", "Groups or connections on a slower path.", one(totals.fallbacks)),
    ] {
        page.add(Counter, name, help, samples);
    }
    page.respond()
}
