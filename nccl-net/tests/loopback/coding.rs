//! Compression and the cache of repeated blocks, through the net table and a proxy that counts bytes.

#[allow(dead_code)]
#[path = "../../../lib/fabric/tests/support/proxy.rs"]
mod proxy;

use std::collections::VecDeque;
use std::process::Command;
use std::rc::Rc;
use std::{env, thread};

use fastrand::Rng;
use sumcast_nccl_abi::loader::{RecvComm, SendComm, Span};

use self::proxy::Proxy;
use crate::support::*;

const OWN_PROCESS: &str = "SUMCAST_TEST_OWN_PROCESS";
/// Each channel's buffers, which are used in turn as NCCL's are.
const SLOTS: usize = 4;
const SLOT_LEN: usize = 1 << 20;
const GUARD: [u8; 8] = *b"past end";

type Message = Rc<[u8]>;

/// The plugin reads its settings once, so this runs the calling test again in a new process.
#[allow(unsafe_code)]
fn with_settings(settings: &[(&str, &str)], test: impl FnOnce()) {
    if env::var_os(OWN_PROCESS).is_some() {
        // SAFETY: the harness's only other thread waits for this one.
        settings.iter().for_each(|(name, value)| unsafe { env::set_var(name, value) });
        return test();
    }
    if over_verbs() {
        return;
    }
    let mut command = Command::new(env::current_exe().unwrap());
    command.args([thread::current().name().unwrap(), "--exact", "--no-capture"]);
    command.env("SUMCAST_TEST_PLUGIN", &ARTIFACTS.plugin);
    command.env("SUMCAST_TEST_SERVER", &ARTIFACTS.server);
    let output = command.env(OWN_PROCESS, "1").output().unwrap();
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(output.status.success() && said.contains("1 passed"), "{said}");
    print!("{said}");
}

struct Path {
    /// First, so that they close while the proxy still forwards.
    channels: Vec<Channel>,
    proxy: Proxy,
    random: Rng,
}

struct Channel {
    sender: SendComm,
    receiver: RecvComm,
    buffers: [Span; 2],
    /// From the oldest that has not been received on. How many of them each end has started.
    messages: VecDeque<Message>,
    started: [usize; 2],
    received: usize,
}

impl Path {
    fn new(version: u32, seed: u64) -> Self {
        let net = plugin(version).net().unwrap();
        let mut listener = net.listen(0).unwrap();
        let direct = sumcast_fabric::Handle::decode(&listener.handle()).unwrap();
        let proxy = Proxy::start(direct.address);
        let handle = sumcast_fabric::Handle { address: proxy.address, ..direct }.encode();
        let open = |_| {
            let (mut sender, mut receiver) = connect_to(&net, handle, &mut listener);
            let buffers = [sender.register(SLOTS * SLOT_LEN), receiver.register(SLOTS * SLOT_LEN)];
            let (buffers, messages) = (buffers.map(Result::unwrap), VecDeque::new());
            Channel { sender, receiver, buffers, messages, started: [0; 2], received: 0 }
        };
        Self { channels: (0..3).map(open).collect(), proxy, random: Rng::with_seed(seed) }
    }

    /// Sends each on any channel, and checks it. Gives the bytes on the wire over the plain ones.
    fn carry(&mut self, messages: &[Message], mut after_each: impl FnMut(&Proxy)) -> f64 {
        let before = self.proxy.carried();
        for message in messages {
            self.channels[self.random.usize(..3)].messages.push_back(Rc::clone(message));
        }
        for _ in messages {
            until("a message", || {
                let mut turns = (0..30).map(|_| (self.random.usize(..3), self.random.bool()));
                turns.any(|(channel, sends)| self.channels[channel].step(sends)).then_some(())
            });
            after_each(&self.proxy);
        }
        let plain: usize = messages.iter().map(|message| message.len()).sum();
        (self.proxy.carried() - before) as f64 / plain as f64
    }

