//! The NCCL variables that a job needs, and warnings about those of the user's that defeat them.

use std::path::Path;

use anyhow::Result;
use sumcast_allreduce::plan::predict;
use sumcast_allreduce::{MAX_RANKS, MAX_SERVERS, ServerName, Settings, Wire};
use sumcast_nccl_settings::parse_integer;
use tracing::warn;

use super::job::{Job, is_setting};
use super::{plugin, token};

/// Fewer would save little, and leave no room for a link that is faster than `run` was told.
const MIN_CHANNELS: u32 = 8;
/// The most that every supported NCCL accepts.
const MAX_CHANNELS: u32 = 32;
const UNKNOWN_LINK_RATE: u64 = 10_000_000_000;

/// Variables of the `SUMCAST_` family beside those of [`Settings`].
const OTHER_VARIABLES: [&str; 1] = ["SUMCAST_PLUGIN"];

pub fn add(job: &mut Job, plugin: Option<&Path>, channels: u32) -> Result<()> {
    match job.get("NCCL_NET_PLUGIN") {
        // The command has the last word, whatever `run` exports.
        Some(chosen) if plugin.is_none() || job.assigned.contains_key("NCCL_NET_PLUGIN") => {
            plugin::check_chosen(&chosen, &job.get("LD_LIBRARY_PATH").unwrap_or_default())?;
            job.set("NCCL_NET_PLUGIN", chosen);
        }
        _ => job.set("NCCL_NET_PLUGIN", plugin::find(plugin)?),
    }
    // NCCL 2.28 forgets a plugin's name when it unloads it with the last communicator.
    job.set_default("NCCL_NET_PLUGIN_REF_COUNT", "1");
    job.set_default("NCCL_COLLNET_ENABLE", "1");
    job.set_default("NCCL_MIN_NCHANNELS", channels.to_string());
    // The plugin reports fallbacks and failovers through NCCL's log, which is off by default.
    job.set_default("NCCL_DEBUG", "WARN");
    warn_of_conflicts(job, channels);
    Ok(())
}

/// Depends on nothing that this host detects: with torchrun every host works it out for itself,
/// and NCCL needs the same number on all.
pub fn channels(job: &Job, settings: &Settings, workers: Option<usize>, link: Option<u64>) -> u32 {
    let servers = settings.servers.len();
    let workers = workers.or_else(|| node_count(job)).unwrap_or(servers).clamp(2, MAX_RANKS);
    let link = link.unwrap_or(UNKNOWN_LINK_RATE);
    let factor = if settings.wire == Wire::Bf16 { 2 } else { 1 };
    // A name may stand for many hosts, and need not resolve alike everywhere, or here at all.
    let has_name = settings.servers.iter().any(|server| matches!(server, ServerName::Name(..)));
    let most = if has_name { workers.min(MAX_SERVERS).max(servers) } else { servers };
    let needs = (servers..=most).map(|servers| predict(workers, servers, link, link).channels);
    (factor * needs.fold(MIN_CHANNELS, u32::max)).min(MAX_CHANNELS)
}

/// From torchrun's `--nnodes N` or `--nnodes=MIN:MAX`, or from the Slurm allocation.
fn node_count(job: &Job) -> Option<usize> {
    let words = job.words.iter().filter_map(|word| word.to_str());
    let mut parts = words.flat_map(|word| word.splitn(2, '='));
    let given = parts.find(|&part| part == "--nnodes").and_then(|_| parts.next()).map(String::from);
    given.or_else(|| job.get("SLURM_JOB_NUM_NODES"))?.rsplit(':').next()?.parse().ok()
}

fn warn_of_conflicts(job: &Job, channels: u32) {
    let check = |name: &str, is_fine: &dyn Fn(&str) -> bool, effect: &str| {
        if let Some(value) = job.get(name).filter(|value| !is_fine(&value.to_lowercase())) {
            warn!("{name}={value} {effect}");
        }
    };
    let bypasses = "keeps all-reduce away from Sumcast: unset it";
    check("NCCL_COLLNET_ENABLE", &|value| parse_integer(value) == Some(1), bypasses);
    check("NCCL_NET", &|value| value.contains("sumcast"), bypasses);
    check("NCCL_ALGO", &|value| allows_for_all_reduce(value, "collnet"), bypasses);
    // CollNet has no other protocol.
    check("NCCL_PROTO", &|value| allows_for_all_reduce(value, "simple"), bypasses);
    check(
        "NCCL_COLLNET_NODE_THRESHOLD",
        &|value| parse_integer(value) <= Some(3),
        "keeps groups of fewer nodes away from Sumcast",
    );
    check(
        "NCCL_TUNER_PLUGIN",
        &|value| value.contains("sumcast"),
        "replaces Sumcast's tuner, so NCCL may prefer another algorithm",
    );
    for name in ["NCCL_MIN_NCHANNELS", "NCCL_MAX_NCHANNELS"] {
        check(
            name,
            &|value| parse_integer(value) >= Some(channels.into()),
            &format!("may leave the links idle: {channels} channels fill them"),
        );
    }
    check(
        "NCCL_DEBUG",
        &|value| !["version", "none"].contains(&value),
        "hides the plugin's warnings: WARN shows them",
    );

    let names = job.inherited.keys().chain(job.assigned.keys());
    for name in names.filter(|name| name.starts_with("SUMCAST_") && is_setting(name)) {
        if !Settings::VARIABLES.iter().chain(&OTHER_VARIABLES).any(|known| known == name) {
            warn!("{name} is not one of Sumcast's variables: check its spelling");
        }
    }
    if token::is_in_command(job) {
        warn!("any user can read the token in this command: export SUMCAST_TOKEN instead");
    }
}

/// Reads `[collective:][^]list;...`, where the last clause that covers all-reduce decides.
fn allows_for_all_reduce(value: &str, choice: &str) -> bool {
    let clauses = value.split(';').map(str::trim).filter(|clause| !clause.is_empty());
    let mut lists = clauses.filter_map(|clause| match clause.split_once(':') {
        Some((collective, list)) => (collective.trim() == "allreduce").then_some(list.trim()),
        None => Some(clause),
    });
    lists.next_back().is_none_or(|list| list.contains(choice) != list.starts_with('^'))
}
