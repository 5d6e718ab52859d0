//! The GPU checks through a stand-in for the driver's library.

use crate::support::{PATIENT, Tree, compile_library, node_setup, run};

#[test]
fn nvml_is_read_and_its_faults_are_caught() {
    let tree = Tree::empty();
    compile_library(include_str!("support/nvml.c"), &tree.path("libnvidia-ml.so.1"));
    tree.write("node.toml", "version = 1\ngpu.count = 2\n");
    let report = "GPU 00000000:0B:00.0\n  Fabric\n    State : In Progress";
    tree.program("nvidia-smi", &format!("echo '{report}'"));
    for (id, fault, status, evidence) in [
        ("gpu.ecc", "", "pass", "2 GPUs"),
        ("gpu.remap", "", "pass", "2 GPUs"),
        ("gpu.throttle", "", "pass", "2 GPUs"),
        ("gpu.nvlink", "", "pass", "4 links up"),
        ("gpu.recovery", "", "pass", "2 GPUs"),
        ("gpu.recovery", "reboot", "fail", "recovery: Reboot"),
        ("gpu.recovery", "old driver", "fail", "recovery: Reset"),
        ("gpu.count", "lost", "fail", "GPU 1: "),
        ("gpu.driver", "mismatch", "fail", "NVML: "),
        ("gpu.ecc", "mismatch", "skip", "NVML: "),
        ("gpu.ecc", "ecc", "fail", "GPU 0000:1b:00.0 has 1 uncorrected"),
        ("gpu.remap", "pending", "fail", "pending"),
        ("gpu.remap", "unmapped", "fail", "failed to remap"),
        ("gpu.throttle", "brake", "fail", "HW Slowdown, HW Power Brake"),
        ("gpu.nvlink", "link", "fail", "3 of 4"),
        ("gpu.nvlink", "link, as in MIG", "skip", "not every GPU"),
        ("gpu.ecc", "lost", "skip", "a GPU is lost"),
        // No switch is on the bus, as on a B300.
        ("gpu.fabric-manager", "", "fail", "not set up on 1"),
    ] {
        let mut command = node_setup();
        command.args(["check", "--format", "json", "--only", id]).args(PATIENT);
        command.arg("--spec").arg(tree.path("node.toml"));
        run(command
            .env("LD_LIBRARY_PATH", tree.path(""))
            .env("PATH", tree.path(""))
            .env("FAULT", fault))
        .finds(status, evidence);
    }
}
