//! Closing, aborting and unloading.

use sumcast_kernels::{DataType, ReduceOp};
use sumcast_nccl_abi::loader::VERSIONS;

use crate::support::*;

#[test]
fn the_first_rank_to_close_does_not_cut_off_the_last_result() {
    let servers = Server::several(2);
    for count in [0, 1, 2] {
        let job = Job::spawn_on(&[Host::LOCAL; 4], &servers[..count], &[]);
        for (version, elements) in VERSIONS.zip([1, 1002, 2_000_003].into_iter().cycle()) {
            job.connect(version);
            // Each rank closes the moment that it has its own result.
            job.order(&Order::Reduce(vec![Work::f32_sum(elements)]));
            job.order(&Order::Unload);
            job.finish();
            job.finish();
        }
        job.assert_no_warning();
    }
}

#[test]
fn a_rank_that_has_closed_fails_the_others_next_operation() {
    let job = Job::start(3, &[], &[]);
    job.reduce([Work::f32_sum(1002)]);
    job.ranks[1].order(&Order::Unload);
    for rank in [&job.ranks[0], &job.ranks[2]] {
        rank.order(&Order::Reduce(vec![Work::f32_sum(1002)]));
        assert_mentions(&rank.failure().0.warning, &["rank 1"]);
    }
    assert_eq!(job.ranks[1].reply(), Reply::Done);
}

#[test]
fn a_buffer_can_be_unmapped_right_after_dereg_mr() {
    let servers = Server::several(2);
    let placements = Work::f32_sum(1 << 20).both_placements().into_iter().cycle();
    for (index, (version, work)) in VERSIONS.zip(placements).enumerate() {
        let job = Job::spawn_on(&[Host::LOCAL; 3], &servers[..index % 3], &[]);
        job.connect(version);
        // The others start one fewer, so the last request at least is in flight at the abort.
        let aborting = index % 2;
        for (rank, process) in job.ranks.iter().enumerate() {
            process.order(&Order::Abort(work, if rank == aborting { 8 } else { 7 }));
        }
        job.ranks[aborting].failure();
        for process in (0..3).filter(|&rank| rank != aborting).map(|rank| &job.ranks[rank]) {
            // Its own requests may have ended either way, but the group has failed for good.
            let _ = process.outcome();
            process.order(&Order::Reduce(vec![work]));
            process.failure();
        }
        job.run(&Order::Unload);
    }
}

#[test]
#[allow(unsafe_code)]
fn dereg_mr_of_a_shared_host_buffer_stops_every_comm_that_uses_it() {
    let collnet = plugin(7).collnet().unwrap();
    let group_of_two = || {
        let listeners = [0, 1].map(|_| collnet.listen(0).unwrap());
        let handles = &listeners.each_ref().map(|listener| listener.handle());
        let [first, second] = listeners;
        std::thread::scope(|scope| {
            let second = scope.spawn(move || second.connect(handles, 1).unwrap());
            (first.connect(handles, 0).unwrap(), second.join().unwrap())
        })
    };
    let ((mut idle, _idle_peer), (mut busy, _late_peer)) = (group_of_two(), group_of_two());
    let buffer = idle.register(1 << 20).unwrap();
    // SAFETY: nothing looks at the bytes.
    let shared = unsafe { busy.share(&idle, buffer) }.unwrap();
    assert!(busy.all_reduce(shared, shared, DataType::F32, ReduceOp::Sum).unwrap());
    assert_eq!(busy.poll().unwrap(), None);
    idle.deregister(buffer).unwrap();
    assert!(busy.poll().is_err());
}

#[test]
fn nobody_waits_for_a_rank_that_was_finalised_before_connect() {
    let waiting = plugin(11).collnet().unwrap();
    for rank in [0, 1] {
        let (listener, aborted) = (waiting.listen(0).unwrap(), plugin(11).collnet().unwrap());
        let abandoned = aborted.listen(0).unwrap();
        let mut handles = [abandoned.handle(); 2];
        handles[rank] = listener.handle();
        abandoned.abandon();
        drop(aborted);
        let connecting = std::thread::spawn(move || listener.connect(&handles, rank).is_ok());
        until("connect to end", || connecting.is_finished().then_some(()));
        assert!(!connecting.join().unwrap());
    }
}

#[test]
fn loading_using_and_unloading_100_times_leaks_nothing() {
    let servers = Server::several(1);
    let job = Job::spawn_on(
        &[Host::LOCAL; 2],
        &servers,
        &[PLAIN_ALLOCATOR, ("SUMCAST_WORKER_SHARDS", "on")],
    );
    let cycle = |rounds: usize| {
        for version in VERSIONS.cycle().take(rounds) {
            job.connect(version);
            job.reduce([Work::f32_sum(100_003)]);
            job.run(&Order::UseNet);
            job.run(&Order::Unload);
        }
    };
    let measure_all = || job.ranks.iter().map(Rank::usage).collect::<Vec<_>>();
    let unloaded = measure_all();
    // The library itself stays, and so do the stacks that the C library keeps for new threads.
    cycle(14);
    let warm = measure_all();
    cycle(100);
    for ((rank, unloaded), warm) in job.ranks.iter().zip(unloaded).zip(warm) {
        // A joined thread stays listed for a moment.
        let last = until("threads to end", || {
            Some(rank.usage()).filter(|u| u.threads == unloaded.threads)
        });
        assert_eq!(last.descriptors, unloaded.descriptors);
        // The smallest allocation, leaked in each round, would add this much.
        assert!(last.heap < warm.heap + 3200, "{warm:?} grew to {last:?}");
        assert!(last.mapped < warm.mapped + (8 << 20), "{warm:?} grew to {last:?}");
    }
}

#[test]
fn a_refused_connect_leaks_nothing_though_its_listener_is_never_closed() {
    let job = Job::spawn_each(&[], &[&[], &[("SUMCAST_WIRE", "bf16")]]);
    let counts = || {
        job.order(&Order::Measure);
        let usages = job.ranks.iter().map(|rank| match rank.reply() {
            Reply::Usage(usage) => (usage.threads, usage.descriptors),
            other => panic!("{other:?}"),
        });
        usages.collect::<Vec<_>>()
    };
    let before = counts();
    for version in VERSIONS {
        job.begin_connect(version);
        job.failures();
        job.run(&Order::Unload);
        until("threads and descriptors to go", || (counts() == before).then_some(()));
    }
}

#[test]
fn a_listener_can_be_closed_after_a_failed_connect() {
    for version in VERSIONS {
        let collnet = plugin(version).collnet().unwrap();
        let mut failed = collnet.listen(0).unwrap();
        assert!(failed.connect_and_keep(&[failed.handle(), [0; 128]], 0).is_err());
        let next = collnet.listen(0).unwrap();
        failed.close().unwrap();
        next.close().unwrap();
    }
}
