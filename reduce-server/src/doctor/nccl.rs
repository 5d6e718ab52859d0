//! The NCCL that PyTorch would load, and whether it takes the plugin.

use std::io;
use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::time::Duration;

use serde::Deserialize;

use super::Task;
use super::report::Finding;
use crate::run::job::Job;

/// As `ncclGetVersion` gives them.
const OLDEST_WITH_OUR_TABLES: u32 = 21_304;
const OLDEST_WITH_PATHS: u32 = 22_105;
const WITHOUT_PATHS: u32 = 22_703;

pub struct Probe {
    python: String,
    task: Task<io::Result<Output>>,
}

#[derive(Deserialize)]
struct Answer {
    torch: Option<String>,
    #[serde(default)]
    has_gpu: bool,
    nccl: Option<(String, u32)>,
}

impl Probe {
    pub fn start(python: &Path, timeout: Duration) -> Self {
        let mut command = Command::new(python);
        command.args(["-c", include_str!("nccl.py")]).stdin(Stdio::null());
        let task = Task::start(timeout, move || command.output());
        Self { python: python.display().to_string(), task }
    }

    /// The job may have another Python, or a container, so not finding NCCL is no fault.
    pub fn finish(self, job: &Job) -> Finding {
        let Self { python, task } = self;
        let unknown = |cause: &str| {
            Finding::warning(format!("{python}: {cause}"))
                .fix("name the job's Python with --python")
        };
        let output = match task.finish() {
            Some(Ok(output)) => output,
            Some(Err(error)) => return unknown(&error.to_string()),
            None => return unknown("no answer in time"),
        };
        let last = |bytes| String::from_utf8_lossy(bytes).lines().last().map(String::from);
        match serde_json::from_str(&last(&output.stdout).unwrap_or_default()) {
            Ok(Answer { torch: Some(torch), nccl: Some((path, code)), .. }) => {
                judge(&torch, &path, code, &job.get("NCCL_NET_PLUGIN").unwrap_or_default())
            }
            Ok(Answer { torch: Some(torch), has_gpu: true, .. }) => {
                Finding::ok(format!("PyTorch {torch} has its NCCL built in, or none"))
            }
            Ok(Answer { torch: Some(torch), .. }) => {
                unknown(&format!("PyTorch {torch} is built for CPUs, with no NCCL"))
            }
            Ok(_) => unknown("it has no PyTorch"),
            Err(_) => unknown(&last(&output.stderr).unwrap_or_else(|| output.status.to_string())),
        }
    }
}

fn judge(torch: &str, path: &str, code: u32, plugin: &str) -> Finding {
    // Before 2.9 the minor number had one digit.
    let (major, minor) = if code < 10_000 {
        (code / 1000, code / 100 % 10)
    } else {
        (code / 10_000, code / 100 % 100)
    };
    let text = format!("PyTorch {torch} loads NCCL {major}.{minor}.{} from {path}", code % 100);
    if code < OLDEST_WITH_OUR_TABLES {
        Finding::fault(format!("{text}, which is too old for the plugin")).fix("upgrade PyTorch")
    } else if plugin.contains('/') && (code < OLDEST_WITH_PATHS || code == WITHOUT_PATHS) {
        Finding::fault(format!("{text}, which ignores a plugin's path, such as {plugin}")).fix(
            "unset NCCL_NET_PLUGIN, and keep libnccl-net-sumcast.so in a folder of its own or run \
             ldconfig",
        )
    } else {
        Finding::ok(text)
    }
}
