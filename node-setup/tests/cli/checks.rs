//! Every check passes on a healthy node, catches its planted faults, and skips what it cannot see.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, SystemTime};

use crate::support::healthy::{DPKG, PYXIS, SPEC, healthy};
use crate::support::tree::{card, config_space, port, slot, switch};
use crate::support::{Output, PATIENT, Tree};

pub fn check(tree: &Tree, args: &[&str]) -> Output {
    tree.run(
        &[&["check", "--gpu-report", "smi.txt", "--format", "json"], &PATIENT[..], args].concat(),
    )
}

#[test]
fn a_healthy_node_passes_every_check_and_a_bare_root_none() {
    let report = check(&healthy(), &[]);
    let others = |report: &Output, status: &str| -> Vec<_> {
        let checks = report.json()["checks"].as_array().unwrap().clone();
        checks
            .into_iter()
            .filter(|check| check["status"] != status)
            .map(|check| check["id"].clone())
            .collect()
    };
    // A saved report says nothing of NVLink, which the tests of NVML cover.
    assert_eq!(others(&report, "pass"), ["gpu.nvlink"], "{}", report.stdout);
    assert_eq!(report.code, Some(0));
    let bare =
        Tree::empty().run(&["check", "--active", "--format", "json", PATIENT[0], PATIENT[1]]);
    assert_eq!(others(&bare, "skip"), [""; 0]);
}

/// Each fault is a check, a file, the text to replace in it or "" for all, and what must be found.
#[track_caller]
pub fn plant(faults: &[(&str, &str, &str, &str, &str)]) {
    let tree = healthy();
    for &(id, path, old, new, found) in faults {
        let before = fs::read_to_string(tree.path(path)).ok();
        let replaced =
            before.as_deref().filter(|_| !old.is_empty()).map(|text| text.replacen(old, new, 1));
        tree.write(path, replaced.as_deref().unwrap_or(new));
        let (status, evidence) = found.split_once(": ").unwrap();
        check(&tree, &["--only", id]).finds(status, evidence);
        before.map_or_else(
            || fs::remove_file(tree.path(path)).unwrap(),
            |text| tree.write(path, text),
        );
    }
}

#[test]
fn faults_of_ports_and_links_are_caught() {
    let in_port = |name: &str| format!("{}/{name}", port(4));
    let width = |device: String| format!("{device}/current_link_width");
    let (zero, driver) = (["0000"; 8].join(":"), "proc/driver/nvidia/version");
    plant(&[
        ("rdma.port", &in_port("state"), "", "1: DOWN", "fail: mlx5_4:1 is DOWN"),
        ("rdma.port", &in_port("state"), "", "2: INIT", "fail: mlx5_4:1 is INIT"),
        ("rdma.port", &in_port("rate"), "400", "200", "fail: 200 Gbit/s, not 400 Gbit/s"),
        ("rdma.port", &in_port("rate"), "", "", "skip: rate of mlx5_4:1"),
        ("rdma.port", &in_port("counters/symbol_error"), "", "5000", "warn: symbol_error 5000"),
        (
            "rdma.port",
            SPEC,
            "",
            "version = 1\nrdma.devices = ['mlx5_40']",
            "fail: mlx5_40 is missing",
        ),
        ("rdma.port", SPEC, "", "version = 1\nrdma.rate = '400G'", "fail: mlx5_1:1 runs at 100"),
        ("rdma.gid", &in_port("gids/3"), "", &zero, "fail: mlx5_4:1 has no RoCE v2"),
        ("rdma.gpudirect", driver, "Open ", "", "fail: nvidia_peermem"),
        ("rdma.gpudirect", "proc/sys/kernel/osrelease", "6.8", "5.4", "fail: nvidia_peermem"),
        ("rdma.gpudirect", "sys/module/nvidia_peermem/version", "", "", "pass: nvidia_peermem"),
        ("pci.link", &width(card(2, 0)), "16", "8", "fail: GPU 0000:23:00.0 has x8 of x16"),
        ("pci.link", &width(card(2, 0)), "16", "63", "skip: GPU 0000:23:00.0 shows no link"),
        ("rdma.gpudirect", "dev/kmsg", "", "nvidia-peermem f:1 ERROR text\n", "warn: 1 error"),
        ("nccl.gid-index", "etc/environment", "", "NCCL_IB_GID_INDEX='5'", "fail: GID 5 of"),
        ("ucx.devices", "etc/profile.d/ucx.sh.bak", "", "UCX_NET_DEVICES=gone:1", "pass: ucx.sh"),
        ("ucx.devices", "etc/profile.d/ucx.sh", ",", ", ", "fail: \" mlx5_2:1\""),
        ("pci.link", &width(switch(2)), "16", "4", "fail: the switch above GPU 0000:23:00.0"),
        (
            "pci.link",
            &format!("{}/current_link_speed", card(2, 1)),
            "32",
            "8",
            "fail: 8 GT/s of 32",
        ),
        ("nccl.gid-index", "etc/nccl.conf", "=3", "=2", "fail: GID 2 of mlx5_0:1 is RoCE v1"),
        ("nccl.gid-index", "etc/nccl.conf", "=3", "=1", "fail: link-local"),
        ("nccl.gid-index", "etc/nccl.conf", "=3", "=\"3\"", "fail: GID 0 of"),
        ("nccl.gid-index", &in_port("gids/3"), "", &zero, "fail: GID 3 of mlx5_4:1 is empty"),
        ("nccl.gid-index", "etc/nccl.conf", "", "", "pass: unset"),
        ("ucx.devices", "etc/profile.d/ucx.sh", "mlx5_2", "mlx5_20", "fail: mlx5_20:1"),
        ("ucx.devices", &format!("{}/state", port(2)), "", "1: DOWN", "fail: not active"),
    ]);
}

