//! Stand-ins for what needs a GPU. They check our side of each call, and say nothing of the real thing.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::json;
use tempfile::TempDir;

use crate::support::Job;

pub struct StandIns(TempDir);

impl StandIns {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        for (engine, module) in [("uccl", "p2p.py"), ("mori", "cpp.py"), ("mooncake", "engine.py")]
        {
            let package = folder.path().join(engine).join("packages").join(engine);
            fs::create_dir_all(&package).unwrap();
            fs::write(package.join(module), include_str!("engines.py")).unwrap();
            let manifest = json!({ "format_version": 1, "python": "python3", "requirements": ["stand-in==1"] });
            // Users write this file too, and their editors may start it with a mark.
            let manifest = format!("\u{feff}{manifest}");
            fs::write(folder.path().join(engine).join("engine.json"), manifest).unwrap();
        }
        Self(folder)
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn with_gpus(self) -> Self {
        let folder = self.0.path();
        fs::write(folder.join("gpu.c"), include_str!("gpu.c")).unwrap();
        let mut cc = Command::new("cc");
        cc.args(["-shared", "-fPIC", "-w", "-o", "libcuda.so", "gpu.c"]).current_dir(folder);
        assert!(cc.status().unwrap().success());
        for name in ["libcuda.so.1", "libnccl.so.2", "libamdhip64.so.7"] {
            std::os::unix::fs::symlink("libcuda.so", folder.join(name)).unwrap();
        }
        self
    }

    pub fn job(&self, flags: &str) -> Job {
        self.equip(Job::quick(flags))
    }

    pub fn equip(&self, job: Job) -> Job {
        let folder = self.0.path().to_str().unwrap();
        job.env("P2P_BENCH_ENGINE_DIR", folder).env("LD_LIBRARY_PATH", folder)
    }
}
