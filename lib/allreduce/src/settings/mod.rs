//! The `SUMCAST_*` variables.

pub mod access;
pub mod cache;
pub mod job;
mod ranges;
mod servers;
mod wire;

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

pub use servers::{ServerName, parse_servers};
use sumcast_fabric::Access;
use sumcast_fabric::channel::Compression;
use sumcast_fabric::connection::PEER_TIMEOUTS;
use sumcast_fabric::message::Text;
use sumcast_units::{format_size, parse_duration, parse_rate, parse_size};
pub use wire::Wire;

use crate::plan::{Geometry, MAX_STREAMS, Tuning};

/// Finds a variable's value.
pub type Lookup<'a> = &'a dyn Fn(&str) -> Option<String>;

/// What a rank is told by its environment.
#[derive(Clone, Debug)]
pub struct Settings {
    pub servers: Vec<ServerName>,
    pub access: Access,
    pub transport: Transport,
    pub worker_shards: WorkerShards,
    pub wire: Wire,
    pub compress: Compression,
    /// Whether ranks keep the copy of their inputs that a replay needs.
    pub failover: bool,
    /// Whether plans follow what is measured, and not only the stated rates.
    pub adapt: bool,
    /// Whether going on without a host, or over TCP in place of RDMA, fails the group.
    pub strict: bool,
    /// For the servers' status and metrics.
    pub job: Option<String>,
    pub peer_timeout: Duration,
    /// Bits per second, in place of what the interface reports.
    pub link_rate: Option<u64>,
    /// I/O threads, in place of as many as the link's rate needs.
    pub threads: Option<usize>,
    pub tuning: Tuning,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Auto,
    Tcp,
    Verbs,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkerShards {
    Auto,
    On,
    Off,
}

/// A value that cannot be used, with the reason and the remedy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SettingsError(String);

const TRANSPORTS: &[(&str, Transport)] =
    &[("auto", Transport::Auto), ("tcp", Transport::Tcp), ("verbs", Transport::Verbs)];
const WORKER_SHARDS: &[(&str, WorkerShards)] =
    &[("auto", WorkerShards::Auto), ("on", WorkerShards::On), ("off", WorkerShards::Off)];
const SWITCH: &[(&str, bool)] = &[("on", true), ("off", false)];

impl Default for Settings {
    fn default() -> Self {
        Self {
            servers: Vec::new(),
            access: Access::default(),
            transport: Transport::Auto,
            worker_shards: WorkerShards::Auto,
            wire: Wire::Exact,
            compress: Compression::Auto,
            failover: true,
            adapt: true,
            strict: false,
            job: None,
            peer_timeout: Duration::from_secs(30),
            link_rate: None,
            threads: None,
            tuning: Tuning::default(),
        }
    }
}

impl Transport {
    pub fn from_lookup(lookup: Lookup<'_>) -> Result<Option<Self>, SettingsError> {
        read(lookup, "SUMCAST_TRANSPORT", transport)
    }
}

impl std::str::FromStr for Transport {
    type Err = SettingsError;

    fn from_str(text: &str) -> Result<Self, SettingsError> {
        transport(text.trim()).map_err(SettingsError)
    }
}

impl Settings {
    /// Whether an all-reduce moves as many plain bytes as NCCL's ring, and nothing asks for it anyway.
    pub fn reduces_as_a_ring_would(&self) -> bool {
        self.servers.is_empty()
            && (self.worker_shards, self.wire) == (WorkerShards::Auto, Wire::Exact)
            && self.compress != Compression::On
    }

    /// Whether nothing is chosen that only Sumcast does, so that NCCL alone may take the job.
    pub fn asks_for_nothing_special(&self) -> bool {
        (self.transport, self.wire) == (Transport::Auto, Wire::Exact)
            && self.worker_shards != WorkerShards::On
            && self.compress != Compression::On
    }

    /// The most servers that matter to so many workers. A name may stand for many hosts.
    pub fn most_servers(&self, workers: usize) -> usize {
        let has_name = self.servers.iter().any(|server| matches!(server, ServerName::Name(..)));
        self.servers.len().max(if has_name { workers.min(crate::MAX_SERVERS) } else { 0 })
    }