#[test]
fn faults_of_gpus_are_caught() {
    let xid = |code| format!("3,9,9,-;NVRM: Xid (PCI:0000:13:00): {code}, pid=1, text\n");
    let action = |change| {
        format!("NVRM: Xid (PCI:0000:13:00): 154, GPU recovery action changed from {change}\n")
    };
    let asks = action("0x0 (None) to 0x2 (Node Reboot Required)");
    let fatal = "[ERROR] detected NVSwitch fatal error 20034\n";
    let non_fatal = fatal.replace("fatal", "non-fatal");
    plant(&[
        ("gpu.count", SPEC, "count = 8", "count = 9", "fail: 8 GPUs, and the spec says 9"),
        (
            "gpu.count",
            &format!("{}/vendor", card(5, 0)),
            "10de",
            "ffff",
            "fail: 0000:53:00.0 has left",
        ),
        ("gpu.driver", "smi.txt", "580.65.06", "470.57.02", "fail: needs driver 525"),
        ("gpu.ecc", "smi.txt", "Uncorrectable : 0", "Uncorrectable : 3", "fail: 3 uncorrected"),
        ("gpu.ecc", "smi.txt", "Current : Enabled", "Current : Disabled", "warn: ECC off"),
        ("gpu.ecc", "smi.txt", "Uncorrectable : 0", "Uncorrectable : N/A", "skip: ECC"),
        ("gpu.remap", "smi.txt", "Pending : No", "Pending : Yes", "fail: pending"),
        ("gpu.remap", "smi.txt", "Occurred : No", "Occurred : Yes", "fail: failed to remap"),
        ("gpu.throttle", "smi.txt", "HW Slowdown : Not", "HW Slowdown :", "fail: HW Slowdown"),
        (
            "gpu.throttle",
            "smi.txt",
            "Thermal Slowdown : Not",
            "Thermal Slowdown :",
            "warn: SW Thermal",
        ),
        ("gpu.fabric-manager", "smi.txt", "Completed", "In Progress", "fail: not set up on 1"),
        ("gpu.fabric-manager", DPKG, "580.65.06", "580.82.07", "fail: does not match"),
        ("gpu.fabric-manager", "smi.txt", "", "Driver Version : 580.65.06", "fail: does not run"),
        ("gpu.fabric-manager", "var/log/fabricmanager.log", "", fatal, "warn: 20034"),
        ("gpu.xid", "dev/kmsg", "", &xid(79), "fail: Xid 79 on GPU 0000:13:00"),
        ("gpu.xid", "dev/kmsg", "", &xid(140), "fail: Xid 140"),
        ("gpu.xid", "dev/kmsg", "", &xid(69), "pass: no hardware Xid"),
        ("gpu.xid", "dev/kmsg", "", &xid(68), "warn: Xid 68"),
        ("gpu.xid", "dev/kmsg", "", &xid(63), "warn: Xid 63"),
        ("gpu.xid", "dev/kmsg", "", &asks, "fail: Xid 154 on GPU 0000:13:00: Node Reboot Required"),
        (
            "gpu.xid",
            "dev/kmsg",
            "",
            &(asks.clone() + &action("0x2 (Node Reboot Required) to 0x0 (None)")),
            "pass: no hardware",
        ),
        ("gpu.recovery", "smi.txt", "Action : None", "Action : Reboot", "fail: recovery: Reboot"),
        ("gpu.recovery", "smi.txt", "Required : No", "Required : Yes", "fail: Reset Required"),
        ("gpu.ecc", "smi.txt", "Exceeded : No", "Exceeded : Yes", "fail: SRAM error threshold"),
        ("gpu.driver", "proc/modules", "", "nvidia 1 0\n", "fail: nvidia_uvm is not loaded"),
        ("gpu.coverage", "smi.txt", "Uncorrectable : 0", "Uncorrectable : N/A", "warn: not judged"),
        ("gpu.coverage", "dev/kmsg", "", "", "warn: the kernel log is empty"),
        (
            "gpu.coverage",
            "sys/devices/pci0000:f0/0000:f0:01.0/class",
            "",
            "0x120000",
            "warn: neither",
        ),
        ("pci.iommu", "sys/kernel/iommu_groups/0/type", "", "DMA-FQ", "warn: translates"),
        ("gpu.xid", "dev/kmsg", "", &xid(109), "warn: Xid 109"),
        ("gpu.xid", "dev/kmsg", "", &xid(119).replace(' ', "\u{a0}"), "fail: Xid 119"),
        ("gpu.xid", "dev/kmsg", "", &xid(119).replace("Xid", "\x1b[31mXid"), "fail: Xid 119"),
        ("gpu.remap", "smi.txt", "Pending : No", "Pending\u{a0}: Yes", "fail: pending"),
        ("gpu.xid", "dev/kmsg", "31, pid=7,", "149, LINK Fatal", "fail: Xid 149"),
        ("gpu.xid", "dev/kmsg", "31, pid=7,", "149, LINK Nonfatal", "warn: Xid 149"),
        ("gpu.xid", "dev/kmsg", "", "SXid (PCI:0000:f0:00.0): 20034, Fatal, Link 3", "fail: 20034"),
        ("gpu.xid", "dev/kmsg", "", "SXid (PCI:0000:f0:00.0): 12028, Non-fatal", "warn: 12028"),
        ("gpu.xid", "dev/kmsg", "", "NVRM: fallen off the bus and", "fail: off the bus"),
        ("gpu.fabric-manager", "var/log/fabricmanager.log", "", &non_fatal, "warn: non-fatal"),
        ("gpu.ecc", "smi.txt", "Uncorrectable : 0", "Uncorrectable : Unknown Error", "skip: ECC"),
        ("gpu.remap", "smi.txt", "Pending : No", "Pending : Unknown Error", "skip: remapping"),
    ]);
}

