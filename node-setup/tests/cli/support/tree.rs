//! A scratch root, and a healthy node's hardware in it: 8 GPUs, each on a switch with two NICs.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

pub struct Tree {
    pub folder: TempDir,
}

/// The upstream port of a GPU's switch.
pub fn switch(gpu: usize) -> String {
    format!("sys/devices/pci0000:{gpu}0/0000:{gpu}0:01.0/0000:{gpu}1:00.0")
}

/// Slot 0 holds the GPU, and 1 and 2 the NICs.
pub fn slot(gpu: usize, slot: usize) -> String {
    format!("{}/0000:{gpu}2:0{slot}.0", switch(gpu))
}

pub fn card(gpu: usize, index: usize) -> String {
    format!("{}/0000:{gpu}{}:00.0", slot(gpu, index), 3 + index)
}

pub fn port(nic: usize) -> String {
    format!("sys/class/infiniband/mlx5_{nic}/ports/1")
}

/// A configuration space whose second extended capability is ACS.
pub fn config_space(acs_control: u8) -> Vec<u8> {
    let mut bytes = vec![0; 4096];
    bytes[0x100..0x104].copy_from_slice(&0x1481_0001_u32.to_le_bytes());
    bytes[0x148..0x150].copy_from_slice(&[0x0d, 0, 1, 0, 0x5f, 0, acs_control, 0]);
    bytes
}

