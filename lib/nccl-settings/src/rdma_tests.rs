use std::fs;

use sumcast_hardware::Sysfs;

use super::*;

type Variables<'a> = &'a [(&'a str, &'a str)];
/// Index, address and type.
type Table<'a> = &'a [(u32, &'a str, &'a str)];

const V1: &str = "IB/RoCE v1";
const V2: &str = "RoCE v2";
const USUAL: Table = &[
    (0, "fe80::1", V1),
    (1, "fe80::1", V2),
    (2, "::ffff:10.0.0.1", V1),
    (3, "::ffff:10.0.0.1", V2),
    (4, "::", V1),
    (6, "fd00::1", V2),
    (9, "::ffff:10.1.0.1", V2),
];

fn with<T>(variables: Variables, use_them: impl FnOnce(Lookup<'_>) -> T) -> T {
    use_them(&|name| variables.iter().find(|v| v.0 == name).map(|v| v.1.to_owned()))
}

/// Each port is `DEVICE PORT LAYER STATE`. Gives `DEVICE:PORT/GID` for each choice.
fn chosen(ports: &[&str], table: Table, variables: Variables) -> Vec<String> {
    let root = tempfile::tempdir().unwrap();
    for port in ports {
        let [device, port, layer, state] = port.split(' ').collect::<Vec<_>>()[..] else {
            panic!()
        };
        let write = |name: &str, text: &str| {
            let path = root.path().join(format!("class/infiniband/{device}/ports/{port}/{name}"));
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        };
        write("link_layer", layer);
        write("state", &format!("4: {state}"));
        for (index, address, kind) in table {
            write(&format!("gids/{index}"), address);
            write(&format!("gid_attrs/types/{index}"), kind);
        }
    }
    let choices =
        with(variables, |lookup| choose_ports(Sysfs::at(root.path()).rdma_ports(), lookup));
    let text = |(port, gid): (RdmaPort, Gid)| format!("{}/{}", port.name(), gid.index);
    choices.into_iter().map(|choice| choice.map_or_else(|cause| cause, text)).collect()
}

fn gid(layer: &str, table: Table, variables: Variables) -> String {
    chosen(&[&format!("a 1 {layer} ACTIVE")], table, variables).concat().replace("a:1/", "")
}

#[test]
fn the_list_of_adapters_takes_prefixes_whole_names_ports_and_exclusion() {
    let ports =
        ["mlx5_1 1", "mlx5_1 2", "mlx5_10 1"].map(|port| format!("{port} InfiniBand ACTIVE"));
    let ports: Vec<_> = ports.iter().map(String::as_str).chain(["efa 1 Unknown ACTIVE"]).collect();
    for (list, expected) in [
        ("", "mlx5_1:1/0 mlx5_1:2/0 mlx5_10:1/0"),
        ("mlx5_1", "mlx5_1:1/0 mlx5_1:2/0 mlx5_10:1/0"),
        ("=mlx5_1", "mlx5_1:1/0 mlx5_1:2/0"),
        ("mlx5_1:1", "mlx5_1:1/0 mlx5_10:1/0"),
        ("=mlx5_1:2, mlx5_10", "mlx5_1:2/0 mlx5_10:1/0"),
        ("^=mlx5_1:1", "mlx5_1:2/0 mlx5_10:1/0"),
        ("^mlx5_10", "mlx5_1:1/0 mlx5_1:2/0"),
        ("mlx4", "NCCL_IB_HCA=\"mlx4\" leaves none of mlx5_1:1, mlx5_1:2, mlx5_10:1"),
    ] {
        assert_eq!(chosen(&ports, USUAL, &[("NCCL_IB_HCA", list)]).join(" "), expected);
    }
    assert_eq!(chosen(&ports, USUAL, &[("NCCL_IB_DISABLE", "1")]), ["NCCL_IB_DISABLE is set"]);
}

#[test]
fn roce_takes_the_first_gid_that_fits_the_variables() {
    let roce = |variables| gid("Ethernet", USUAL, variables);
    assert_eq!(roce(&[]), "3");
    assert_eq!(roce(&[("NCCL_IB_GID_INDEX", "-1")]), "3");
    assert_eq!(roce(&[("NCCL_IB_GID_INDEX", "1")]), "1");
    assert_eq!(roce(&[("NCCL_IB_ROCE_VERSION_NUM", "1")]), "2");
    assert_eq!(roce(&[("NCCL_IB_ADDR_FAMILY", "AF_INET6")]), "6");
    assert_eq!(roce(&[("NCCL_IB_ADDR_RANGE", "10.1.0.0/16")]), "9");
    assert_eq!(roce(&[("NCCL_IB_ADDR_RANGE", "10.1.0.0/33")]), "3");
    assert_eq!(roce(&[("NCCL_IB_ADDR_RANGE", "10.2.0.0/16")]), "0");
    let in_a_pod = [(8, "fe80::2", V1), (10, "::ffff:10.0.0.2", V1), (11, "::ffff:10.0.0.2", V2)];
    assert_eq!(gid("Ethernet", &in_a_pod, &[]), "11");
}

#[test]
fn infiniband_ignores_the_index_and_prefers_a_routable_gid() {
    assert_eq!(gid("InfiniBand", USUAL, &[("NCCL_IB_GID_INDEX", "3")]), "0");
    assert_eq!(gid("InfiniBand", &[(0, "fec0::1", V1), (1, "fec0:0:7:1::1", V1)], &[]), "1");
}

#[test]
fn an_empty_gid_and_a_port_that_is_down_name_the_remedy() {
    let empty = gid("Ethernet", USUAL, &[("NCCL_IB_GID_INDEX", "4")]);
    assert!(empty.starts_with("a:1: GID 4 is empty; unset NCCL_IB_GID_INDEX"), "{empty}");
    assert!(empty.contains("3 (::ffff:10.0.0.1)"), "{empty}");
    assert!(gid("Ethernet", &[], &[]).contains("an IP address"));
    assert_eq!(
        chosen(&["a 1 InfiniBand INIT"], USUAL, &[]),
        ["a:1 with GID 0 (fe80::1) is INIT; start a subnet manager, such as opensm"]
    );
}
