//! The policy on a simulated thread, link and clock.

use std::cell::Cell;

use super::policy::Policy;
use super::{Compressor, Link, Mode};
use crate::tests::data;
use crate::{Element, Level, decode, encode};

const SLICE: usize = 1 << 20;
const GBIT: f64 = 1e9;

struct Thread {
    policy: Policy,
    now: Cell<f64>,
    link: Link,
    /// Seconds for a plain byte, and the share of the size that is left, by level.
    codec: [(f64, f64); 2],
    /// The policy is told only the rate that the thread has reached.
    sees_lower_bound: bool,
    /// Bits and seconds.
    lately: [f64; 2],
    link_idle_at: f64,
}

/// Shares of the slices, and plain bits per second.
#[derive(Debug)]
struct Outcome {
    plain: f64,
    fast: f64,
    tight: f64,
    rate: f64,
}

impl Thread {
    fn new(link: Link) -> Self {
        Self {
            policy: Policy::new(true),
            now: Cell::new(0.0),
            link,
            codec: [(0.06e-9, 0.5), (0.15e-9, 0.45)],
            sees_lower_bound: false,
            lately: [1e5, 1e-3],
            link_idle_at: 0.0,
        }
    }

    fn send(&mut self, stall: f64) -> Option<Level> {
        let (start, len) = (self.now.get(), SLICE as f64);
        let reached = self.lately[0] / self.lately[1];
        let rate = if self.sees_lower_bound { Some(reached) } else { self.link.rate };
        let encode = |level: Level| {
            let (time, ratio) = self.codec[level as usize];
            self.now.set(start + time * len + stall);
            (ratio < 1.0).then_some((ratio * len) as usize)
        };
        let link = Link { rate, ..self.link };
        let mut tried = None;
        let sent = self.policy.send(
            (Element::F32, SLICE),
            link,
            || self.now.get(),
            |level| {
                tried = Some(level);
                encode(level)
            },
        );
        let wire = sent.map_or(len, |(_, len)| len as f64);
        let cpu = 2.0 * (self.now.get() - start) + wire * link.seconds_per_byte + 0.05e-9 * len;
        // The shortest queue: the thread prepares one slice while the link carries the one before.
        let end = self.link_idle_at.max(start + cpu);
        self.link_idle_at = end + 8.0 * wire / self.link.rate.unwrap_or(f64::INFINITY);
        self.now.set(end);
        let [bits, time] = self.lately.map(|sum| 0.95 * sum);
        self.lately = [bits + 8.0 * wire, time + end - start];
        tried
    }

    /// The second of two equal runs.
    fn settle(&mut self) -> Outcome {
        self.run(5.0);
        self.run(5.0)
    }

    fn run(&mut self, seconds: f64) -> Outcome {
        let (end, mut counts) = (self.now.get() + seconds, [0.0; 3]);
        while self.now.get() < end {
            counts[self.send(0.0).map_or(2, |level| level as usize)] += 1.0;
        }
        let slices: f64 = counts.iter().sum();
        let [fast, tight, plain] = counts.map(|count| count / slices);
        Outcome { plain, fast, tight, rate: 8.0 * slices * SLICE as f64 / seconds }
    }
}

#[test]
fn a_slow_link_gets_the_tight_level() {
    for link in [Link::tcp, Link::rdma] {
        let outcome = Thread::new(link(Some(GBIT))).settle();
        assert!(outcome.tight == 1.0, "{outcome:?}");
    }
}

#[test]
fn fast_tcp_gets_the_level_that_costs_least_cpu() {
    let mut thread = Thread::new(Link::tcp(Some(100.0 * GBIT)));
    assert!(thread.settle().fast > 0.99);
    thread.codec = [(0.2e-9, 0.7), (0.3e-9, 0.65)];
    assert!(thread.settle().plain > 0.99);
}

#[test]
fn a_codec_that_cannot_keep_up_takes_some_of_the_slices() {
    let mut thread = Thread::new(Link::rdma(Some(30.0 * GBIT)));
    let outcome = thread.settle();
    assert!(outcome.plain > 0.2 && outcome.fast > 0.2, "{outcome:?}");
}

