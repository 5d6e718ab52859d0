//! `reduce-server serve`: a [`Host`] with the signals, files and endpoints that make it a service.

mod config;
mod limits;
mod metrics;
mod options;
mod rdma;
mod requests;
mod trace;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use nix::libc::{EAGAIN, EMFILE, ENFILE, ENOMEM};
use sumcast_allreduce::{Access, Host, HostConfig, Transport};
use sumcast_console::{count, print};
use sumcast_units::{format_duration, format_rate, format_size};
use tracing::{info, warn};

pub use limits::{default_max_memory, raise_descriptor_limit};
pub use options::Args;
use options::Resolved;
use requests::Request;
use trace::TraceFile;

const DEFAULT_DRAIN_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a second signal can go unnoticed.
const DRAIN_STEP: Duration = Duration::from_millis(50);
/// How long a host that has failed can go unnoticed.
const HEALTH_STEP: Duration = Duration::from_secs(1);

pub fn main(args: Args) -> Result<()> {
    let stop_with_stdin = args.stop_with_stdin;
    let Resolved { listen, access, options } = args.resolve()?;
    let trace = options.trace.map(TraceFile::check).transpose()?;
    let requests = requests::watch(stop_with_stdin).context("cannot handle signals")?;
    raise_descriptor_limit();

    let config = HostConfig {
        listen,
        threads: options.threads.unwrap_or_else(limits::default_threads),
        max_memory: options.max_memory.unwrap_or_else(default_max_memory),
        credentials: access.for_server(),
        link_rate: options.link_rate.or_else(|| sumcast_hardware::link_rate(listen.ip())),
        link_rate_is_set: options.link_rate.is_some(),
        rdma: rdma::open(options.transport.unwrap_or(Transport::Auto))?,
        trace_capacity: if trace.is_some() { trace::CAPACITY } else { 0 },
    };
    let description = describe(&config, &access);
    let host = Arc::new(Host::start(config).map_err(|e| listen_error("--listen", listen, &e))?);
    let metrics = options.metrics.map(|address| metrics::start(address, &host)).transpose()?;

    info!("reduce-server {}: {description}", env!("CARGO_PKG_VERSION"));
    let metrics = metrics.map(|address| format!("metrics on {address}\n")).unwrap_or_default();
    print(&format!("listening on {}\n{metrics}", host.local_addr()))?;

    let write_trace = || match &trace {
        Some(file) => file.write(&host.trace()).unwrap_or_else(|error| warn!("{error:#}")),
        None => warn!("ignoring SIGUSR1: start the server with --trace FILE to get a timeline"),
    };
    let outcome = loop {
        match requests.recv_timeout(HEALTH_STEP) {
            Ok(Request::WriteTrace) => write_trace(),
            Ok(Request::Drain | Request::HangUp) => {
                let timeout = options.drain_timeout.unwrap_or(DEFAULT_DRAIN_TIMEOUT);
                break drain(&host, timeout, &requests, write_trace);
            }
            Err(RecvTimeoutError::Timeout) if host.is_running() => {}
            // Ending lets the service manager start it again.
            Err(_) => break Err(anyhow!("stopped by the internal error above; please report it")),
            Ok(Request::Quit) => break Ok(()),
        }
    };
    if let Some(file) = &trace {
        file.write(&host.trace())?;
    }
    outcome
}

fn drain(
    host: &Host,
    timeout: Duration,
    requests: &Receiver<Request>,
    write_trace: impl Fn(),
) -> Result<()> {
    let asked = host.drain();
    info!(
        "draining: waiting up to {} for {} to leave; a second signal stops the server at once",
        format_duration(timeout),
        count(asked, "group")
    );
    let start = Instant::now();
    while let remaining @ 1.. = host.wait_drained(DRAIN_STEP) {
        let groups = count(remaining, "group");
        match requests.try_recv() {
            Ok(Request::WriteTrace) => write_trace(),
            Ok(Request::Drain | Request::Quit) => {
                bail!("stopped by a second signal, with {groups} still connected")
            }
            Err(_) if start.elapsed() >= timeout => bail!(
                "stopped after {}, with {groups} still connected; raise --drain-timeout to wait longer",
                format_duration(timeout)
            ),
            Ok(Request::HangUp) | Err(_) => {}
        }
    }
    info!("drained");
    Ok(())
}

fn describe(config: &HostConfig, access: &Access) -> String {
    let link = match config.link_rate {
        Some(rate) => format!("a link of {}", format_rate(rate as f64)),
        None => "a link of unknown rate (see --link-rate)".into(),
    };
    let encryption = if access.encrypt { "TCP encrypted" } else { "TCP not encrypted" };
    let access = match (&access.token, config.listen.ip().to_canonical().is_loopback()) {
        (Some(_), false) => "token required",
        (None, false) => "no token: open to anyone who can reach it",
        (Some(_), true) => "token required, this host only (see --listen)",
        (None, true) => "this host only (see --listen)",
    };
    let (threads, memory) = (count(config.threads, "thread"), format_size(config.max_memory));
    let path = rdma::describe(&config.rdma);
    format!("{threads}, up to {memory} of buffers, {link}, {access}, {encryption}; {path}")
}

fn listen_error(flag: &str, address: SocketAddr, error: &io::Error) -> anyhow::Error {
    // Starting also takes threads, and descriptors for each.
    if let Some(EMFILE | ENFILE | EAGAIN | ENOMEM) = error.raw_os_error() {
        return anyhow!("cannot start: {error}; lower --threads, or raise this process's limits");
    }
    let remedy = match error.kind() {
        io::ErrorKind::AddrInUse => "stop the program that has the port, or pick another",
        io::ErrorKind::AddrNotAvailable => "give one of this host's addresses, or 0.0.0.0",
        io::ErrorKind::PermissionDenied => "pick a port above 1023",
        _ => "check the address",
    };
    anyhow!("cannot listen on {address}: {error}; {remedy} in {flag}")
}