#[test]
fn faults_of_configuration_are_caught() {
    let (nccl, enroot) = ("etc/nccl.conf", "etc/enroot/enroot.conf");
    let apparmor = "proc/sys/kernel/apparmor_restrict_unprivileged_userns";
    plant(&[
        ("nccl.conf", nccl, "INDEX=3", "INDEX = 3", "warn: line 2 sets \"NCCL_IB_GID_INDEX \""),
        ("nccl.conf", nccl, "=3", "=\"3\"", "warn: the quotes"),
        ("nccl.conf", nccl, "mlx5_", "mlx5_ # rail", "warn: the comment"),
        ("nccl.conf", nccl, "", "\u{feff}NCCL_DEBUG=WARN\n", "warn: byte order mark"),
        ("nccl.conf", nccl, "", "export NCCL_DEBUG=WARN\n", "warn: never asks for"),
        ("nccl.conf", nccl, "", "nccl_debug=WARN\n", "warn: never asks for"),
        ("nccl.conf", nccl, "mlx5_", "mlx5_\r", "warn: CRLF"),
        (
            "nccl.conf",
            nccl,
            "# site",
            "NCCL_IB_HCA=a",
            "warn: line 3 repeats NCCL_IB_HCA, and line 1",
        ),
        ("nccl.conf", nccl, "# site", "# NCCL_ALGO=Ring", "warn: NCCL_ALGO"),
        ("nccl.conf", nccl, "", "NCCL_BUFFSIZE=4M\n", "fail: reads NCCL_BUFFSIZE=4M as 4"),
        ("nccl.conf", nccl, "", "NCCL_IB_DISABLE=true\n", "warn: true as 0"),
        ("nccl.conf", nccl, "", "NCCL_IB_TIMEOUT=022\n", "warn: 022 as 18"),
        ("nccl.conf", nccl, "", "NCCL_IB_TC=0x68 # RoCE\nNCCL_IB_SL=0\n", "pass: 2 settings"),
        ("nccl.conf", nccl, "HCA", "HAC", "warn: NCCL_IB_HAC, which NCCL ignores"),
        ("nccl.conf", nccl, "NCCL_IB_HCA", "IB_HCA", "warn: IB_HCA, which NCCL ignores"),
        ("nccl.conf", nccl, "", "N\0C\0", "warn: UTF-16"),
        ("nccl.conf", nccl, "site\n", "site\r", "warn: CR alone"),
        ("enroot.config", enroot, ")\n", ")", "warn: no line end"),
        ("enroot.config", enroot, "RUNTIME", "CACHE", "warn: ENROOT_RUNTIME_PATH is unset"),
        (
            "enroot.config",
            "etc/enroot/enroot.conf.d/a.conf",
            "",
            "ENROOT_DATA_PATH /a\n",
            "fail: /a",
        ),
        ("nccl.version", DPKG, "+cuda12.9", "+cuda13.0", "fail: built for CUDA 13.0"),
        ("nccl.version", DPKG, "2.27.3", "2.18.1", "warn: cannot pick a GID"),
        ("pyxis.abi", DPKG, "25.11.2", "25.05.2", "fail: built for Slurm 25.11, not 25.05"),
        ("enroot.config", enroot, "/$(id -u)", "", "fail: for all users"),
        ("enroot.config", enroot, "/scratch", "\"/scratch", "fail: unclosed quote"),
        ("enroot.hooks", "etc/enroot/hooks.d/60-site.sh", "", "", "warn: 60-site.sh cannot run"),
        ("enroot.namespaces", "proc/sys/user/max_user_namespaces", "", "0\n", "fail: is 0"),
        ("enroot.namespaces", apparmor, "", "1\n", "fail: AppArmor"),
        ("slurm.plugstack", "etc/slurm/plugstack.conf", "include", "#", "fail: never reads"),
        (
            "slurm.plugstack",
            "etc/slurm/more.conf",
            "",
            "PlugStackConfig=/a.conf",
            "fail: never reads",
        ),
        (
            "slurm.plugstack",
            "etc/slurm/plugstack.conf.d/a.conf",
            "",
            "required /a.so",
            "fail: /a.so",
        ),
        ("slurm.gres", "etc/slurm/gres.conf", "0-7", "0-8", "fail: /dev/nvidia8"),
        ("slurm.gres", "etc/slurm/gres.conf", "0-7", "0-3", "warn: 4 of 8"),
        ("slurm.gres", "etc/slurm/gres.conf", "", "AutoDetect=nvml", "fail: gpu_nvml.so"),
        ("slurm.pmix", "usr/lib64/slurm/mpi_pmix_v5.so", "", "", "warn: needs libpmix.so.2"),
        ("slurm.pmix", "etc/slurm/more.conf", "", "MpiDefault=pmix_v4", "fail: no such plugin"),
        ("enroot.hooks", "proc/7/environ", "", "A=b\0PATH=/opt/bin\0", "warn: needs scontrol"),
        (
            "enroot.namespaces",
            "proc/sys/kernel/osrelease",
            "",
            "3.10.0-957.el7.x86_64",
            "fail: unpriv_enable",
        ),
        ("slurm.cgroup", "etc/slurm/cgroup.conf", "yes", "no", "warn: not theirs"),
        ("slurm.memlock", "etc/slurm/more.conf", "", "", "warn: inherit"),
        ("slurm.memlock", "etc/slurm/more.conf", "=MEMLOCK", " = \"MEMLOCK\"", "pass: slurmd's"),
        ("slurm.cgroup", "etc/slurm/slurm.conf", "gpu\n", "gpu ", "pass: confined"),
        ("nss.index", "etc/nsswitch.conf", "passwd", "group", "fail: /etc/group.cache is missing"),
        (
            "limits.memlock",
            "proc/7/limits",
            "unlimited",
            "8388608",
            "fail: slurmd may lock only 8 MiB",
        ),
        (
            "limits.memlock",
            "proc/7/comm",
            "slurmd",
            "other",
            "fail: this process may lock only 64 KiB",
        ),
        ("shm.size", "proc/mounts", "16777216k", "65536k", "fail: 64 MiB"),
        ("spec.drift", nccl, "=3", "=1", "warn: /etc/nccl.conf differs"),
    ]);
}