    /// The same, after as many rounds as a loaded machine may need to size the cache.
    fn least_share(&mut self, rounds: usize, mut next: impl FnMut() -> Vec<Message>) -> f64 {
        let shares = Vec::from_iter((0..rounds).map(|_| self.carry(&next(), |_| ())));
        println!("{shares:.3?}");
        shares.into_iter().fold(f64::MAX, f64::min)
    }
}

impl Channel {
    /// Returns whether a message has come.
    fn step(&mut self, sends: bool) -> bool {
        let side = usize::from(!sends);
        let slot = |number: usize| self.buffers[side].slice(number % SLOTS * SLOT_LEN, SLOT_LEN);
        let (next, span) = (self.started[side], slot(self.received + self.started[side]));
        let message = self.messages.get(next);
        if sends {
            if let Some(message) = message.filter(|_| self.sender.in_flight() < SLOTS) {
                let span = span.slice(0, message.len());
                self.sender.bytes_mut(span).unwrap().copy_from_slice(message);
                self.started[side] += usize::from(self.sender.send(span).unwrap());
            } else if self.sender.in_flight() > 0 {
                self.sender.poll().unwrap();
            }
        } else if let Some(message) = message.filter(|_| next < SLOTS) {
            let guard = span.slice(message.len(), GUARD.len());
            self.receiver.bytes_mut(guard).unwrap().copy_from_slice(&GUARD);
            self.started[side] += usize::from(self.receiver.receive(span).unwrap());
        } else if let Some(len) = (next > 0).then(|| self.receiver.poll().unwrap()).flatten() {
            let bytes = self.receiver.bytes(slot(self.received).slice(0, len + GUARD.len()));
            let expected = self.messages.pop_front().unwrap();
            assert!(bytes.unwrap().split_at(len) == (&expected, &GUARD), "{}", self.received);
            (self.started, self.received) = (self.started.map(|it| it - 1), self.received + 1);
            return true;
        }
        false
    }
}

/// Messages are cut from these at any offset, which makes new ones cheap.
struct Source {
    /// Random bits, bf16, f32 that was bf16, f32, LL's lines of data and flags, and mostly zeros.
    kinds: [Vec<u8>; 6],
    random: Rng,
}

const NOISE: usize = 0;
const BF16: usize = 1;

impl Source {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let kinds = std::array::from_fn(|kind| {
            let word = |index: usize| {
                let bits = random.u32(..);
                let value = |bits: u32| (f32::from(bits as i16) * 1.3e-6).to_bits();
                let [low, high] = [value(bits), value(bits >> 16)];
                let sparse = if (index / 3000).is_multiple_of(5) { high } else { 0 };
                let line = if index.is_multiple_of(2) { bits } else { 7 };
                [bits, high & !0xffff | low >> 16, high & !0xffff, high, line, sparse][kind]
            };
            (0..3 * SLOT_LEN / 8).map(word).flat_map(u32::to_le_bytes).collect()
        });
        Self { kinds, random }
    }

    fn cut(&mut self, kind: usize, len: usize) -> Message {
        self.kinds[kind][4 * self.random.usize(..SLOT_LEN / 8)..][..len].into()
    }

    fn several(&mut self, kind: usize, count: usize) -> Vec<Message> {
        (0..count).map(|_| self.cut(kind, 800_000)).collect()
    }

    /// Often at an edge of what is coded, of a block or of a piece.
    fn any(&mut self) -> Message {
        let len = match self.random.u8(..8) {
            0 => self.random.usize(..SLOT_LEN - GUARD.len()) >> self.random.u32(..20),
            1..4 => {
                [16 << 10, 40 << 10, 256 << 10][self.random.usize(..3)] + self.random.usize(..3) - 1
            }
            _ => self.random.usize(..300_000),
        };
        let kind = self.random.usize(..self.kinds.len());
        self.cut(kind, len)
    }

    /// With a few bits flipped, or another end.
    fn near(&mut self, message: &[u8]) -> Message {
        let mut bytes = message.to_vec();
        match self.random.u8(..4) {
            _ if bytes.is_empty() => {}
            0 => bytes.truncate(bytes.len() - 1),
            1 => bytes.push(0),
            _ => (0..self.random.usize(1..5)).for_each(|_| {
                bytes[self.random.usize(..message.len())] ^= 1 << self.random.u8(..8);
            }),
        }
        bytes.into()
    }
}

