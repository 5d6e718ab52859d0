//! Fuzz targets: what a peer may send, through the decoders and into the machines behind them.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use sumcast_fabric::message::{Text, decode, encode};
use sumcast_fabric::{Buffer, Disconnect, HEADER_LEN};
use sumcast_kernels::{DataType, Mantissa, ReduceOp};

use super::control::{Hello, HostInfo, Measurement, Order, Placement, Plan, Report};
use super::session::{Join, Padding, Ports, Reply, Request, Shape};
use super::{Frame, GroupFailure, HostFault, Loss, Notice, Peer, RankName, Refusal, Slice};
use crate::machine::{
    Action, Admission, Change, Coordinator, Dispatch, Member, Pipeline, Policy, Replay, Shard,
    ShardSpec, Work,
};
use crate::plan::{Geometry, MAX_STREAMS, Tuning};
use crate::status::{GroupStatus, RankStatus, Status};

const END: [u8; 2] = [0xfe, 0xfd];
const INFO: HostInfo = HostInfo {
    instance: 7,
    link_rate: Some(1 << 33),
    threads: 4,
    free_memory: 1 << 30,
    addresses: Vec::new(),
    round_trip: Duration::ZERO,
};

fn address(port: u16) -> SocketAddr {
    ([127, 0, 0, 1], port).into()
}

/// Prints them too, for the fuzzer.
fn check_seeds(seeds: &[Vec<u8>], takes: impl Fn(&[u8]) -> bool) {
    for seed in seeds {
        assert!(takes(seed));
        println!("seed: {seed:?}");
    }
}

/// A pair of bytes that is in no seed ends each message, so that mutations may change its length.
fn stream<T: Serialize>(messages: impl IntoIterator<Item = T>) -> Vec<u8> {
    messages.into_iter().flat_map(|message| [encode(&message), END.into()]).flatten().collect()
}

/// Up to the first that does not decode.
fn messages<T: DeserializeOwned>(mut bytes: &[u8]) -> impl Iterator<Item = T> {
    std::iter::from_fn(move || {
        let (message, rest) = bytes.split_at(bytes.windows(2).position(|pair| pair == END)?);
        bytes = &rest[END.len()..];
        decode(message).ok()
    })
}

/// Whatever decodes must come back the same once it is sent on.
fn survives<T: Serialize + DeserializeOwned>(input: &[u8]) -> bool {
    let sent = match decode::<T>(input) {
        Ok(message) => encode(&message),
        Err(cause) => {
            assert!(!cause.to_string().contains(char::is_control));
            return false;
        }
    };
    assert_eq!(encode(&decode::<T>(&sent).unwrap()), sent);
    true
}

#[test]
fn sessions() {
    let shape = Shape { ranks: 4, shards: 2, slots: 8, slice_bytes: 8192, worker: Some(1) };
    let (group, host_name, ports) = ([3; 16], Text::of("gpu7"), Ports::default());
    let requests = [
        Request::Probe(ports.clone(), Padding::default()),
        Request::Join(Join {
            group,
            epoch: 2,
            rank: 1,
            host_name,
            job: Text::of("gpt-7"),
            shape,
            ports,
        }),
        Request::Attach { group, epoch: 2, rank: 1, shard: 0 },
    ];
    let rank = RankStatus { address: Some(address(1)), ..RankStatus::default() };
    let group = GroupStatus { ranks: vec![rank], waiting_for: vec![0], ..GroupStatus::default() };
    let replies = [
        Reply::Info(INFO, Padding::default()),
        Reply::Status(Box::new(Status { groups: vec![group], ..Status::default() })),
        Reply::Joined { epoch: 2, slots: Err(Refusal::NoMemory { needed: 3, free: 1, most: 2 }) },
    ];
    let seeds = Vec::from_iter(requests.iter().map(encode).chain(replies.iter().map(encode)));
    let takes = |input: &[u8]| survives::<Request>(input) | survives::<Reply>(input);
    check_seeds(&seeds, takes);
    bolero::check!(name = "sessions").with_iterations(0).for_each(|input| _ = takes(input));
}

#[test]
fn notices() {
    let operations = [(0, Text::of("sum")), (1, Text::of("max"))];
    let silence = Disconnect::Silent(Duration::from_secs(3));
    let seeds = [
        Notice::Host(HostFault::LostRank { rank: 1, cause: silence }),
        Notice::Host(Refusal::NoMemory { needed: 3, free: 1, most: 2 }.into()),
        Notice::Fatal(GroupFailure::Disagreement(operations[0].clone(), operations[1].clone())),
    ];
    let takes = |input: &[u8]| {
        let text = match decode(input) {
            Ok(Notice::Host(fault)) => fault.to_string(),
            Ok(Notice::Fatal(cause)) => cause.to_string(),
            Err(_) => return false,
        };
        assert!(!text.contains(char::is_control), "{text:?} would reach a log");
        true
    };
    check_seeds(&seeds.each_ref().map(encode), takes);
    bolero::check!(name = "notices").with_iterations(0).for_each(|input| _ = takes(input));
}