#[test]
fn missing_stale_and_damaged_files_are_caught() {
    let tree = healthy();
    let finds = |id, status, evidence| check(&tree, &["--only", id]).finds(status, evidence);
    let index = File::open(tree.path("etc/passwd.cache.ixuid")).unwrap();
    index.set_modified(SystemTime::now() - Duration::from_secs(86_400)).unwrap();
    finds("nss.index", "warn", "ixuid is older");
    for file in ["etc/passwd.cache.ixname", "usr/bin/ibstat", "usr/bin/nvidia-container-cli"] {
        fs::remove_file(tree.path(file)).unwrap();
    }
    finds("nss.index", "warn", "ixname is missing");
    finds("clustermax.tools", "warn", "missing: ibstat");
    finds("enroot.hooks", "fail", "nvidia-container-cli");
    tree.write(PYXIS, "text");
    finds("pyxis.abi", "fail", "not a Slurm plugin");

    let bridge = format!("{}/config", slot(3, 1));
    tree.write(&bridge, &config_space(0x1d)[..64]);
    finds("pci.acs", "skip", "run as root");
    tree.write(&bridge, config_space(0x1d));
    finds("pci.acs", "fail", "bridge 0000:32:01.0");
    tree.write("proc/cpuinfo", "flags\t: fpu hypervisor\n");
    finds("pci.acs", "skip", "virtual machine");
}

