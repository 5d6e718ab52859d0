//! The settings of `serve`, and how flags, variables and the config file combine.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use sumcast_allreduce::settings::access::{encrypt_from_lookup, parse_encrypt, token_from_file};
use sumcast_allreduce::{Access, DEFAULT_PORT, Transport};
use sumcast_metrics::parse_address;
use sumcast_units::{parse_duration, parse_rate, parse_size};
use tracing::warn;

use super::config;
use crate::access;

const MAX_THREADS: usize = 1024;
const MIN_MEMORY: u64 = 64 << 10;
const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

const EXAMPLE: &str = "\
Example:
  reduce-server serve --listen 0.0.0.0:8918 --token-file /shared/token --metrics 0.0.0.0:9918

SIGTERM or Ctrl-C drains the server: its groups move elsewhere. A second signal stops it at once.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    /// TOML file whose keys are these flags; flags win
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    #[command(flatten)]
    options: Options,

    /// Optcast's name for the address in --listen
    #[arg(short, long, value_name = "ADDR", conflicts_with = "listen")]
    #[arg(value_parser = parse_listen)]
    address: Option<SocketAddr>,

    /// Optcast's name for the port in --listen
    #[arg(short, long, conflicts_with = "listen")]
    port: Option<u16>,

    /// What Optcast's server must be told, and this one learns from each job
    #[arg(long, hide = true, aliases = [
        "count", "data-type", "nchannel", "nreq", "try-count",
        "recv-threads", "reduce-jobs", "reduce-threads", "send-threads",
    ])]
    nrank: Vec<String>,

    /// Ties the server's life to the process that started it
    #[arg(long, hide = true)]
    pub stop_with_stdin: bool,
}

/// What both a flag and the config file can set.
#[derive(Debug, Default, PartialEq, clap::Args)]
pub struct Options {
    /// Where ranks connect; port 0 picks a free one [default: 127.0.0.1:8918]
    #[arg(long, value_name = "ADDR:PORT", value_parser = parse_listen)]
    pub listen: Option<SocketAddr>,

    /// File that holds the shared secret [default: SUMCAST_TOKEN or SUMCAST_TOKEN_FILE]
    #[arg(long, value_name = "FILE")]
    pub token_file: Option<PathBuf>,

    /// Serve anyone who can reach the address, with no token
    #[arg(long, conflicts_with = "token_file")]
    pub no_auth: bool,

    /// on, or off to send data in clear with checksums [default: SUMCAST_ENCRYPT, or on]
    #[arg(long, value_name = "SWITCH", value_parser = parse_encrypt)]
    pub encrypt: Option<bool>,

    /// Threads that receive, reduce and send [default: one per core, at most 32]
    #[arg(long, value_name = "N", value_parser = parse_threads)]
    pub threads: Option<usize>,

    /// Most memory for all groups' buffers [default: half of the host's or the cgroup's]
    #[arg(long, value_name = "SIZE", value_parser = parse_memory)]
    pub max_memory: Option<u64>,

    /// Speed of this server's link, which sets its share of the data [default: detected]
    #[arg(long, alias = "link", value_name = "RATE", value_parser = parse_rate)]
    pub link_rate: Option<u64>,

    /// auto (RDMA where both ends can), tcp or verbs [default: SUMCAST_TRANSPORT, or auto]
    #[arg(long, value_name = "KIND")]
    pub transport: Option<Transport>,

    /// Serve Prometheus /metrics and /healthz here, with no token
    #[arg(long, value_name = "ADDR:PORT", value_parser = parse_metrics)]
    pub metrics: Option<SocketAddr>,

    /// Write a timeline of the latest slices for Perfetto, at exit and on SIGUSR1
    #[arg(long, value_name = "FILE")]
    pub trace: Option<PathBuf>,

    /// How long to wait for groups to leave after SIGTERM [default: 60s]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub drain_timeout: Option<Duration>,
}

/// The outcome. What is still `None` in `options` takes its default.
pub struct Resolved {
    pub listen: SocketAddr,
    pub access: Access,
    pub options: Options,
}

impl Args {
    pub fn resolve(self) -> Result<Resolved> {
        let file = self.config.as_deref().map(config::load).transpose()?.unwrap_or_default();
        let flags = self.options;
        if !self.nrank.is_empty() {
            warn!("ignoring Optcast's rank count, size, type and thread flags: none is needed");
        }

        let mut listen = flags.listen.or(file.listen).unwrap_or((LOOPBACK, DEFAULT_PORT).into());
        if let Some(mut address) = self.address {
            if address.port() == DEFAULT_PORT {
                address.set_port(listen.port());
            }
            listen = address;
        }
        listen.set_port(self.port.unwrap_or(listen.port()));

        let token = if flags.no_auth {
            None
        } else {
            match (access::token(flags.token_file.as_deref())?, &file.token_file) {
                (None, Some(path)) => Some(token_from_file(path)?),
                (token, _) => token,
            }
        };
        let no_auth = flags.no_auth || file.no_auth;
        if token.is_none() && !no_auth && !listen.ip().to_canonical().is_loopback() {
            bail!(
                "other hosts can reach {listen}, so it needs a token: set SUMCAST_TOKEN or pass \
                 --token-file. On a network that you trust, pass --no-auth"
            );
        }

        let encrypt = match flags.encrypt {
            None => encrypt_from_lookup(&access::variable)?,
            given => given,
        };
        let access = Access { token, encrypt: encrypt.or(file.encrypt).unwrap_or(true) };
        let transport = match flags.transport {
            None => Transport::from_lookup(&access::variable)?,
            given => given,
        };
        let options = Options {
            transport: transport.or(file.transport),
            threads: flags.threads.or(file.threads),
            max_memory: flags.max_memory.or(file.max_memory),
            link_rate: flags.link_rate.or(file.link_rate),
            metrics: flags.metrics.or(file.metrics),
            trace: flags.trace.or(file.trace),
            drain_timeout: flags.drain_timeout.or(file.drain_timeout),
            ..Options::default()
        };
        Ok(Resolved { listen, access, options })
    }
}

pub fn parse_listen(text: &str) -> Result<SocketAddr> {
    parse_address(text, Some(DEFAULT_PORT)).map_err(anyhow::Error::msg)
}

pub fn parse_metrics(text: &str) -> Result<SocketAddr> {
    parse_address(text, None).map_err(anyhow::Error::msg)
}

pub fn parse_threads(text: &str) -> Result<usize> {
    let threads = text.trim().parse().ok().filter(|count| (1..=MAX_THREADS).contains(count));
    threads.with_context(|| format!("{text:?} is not a whole number from 1 to {MAX_THREADS}"))
}

pub fn parse_memory(text: &str) -> Result<u64> {
    let bytes = parse_size(text)?;
    ensure!(bytes >= MIN_MEMORY, "{bytes} bytes hold no group; give a unit, as in 8GiB");
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_take_every_usual_form() {
        for (text, expected) in [
            ("10.0.0.1:7", "10.0.0.1:7"),
            (" 10.0.0.1 ", "10.0.0.1:8918"),
            ("7", "127.0.0.1:7"),
            ("::", "[::]:8918"),
            ("[::1]", "[::1]:8918"),
            ("[::1]:7", "[::1]:7"),
            ("localhost:7", "127.0.0.1:7"),
        ] {
            assert_eq!(parse_listen(text).unwrap().to_string(), expected);
        }
    }
}