#[test]
fn no_link_gets_slower_even_if_its_rate_is_only_a_lower_bound() {
    for gbits in [1.0, 10.0, 25.0, 40.0, 50.0, 70.0, 100.0, 400.0] {
        for link in [Link::tcp, Link::rdma].map(|link| link(Some(gbits * GBIT))) {
            for slowness in [1.0, 4.0, 20.0] {
                let mut thread = Thread { sees_lower_bound: true, ..Thread::new(link) };
                thread.codec = thread.codec.map(|(time, ratio)| (slowness * time, ratio));
                let plain = (gbits * GBIT).min(8.0 / (link.seconds_per_byte + 0.05e-9));
                let outcome = thread.settle();
                assert!(outcome.rate > 0.97 * plain, "{link:?}, {slowness}: {outcome:?}");
            }
        }
    }
}

#[test]
fn it_backs_off_from_a_slow_cpu_and_comes_back() {
    let mut thread = Thread::new(Link::tcp(Some(5.0 * GBIT)));
    let quick = thread.codec;
    assert!(thread.settle().tight > 0.98);
    thread.codec = quick.map(|(time, ratio)| (100.0 * time, ratio));
    assert!(thread.settle().plain > 0.9);
    thread.codec = quick;
    thread.run(20.0);
    assert!(thread.settle().tight > 0.98);
}

#[test]
fn busy_cores_end_compression_on_a_fast_link_but_not_on_a_slow_one() {
    let plain_share = |gbits: f64, slowdown: f64| {
        let mut thread = Thread::new(Link::tcp(Some(gbits * GBIT)));
        thread.codec = [(0.1e-9, 0.7), (0.2e-9, 0.65)];
        thread.policy.slowdown = slowdown;
        thread.settle().plain
    };
    assert!(plain_share(5.0, 1.0) < 0.01 && plain_share(1.0, 4.0) < 0.01);
    assert!(plain_share(5.0, 4.0) > 0.98);
}

#[test]
fn one_preemption_changes_nothing() {
    let mut thread = Thread::new(Link::tcp(Some(GBIT)));
    thread.settle();
    thread.send(0.005);
    assert_eq!(thread.run(0.1).plain, 0.0);
}

#[test]
fn data_that_does_not_shrink_is_only_probed() {
    let mut thread = Thread::new(Link::tcp(Some(10.0 * GBIT)));
    let shrinking = thread.codec;
    thread.codec = shrinking.map(|(time, _)| (time, 1.0));
    let outcome = thread.settle();
    assert!(outcome.plain > 0.98 && outcome.plain < 1.0, "{outcome:?}");
    thread.codec = shrinking;
    assert_eq!(thread.settle().plain, 0.0);
}

#[test]
fn an_unknown_rate_compresses_on_tcp_and_not_on_rdma() {
    assert_eq!(Thread::new(Link::tcp(None)).settle().plain, 0.0);
    assert!(Thread::new(Link::rdma(None)).settle().plain > 0.99);
}

#[test]
fn on_never_chooses_plain() {
    let link = Link::rdma(Some(400.0 * GBIT));
    let outcome = Thread { policy: Policy::new(false), ..Thread::new(link) }.settle();
    assert!(outcome.plain == 0.0 && outcome.fast > 0.99, "{outcome:?}");
}

#[test]
fn a_compressor_names_the_level_of_its_code() {
    let plain = data::f32_bytes(&data::sum(&mut fastrand::Rng::with_seed(1), 4, 1, 20_000));
    let [mut code, mut again, mut back] = [(); 3].map(|()| vec![0; plain.len()]);
    let mut compressor = Compressor::new(Mode::On);
    for rate in [0.0, f64::NAN, GBIT, GBIT, f64::INFINITY] {
        let link = Link::tcp(Some(rate));
        let len = compressor.compress(Element::F32, &plain, &mut code, link).unwrap();
        assert_eq!(encode(compressor.level(), Element::F32, &plain, &mut again), Some(len));
        decode(&code[..len], &mut back).unwrap();
        assert!(back == plain);
    }
    let mut off = Compressor::new(Mode::Off);
    assert_eq!(off.compress(Element::F32, &plain, &mut code, Link::tcp(Some(GBIT))), None);
}
