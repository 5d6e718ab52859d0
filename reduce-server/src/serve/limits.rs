//! What the host and its cgroup allow this process.

use sumcast_hardware::Memory;
use tracing::warn;

/// Past this the memory bus is the limit, and each thread costs every rank a connection.
const MAX_DEFAULT_THREADS: usize = 32;
/// Enough for one group of the most ranks on a few threads.
const WANTED_DESCRIPTORS: u64 = 4096;

/// Follows the affinity mask and the cgroup's CPU quota.
pub fn default_threads() -> usize {
    std::thread::available_parallelism().map_or(1, |cores| cores.get().min(MAX_DEFAULT_THREADS))
}

/// Half, because the kernel's socket buffers count against the same limit.
pub fn default_max_memory() -> u64 {
    Memory::here().total.map_or(1 << 30, |limit| limit / 2)
}

pub fn raise_descriptor_limit() {
    match sumcast_fabric::socket::raise_descriptor_limit() {
        Ok(WANTED_DESCRIPTORS..) => {}
        Ok(limit) => warn!("only {limit} connections can be open; raise the limit in `ulimit -Hn`"),
        Err(error) => warn!("cannot raise the limit on open files: {error}"),
    }
}