    /// Every variable that [`Settings::from_lookup`] reads.
    pub const VARIABLES: &[&str] = &[
        "SUMCAST_CACHE",
        "SUMCAST_PORTS",
        "SUMCAST_SERVERS",
        "OPTCAST_REDUCTION_SERVERS",
        "SUMCAST_TOKEN",
        "SUMCAST_TOKEN_FILE",
        "SUMCAST_ENCRYPT",
        "SUMCAST_TRANSPORT",
        "SUMCAST_WORKER_SHARDS",
        "SUMCAST_WIRE",
        "SUMCAST_COMPRESS",
        "SUMCAST_FAILOVER",
        "SUMCAST_ADAPT",
        "SUMCAST_STRICT",
        "SUMCAST_JOB",
        "SUMCAST_PEER_TIMEOUT",
        "SUMCAST_LINK_RATE",
        "SUMCAST_THREADS",
        "SUMCAST_STREAMS",
        "SUMCAST_SLICE",
        "SUMCAST_WINDOW",
    ];

    /// Reads the settings. Stray spaces and letter case do not matter, and blank means unset.
    pub fn from_lookup(lookup: Lookup<'_>) -> Result<Self, SettingsError> {
        let default = Self::default();
        // The net table reads these for itself, but a bad value is reported here.
        cache::from_lookup(lookup)?;
        ports_from_lookup(lookup)?;
        let servers = match read(lookup, "SUMCAST_SERVERS", parse_servers)? {
            None => read(lookup, "OPTCAST_REDUCTION_SERVERS", parse_servers)?,
            servers => servers,
        };
        Ok(Self {
            servers: servers.unwrap_or_default(),
            access: access::from_lookup(lookup)?,
            transport: Transport::from_lookup(lookup)?.unwrap_or(default.transport),
            worker_shards: read(lookup, "SUMCAST_WORKER_SHARDS", choice(WORKER_SHARDS))?
                .unwrap_or(default.worker_shards),
            wire: Wire::from_lookup(lookup)?.unwrap_or(default.wire),
            compress: compress_from_lookup(lookup)?.unwrap_or(default.compress),
            failover: read(lookup, "SUMCAST_FAILOVER", choice(SWITCH))?.unwrap_or(default.failover),
            adapt: read(lookup, "SUMCAST_ADAPT", choice(SWITCH))?.unwrap_or(default.adapt),
            strict: strict_from_lookup(lookup)?.unwrap_or(default.strict),
            job: job::from_lookup(lookup),
            peer_timeout: Self::peer_timeout_from_lookup(lookup)?.unwrap_or(default.peer_timeout),
            link_rate: read(lookup, "SUMCAST_LINK_RATE", |text| {
                within(parse_rate(text), &(1..=u64::MAX), "more than zero")
            })?,
            threads: read(lookup, "SUMCAST_THREADS", count(64))?.map(|threads| threads as usize),
            tuning: Tuning {
                streams: read(lookup, "SUMCAST_STREAMS", count(MAX_STREAMS))?,
                slice_bytes: read(lookup, "SUMCAST_SLICE", size(1024, Geometry::MAX_SLICE_BYTES))?,
                window_bytes: read(lookup, "SUMCAST_WINDOW", size(1024, 1 << 30))?,
                ..default.tuning
            },
        })
    }

    pub fn peer_timeout_from_lookup(lookup: Lookup<'_>) -> Result<Option<Duration>, SettingsError> {
        read(lookup, "SUMCAST_PEER_TIMEOUT", |text| {
            within(parse_duration(text), &PEER_TIMEOUTS, "100ms to 24h")
        })
    }