/// Loops over messages that change a little or wholly, with resets and corruption in some rounds.
fn churn(version: u32, seed: u64) -> f64 {
    let (mut path, mut source) = (Path::new(version, seed), Source::new(seed));
    let (mut messages, mut faults) =
        (Vec::from_iter((0..32).map(|_| source.any())), Rng::with_seed(seed));
    let mut least = f64::MAX;
    for round in 0..30 {
        for message in &mut messages {
            match source.random.u8(..8) {
                0 => *message = source.any(),
                1..4 => *message = source.near(message),
                _ => {}
            }
        }
        // Twice in a row, so that a reference is on its way together with what it refers to.
        let twice = source.any();
        let share =
            path.carry(
                &[&messages[..], &[Rc::clone(&twice), twice]].concat(),
                |proxy| match faults.u8(..24) {
                    0 if round % 3 == 2 => proxy.reset(),
                    1 if round % 3 == 2 => proxy.flip_bit(0, faults.usize(..100_000)),
                    _ => {}
                },
            );
        least = least.min(share);
    }
    println!("at best {least:.3} of the bytes, over {} sockets", path.proxy.accepted());
    assert!(path.proxy.accepted() > 4);
    least
}

#[test]
fn any_messages_arrive_exactly_at_the_defaults() {
    with_settings(&[], || assert!(churn(12, 1) < 0.5));
}

#[test]
fn any_messages_arrive_exactly_over_several_streams_and_a_cache_that_is_too_small() {
    let settings =
        [("SUMCAST_COMPRESS", "on"), ("SUMCAST_CACHE", "2M"), ("NCCL_NSOCKS_PERTHREAD", "4")];
    with_settings(&settings, || assert!(churn(9, 2) < 0.7));
}

#[test]
fn any_messages_arrive_exactly_from_the_cache_alone_with_no_encryption() {
    let settings =
        [("SUMCAST_COMPRESS", "off"), ("SUMCAST_ENCRYPT", "off"), ("NCCL_NSOCKS_PERTHREAD", "3")];
    with_settings(&settings, || assert!(churn(6, 3) < 0.5));
}

#[test]
fn random_bits_hardly_grow_and_floats_shrink() {
    with_settings(&[("SUMCAST_COMPRESS", "on")], || {
        let (mut path, mut source) = (Path::new(11, 4), Source::new(4));
        assert!((1.0..1.01).contains(&path.least_share(2, || source.several(NOISE, 8))));
        assert!((0.55..0.85).contains(&path.least_share(2, || source.several(BF16, 8))));
    });
}

#[test]
fn a_few_changed_values_do_not_spoil_those_around_them() {
    with_settings(&[], || {
        let (mut path, mut source) = (Path::new(11, 5), Source::new(5));
        let frozen = source.several(NOISE, 8);
        let step = || frozen.iter().map(|message| source.near(message)).collect();
        assert!(path.least_share(10, step) < 0.05);
    });
}

#[test]
fn a_loop_twice_as_large_as_the_cache_saves_about_half() {
    with_settings(&[("SUMCAST_CACHE", "3M")], || {
        let (mut path, frozen) = (Path::new(11, 6), Source::new(6).several(NOISE, 8));
        assert!((0.5..0.65).contains(&path.least_share(10, || frozen.clone())));
    });
}

#[test]
fn with_both_off_every_byte_is_sent() {
    with_settings(&[("SUMCAST_COMPRESS", "off"), ("SUMCAST_CACHE", "off")], || {
        let (mut path, frozen) = (Path::new(11, 7), Source::new(7).several(BF16, 8));
        assert!(path.least_share(5, || frozen.clone()) > 1.0);
    });
}
