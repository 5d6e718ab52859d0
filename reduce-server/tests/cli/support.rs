//! The program, a running server, and ranks to connect to it.

mod ranks;
mod server;

use std::process::{Command, Output};
use std::time::{Duration, Instant};

pub use ranks::{all_reduce, connect, try_connect};
use serde_json::Value;
pub use server::Server;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_reduce-server");
/// Only a broken product waits this long.
pub const HANG_TIMEOUT: Duration = Duration::from_secs(120);

/// The program with these words, and none of the developer's own settings.
pub fn program(words: &str) -> Command {
    let mut command = clean(PROGRAM);
    command.args(words.split_whitespace());
    command
}

pub fn clean(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command.env("NCCL_CONF_FILE", "/dev/null");
    command
}

pub struct Printed {
    pub stdout: String,
    pub stderr: String,
}

pub trait Run {
    fn finish(&mut self) -> Output;

    #[track_caller]
    fn exits(&mut self, code: i32) -> Printed {
        let Output { status, stdout, stderr } = self.finish();
        let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(status.code(), Some(code), "stdout: {stdout}\nstderr: {stderr}");
        Printed { stdout, stderr }
    }

    #[track_caller]
    fn json(&mut self) -> Value {
        let value: Value = serde_json::from_str(&self.exits(0).stdout).unwrap();
        assert_eq!(value["format_version"], 1);
        value
    }
}

impl Run for Command {
    fn finish(&mut self) -> Output {
        let command = std::mem::replace(self, Self::new("spent"));
        assert_cmd::Command::from_std(command).timeout(HANG_TIMEOUT).output().unwrap()
    }
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

/// For a state of another process that no event announces.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(start.elapsed() < HANG_TIMEOUT, "never saw {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn host_name() -> String {
    std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap().trim().into()
}
