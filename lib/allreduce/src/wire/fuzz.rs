//! Fuzz targets: what a peer may send, through the decoders and into the machines behind them.

use std::net::SocketAddr;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use sumcast_fabric::HEADER_LEN;
use sumcast_kernels::{DataType, ReduceOp};

use super::control::{Hello, HostInfo, Order, Peer, Placement, Plan, Report};
use super::handle::Handle;
use super::session::{Join, Ports, Reply, Request, Shape};
use super::{Frame, Slice, decode, encode};
use crate::machine::{Action, Coordinator, Member, Pipeline, Policy, Shard, ShardSpec};
use crate::plan::{Geometry, MAX_STREAMS, Tuning};
use crate::status::{GroupStatus, RankStatus, Status};
use crate::{HANDLE_LEN, Wire};

const ROUNDS: u64 = 5000;
const INFO: HostInfo =
    HostInfo { instance: 7, link_rate: Some(1 << 33), threads: 4, free_memory: 1 << 30 };

fn address(port: u16) -> SocketAddr {
    ([127, 0, 0, 1], port).into()
}

fn stream<T: Serialize>(messages: impl IntoIterator<Item = T>) -> Vec<u8> {
    messages.into_iter().flat_map(|message| encode(&message)).collect()
}

/// Up to the first that does not decode.
fn messages<T: DeserializeOwned>(mut bytes: &[u8]) -> impl Iterator<Item = T> {
    std::iter::from_fn(move || {
        let (message, rest) = postcard::take_from_bytes(bytes).ok()?;
        bytes = rest;
        Some(message)
    })
}

/// Whatever decodes must come back the same once it is sent on.
fn survives<T: Serialize + DeserializeOwned>(input: &[u8]) -> bool {
    let Ok(sent) = decode::<T>(input).map(|message| encode(&message)) else { return false };
    assert_eq!(encode(&decode::<T>(&sent).unwrap()), sent);
    true
}

#[test]
fn sessions() {
    let shape = Shape { ranks: 4, shards: 2, slots: 8, slice_bytes: 8192, worker: Some(1) };
    let (group, host_name, ports) = ([3; 16], "gpu7".into(), Ports::default());
    let requests = [
        Request::Probe(ports.clone()),
        Request::Join(Join { group, epoch: 2, rank: 1, host_name, shape, ports }),
        Request::Attach { group, epoch: 2, rank: 1, shard: 0 },
    ];
    let rank = RankStatus { address: Some(address(1)), ..RankStatus::default() };
    let group = GroupStatus { ranks: vec![rank], waiting_for: vec![0], ..GroupStatus::default() };
    let replies = [
        Reply::Info(INFO),
        Reply::Status(Box::new(Status { groups: vec![group], ..Status::default() })),
        Reply::Joined { epoch: 2, slots: Err("full".into()) },
    ];
    let seeds = Vec::from_iter(requests.iter().map(encode).chain(replies.iter().map(encode)));
    sumcast_fuzz::run(&seeds, ROUNDS, |input| {
        survives::<Request>(input) | survives::<Reply>(input)
    });
}

#[test]
fn handles() {
    let addresses = [address(8918), "[fe80::1]:1".parse().unwrap()];
    let seeds = addresses.map(|address| Handle { address, secret: [9; 32] }.encode());
    sumcast_fuzz::run(&seeds, ROUNDS, |input| {
        let bytes: [u8; HANDLE_LEN] = std::array::from_fn(|at| *input.get(at).unwrap_or(&0));
        let Ok(handle) = Handle::decode(&bytes) else { return false };
        assert_eq!(Handle::decode(&handle.encode()), Ok(handle));
        true
    });
}

/// Two ranks, in any order. Whatever they say, rank 0 must make only plans that hosts can take.
#[test]
fn reports() {
    let hello = |rank| {
        Report::Hello(Hello {
            rank,
            ranks: 2,
            host_name: "gpu".into(),
            link_rate: Some(1 << 33),
            settings: Ok(vec![("SUMCAST_WIRE".into(), "exact".into())]),
            worker: Some((address(2), 2)),
        })
    };
    let both = |report: Report| [(false, report.clone()), (true, report)];
    let life = [
        [(false, hello(0)), (true, hello(1))],
        both(Report::Surveyed(vec![(0, Ok(INFO))])),
        both(Report::Ready { epoch: 0 }),
        both(Report::Draining { host: 0 }),
        both(Report::Lost { epoch: 0, host: 0, cause: "reset".into() }),
        both(Report::Halted { completed_prefix: 5 }),
        both(Report::Ready { epoch: 1 }),
        both(Report::Leaving { completed_prefix: 9 }),
        both(Report::Flushed),
    ];
    // A hello in the name of a rank that does not exist must not count.
    let impostor = [(false, hello(0)), (true, hello(397_296))];
    let misled = [&impostor, &life[1], life.as_flattened()].concat();
    sumcast_fuzz::run(&[stream(life.as_flattened()), stream(misled)], ROUNDS, |input| {
        let policy = Policy { failover: true, tuning: Tuning::default(), timeout_ticks: 2 };
        let (mut coordinator, mut planned) = (Coordinator::new(2, policy), false);
        coordinator.set_servers(&[address(1)]);
        for (second, report) in messages::<(bool, Report)>(input) {
            coordinator.handle_message(second.into(), report);
            coordinator.tick();
            while let Some(order) = coordinator.next_order() {
                let Order::Plan(plan) = order else { continue };
                let is_sound = |host: &Placement| (1..=MAX_STREAMS).contains(&host.shards);
                assert!(
                    plan.geometry.is_valid() && plan.placements.iter().all(is_sound),
                    "{plan:?}"
                );
                planned = true;
            }
        }
        planned
    });
}