/// Joins and departures of any sessions. The host must stay within its memory, and get it all back.
#[test]
fn joins() {
    const MEMORY: u64 = 1 << 20;
    let join = |group, epoch, rank| {
        let shape = Shape { ranks: 2, shards: 2, slots: 8, slice_bytes: 8192, worker: None };
        let (host_name, job, ports) = Default::default();
        Join { group: [group; 16], epoch, rank, host_name, job, shape, ports }
    };
    let life = [(1, 0, 0), (1, 0, 1), (2, 0, 0), (1, 1, 1), (1, 0, 0)];
    let life = life.map(|(group, epoch, rank)| (rank as u8, group == 2, join(group, epoch, rank)));
    let takes = |input: &[u8]| {
        let (mut admission, mut joined) = (Admission::new(MEMORY), Vec::new());
        let mut open = BTreeMap::new();
        for (session, leaves, join) in messages::<(u8, bool, Join)>(input) {
            if admission.join(&join, session).is_ok() {
                assert_eq!(admission.check_link(&join.group, join.epoch, join.rank, 0), Ok(()));
                joined.push((join.group, join.rank, session));
            }
            if leaves {
                admission.leave(&join.group, join.rank, session);
            }
            while let Some((group, change)) = admission.next_change() {
                match change {
                    Change::Open(allocation) => _ = open.insert(group, allocation.memory),
                    Change::LoseRank(_) => assert!(open.contains_key(&group)),
                    Change::Remove => assert!(open.remove(&group).is_some()),
                }
            }
            assert_eq!(open.values().sum::<u64>() + admission.free_memory(), MEMORY);
        }
        for (group, rank, session) in &joined {
            admission.leave(group, *rank, *session);
        }
        assert_eq!(admission.free_memory(), MEMORY);
        !joined.is_empty()
    };
    check_seeds(&[stream(life)], takes);
    bolero::check!(name = "joins").with_iterations(0).for_each(|input| _ = takes(input));
}

/// Two ranks, in any order. Whatever they say, rank 0 must make only plans that hosts can take.
#[test]
fn reports() {
    let hello = |rank| {
        Report::Hello(Hello {
            rank,
            ranks: 2,
            host_name: Text::of("gpu"),
            link_rate: Some(1 << 33),
            settings: Ok(vec![(Text::of("SUMCAST_WIRE"), Text::of("exact"))]),
            worker: Some((address(2), 2)),
            descriptors: None,
            round_trip: Duration::ZERO,
        })
    };
    let both = |report: Report| [(false, report.clone()), (true, report)];
    let measured = Report::Measured(Measurement {
        from: 0,
        busy: Duration::from_secs(1),
        plain: 1 << 30,
        sent: 1 << 28,
        received: 1 << 29,
        windows: 9.0,
        bursts: 2,
        latencies: vec![0.01, 0.5],
    });
    let life = [
        [(false, hello(0)), (true, hello(1))],
        both(Report::Surveyed(vec![(0, Ok(INFO)), (1, Ok(HostInfo { instance: 8, ..INFO }))])),
        both(Report::Ready { epoch: 0 }),
        both(measured.clone()),
        both(Report::Shared { host: 0, jobs: 2.0 }),
        both(measured),
        both(Report::Held { limit: 9 }),
        both(Report::Drained),
        both(Report::Draining { host: 0 }),
        both(Report::Lost { epoch: 0, host: 0, cause: Disconnect::Closed.into() }),
        both(Report::Halted { completed_prefix: 5 }),
        both(Report::Ready { epoch: 1 }),
        both(Report::Leaving { completed_prefix: 9 }),
        both(Report::Flushed),
    ];
    // A hello in the name of a rank that does not exist must not count.
    let impostor = [(false, hello(0)), (true, hello(397_296))];
    let misled = [&impostor, &life[1], life.as_flattened()].concat();
    let takes = |input: &[u8]| {
        let policy =
            Policy { failover: true, strict: false, tuning: Tuning::default(), timeout_ticks: 2 };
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
    };
    check_seeds(&[stream(life.as_flattened()), stream(misled)], takes);
    bolero::check!(name = "reports").with_iterations(0).for_each(|input| _ = takes(input));
}

