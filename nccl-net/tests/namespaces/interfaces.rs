//! Which NIC carries the bytes, and what a black hole is called.

use crate::support::*;

#[test]
#[ignore = "needs root"]
fn a_second_nic_on_one_subnet_carries_its_group_with_no_routing_rules() {
    let mut network = Network::new();
    let hosts = network.hosts::<2>();
    for host in hosts {
        network.add_second_nic(host, "second");
        host.filter_paths_loosely();
    }
    let variables = [("NCCL_SOCKET_IFNAME", "second"), ("SUMCAST_COMPRESS", "off")];
    let job = Job::start_on(&hosts, &[], &variables);
    job.connect_ring();
    let bytes = |name| hosts.iter().flat_map(|host| host.bytes_on(name)).sum::<u64>();
    until("the first NIC to fall idle", || {
        std::thread::sleep(std::time::Duration::from_millis(500));
        let before = ["sumcast0", "second"].map(bytes);
        job.reduce([Work::f32_sum(1 << 18)]);
        job.run(&Order::Exchange);
        (100 * (bytes("sumcast0") - before[0]) < bytes("second") - before[1]).then_some(())
    });
    job.assert_no_warning();
}

#[test]
#[ignore = "needs root"]
fn an_alias_and_a_containers_veth_are_no_devices() {
    let mut network = Network::new();
    let [host] = network.hosts();
    host.ip("address add 10.77.0.200/24 dev sumcast0 label sumcast0:1");
    network.add_second_nic(host, "veth0");
    host.ip("-4 address flush dev veth0");
    host.await_in_listing("address show veth0", "fe80::");
    let devices = |list| {
        let rank = Rank::spawn(host, &[], &[("NCCL_SOCKET_IFNAME", list)]);
        rank.order(&Order::ListDevices);
        let Reply::Devices(devices) = rank.reply() else { panic!("no devices") };
        Vec::from_iter(devices.into_iter().map(|(name, _)| name))
    };
    assert_eq!(devices("^lo"), ["sumcast0"]);
    assert_eq!(devices("sumcast0,veth0"), ["sumcast0", "veth0"]);
}

#[test]
#[ignore = "needs root"]
fn both_tables_name_a_rank_that_loses_large_packets() {
    let mut network = Network::new();
    let hosts = network.hosts::<3>();
    let (in_ring, in_group) = (Job::start_on(&hosts, &[], &[]), Job::spawn_on(&hosts, &[], &[]));
    hosts[2].drop_large_packets();
    std::thread::scope(|scope| {
        scope.spawn(|| in_ring.connect_ring());
        for failure in in_group.refused() {
            assert_mentions(&failure.warning, &["rank 2", "alone", "MTU"]);
        }
        in_ring.ranks[2].await_warning("MTU");
        hosts[2].pass_packets();
    });
}
