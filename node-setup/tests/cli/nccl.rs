//! What NCCL will make of a node's settings and GID tables.

use std::fs;

use crate::checks::{check, plant};
use crate::support::healthy::{DPKG, healthy};
use crate::support::tree::port;

const CONF: &str = "etc/nccl.conf";

#[test]
fn only_a_setting_that_breaks_jobs_is_a_failure() {
    let network = |line, found| ("nccl.network", CONF, "", line, found);
    plant(&[
        ("nccl.conf", CONF, "", "NCCL_DEBUG=WARN \n", "warn: the space"),
        ("nccl.conf", CONF, "", "NCCL_NET=IB \n", "fail: the space"),
        network("NCCL_IB_HCA=mlx5_70", "fail: no active port"),
        network("NCCL_IB_HCA=^mlx5", "fail: no active port"),
        network("NCCL_IB_HCA==mlx5_0,mlx5_70", "warn: \"mlx5_70\" matches no active port"),
        network("NCCL_SOCKET_IFNAME=eth0 ", "fail: matches no interface"),
        network("NCCL_SOCKET_IFNAME=ib,eth", "pass: fits"),
        network("NCCL_IB_DISABLE=1", "warn: turns RDMA off"),
        network("NCCL_IB_DISABLE=0", "pass: fits"),
        network("NCCL_NET=Socket", "warn: turns RDMA off"),
        network("NCCL_P2P_DISABLE=1", "warn: turns NVLink"),
        ("nccl.network", "etc/environment", "", "NCCL_NET_GDR_LEVEL=LOC", "warn: GPUDirect"),
        ("rdma.verbs", "sys/class/infiniband_verbs/uverbs4/ibdev", "", "", "warn: mlx5_4 has no"),
    ]);
    let tree = healthy();
    fs::remove_dir_all(tree.path("dev/infiniband")).unwrap();
    check(&tree, &["--only", "rdma.verbs"]).finds("fail", "cannot use RDMA");
}

#[test]
fn the_gid_is_the_one_that_the_installed_nccl_would_choose() {
    let tree = healthy();
    let finds = |conf: &str, status, evidence| {
        tree.write(CONF, conf);
        check(&tree, &["--only", "nccl.gid-index"]).finds(status, evidence);
    };
    finds("NCCL_IB_ADDR_FAMILY=AF_INET6", "fail", "GID 0 of mlx5_0:1, which is link-local");
    finds("NCCL_IB_ADDR_RANGE=192.0.2.0/29", "fail", "GID 0 of mlx5_8:1");
    finds("NCCL_IB_ADDR_RANGE=192.0.2.0/29\nNCCL_IB_HCA==mlx5_7", "pass", "1 port");
    finds("NCCL_IB_ROCE_VERSION_NUM=1", "pass", "16 ports");

    let gid = |index: u8| format!("{}/gids/{index}", port(4));
    tree.write(&gid(3), "fd00:0000:0000:0000:0000:0000:0000:0004");
    finds("", "fail", "GID 2 of mlx5_4:1, which is RoCE v1");
    finds("NCCL_IB_ADDR_FAMILY=AF_INET6\nNCCL_IB_HCA=mlx5_4", "pass", "1 port");

    // As in a pod, where the first entries are the host's.
    tree.write(&gid(3), tree.read(&gid(2)));
    (0..2).for_each(|index| tree.write(&gid(index), ["0000"; 8].join(":")));
    finds("", "pass", "16 ports");
    tree.write(DPKG, tree.read(DPKG).replace("2.27.3", "2.25.1"));
    finds("", "fail", "NCCL 2.25.1 aborts");
    finds("NCCL_IB_GID_INDEX=3", "pass", "GID 3");

    (2..4).for_each(|index| tree.write(&gid(index), ["0000"; 8].join(":")));
    assert!(check(&tree, &["--only", "rdma.gid"]).stdout.contains("network namespace"));
}
