//! The flags that `run`, `env` and `doctor` share, and the variables that they stand for.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use sumcast_allreduce::{Settings, WorkerShards, parse_servers};
use sumcast_console::command_line::parse_timeout;
use sumcast_hardware::Sysfs;
use sumcast_units::{format_rate, parse_rate};
use tracing::{info, warn};

use super::job::Job;
use super::{conflicts, network, plugin, servers, token, variables};
use crate::plan;

#[derive(clap::Args)]
pub struct Options {
    /// `host[:port],...` or ranges such as red[0-3]. With none, the workers reduce among themselves
    /// [default: SUMCAST_SERVERS]
    #[arg(long, value_name = "LIST")]
    servers: Vec<String>,

    /// The shared secret, at this path on every host [default: SUMCAST_TOKEN or SUMCAST_TOKEN_FILE]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,

    /// The plugin library or its folder [default: SUMCAST_PLUGIN, or look beside this program and
    /// in the library folders]
    #[arg(long, value_name = "PATH")]
    pub plugin: Option<PathBuf>,

    /// Each worker's link [default: SUMCAST_LINK_RATE]
    #[arg(long, alias = "link-rate", value_name = "RATE", value_parser = parse_rate)]
    link: Option<u64>,
}

/// What `run` and `env` take.
#[derive(clap::Args)]
pub struct Preparation {
    #[command(flatten)]
    options: Options,

    /// Nodes in the job, for the number of NCCL channels [default: the launcher's count]
    #[arg(long, value_name = "N", value_parser = plan::workers_parser())]
    workers: Option<usize>,

    /// The job's name in status and metrics [default: SUMCAST_JOB, or the scheduler's]
    #[arg(long, value_name = "NAME")]
    job: Option<String>,

    /// Make any fallback an error, now or while the job runs [default: SUMCAST_STRICT]
    #[arg(long)]
    strict: bool,

    /// How long to wait for the servers to answer
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = parse_timeout)]
    timeout: Duration,

    /// Do not ask the servers first, as on a login node that cannot reach them
    #[arg(long)]
    no_check: bool,
}

pub struct Prepared {
    /// The file that NCCL is still to be told of. None where the user's `NCCL_NET_PLUGIN` stands.
    pub plugin: Option<PathBuf>,
    pub is_strict: bool,
    pub has_servers: bool,
}

impl Options {
    /// Sets the flags' variables, and gives what the ranks will make of all of them.
    pub fn apply(&self, job: &mut Job) -> Result<Settings> {
        if !self.servers.is_empty() {
            let servers = parse_servers(&self.servers.join(",")).context("--servers")?;
            // Most likely a script's variable was unset, and the job would quietly run slower.
            ensure!(!servers.is_empty(), "--servers is empty; leave it out to run with no servers");
            let names: Vec<_> = servers.iter().map(ToString::to_string).collect();
            job.set("SUMCAST_SERVERS", names.join(","));
        }
        if let Some(path) = &self.token_file {
            token::use_file(job, path.to_str().context("--token-file is not a UTF-8 path")?);
        }
        // The command's own rate wins, since it may differ from host to host.
        if let Some(link) = self.link.filter(|_| !job.assigned.contains_key("SUMCAST_LINK_RATE")) {
            let short = format_rate(link as f64).replace(' ', "");
            let is_exact = parse_rate(&short).is_ok_and(|rate| rate == link);
            job.set("SUMCAST_LINK_RATE", if is_exact { short } else { format!("{link}bit/s") });
        }
        let plugin = self.plugin.as_ref().map(|_| "NCCL_NET_PLUGIN");
        let mut flagged = job.added.keys().map(String::as_str).chain(plugin);
        if let Some(name) = flagged.find(|&name| job.assigned.contains_key(name)) {
            bail!("both a flag and the command set {name}; remove one");
        }
        token::fix_path(job)?;
        variables::check_plugin_variables(job)?;
        Ok(Settings::from_lookup(&|name| job.get(name))?)
    }
}

