//! The variables that a job needs.

use std::net::Ipv4Addr;

use anyhow::{Result, ensure};
use sumcast_allreduce::plan::predict;
use sumcast_allreduce::{MAX_RANKS, Settings, Wire, settings};
use sumcast_hardware::Sysfs;
use sumcast_nccl_settings::{ADDED_CHANNELS, packed, parse_integer};
use sumcast_units::format_rate;
use tracing::warn;

use super::job::Job;

/// NCCL copies its rings in turn, so a multiple of this loads 1, 2, 4 or 8 NICs evenly.
const LEAST_CHANNELS: u32 = 8;
/// With more, NCCL cuts DDP's bucket of 25 MiB into smaller steps, and keeps less in flight.
const MAX_CHANNELS: u32 = 24;
/// With no servers the least channels keep 8 to 16 MiB in flight, which on loopback gave this rate.
const FAST_LINK: u64 = 25_000_000_000;

/// Returns the number of channels that fill the links.
pub fn add(
    job: &mut Job,
    settings: &Settings,
    workers: Option<usize>,
    link: Option<u64>,
    is_for_all_hosts: bool,
) -> u32 {
    let own = sumcast_hardware::link_rate(Ipv4Addr::UNSPECIFIED.into());
    let own = unstated_rate(link, own, Sysfs::default().gpus().len());
    // With torchrun every host works the number out for itself, and NCCL needs the same on all.
    let needed = channels(job, settings, workers, link.or(own.filter(|_| is_for_all_hosts)));
    if let Some(own) = own
        && job.get("NCCL_MIN_NCHANNELS").is_none()
        && channels(job, settings, workers, Some(own)) > needed
    {
        let own = format_rate(own as f64).replace(' ', "");
        warn!("{needed} NCCL channels may not fill this host's link: pass --link {own} everywhere");
    }
    // NCCL 2.28 forgets a plugin's name when it unloads it with the last communicator.
    job.set_default("NCCL_NET_PLUGIN_REF_COUNT", "1");
    job.set_default("NCCL_COLLNET_ENABLE", "1");
    // From 2.30.3 a node with one more interface would otherwise fail the job.
    job.set_default("NCCL_IGNORE_COLLNET_MISMATCH", "1");
    let is_users = job.get("NCCL_MIN_NCHANNELS") != job.get(ADDED_CHANNELS);
    if !is_users {
        job.set_default(ADDED_CHANNELS, needed.to_string());
    }
    job.set_default("NCCL_MIN_NCHANNELS", needed.to_string());
    // The plugin reports fallbacks and failovers through NCCL's log, which is off by default.
    job.set_default("NCCL_DEBUG", "WARN");
    keep_buffers_together(job, settings);
    if settings.strict {
        // NCCL then fails where the plugin does not load.
        job.set_default("NCCL_NET", "Sumcast");
    }
    needed
}

/// This host's rate, if it may call for more channels. With several GPUs and no servers, CollNet
/// mostly serves a group for each GPU, and their channels add up.
fn unstated_rate(stated: Option<u64>, own: Option<u64>, gpus: usize) -> Option<u64> {
    own.filter(|&own| stated.is_none() && own > FAST_LINK && gpus == 1)
}

/// CollNet takes its input and its output from one buffer, so GPUDirect must be on both ways or off
/// both ways. Before Ampere, NCCL's default can be to use it only for receiving.
fn keep_buffers_together(job: &mut Job, settings: &Settings) {
    job.set_default("NCCL_NET_GDR_READ", "1");
    let sends_from_host = job.get("NCCL_NET_GDR_READ").and_then(|it| parse_integer(&it)) == Some(0);
    // A narrow wire needs host memory, and NCCL 2.30 takes its own driver's word on that over ours.
    if sends_from_host || settings.wire != Wire::Exact {
        job.set("NCCL_NET_GDR_LEVEL", "LOC");
    }
}

fn channels(job: &Job, settings: &Settings, workers: Option<usize>, link: Option<u64>) -> u32 {
    let servers = settings.servers.len();
    let workers = workers.or_else(|| node_count(job)).unwrap_or(servers).clamp(2, MAX_RANKS);
    let factor = if settings.wire == Wire::Exact { 1 } else { 2 };
    let link = match link {
        Some(link) => link,
        // Each costs pinned memory, and many jobs with no servers never use CollNet.
        None if servers == 0 => return factor * LEAST_CHANNELS,
        None => return MAX_CHANNELS,
    };
    // A name need not resolve alike everywhere, or here at all.
    let most = settings.most_servers(workers);
    let needs = (servers..=most).map(|servers| predict(workers, servers, link, link).channels);
    (factor * needs.fold(1, u32::max)).next_multiple_of(LEAST_CHANNELS).min(MAX_CHANNELS)
}

/// From a launcher's flag, such as torchrun's `--nnodes=MIN:MAX`, or from the scheduler.
pub fn node_count(job: &Job) -> Option<usize> {
    let flags = ["--nnodes", "--num-machines", "--num-nodes"];
    let variables = ["SLURM_JOB_NUM_NODES", "PET_NNODES", "SKYPILOT_NUM_NODES"];
    job.launcher_option(&flags, &variables)?.rsplit(':').next()?.parse().ok()
}

/// Refuses what the plugin could only warn of, and would once the job is running.
pub fn check_plugin_variables(job: &Job) -> Result<()> {
    settings::cache::from_lookup(&|name| job.get(name))?;
    if let Some(address) = job.get("SUMCAST_METRICS") {
        let port = address.trim().rsplit(':').next().unwrap_or_default();
        ensure!(
            port.parse::<u16>().is_ok() && !address.trim().starts_with(':'),
            "SUMCAST_METRICS: {address:?} is not ADDRESS:PORT, such as 0.0.0.0:9920"
        );
    }
    settings::summary_from_lookup(&|name| job.get(name))?;
    Ok(())
}

/// Repeats the settings in a variable that any launcher of NCCL jobs forwards.
pub fn pack(job: &mut Job, spare_token_file: Option<String>) {
    // Ranks in a container or behind ssh do not see the scheduler's variables.
    if let Some(name) = settings::job::from_lookup(&|name| job.get(name)) {
        job.set("SUMCAST_JOB", name);
    }
    let mut settings = job.settings();
    settings.extend(spare_token_file.map(|path| ("SUMCAST_TOKEN_FILE", path)));
    if !settings.is_empty() || job.get(packed::VARIABLE).is_some() {
        job.set(packed::VARIABLE, packed::pack(settings));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_fast_nic_that_one_gpu_has_alone_gets_more_channels_unasked() {
        let (job, fast) = (Job::new(Vec::new()), Some(4 * FAST_LINK));
        let cases = [(fast, 1), (fast, 8), (fast, 0), (Some(FAST_LINK), 1), (None, 1)];
        let counts = cases.map(|(own, gpus)| {
            channels(&job, &Settings::default(), Some(4), unstated_rate(None, own, gpus))
        });
        assert_eq!((counts, unstated_rate(Some(1), fast, 1)), ([24, 8, 8, 8, 8], None));
    }
}