/// Any orders to a busy rank. Each slice must go to a shard that the rank is linked to.
#[test]
fn orders() {
    let peer = Peer { address: address(1), worker: None };
    let placement = Placement { host: 0, peer: peer.clone(), shards: 2, weight: 9, slots: 4 };
    let plan = |epoch| {
        let (placements, losses) =
            (vec![placement.clone()], vec![Loss::Host(peer.clone(), HostFault::NoRoom.into())]);
        let geometry = Geometry::fixed(8192, 8);
        Order::Plan(Plan { epoch, resume: 0, geometry, rate: 1 << 33, placements, losses })
    };
    let gone = Order::Gone { cause: GroupFailure::RankEnded(RankName { rank: 1, place: None }) };
    let survey = Order::Survey(vec![(0, peer.clone())]);
    let (reweight, drain) =
        (Order::Reweight { from: 9, weights: vec![1] }, Order::Drain { upto: 0 });
    let life = [
        survey,
        plan(0),
        Order::Go,
        Order::Hold,
        reweight,
        drain,
        Order::Halt,
        plan(1),
        Order::Flush { upto: 0 },
        gone,
    ];
    // Listing this many shards would take minutes and all memory.
    let Order::Plan(mut vast) = plan(1) else { unreachable!() };
    vast.placements[0].shards = u32::MAX;
    let work = Work { count: 5000, data_type: DataType::F32, op: ReduceOp::Sum, narrowed: None };
    let takes = |input: &[u8]| {
        let (mut member, mut pipeline) = (Member::default(), Pipeline::default());
        let mut linked_shards = 0;
        let replays = [Replay::FromCopy, Replay::FromInput].into_iter().cycle();
        for (order, replay) in messages(input).zip(replays) {
            pipeline.post(work, replay);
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
                                member.host_silent(host, HostFault::NoRoom, &pipeline);
                            }
                        }
                    }
                    Action::Link(plan, routes) => {
                        if pipeline.restart(plan.geometry, plan.resume, &routes, 1).is_err() {
                            return false;
                        }
                        linked_shards = routes.len();
                        member.linked();
                    }
                    _ => {}
                }
            }
            if let Some(Dispatch { shard, slice, .. }) = pipeline.dispatch(0) {
                assert!(shard < linked_shards && pipeline.expect(shard, &slice).is_some());
                pipeline.received(slice.index, slice.plain());
                member.review(&pipeline);
            }
        }
        linked_shards > 0
    };
    check_seeds(&[stream(life), stream([plan(0), Order::Plan(vast)])], takes);
    bolero::check!(name = "orders").with_iterations(0).for_each(|input| _ = takes(input));
}

/// Each header follows a byte that names its rank, and says whether the ranks read their results,
/// and a byte for the length of its payload.
#[test]
fn frames() {
    let seeds = [(DataType::F32, Some(Mantissa::BF16)), (DataType::I64, None)].map(
        |(data_type, narrowed)| {
            let frame = |turn: u8| {
                let (index, op) = (u64::from(turn / 2), ReduceOp::Sum);
                let slice =
                    Slice { index, operation: 0, count: 99, elements: 8, data_type, op, narrowed };
                [
                    &[turn % 2, slice.plain_len() as u8][..],
                    &Frame::Contribution(slice, slice.plain()).encode(),
                    &[turn % 2, 0],
                    &Frame::Receipt(index).encode(),
                ]
                .concat()
            };
            Vec::from_iter((0..8).flat_map(frame))
        },
    );
    let takes = |input: &[u8]| {
        let spec = ShardSpec { ranks: 2, slots: 2, slice_bytes: 128, worker: Some(0) };
        let mut shard = Shard::new(spec, Buffer::pool(spec.buffers(), spec.slice_bytes).unwrap());
        let (mut announced, mut answered) = ([Vec::new(), Vec::new()], [0, 0]);
        for [lead, len, header @ ..] in input.as_chunks::<{ 2 + HEADER_LEN }>().0 {
            let rank = usize::from(lead % 2);
            let (slice, payload) = match Frame::decode(header, usize::from(*len)) {
                Some(Frame::Contribution(slice, payload)) => (slice, payload),
                Some(Frame::Receipt(upto)) => {
                    shard.take_receipt(rank, upto);
                    continue;
                }
                _ => {
                    shard.lose(rank, Disconnect::unexpected());
                    continue;
                }
            };
            announced[rank].push(slice);
            if let Some(buffer) = shard.announce(rank, slice, payload) {
                assert!(buffer.len() >= payload.len);
                shard.deliver(rank, buffer, Duration::ZERO, &mut |slice, payloads, inputs, _| {
                    assert_eq!([inputs.len(), payloads.len()], [spec.ranks; 2]);
                    Ok(slice.plain())
                });
            }
            for reader in [1, 0].into_iter().filter(|_| *lead < 128) {
                while let Some(frame) = shard.next_frame(reader).map(|(frame, _)| frame) {
                    if let Frame::Result(slice, _) = frame {
                        assert!(announced.iter().all(|each| each[answered[reader]] == slice));
                        answered[reader] += 1;
                    }
                    shard.sent(reader);
                }
            }
        }
        answered[0] > 0
    };
    check_seeds(&seeds, takes);
    bolero::check!(name = "frames").with_iterations(0).for_each(|input| _ = takes(input));
}
