//! One rank of the demo. It reports to the demo in lines of JSON.

use std::io;
use std::net::Ipv4Addr;
use std::ops::Range;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use half::bf16;
use serde::{Deserialize, Serialize};
use sumcast_allreduce::{Access, Group, HANDLE_LEN, Rendezvous, Settings, Wire};
use sumcast_kernels::pattern::{Data, Pattern};
use sumcast_kernels::{DataType, Mantissa, ReduceOp, reference};

use super::accuracy::{self, Errors};

/// Asks for one more round.
pub const ONCE_MORE: &str = "once more";

#[derive(clap::Args)]
pub struct Args {
    rank: usize,
}

/// What every worker is told once all have given their handles.
#[derive(Deserialize, Serialize)]
pub struct Orders {
    pub handles: Vec<Vec<u8>>,
    pub servers: String,
    pub wire: super::Wire,
    pub size: usize,
    pub rounds: u64,
}

#[derive(Deserialize, Serialize)]
pub struct Round {
    pub time: Duration,
}

#[derive(Deserialize, Serialize)]
pub struct Summary {
    /// Sent and received on its links to shards, its own included.
    pub wire: [u64; 2],
    pub plain: [u64; 2],
    pub share_on_servers: f64,
    pub verified: u64,
}

pub fn main(&Args { rank }: &Args) -> Result<()> {
    let (sender, lines) = mpsc::channel();
    std::thread::spawn(move || {
        let _ = io::stdin().lines().map_while(Result::ok).try_for_each(|line| sender.send(line));
        // The demo has gone, and the main thread may be waiting for a rank that went with it.
        std::process::exit(0);
    });
    work(rank, &lines).with_context(|| format!("worker {rank}"))
}

fn work(rank: usize, lines: &Receiver<String>) -> Result<()> {
    let rendezvous = Rendezvous::listen(Ipv4Addr::LOCALHOST.into(), None, &Access::default())?;
    report(&rendezvous.handle().to_vec())?;
    let orders: Orders = serde_json::from_str(&lines.recv()?)?;
    let group = connect(rendezvous, rank, &orders)?;
    report(&run_rounds(&group, rank, &orders, 0..orders.rounds)?)?;

    // The demo may kill a server meanwhile.
    while lines.recv()? == ONCE_MORE {
        report(&run_rounds(&group, rank, &orders, orders.rounds..orders.rounds + 1)?)?;
    }
    report(&measure_errors(&group, rank, orders.handles.len())?)?;
    // The others may still need this rank's worker shard.
    lines.recv()?;
    drop(group);
    report(&())
}

fn connect(rendezvous: Rendezvous, rank: usize, orders: &Orders) -> Result<Group> {
    let handles = orders.handles.iter().map(|handle| handle.as_slice().try_into());
    let handles: Vec<[u8; HANDLE_LEN]> = handles.collect::<Result<_, _>>()?;
    let settings = Settings::from_lookup(&|name| match name {
        "SUMCAST_SERVERS" if !orders.servers.is_empty() => Some(orders.servers.clone()),
        "SUMCAST_WIRE" => Some(orders.wire.name()),
        // The demo is to show a network's bytes and shares, and not those that suit these cores.
        "SUMCAST_COMPRESS" => Some("on".into()),
        "SUMCAST_ADAPT" => Some("off".into()),
        _ => None,
    })?;
    Ok(Group::connect(rendezvous, &handles, rank, Ok(settings))?)
}

fn run_rounds(group: &Group, rank: usize, orders: &Orders, rounds: Range<u64>) -> Result<Summary> {
    let ranks = orders.handles.len();
    let pattern = Pattern::new(DataType::F32, ReduceOp::Sum, ranks).data(Data::Gradients);
    let pattern = pattern.wire(orders.wire.name().parse::<Wire>()?.mantissa());
    let barrier = || group.all_reduce(&[0], &mut [0], DataType::U8, ReduceOp::Max);
    let (mut input, mut result) = (vec![0; orders.size], vec![0; orders.size]);

    let mut verified = 0;
    for round in rounds {
        pattern.fill(rank, round, &mut input);
        // Keeps the others' filling and checking out of this rank's time.
        barrier()?;
        let start = Instant::now();
        group.all_reduce(&input, &mut result, DataType::F32, ReduceOp::Sum)?;
        let time = start.elapsed();
        barrier()?;
        pattern.verify(round, &result).with_context(|| format!("round {round}"))?;
        verified += (result.len() / DataType::F32.size()) as u64;
        report(&Round { time })?;
    }
    let traffic = group.traffic();
    Ok(Summary {
        wire: [traffic.sent, traffic.received],
        plain: [traffic.plain_sent, traffic.plain_received],
        share_on_servers: traffic.through_servers as f64 / traffic.input as f64,
        verified,
    })
}

/// Every rank checks the sum, and rank 0 reports its error.
fn measure_errors(group: &Group, rank: usize, ranks: usize) -> Result<Option<Errors>> {
    let bytes = |values: &Vec<bf16>| -> Vec<u8> {
        values.iter().flat_map(|value| value.to_le_bytes()).collect()
    };
    let gradients: Vec<_> = (0..ranks).map(accuracy::gradient).collect();
    let inputs: Vec<_> = gradients.iter().map(bytes).collect();
    let input = inputs.get(rank).context("the rank is outside its group")?;

    let (mut result, mut expected) = (vec![0; input.len()], vec![0; input.len()]);
    // In pieces that a narrow wire leaves exact, since this is about bf16 sums themselves.
    let piece = Mantissa::EXACT_BELOW / 2;
    for (input, result) in input.chunks(piece).zip(result.chunks_mut(piece)) {
        group.all_reduce(input, result, DataType::Bf16, ReduceOp::Sum)?;
    }
    reference::reduce(DataType::Bf16, ReduceOp::Sum, &inputs, &mut expected)?;
    ensure!(result == expected, "the bf16 sum differs from the reference");

    let result: Vec<_> = result.as_chunks().0.iter().copied().map(bf16::from_le_bytes).collect();
    Ok((rank == 0).then(|| accuracy::compare(&gradients, &result)))
}

fn report(message: &impl Serialize) -> Result<()> {
    Ok(sumcast_console::print(&(serde_json::to_string(message)? + "\n"))?)
}