impl Preparation {
    /// Sets every variable but the plugin's. Gives none where the job is to run without Sumcast.
    ///
    /// Unless this call `is_for_all_hosts`, that cannot depend on the servers' answers or on this
    /// host's rates: hosts might disagree.
    pub fn prepare(&self, job: &mut Job, is_for_all_hosts: bool) -> Result<Option<Prepared>> {
        if let Some(name) = &self.job {
            job.set("SUMCAST_JOB", name);
        }
        if self.strict {
            job.set("SUMCAST_STRICT", "on");
        }
        let settings = self.options.apply(job)?;
        let is_strict = settings.strict;
        let given = self.options.plugin.as_deref();
        if let Some(reason) = network::reason_to_stand_aside(job, given) {
            return stand_aside(job, &reason, is_strict);
        }
        let mut rdma = network::Rdma::find(job, &settings, given);
        // This host is none of the job's, so only the ranks can apply the rules for RDMA.
        let is_unseen = is_for_all_hosts
            && rdma.is_none()
            && network::may_stand_aside(job, &settings, given)
            && Sysfs::default().gpus().is_empty();
        if rdma.take_if(|it| is_for_all_hosts && it.loses_to_compression(&settings)).is_some() {
            info!("on so slow a link compression gains more than RDMA, so the job uses TCP");
            job.set("SUMCAST_TRANSPORT", "tcp");
        }
        let workers = self.workers.or_else(|| variables::node_count(job));
        if rdma.is_some()
            && let Some(reason) =
                network::Rdma::certain_lack_of_gain(&settings, workers.filter(|_| is_for_all_hosts))
        {
            return stand_aside(job, reason, is_strict);
        }
        let is_collnet_chosen = job.get("NCCL_COLLNET_ENABLE").is_some();
        let mut has_servers = !settings.servers.is_empty();
        let plugin = plugin::choose(job, given)?;
        let link = self.options.link.or(settings.link_rate);
        let channels = variables::add(job, &settings, self.workers, link, is_for_all_hosts);
        conflicts::report(conflicts::bypasses(job), is_strict)?;
        conflicts::report(conflicts::others(job, channels), false)?;

        let mut links = None;
        if settings.servers.is_empty() {
            ensure!(
                settings.worker_shards != WorkerShards::Off,
                "nothing could reduce: pass --servers, or unset SUMCAST_WORKER_SHARDS=off"
            );
            info!("no servers given: the workers reduce among themselves");
        } else if !self.no_check {
            links = servers::check(&settings, self.timeout, is_strict)?;
            match rdma.and_then(|rdma| rdma.lack_of_gain(workers?, links.as_deref()?)) {
                Some(reason) if is_for_all_hosts => return stand_aside(job, &reason, is_strict),
                Some(reason) if !is_collnet_chosen => {
                    leave_all_reduce(job, &reason, is_strict)?;
                    has_servers = false;
                }
                _ => {}
            }
        }
        if is_unseen {
            network::leave_to_ranks(job, &settings, workers, links.as_deref());
        }
        Ok(Some(Prepared { plugin, is_strict, has_servers }))
    }
}

fn stand_aside(job: &mut Job, reason: &str, is_strict: bool) -> Result<Option<Prepared>> {
    ensure!(!is_strict, "{reason}, and --strict allows no job without Sumcast");
    warn!("{reason}, so the job runs without Sumcast; --plugin uses it all the same");
    job.added.clear();
    Ok(None)
}

/// What one host can do alone: NCCL gives no communicator CollNet unless all its ranks ask for it,
/// but all must load the same net table.
fn leave_all_reduce(job: &mut Job, reason: &str, is_strict: bool) -> Result<()> {
    ensure!(!is_strict, "{reason}, and --strict allows no job without its servers");
    warn!("{reason}, so all-reduce is left to NCCL; --plugin uses the servers all the same");
    job.set("NCCL_COLLNET_ENABLE", "0");
    Ok(())
}