#[test]
fn what_is_hidden_or_absent_does_not_pass() {
    let tree = healthy();
    let finds = |id, status, evidence| {
        let args = ["check", "--format", "json", "--only", id, PATIENT[0], PATIENT[1]];
        tree.run(&args).finds(status, evidence);
    };
    fs::set_permissions(tree.path("etc/nccl.conf"), PermissionsExt::from_mode(0o600)).unwrap();
    finds("nccl.conf", "warn", "users cannot read");
    fs::remove_file(tree.path("etc/nccl.conf")).unwrap();
    fs::remove_dir_all(tree.path(&port(4)).join("gids")).unwrap();
    finds("nccl.gid-index", "skip", "GID table of mlx5_4:1");
    tree.write("dev/kmsg", b"\xff\xfeN\0");
    finds("gpu.xid", "skip", "UTF-16");
    fs::remove_dir_all(tree.path("proc/driver")).unwrap();
    finds("gpu.driver", "skip", "in sight");
    tree.write("proc/modules", "nouveau 1 0\n");
    finds("gpu.driver", "fail", "8 GPUs on the PCI bus, and the driver is not loaded");
}

#[test]
fn a_hung_check_fails_at_its_deadline() {
    let tree = Tree::empty();
    nix::unistd::mkfifo(&tree.path("log"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    let args = [
        "check",
        "--only",
        "gpu.xid",
        "--kernel-log",
        "log",
        "--deadline",
        "50ms",
        "--format",
        "json",
    ];
    tree.run(&args).finds("fail", "no answer within 50ms");
}

#[test]
fn the_table_and_prometheus_text_carry_the_finding() {
    let tree = Tree::empty();
    tree.write("etc/nccl.conf", "NCCL_NET=\"IB\"\n");
    let print = |format| tree.run(&["check", "--format", format, PATIENT[0], PATIENT[1]]).stdout;
    let table = print("text");
    assert!(
        table.contains("fail    nccl.conf") && table.contains("fix: write NAME=value"),
        "{table}"
    );
    let metrics = print("prometheus");
    assert!(
        metrics.contains("node_setup_check{id=\"nccl.conf\",status=\"fail\"} 1\n"),
        "{metrics}"
    );
    assert!(
        metrics.contains("node_setup_check{id=\"nccl.conf\",status=\"pass\"} 0\n"),
        "{metrics}"
    );
    tree.run(&["check", "--only", "nccl.cnf"]).refused("did you mean `nccl.conf`");
}