#[test]
fn orders() {
    let peer = Peer { address: address(1), worker: None };
    let placement = Placement { host: 0, peer: peer.clone(), shards: 2, weight: 9, slots: 4 };
    let plan = |epoch| {
        let (placements, losses) = (vec![placement.clone()], vec!["server".into()]);
        let geometry = Geometry { slice_bytes: 8192, window: 8 };
        Order::Plan(Plan { epoch, resume: 0, geometry, placements, losses })
    };
    let (survey, gone) = (Order::Survey(vec![(0, peer)]), Order::Gone { cause: "left".into() });
    let life = [survey, plan(0), Order::Go, Order::Halt, plan(1), Order::Flush { upto: 0 }, gone];
    // Listing this many shards would take minutes and all memory.
    let Order::Plan(mut vast) = plan(1) else { unreachable!() };
    vast.placements[0].shards = u32::MAX;
    sumcast_fuzz::run(&[stream(life), stream([plan(0), Order::Plan(vast)])], ROUNDS, |input| {
        let (mut member, mut pipeline) = (Member::default(), Pipeline::new(Wire::Exact));
        let mut linked = false;
        for order in messages(input) {
            member.handle_order(order, &mut pipeline);
            while let Some(action) = member.next_action() {
                match action {
                    Action::Probe(host, _) => member.probed(host, Ok(INFO)),
                    Action::Join(plan) => {
                        for Placement { host, shards, slots, .. } in plan.placements {
                            assert!(shards <= MAX_STREAMS);
                            if shards > 0 {
                                member.joined(host, slots);
                            } else {
                                member.host_silent(host, "refused".into(), &pipeline);
                            }
                        }
                    }
                    Action::Link(plan, routes) => {
                        linked |= pipeline.restart(plan.geometry, plan.resume, &routes, 1).is_ok();
                    }
                    _ => {}
                }
            }
        }
        linked
    });
}

/// Each header follows a byte that names its rank, and says whether that rank reads its results.
#[test]
fn frames() {
    let seeds = [(DataType::F32, true), (DataType::I64, false)].map(|(data_type, narrowed)| {
        let frame = |turn: u8| {
            let (index, op) = (u64::from(turn / 2), ReduceOp::Sum);
            let slice = Slice { index, operation: 0, count: 99, len: 64, data_type, op, narrowed };
            [&[turn % 2][..], &Frame::Contribution(slice).encode()].concat()
        };
        Vec::from_iter((0..8).flat_map(frame))
    });
    sumcast_fuzz::run(&seeds, ROUNDS, |input| {
        let spec = ShardSpec { ranks: 2, slots: 2, slice_bytes: 128, worker: Some(0) };
        let (mut shard, mut announced) = (Shard::new(spec).unwrap(), [Vec::new(), Vec::new()]);
        let mut answered = [0, 0];
        for [lead, header @ ..] in input.as_chunks::<{ 1 + HEADER_LEN }>().0 {
            let rank = usize::from(lead % 2);
            let Some(Frame::Contribution(slice)) = Frame::decode(header) else {
                shard.lose(rank, "nonsense");
                continue;
            };
            announced[rank].push(slice);
            if let Some(buffer) = shard.announce(rank, slice) {
                assert!(buffer.len() >= slice.len as usize);
                shard.deliver(rank, buffer, Duration::ZERO);
            }
            for reader in [1, 0].into_iter().filter(|_| *lead < 128) {
                while let Some(frame) = shard.next_frame(reader).map(|(frame, _)| frame) {
                    if let Frame::Result(slice) = frame {
                        assert!(announced.iter().all(|each| each[answered[reader]] == slice));
                        answered[reader] += 1;
                    }
                    shard.sent(reader);
                }
            }
        }
        answered[0] > 0
    });
}
