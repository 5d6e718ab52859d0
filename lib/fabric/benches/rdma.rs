//! The rate of large messages through a channel over RDMA, in bytes per second. `cargo xtask bench
//! rdma` puts it beside `ib_write_bw`. Its arguments are the size and the number of messages.
#![allow(clippy::unwrap_used)]

#[path = "../tests/support/mod.rs"]
mod support;

use std::collections::VecDeque;
use std::time::Instant;

use sumcast_fabric::verbs::Options;

/// What NCCL keeps in flight.
const DEPTH: usize = 8;

fn main() {
    let numbers: Vec<usize> = std::env::args().filter_map(|word| word.parse().ok()).collect();
    let [size, messages] = numbers[..] else { return eprintln!("run `cargo xtask bench rdma`") };
    let ends = support::rdma_ends(Options::default());
    let mut buffers = [0, 1].map(|side| ends[side].noise(size, side as u64));
    let regions = buffers.each_mut().map(support::Bytes::region);
    let mut channels = support::channels(&ends, 0);
    support::transfer(&mut channels, regions[0], regions[1]).unwrap();

    let (mut in_flight, mut done) = ([VecDeque::new(), VecDeque::new()], [0, 0]);
    let start = Instant::now();
    while done != [messages; 2] {
        for (side, (channel, requests)) in channels.iter_mut().zip(&mut in_flight).enumerate() {
            while requests.len() < DEPTH.min(messages - done[side]) {
                requests.extend(channel.start(regions[side]).unwrap());
            }
            while requests
                .pop_front_if(|&mut oldest| channel.poll(oldest).unwrap().is_some())
                .is_some()
            {
                done[side] += 1;
            }
        }
    }
    let rate = (size * messages) as f64 / start.elapsed().as_secs_f64();
    assert!(buffers[0][..] == buffers[1][..]);
    println!("channel {rate:.0}");
}
