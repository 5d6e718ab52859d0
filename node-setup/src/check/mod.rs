//! `check`: runs every check at once, each against a deadline.

mod active;
mod amd;
pub mod enroot;
#[cfg(test)]
mod fuzz;
mod gpu;
mod kernel_log;
mod nccl;
pub mod nccl_conf;
mod nccl_gid;
mod nccl_network;
mod nss;
mod nvlink;
mod pci;
mod rdma;
pub mod report;
mod slurm;
mod spank;
mod system;
mod ucx;
pub mod variables;
mod verdict;
mod xid;

use std::path::PathBuf;
use std::sync::{Arc, OnceLock, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use sumcast_console::command_line::parse_timeout;
use sumcast_console::{Format, print, text};

use crate::node::Node;
use crate::spec::Spec;
use crate::target::Target;
use kernel_log::KernelLog;
use report::{Report, Row};
pub use spank::slurm_series;
pub use verdict::Status;
use verdict::Verdict;

type Check = (&'static str, fn(&Context) -> Verdict);

const CHECKS: &[Check] = &[
    ("rdma.port", rdma::port),
    ("rdma.verbs", rdma::verbs),
    ("rdma.gid", rdma::gid),
    ("rdma.gpudirect", rdma::gpudirect),
    ("pci.link", pci::link),
    ("pci.acs", pci::acs),
    ("pci.iommu", pci::iommu),
    ("gpu.count", gpu::count),
    ("gpu.driver", gpu::driver),
    ("gpu.ecc", gpu::ecc),
    ("gpu.remap", gpu::remap),
    ("gpu.recovery", gpu::recovery),
    ("gpu.throttle", gpu::throttle),
    ("gpu.nvlink", nvlink::links),
    ("gpu.fabric-manager", nvlink::fabric_manager),
    ("gpu.xid", xid::check),
    ("gpu.coverage", gpu::coverage),
    ("nccl.conf", nccl_conf::check),
    ("nccl.network", nccl_network::check),
    ("nccl.gid-index", nccl_gid::check),
    ("nccl.version", nccl::version),
    ("ucx.devices", ucx::devices),
    ("pyxis.abi", spank::pyxis_abi),
    ("enroot.config", enroot::config),
    ("enroot.hooks", enroot::hooks),
    ("enroot.namespaces", enroot::namespaces),
    ("slurm.plugstack", spank::plugstack),
    ("slurm.gres", slurm::gres),
    ("slurm.pmix", slurm::pmix),
    ("slurm.cgroup", slurm::cgroup),
    ("slurm.memlock", slurm::memlock),
    ("nss.index", nss::index),
    ("limits.memlock", system::memlock),
    ("shm.size", system::shared_memory),
    ("clustermax.tools", system::tools),
    ("spec.drift", system::drift),
    ("active.gpu-copy", active::gpu_copy),
    ("active.rdma-loopback", active::rdma_loopback),
    ("active.mpi", active::mpi),
];

/// Time for a check whose program ran out of time to say so itself.
const GRACE: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  node-setup check\n  node-setup check --active --only gpu,active"
)]
pub struct Args {
    #[command(flatten)]
    selection: Selection,

    /// Also copy to each GPU, write through each RDMA port and launch MPI
    #[arg(long)]
    active: bool,

    /// How to print the result
    #[arg(long, value_enum, default_value = "text")]
    format: ReportFormat,
}

#[derive(clap::Args, Default)]
pub struct Selection {
    /// Run only these checks or groups, such as rdma.port,gpu
    #[arg(long, value_name = "IDS", value_delimiter = ',', value_parser = known_id)]
    only: Vec<String>,

    /// Leave these checks or groups out
    #[arg(long, value_name = "IDS", value_delimiter = ',', value_parser = known_id)]
    skip: Vec<String>,

    /// A check that takes longer fails
    #[arg(long, visible_alias = "deadline", value_name = "TIME", default_value = "20s")]
    #[arg(value_parser = parse_timeout)]
    timeout: Duration,

