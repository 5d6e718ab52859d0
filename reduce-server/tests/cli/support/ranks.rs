use std::net::Ipv4Addr;
use std::thread;

use sumcast_allreduce::{Error, Group, Rendezvous, Settings};
use sumcast_kernels::pattern::Pattern;
use sumcast_kernels::{DataType, ReduceOp};

/// Ranks that reduce on these servers alone, unless `variables` says otherwise.
pub fn try_connect(
    ranks: usize,
    servers: &str,
    variables: &[(&str, &str)],
) -> Vec<Result<Group, Error>> {
    let defaults =
        [("SUMCAST_SERVERS", servers), ("SUMCAST_WORKER_SHARDS", "off"), ("SUMCAST_ADAPT", "off")];
    let settings = Settings::from_lookup(&|name| {
        let mut all = variables.iter().chain(&defaults);
        all.find(|&&(known, _)| known == name).map(|&(_, value)| value.into())
    });
    let access = &settings.as_ref().unwrap().access;
    let listen = |_| Rendezvous::listen(Ipv4Addr::LOCALHOST.into(), None, access).unwrap();
    let places: Vec<_> = (0..ranks).map(listen).collect();
    let handles: Vec<_> = places.iter().map(Rendezvous::handle).collect();
    thread::scope(|scope| {
        let start = |(rank, place)| {
            let (handles, settings) = (&handles, settings.clone().unwrap());
            scope.spawn(move || Group::connect(place, handles, rank, Ok(settings)))
        };
        let threads: Vec<_> = places.into_iter().enumerate().map(start).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

pub fn connect(ranks: usize, servers: &str, variables: &[(&str, &str)]) -> Vec<Group> {
    try_connect(ranks, servers, variables).into_iter().map(Result::unwrap).collect()
}

/// One verified sum of `bytes` bytes, which each rank joins when `before(rank)` returns.
pub fn all_reduce(groups: &[Group], bytes: usize, before: impl Fn(usize) + Sync) {
    let pattern = Pattern::new(DataType::F32, ReduceOp::Sum, groups.len());
    let inputs: Vec<_> = (0..groups.len()).map(|rank| pattern.input(rank, 0, bytes / 4)).collect();
    thread::scope(|scope| {
        for (rank, (group, input)) in groups.iter().zip(&inputs).enumerate() {
            let before = &before;
            scope.spawn(move || {
                let mut result = vec![0; bytes];
                before(rank);
                group.all_reduce(input, &mut result, DataType::F32, ReduceOp::Sum).unwrap();
                pattern.verify(0, &result).unwrap();
            });
        }
    });
}