    /// The variables that all ranks of a group must agree on, each with its value in one spelling.
    pub(crate) fn shared(&self) -> Vec<(Text, Text)> {
        let mut servers: Vec<_> = self.servers.iter().map(ServerName::to_string).collect();
        servers.sort();
        let optional =
            |value: Option<u32>| value.map(|value| value.to_string()).unwrap_or_default();
        [
            ("SUMCAST_SERVERS", servers.join(",")),
            ("SUMCAST_TRANSPORT", spelling(TRANSPORTS, &self.transport)),
            ("SUMCAST_WORKER_SHARDS", spelling(WORKER_SHARDS, &self.worker_shards)),
            ("SUMCAST_WIRE", self.wire.to_string()),
            ("SUMCAST_FAILOVER", spelling(SWITCH, &self.failover)),
            ("SUMCAST_ADAPT", spelling(SWITCH, &self.adapt)),
            ("SUMCAST_PEER_TIMEOUT", format!("{:?}", self.peer_timeout)),
            ("SUMCAST_STREAMS", optional(self.tuning.streams)),
            ("SUMCAST_SLICE", optional(self.tuning.slice_bytes)),
            ("SUMCAST_WINDOW", optional(self.tuning.window_bytes)),
        ]
        .map(|(name, value)| (Text::of(name), value.into()))
        .into()
    }
}

/// Those on which a rank may listen.
pub fn ports_from_lookup(lookup: Lookup<'_>) -> Result<Option<RangeInclusive<u16>>, SettingsError> {
    read(lookup, "SUMCAST_PORTS", |text| {
        let port = |text: &str| text.trim().parse().ok().filter(|&port| port > 0);
        let range = text.split_once('-').and_then(|(first, last)| Some(port(first)?..=port(last)?));
        range
            .filter(|range| !range.is_empty())
            .ok_or_else(|| format!("{text:?} is no range of ports, such as 20000-20999"))
    })
}

pub fn summary_from_lookup(lookup: Lookup<'_>) -> Result<Option<bool>, SettingsError> {
    read(lookup, "SUMCAST_SUMMARY", choice(SWITCH))
}

pub fn compress_from_lookup(lookup: Lookup<'_>) -> Result<Option<Compression>, SettingsError> {
    let modes = [("auto", Compression::Auto), ("on", Compression::On), ("off", Compression::Off)];
    read(lookup, "SUMCAST_COMPRESS", choice(&modes))
}

pub fn strict_from_lookup(lookup: Lookup<'_>) -> Result<Option<bool>, SettingsError> {
    read(lookup, "SUMCAST_STRICT", choice(SWITCH))
}

fn read<T, E: Display>(
    lookup: Lookup<'_>,
    name: &str,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Result<Option<T>, SettingsError> {
    let value = lookup(name).filter(|value| !value.trim().is_empty());
    let parsed = value.map(|value| parse(value.trim())).transpose();
    parsed.map_err(|cause| SettingsError(format!("{name}: {cause}")))
}

/// p2p-bench and most people say `rdma`.
fn transport(text: &str) -> Result<Transport, String> {
    choice(TRANSPORTS)(if text.eq_ignore_ascii_case("rdma") { "verbs" } else { text })
}

fn choice<T: Copy>(choices: &[(&str, T)]) -> impl FnOnce(&str) -> Result<T, String> {
    move |text| match choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text)) {
        Some(&(_, value)) => Ok(value),
        None => {
            let names: Vec<_> = choices.iter().map(|&(name, _)| name).collect();
            Err(format!("{text:?} is not one of {}", names.join(", ")))
        }
    }
}

fn spelling<T: PartialEq>(choices: &[(&str, T)], value: &T) -> String {
    choices.iter().filter(|(_, choice)| choice == value).map(|&(name, _)| name).collect()
}

fn within<T: PartialOrd, E: Display>(
    value: Result<T, E>,
    range: &RangeInclusive<T>,
    allowed: &str,
) -> Result<T, String> {
    match value {
        Ok(value) if range.contains(&value) => Ok(value),
        Ok(_) => Err(format!("the value is out of range: use {allowed}")),
        Err(cause) => Err(cause.to_string()),
    }
}

fn count(most: u32) -> impl FnOnce(&str) -> Result<u32, String> {
    move |text| {
        let value = text.parse().map_err(|_| format!("{text:?} is not a whole number"));
        within(value, &(1..=most), &format!("1 to {most}"))
    }
}

fn size(least: u32, most: u32) -> impl FnOnce(&str) -> Result<u32, String> {
    move |text| {
        let allowed = format!("{} to {}", format_size(least.into()), format_size(most.into()));
        within(parse_size(text), &(least.into()..=most.into()), &allowed).map(|size| size as u32)
    }
}

#[cfg(test)]
mod tests;
