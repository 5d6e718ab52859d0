//! `inventory`, `env` and `init`.

use std::fs;

use serde_json::json;

use crate::support::tree::port;
use crate::support::{PATIENT, Tree};

#[test]
fn each_gpu_gets_the_fastest_nic_on_its_switch_or_else_the_nearest() {
    let tree = Tree::with_hardware(6);
    let inventory =
        || tree.run(&["inventory", "--gpu-report", "smi.txt", "--format", "json"]).json();
    let healthy = inventory();
    let gpu = json!({"address": "0000:53:00.0", "name": "NVIDIA H100", "numa_node": 1, "nearest_nic": "mlx5_10:1", "distance": "PIX"});
    assert_eq!((healthy["gpus"].as_array().unwrap().len(), &healthy["gpus"][5]), (8, &gpu));
    let gid = json!({"index": 3, "address": "192.0.2.10", "roce_version": 2, "interface": "eth10"});
    assert_eq!(healthy["nics"][10]["gids"].as_array().unwrap().last(), Some(&gid));
    assert_eq!(
        healthy["numa_nodes"][1],
        json!({"id": 1, "cpus": "56-111", "memory_bytes": 1_u64 << 40})
    );
    assert!(tree.run(&["inventory"]).ok().contains("mlx5_10:1    PIX"));
    tree.write("sys/class/net/eth10/mtu", "1500\n");
    assert_eq!(inventory()["nics"][10]["mtu_bytes"], 1024);

    [10, 11].iter().for_each(|&nic| tree.write(&format!("{}/state", port(nic)), "1: DOWN"));
    let gpu = &inventory()["gpus"][5];
    assert_eq!((&gpu["nearest_nic"], &gpu["distance"]), (&json!("mlx5_12:1"), &json!("NODE")));
}

#[test]
fn env_names_the_rails_and_detects_a_gid_index_in_sparse_tables() {
    let tree = Tree::with_hardware(4);
    let rails = (0..8).map(|gpu| format!("mlx5_{}:1", 2 * gpu)).collect::<Vec<_>>().join(",");
    let expected = json!({
        "NCCL_IB_HCA": format!("={rails}"),
        "OMPI_MCA_pml": "ucx",
        "UCX_NET_DEVICES": rails,
        "UCX_TLS": "rc,dc,sm,self,cuda_copy,cuda_ipc",
    });
    assert_eq!(tree.run(&["env", "--format", "json"]).json()["variables"], expected);

    tree.write("node.toml", "version = 1\nnccl.gid_index = 'detect'");
    let detect = || tree.run(&["env", "--spec", "node.toml"]);
    assert!(detect().ok().contains("export NCCL_IB_GID_INDEX='3'\n"));
    let move_gid = |nic| {
        for table in ["gids", "gid_attrs/types"].map(|name| tree.path(&port(nic)).join(name)) {
            fs::rename(table.join("3"), table.join("11")).unwrap();
        }
    };
    move_gid(0);
    detect().refused("no index holds");
    (1..16).for_each(move_gid);
    assert!(detect().ok().contains("export NCCL_IB_GID_INDEX='11'\n"));
}

#[test]
fn init_writes_a_spec_that_the_node_meets_and_overwrites_nothing() {
    let tree = Tree::with_hardware(4);
    let conf = "NCCL_IB_GID_INDEX=3\nNCCL_DEBUG=WARN\nODD=$(x)\n";
    tree.write("etc/nccl.conf", conf);
    tree.run(&["init", "-o", "node.toml"]).ok();
    let spec = tree.read("node.toml");
    for line in ["count = 8", "rate = \"400G\"", "gid_index = 3", "NCCL_DEBUG = \"WARN\""] {
        assert!(spec.contains(line), "no {line} in {spec}");
    }
    tree.run(&["apply", "--spec", "node.toml"]).ok();
    assert_eq!(tree.read("etc/nccl.conf"), conf);
    tree.run(&["check", "--gpu-report", "smi.txt", PATIENT[0], PATIENT[1]]).ok();
    tree.run(&["init", "--profile", "h100", "-o", "node.toml"]).refused("exists");
    assert_eq!(tree.read("node.toml"), spec);
}

#[test]
fn init_says_which_ports_it_leaves_out() {
    let tree = Tree::with_hardware(4);
    tree.write(&format!("{}/state", port(4)), "1: DOWN");
    let spec = tree.run(&["init"]).ok();
    assert!(
        spec.contains("# mlx5_4:1 is not active") && spec.contains("# mlx5_5:1 is at 100"),
        "{spec}"
    );
}

#[test]
fn env_does_not_override_the_specs_line_in_nccl_conf() {
    let (tree, ports) = (Tree::with_hardware(4), ["mlx5_1:1"; 32].join(","));
    let settings = format!("NCCL_IB_HCA = '{ports}'\nNCCL_DEBUG_FILE = '/tmp/nccl.%h.%p'");
    tree.write("node.toml", format!("version = 1\n[nccl.settings]\n{settings}"));
    let found = tree.run(&["env", "--spec", "node.toml", "--format", "json"]).json();
    assert_eq!(found["variables"]["NCCL_IB_HCA"], ports);
    assert!(found["variables"]["NCCL_DEBUG_FILE"].is_null());
}

#[test]
fn absolute_links_in_sysfs_do_not_show_another_systems_hardware() {
    let (tree, other) = (Tree::empty(), Tree::with_hardware(4));
    for path in ["sys/class/infiniband/mlx5_0", "sys/bus/pci/devices/0000:03:00.0"] {
        tree.link(path, other.path(path).to_str().unwrap());
    }
    assert!(tree.run(&["inventory"]).ok().contains("no GPUs\n\nno RDMA NICs"));
}
