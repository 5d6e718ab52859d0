//! A real `reduce-server serve`.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::process::ExitStatus;

use nix::sys::signal::Signal;

use super::process::Process;
use super::{ARTIFACTS, Host, Variables, until};

/// Every server and rank has it, unless a test says otherwise.
pub const TOKEN: &str = "a token for the tests alone";

pub struct Server {
    pub address: SocketAddr,
    pub host: Host,
    process: Process,
}

/// What a server's process holds.
#[derive(Clone, Copy, Debug)]
pub struct Footprint {
    pub threads: usize,
    pub descriptors: usize,
    /// Resident bytes, less those of its program and libraries.
    pub memory: usize,
    /// The most that was ever resident, with them.
    pub peak_memory: usize,
}

impl Server {
    /// On a loopback address of its own, where no other test can take the port during a restart.
    pub fn start() -> Self {
        Self::with(&[])
    }

    /// The variables hold until a restart.
    pub fn with(variables: Variables) -> Self {
        Self::listening(Host::LOCAL, own_loopback(), variables, &[])
    }

    /// So do the flags.
    pub fn with_flags(flags: &[&str]) -> Self {
        Self::listening(Host::LOCAL, own_loopback(), &[], flags)
    }

    pub fn several(count: usize) -> Vec<Self> {
        (0..count).map(|_| Self::start()).collect()
    }

    pub fn on(host: Host) -> Self {
        Self::on_with(host, &[])
    }

    pub fn on_with(host: Host, variables: Variables) -> Self {
        Self::listening(host, (host.ip, 0).into(), variables, &[])
    }

    fn listening(host: Host, address: SocketAddr, variables: Variables, flags: &[&str]) -> Self {
        let mut command = host.command(&ARTIFACTS.server);
        command.args(["serve", "--stop-with-stdin", "--listen", &address.to_string()]).args(flags);
        let (process, mut lines) =
            Process::spawn(command.env("SUMCAST_TOKEN", TOKEN).envs(variables.iter().copied()));
        let line = lines.next().expect("the server did not start");
        Self {
            address: line.strip_prefix("listening on ").unwrap().parse().unwrap(),
            host,
            process,
        }
    }

    pub fn signal(&self, signal: Signal) {
        self.process.signal(signal);
    }

    pub fn limit_descriptors(&self, limit: usize) {
        let flags = [format!("--pid={}", self.process.id()), format!("--nofile={limit}")];
        assert!(Host::LOCAL.command("prlimit").args(flags).status().unwrap().success());
    }

    /// Waits for the process to end, starts another at its address, and tells how the first ended.
    pub fn restart(&mut self) -> ExitStatus {
        let status = self.process.wait();
        *self = Self::listening(self.host, self.address, &[], &[]);
        status
    }

    pub fn footprint(&self) -> Footprint {
        let folder = PathBuf::from(format!("/proc/{}", self.process.id()));
        let entries = |name| fs::read_dir(folder.join(name)).unwrap().count();
        let status = fs::read_to_string(folder.join("status")).unwrap();
        let bytes = |field| {
            let line = status.lines().find_map(|line| line.strip_prefix(field));
            let line = line.expect("the server has died");
            line.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
        };
        Footprint {
            threads: entries("task"),
            descriptors: entries("fd"),
            memory: bytes("RssAnon:") + bytes("RssShmem:"),
            peak_memory: bytes("VmHWM:"),
        }
    }

    /// One of the totals of its status.
    pub fn total(&self, name: &str) -> u64 {
        self.status()["totals"][name].as_u64().unwrap()
    }

    /// As `reduce-server status` gives it.
    pub fn status(&self) -> serde_json::Value {
        let mut command = self.host.command(&ARTIFACTS.server);
        command.args(["status", &self.address.to_string(), "--format", "json"]);
        let output = command.env("SUMCAST_TOKEN", TOKEN).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        let status: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
        status["servers"][0].clone()
    }

    /// Returns once the counters show that the server is reducing a job's data.
    pub fn await_traffic(&self) {
        let enough = self.total("bytes_received") + (4 << 20);
        until("a server to be used", || (self.total("bytes_received") > enough).then_some(()));
    }
}

pub fn own_loopback() -> SocketAddr {
    (Ipv4Addr::new(127, fastrand::u8(1..), fastrand::u8(..), fastrand::u8(1..255)), 0).into()
}
