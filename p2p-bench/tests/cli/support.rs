//! Runs the benchmark under mpirun on loopback, beside a real server.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use serde_json::Value;

pub const BENCH: &str = env!("CARGO_BIN_EXE_p2p-bench");

pub const QUICK: &str = "--iters 5 --duration 0.1ms --repeats 2";
/// 8 points for each operation.
pub const EVERY_SHAPE: &str = "--op-type write,read,send --direction one-way,both-ways --batch-size 1,3 --sizes 5,70001 --window 3";
/// The same outcome with and without a GPU or installed engines.
const BARE_HOST: [(&str, &str); 2] =
    [("CUDA_VISIBLE_DEVICES", ""), ("P2P_BENCH_ENGINE_DIR", "/nonexistent")];

/// Runs a command that needs no launcher.
pub fn local(words: &[&str]) -> Outcome {
    Command::new(BENCH).args(words).envs(BARE_HOST).output().unwrap().into()
}

pub fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

/// `saved` may have more fields, and JSON may cost a figure its last bit.
#[track_caller]
pub fn assert_keeps(saved: &Value, stored: &Value) {
    match (saved, stored) {
        (_, Value::Object(fields)) => {
            fields.iter().for_each(|(name, field)| assert_keeps(&saved[name], field));
        }
        (Value::Array(saved), Value::Array(stored)) => {
            assert_eq!(saved.len(), stored.len());
            saved.iter().zip(stored).for_each(|(saved, stored)| assert_keeps(saved, stored));
        }
        (Value::Number(saved), Value::Number(stored)) => {
            let [saved, stored] = [saved, stored].map(|number| number.as_f64().unwrap());
            assert!((saved - stored).abs() <= 1e-12 * stored, "{saved} was {stored}");
        }
        _ => assert_eq!(saved, stored),
    }
}

/// The plugin and the server. Cargo builds neither for this crate's tests.
static ARTEFACTS: LazyLock<[PathBuf; 2]> = LazyLock::new(|| {
    if let [Some(plugin), Some(server)] =
        ["SUMCAST_TEST_PLUGIN", "SUMCAST_TEST_SERVER"].map(std::env::var_os)
    {
        return [plugin.into(), server.into()];
    }
    let folder = Path::new(BENCH).parent().unwrap();
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--quiet", "-p", "nccl-net", "-p", "reduce-server"]);
    cargo.args(folder.ends_with("release").then_some("--release"));
    assert!(cargo.status().unwrap().success());
    ["libnccl_net_sumcast.so", "reduce-server"].map(|name| folder.join(name))
});

pub struct Server {
    process: Child,
    pub address: String,
}

impl Server {
    pub fn start() -> Self {
        let mut process = Command::new(&ARTEFACTS[1])
            .args(["serve", "--listen", "127.0.0.1:0", "--quiet", "--stop-with-stdin"])
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut line = String::new();
        BufReader::new(process.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        let address = line.trim().strip_prefix("listening on ").unwrap().to_owned();
        Self { process, address }
    }

    pub fn bytes_received(&self) -> u64 {
        let mut status = Command::new(&ARTEFACTS[1]);
        let output =
            status.args(["status", &self.address, "--format", "json"]).env_clear().output();
        let status: Value = serde_json::from_slice(&output.unwrap().stdout).unwrap();
        status["servers"][0]["totals"]["bytes_received"].as_u64().unwrap()
    }

    pub fn kill(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}

pub struct Job {
    pub command: Command,
    /// Open MPI jobs that start at once race to create their folder in a shared one.
    _scratch: tempfile::TempDir,
}

impl Job {
    /// `flags` are those of `p2p-bench allreduce`, separated by spaces.
    pub fn new(ranks: usize, flags: &str) -> Self {
        Self::of(ranks, &format!("allreduce {flags}"))
    }

    /// A short `run` that prints JSON.
    pub fn quick(flags: &str) -> Self {
        Self::of(2, &format!("run {QUICK} --format json {flags}"))
    }

    pub fn of(ranks: usize, flags: &str) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let mut command = Command::new("mpirun");
        for (name, _) in std::env::vars_os() {
            if ["NCCL_", "SUMCAST_", "OPTCAST_"]
                .iter()
                .any(|ours| name.to_string_lossy().starts_with(ours))
            {
                command.env_remove(name);
            }
        }
        command
            .args([
                "--allow-run-as-root",
                "--oversubscribe",
                "--bind-to",
                "none",
                "--timeout",
                "600",
            ])
            .args(["-np", &ranks.to_string(), BENCH])
            .args(flags.split_whitespace())
            .env("TMPDIR", scratch.path())
            .envs([
                ("OMPI_MCA_pml", "ob1"),
                ("OMPI_MCA_btl", "self,vader"),
                ("OMPI_MCA_oob_tcp_if_include", "lo"),
                ("OMPI_MCA_mpi_yield_when_idle", "1"),
                ("NCCL_SOCKET_IFNAME", "lo"),
            ])
            .envs(BARE_HOST)
            .stdin(Stdio::null());
        Self { command, _scratch: scratch }
    }

    pub fn with_plugin(mut self) -> Self {
        self.command.env("NCCL_NET_PLUGIN", &ARTEFACTS[0]);
        self
    }

    /// All reducing happens at `address`.
    pub fn through(self, address: &str) -> Self {
        self.with_plugin().env("SUMCAST_SERVERS", address).env("SUMCAST_WORKER_SHARDS", "off")
    }

    pub fn output_dir(mut self, folder: &Path) -> Self {
        self.command.arg("--output-dir").arg(folder);
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn run(mut self) -> Outcome {
        self.command.output().expect("mpirun is needed").into()
    }
}

#[derive(Debug)]
pub struct Outcome {
    pub succeeded: bool,
    pub stdout: String,
    pub stderr: String,
}

impl From<std::process::Output> for Outcome {
    fn from(output: std::process::Output) -> Self {
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
        Self { succeeded: output.status.success(), stdout, stderr }
    }
}

impl Outcome {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).expect(&self.stderr)
    }

    /// The rows of the first backend, after checking that all went well.
    #[track_caller]
    pub fn rows(&self) -> Vec<Value> {
        assert!(self.succeeded, "{self:#?}");
        self.json()["backends"][0]["rows"].as_array().unwrap().clone()
    }

    /// How many rows each backend has with each value of `field`, after checking that all went well.
    #[track_caller]
    pub fn counts(&self, field: &str) -> Vec<String> {
        assert!(self.succeeded, "{self:#?}");
        let mut counts = BTreeMap::new();
        for row in self.json()["rows"].as_array().unwrap() {
            *counts
                .entry(format!("{} {}", row["backend"], row[field]).replace('"', ""))
                .or_insert(0) += 1;
        }
        counts.iter().map(|(key, count)| format!("{key} {count}")).collect()
    }

    /// Checks that the job failed with exactly one message, which has `cause` in it.
    #[track_caller]
    pub fn assert_fails_with(&self, cause: &str) {
        let errors: Vec<_> =
            self.stderr.lines().filter(|line| line.starts_with("error: ")).collect();
        assert!(
            !self.succeeded && errors.len() == 1 && errors[0].contains(cause),
            "{cause}: {self:#?}"
        );
    }
}
