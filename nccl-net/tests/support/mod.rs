//! Real servers, and rank processes that load the built library through its C tables.
//!
//! `SUMCAST_TEST_PLUGIN` and `SUMCAST_TEST_SERVER` name the library and `reduce-server`. Without
//! them both are built first, because Cargo builds neither for these tests.

// Each test target uses its own part of this.
#![allow(dead_code, unused_imports)]

mod job;
mod launched;
mod network;
mod orders;
mod process;
mod rank;
mod ring;
pub mod rogue;
mod server;
mod workload;

use std::env;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub use job::{Job, Rank, Variables, rank_variables};
pub use launched::MEETING_PLACE;
pub use network::{Host, Network};
pub use orders::{Failure, Order, Reply, Usage, Work};
pub use process::Process;
pub use server::{Footprint, Server, TOKEN, own_loopback};
use sumcast_nccl_abi::loader::{Error, Net, NetListener, Plugin, RecvComm, SendComm};
use sumcast_nccl_abi::tables::Handle;

/// Only a hang takes this long.
pub const HANG_TIMEOUT: Duration = Duration::from_secs(120);

/// For tests that wait it out. A loaded machine must still get heartbeats through.
pub const PEER_TIMEOUT: Duration = Duration::from_secs(3);
pub const SHORT_TIMEOUT: (&str, &str) = ("SUMCAST_PEER_TIMEOUT", "3s");
/// For tests that wait out most or all of it. The simulator checks the exact times.
pub const TIMED_PEER_TIMEOUT: Duration = Duration::from_secs(12);
pub const TIMED_TIMEOUT: (&str, &str) = ("SUMCAST_PEER_TIMEOUT", "12s");
/// That, and a loaded machine's delays. A second timeout would be past it.
pub const TIMED_LIMIT: Duration = Duration::from_secs(16);
pub const SERVERS_ONLY: (&str, &str) = ("SUMCAST_WORKER_SHARDS", "off");
/// With one arena and no caches, the allocator's figures are those of live memory alone.
pub const PLAIN_ALLOCATOR: (&str, &str) =
    ("GLIBC_TUNABLES", "glibc.malloc.arena_max=1:glibc.malloc.tcache_count=0");

pub struct Artifacts {
    pub plugin: PathBuf,
    pub server: PathBuf,
}

pub static ARTIFACTS: LazyLock<Artifacts> = LazyLock::new(|| {
    let given = |name| env::var_os(name).map(PathBuf::from);
    if let (Some(plugin), Some(server)) =
        (given("SUMCAST_TEST_PLUGIN"), given("SUMCAST_TEST_SERVER"))
    {
        return Artifacts { plugin, server };
    }
    let executable = env::current_exe().unwrap();
    let directory = executable.ancestors().nth(2).unwrap();
    let profile = directory.file_name().unwrap().to_str().unwrap();
    let build = Command::new(env!("CARGO"))
        .args(["build", "--package", "nccl-net", "--package", "reduce-server"])
        .args(["--profile", if profile == "debug" { "dev" } else { profile }])
        .arg("--target-dir")
        .arg(directory.parent().unwrap())
        .output()
        .unwrap();
    assert!(build.status.success(), "{}", String::from_utf8_lossy(&build.stderr));
    Artifacts {
        plugin: directory.join("libnccl_net_sumcast.so"),
        server: directory.join("reduce-server"),
    }
});

/// Runs before `main`, which the test harness owns: the one moment with a single thread.
#[used]
#[allow(unsafe_code)]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn before_main() {
        if env::var_os(rank::MARKER).is_some() {
            rank::serve();
        }
        if let Some(folder) = env::var_os(MEETING_PLACE) {
            launched::serve(folder.as_ref()).unwrap();
            std::process::exit(0);
        }
        let ours =
            |name: &String| ["NCCL_", "SUMCAST_", "OPTCAST_"].iter().any(|p| name.starts_with(p));
        let names = env::vars_os().filter_map(|(name, _)| name.into_string().ok()).filter(ours);
        // SAFETY: no other thread exists yet.
        unsafe {
            names
                .filter(|name| !name.starts_with("SUMCAST_TEST_"))
                .for_each(|name| env::remove_var(name));
            env::set_var("NCCL_SOCKET_IFNAME", "=lo");
            env::set_var("SUMCAST_TRANSPORT", if over_verbs() { "verbs" } else { "tcp" });
            env::set_var("NCCL_CONF_FILE", "/dev/null");
        }
    }
    before_main
};

pub fn over_verbs() -> bool {
    env::var("SUMCAST_TEST_TRANSPORT").is_ok_and(|transport| transport == "verbs")
}

pub fn plugin(version: u32) -> Plugin {
    Plugin::open(&ARTIFACTS.plugin, Some(version)).unwrap()
}

/// Polls what offers nothing to wait on. The pause leaves the cores to the processes under test.
pub fn until<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(start.elapsed() < HANG_TIMEOUT, "timed out waiting for {what}");
        std::thread::sleep((start.elapsed() / 8).min(Duration::from_millis(20)));
    }
}

/// Both ends of one connection of the net table.
pub fn connect_pair(net: &Net) -> (SendComm, RecvComm) {
    let mut listener = net.listen(0).unwrap();
    assert!(listener.accept().unwrap().is_none());
    connect_to(net, listener.handle(), &mut listener)
}

/// Dials and accepts side by side, as NCCL does.
pub fn connect_to(
    net: &Net,
    mut handle: Handle,
    listener: &mut NetListener,
) -> (SendComm, RecvComm) {
    let (mut sender, mut receiver) = (None, None);
    until("a connection", || {
        sender = sender.take().or_else(|| net.connect(0, &mut handle).unwrap());
        receiver = receiver.take().or_else(|| listener.accept().unwrap());
        (sender.is_some() && receiver.is_some()).then_some(())
    });
    sender.zip(receiver).unwrap()
}

/// Polls until the one send and the oldest receive are done, and gives the receive's size.
pub fn deliver(sender: &mut SendComm, receiver: &mut RecvComm) -> Result<usize, Error> {
    let mut received = None;
    until("a message", || {
        if let Some(Err(error)) = (sender.in_flight() > 0).then(|| sender.poll()) {
            return Some(Err(error));
        }
        received = received.take().or_else(|| receiver.poll().transpose());
        received.take_if(|_| sender.in_flight() == 0)
    })
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is missing from {text:?}");
    }
}
