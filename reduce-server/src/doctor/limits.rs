//! The limits that a job started from here would inherit.

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use nix::sys::statvfs::statvfs;
use sumcast_console::count;
use sumcast_hardware::Memory;
use sumcast_units::format_size;

use super::report::Finding;

/// Too few for one group of a few nodes to fail over.
const TOO_FEW_FILES: u64 = 256;
/// Several groups or many nodes outgrow this.
const FEW_FILES: u64 = 1024;
/// What a container gets unless it asks for more.
const SMALL_SHARED_MEMORY: u64 = 64 << 20;
const FEW_LOCKED_BYTES: u64 = 1 << 30;

pub fn check(uses_rdma: bool) -> Vec<Finding> {
    let limits = |resource| getrlimit(resource).unwrap_or((RLIM_INFINITY, RLIM_INFINITY));
    // The plugin raises the soft limit on open files to the hard one.
    let ((_, files), (locked, _)) =
        (limits(Resource::RLIMIT_NOFILE), limits(Resource::RLIMIT_MEMLOCK));
    let size = |bytes| if bytes == RLIM_INFINITY { "unlimited".into() } else { format_size(bytes) };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let mut findings = vec![Finding::ok(format!(
        "{}, {} of memory, {files} open files, {} locked memory",
        count(cores, "core"),
        size(Memory::here().total.unwrap_or(RLIM_INFINITY)),
        size(locked),
    ))];
    if files <= FEW_FILES {
        let text = format!("with {files} open files, a failover can run out of them");
        let found =
            if files <= TOO_FEW_FILES { Finding::fault(text) } else { Finding::warning(text) };
        findings.push(found.fix("raise the job's limit, as with `ulimit -n 65536`"));
    }
    if uses_rdma && locked < FEW_LOCKED_BYTES {
        let text = format!("RDMA can lock only {}", size(locked));
        findings
            .push(Finding::fault(text).fix("lift the job's limit, as with `ulimit -l unlimited`"));
    }
    let shared = statvfs("/dev/shm").map(|it| it.blocks().saturating_mul(it.fragment_size()));
    if let Ok(bytes @ 1..=SMALL_SHARED_MEMORY) = shared {
        let text = format!("/dev/shm has {}, too little for NCCL on several GPUs", size(bytes));
        findings.push(Finding::warning(text).fix("give the container more, as with --shm-size=1g"));
    }
    findings
}
