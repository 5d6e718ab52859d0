//! The right bits, whatever is reduced and wherever.

use sumcast_kernels::{DataType, ReduceOp};
use sumcast_nccl_abi::loader::VERSIONS;

use crate::support::*;

fn reductions() -> impl Iterator<Item = (DataType, ReduceOp)> {
    DataType::ALL.into_iter().flat_map(|data_type| ReduceOp::ALL.map(|op| (data_type, op)))
}

fn every_reduction_of(counts: &[usize]) -> Vec<Work> {
    let works = reductions().flat_map(|(t, op)| counts.iter().map(move |&n| Work::new(t, op, n)));
    works.flat_map(Work::both_placements).collect()
}

#[test]
fn every_type_operation_and_small_count_on_every_version_and_1_to_8_ranks() {
    let servers = Server::several(2);
    for ranks in 1..=8 {
        let job = Job::spawn_on(&vec![Host::LOCAL; ranks], &servers, &[]);
        for version in VERSIONS {
            job.connect(version);
            job.reduce(every_reduction_of(&[0, 1, 1002]));
            job.run(&Order::Unload);
        }
        job.assert_no_warning();
    }
    assert!(servers.iter().all(|server| server.total("slices") > 0));
}

#[test]
fn sixty_four_mib_in_one_call() {
    let servers = Server::several(2);
    // Every version, rank count, type and operation comes up, each time in both placements.
    let ranks = (1..=8).chain([2; 4]);
    let cases =
        ranks.zip(VERSIONS.cycle()).zip(DataType::ALL).zip(ReduceOp::ALL.into_iter().cycle());
    for (((ranks, version), data_type), op) in cases {
        let job = Job::spawn_on(&vec![Host::LOCAL; ranks], &servers, &[]);
        job.connect(version);
        job.reduce(Work::new(data_type, op, (64 << 20) / data_type.size()).both_placements());
    }
}

#[test]
fn every_version_supports_nccls_types_and_operations_and_no_others() {
    for version in VERSIONS {
        let collnet = plugin(version).collnet().unwrap();
        for (data_type, op) in (0..14).flat_map(|data_type| (0..6).map(move |op| (data_type, op))) {
            assert_eq!(collnet.supports(data_type, op).unwrap(), data_type < 12 && op < 4);
        }
    }
}

#[test]
fn with_worker_shards_off_the_servers_carry_every_byte_once() {
    let servers = Server::several(2);
    Job::start(4, &servers, &[SERVERS_ONLY]).reduce([Work::f32_sum(4 << 20)]);
    let carried: Vec<_> = servers.iter().map(|server| server.total("bytes_received")).collect();
    assert_eq!(carried.iter().sum::<u64>(), 4 * (16 << 20));
    assert!(carried.iter().all(|&bytes| bytes > 24 << 20), "{carried:?}");
}

#[test]
fn worker_shards_take_the_share_of_missing_servers() {
    // With 4 ranks and 1 server, the server's share is 2(n-1) / (n² + kn - 2k) = 1/3.
    let servers = Server::several(1);
    Job::start(4, &servers, &[]).reduce([Work::f32_sum(6 << 20)]);
    let share = servers[0].total("bytes_received") as f64 / f64::from(4 * (24 << 20));
    assert!((0.30..0.37).contains(&share), "{share}");
}

#[test]
fn worker_shards_alone_need_no_setting() {
    for ranks in [1, 2, 5] {
        let job = Job::start(ranks, &[], &[]);
        job.reduce(every_reduction_of(&[0, 1, 1002]));
        job.reduce(Work::f32_sum(3_000_001).both_placements());
        job.assert_no_warning();
    }
}

#[test]
fn a_narrow_wire_gives_the_same_bits_whoever_hosts_a_slice_and_rounds_only_large_sums() {
    let servers = Server::several(3);
    for (ranks, count, wire) in
        [(1, 0, "bf16"), (1, 1, "e8m1"), (3, 0, "e8m3"), (3, 1, "bf16"), (3, 3, "e8m6")]
    {
        let job = Job::start(ranks, &servers[..count], &[("SUMCAST_WIRE", wire)]);
        job.reduce(every_reduction_of(&[0, 1002, 33_001]));
        job.reduce(Work::f32_sum(2_000_003).both_placements());
    }

    let server = Server::several(1);
    Job::start(2, &server, &[("SUMCAST_WIRE", "bf16"), SERVERS_ONLY])
        .reduce([Work::f32_sum(1 << 20)]);
    assert_eq!(server[0].total("bytes_received"), 2 * (2 << 20));
}

#[test]
fn subnormals_survive_a_process_that_flushes_them() {
    for (wire, subnormal) in [("exact", 1), ("bf16", 1 << 16)] {
        let job = Job::start(3, &[], &[("SUMCAST_WIRE", wire)]);
        job.order(&Order::Sum(vec![subnormal; 20_000]));
        for rank in &job.ranks {
            assert_eq!(rank.reply(), Reply::Bits(vec![3 * subnormal; 20_000]));
        }
    }
}

#[test]
fn after_64_requests_in_flight_comes_a_null_one() {
    let servers = Server::several(1);
    let job = Job::spawn_on(&[Host::LOCAL; 2], &servers, &[]);
    for version in VERSIONS {
        job.connect(version);
        job.order(&Order::Saturate(Work::f32_sum(50_001)));
        job.ranks.iter().for_each(|rank| assert_eq!(rank.reply(), Reply::Count(64)));
        job.run(&Order::Unload);
    }
}