impl Tree {
    pub fn empty() -> Self {
        Self { folder: tempfile::tempdir().unwrap() }
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.folder.path().join(path)
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), content).unwrap();
    }

    pub fn program(&self, path: &str, body: &str) {
        self.write(path, format!("#!/bin/sh\n{body}\n"));
        fs::set_permissions(self.path(path), PermissionsExt::from_mode(0o755)).unwrap();
    }

    pub fn link(&self, path: &str, target: &str) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        symlink(target, self.path(path)).unwrap();
    }

    /// Each GID table has `gids` entries, of which the first four are in use.
    pub fn with_hardware(gids: usize) -> Self {
        let tree = Self::empty();
        for gpu in 0..8 {
            tree.function(switch(gpu).rsplit_once('/').unwrap().0, gpu, "0x8086", "0x060400");
            tree.function(&switch(gpu), gpu, "0x1000", "0x060400");
            for index in 0..3 {
                tree.function(&slot(gpu, index), gpu, "0x1000", "0x060400");
                let (vendor, class) =
                    if index == 0 { ("0x10de", "0x030200") } else { ("0x15b3", "0x020000") };
                tree.function(&card(gpu, index), gpu, vendor, class);
            }
            // Healthy nodes have these too: ACS at the root port, and an idle GPU's slow link.
            tree.write(&format!("{}/../config", switch(gpu)), config_space(0x1d));
            tree.write(&format!("{}/current_link_speed", card(gpu, 0)), "2.5 GT/s PCIe\n");
            tree.write(&format!("proc/driver/nvidia/gpus/0000:{gpu}3:00.0/information"), "");
            tree.write(&format!("dev/nvidia{gpu}"), "");
            tree.nic(2 * gpu, &card(gpu, 1), ("MT4129", "400 Gb/sec (4X NDR)"), gids);
            tree.nic(2 * gpu + 1, &card(gpu, 2), ("MT4125", "100 Gb/sec (4X EDR)"), gids);
        }
        tree.function("sys/devices/pci0000:f0/0000:f0:00.0", 0, "0x10de", "0x068000");
        tree.function("sys/devices/pci0000:f0/0000:f0:01.0", 0, "0x144d", "0x010802");
        tree.write("sys/devices/pci0000:f0/0000:f0:01.0/current_link_width", "2\n");
        for node in 0..2 {
            let folder = format!("sys/devices/system/node/node{node}");
            tree.write(&format!("{folder}/cpulist"), format!("{}-{}\n", node * 56, node * 56 + 55));
            tree.write(
                &format!("{folder}/meminfo"),
                format!("Node {node} MemTotal:   1073741824 kB\n"),
            );
        }
        let banner =
            "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  580.65.06  Release Build\n";
        tree.write("proc/driver/nvidia/version", banner);
        tree.write("proc/sys/kernel/osrelease", "6.8.0-60-generic\n");
        tree.write("proc/sys/kernel/hostname", "gpu07\n");
        tree.write(
            "dev/kmsg",
            "6,1,1,-;Linux\n4,2,2,-;NVRM: Xid (PCI:0000:03:00): 31, pid=7, MMU Fault\n",
        );
        let gpus: String = (0..8).map(gpu_report).collect();
        tree.write("smi.txt", format!("Driver Version : 580.65.06\n{gpus}"));
        tree
    }

    fn function(&self, path: &str, gpu: usize, vendor: &str, class: &str) {
        let numa_node = (gpu / 4).to_string();
        for (name, value) in [("vendor", vendor), ("class", class), ("numa_node", &numa_node)] {
            self.write(&format!("{path}/{name}"), format!("{value}\n"));
        }
        for kind in ["current", "max"] {
            self.write(&format!("{path}/{kind}_link_width"), "16\n");
            self.write(&format!("{path}/{kind}_link_speed"), "32.0 GT/s PCIe\n");
        }
        self.write(&format!("{path}/config"), config_space(0x01));
        let address = path.rsplit('/').next().unwrap();
        self.link(&format!("sys/bus/pci/devices/{address}"), &format!("../../../../{path}"));
    }

    fn nic(&self, nic: usize, card: &str, (model, rate): (&str, &str), gids: usize) {
        let write = |name: &str, value: &str| {
            self.write(&format!("{}/{name}", port(nic)), format!("{value}\n"))
        };
        write("state", "4: ACTIVE");
        write("phys_state", "5: LinkUp");
        write("link_layer", "Ethernet");
        write("rate", rate);
        write("counters/port_rcv_errors", "14");
        write("../../hca_type", model);
        write("../../fw_ver", "28.41.1000");
        self.write(
            &format!("sys/class/infiniband_verbs/uverbs{nic}/ibdev"),
            format!("mlx5_{nic}\n"),
        );
        self.write(&format!("dev/infiniband/uverbs{nic}"), "");
        self.link(
            &format!("sys/class/infiniband/mlx5_{nic}/device"),
            &format!("../../../../{card}"),
        );
        for index in 0..gids {
            let address = match index {
                0 | 1 => format!("fe80:0000:0000:0000:0000:0000:0001:{nic:04x}"),
                2 | 3 => format!("0000:0000:0000:0000:0000:ffff:c000:02{nic:02x}"),
                _ => ["0000"; 8].join(":"),
            };
            write(&format!("gids/{index}"), &address);
            if index < 4 {
                write(&format!("gid_attrs/types/{index}"), ["IB/RoCE v1", "RoCE v2"][index % 2]);
                write(&format!("gid_attrs/ndevs/{index}"), &format!("eth{nic}"));
            }
        }
    }
}

fn gpu_report(gpu: usize) -> String {
    format!(
        "GPU 00000000:{gpu}3:00.0
    Product Name : NVIDIA H100
    GPU Recovery Action : None
    GPU Reset Status
        Reset Required : No
    Clocks Event Reasons
        Idle : Active
        SW Power Cap : Active
        HW Slowdown : Not Active
        SW Thermal Slowdown : Not Active
    ECC Mode
        Current : Enabled
        Pending : Enabled
    ECC Errors
        Volatile
            DRAM Correctable : 5
            DRAM Uncorrectable : 0
        Aggregate
            DRAM Uncorrectable : 2
            SRAM Threshold Exceeded : No
    Remapped Rows
        Pending : No
        Remapping Failure Occurred : No
    Fabric
        State : Completed
        Status : Success

"
    )
}

pub fn compile_library(source: &str, library: &Path) {
    let file = library.with_extension("c");
    fs::create_dir_all(library.parent().unwrap()).unwrap();
    fs::write(&file, source).unwrap();
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", "-o"]).arg(library).arg(&file).arg("-ldl");
    assert!(cc.status().unwrap().success());
    fs::remove_file(file).unwrap();
}