    /// Look for Xids in this saved log, not in /dev/kmsg
    #[arg(long, value_name = "FILE")]
    kernel_log: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum ReportFormat {
    #[value(alias = "table")]
    Text,
    Json,
    Prometheus,
}

pub struct Context {
    node: Node,
    /// Empty if there is none.
    spec: Spec,
    saved_log: Option<PathBuf>,
    kernel_log: OnceLock<KernelLog>,
    deadline: Instant,
}

impl Context {
    fn kernel_log(&self) -> &KernelLog {
        let path = self.saved_log.clone().unwrap_or_else(|| self.node.root.resolve("/dev/kmsg"));
        self.kernel_log.get_or_init(|| KernelLog::read(&path))
    }
}

impl Selection {
    pub fn includes(&self, id: &str) -> bool {
        let is_among = |names: &[String]| names.iter().any(|name| covers(name, id));
        (self.only.is_empty() || is_among(&self.only)) && !is_among(&self.skip)
    }
}

pub fn main(target: &Target, args: &Args) -> Result<u8> {
    let report = run(target, &args.selection, args.active)?;
    match args.format {
        ReportFormat::Text => Format::Text.print(&report),
        ReportFormat::Json => Format::Json.print(&report),
        ReportFormat::Prometheus => print(&report.prometheus()),
    }?;
    Ok(report.status.exit_code())
}

pub fn run(target: &Target, selection: &Selection, active: bool) -> Result<Report> {
    if let Some(path) = &selection.kernel_log {
        path.metadata().with_context(|| format!("--kernel-log {}", path.display()))?;
    }
    let node = target.node()?;
    let spec = target.spec(&node.root)?.unwrap_or_default();
    let is_wanted = |(id, _): &&Check| {
        (active || !covers("active", id))
            && selection.includes(id)
            && !spec.check.skip.iter().any(|name| covers(name.get_ref(), id))
    };
    let checks: Vec<_> = CHECKS.iter().filter(is_wanted).collect();
    ensure!(!checks.is_empty(), "no check is left to run; those named active.* need --active");

    let deadline = Instant::now() + selection.timeout;
    let (saved_log, kernel_log) = (selection.kernel_log.clone(), OnceLock::new());
    let context = Arc::new(Context { node, spec, saved_log, kernel_log, deadline });
    let facts = start(&context, report::facts)?;
    let running = checks.iter().map(|(_, check)| start(&context, *check));
    let running: Vec<_> = running.collect::<Result<_>>()?;
    let left = || (deadline + GRACE).saturating_duration_since(Instant::now());
    let rows = checks.iter().zip(running).map(|((id, _), result)| {
        let verdict = result.recv_timeout(left()).unwrap_or_else(|_| {
            let detail = format!("no answer within {:?}", selection.timeout);
            Verdict::fail(detail, "look in the kernel log for a hung driver or device")
        });
        Row::new(id, verdict)
    });
    let rows = rows.collect();
    Ok(Report::new(context.node.hostname(), rows, facts.recv_timeout(left()).unwrap_or_default()))
}

/// A thread of its own, not a pool's: one that hangs in a driver can only be left behind.
fn start<T: Send + 'static>(
    context: &Arc<Context>,
    work: fn(&Context) -> T,
) -> Result<mpsc::Receiver<T>> {
    let (context, (sender, receiver)) = (Arc::clone(context), mpsc::channel());
    let thread = thread::Builder::new().spawn(move || drop(sender.send(work(&context))));
    thread.context("cannot start a thread")?;
    Ok(receiver)
}

/// `gpu`, `gpu.*` and `gpu.ecc` all cover `gpu.ecc`.
fn covers(name: &str, id: &str) -> bool {
    let group = id.split('.').next().unwrap_or(id);
    name.eq_ignore_ascii_case(id) || name.trim_end_matches(".*").eq_ignore_ascii_case(group)
}

pub fn known_id(name: &str) -> Result<String, String> {
    let (name, ids) = (name.trim(), || CHECKS.iter().map(|(id, _)| *id));
    if ids().any(|id| covers(name, id)) {
        return Ok(name.into());
    }
    Err(match text::closest(name, ids()) {
        Some(meant) => format!("there is no check `{name}`; did you mean `{meant}`?"),
        None => format!("there is no check `{name}`; `node-setup check` lists them"),
    })
}
