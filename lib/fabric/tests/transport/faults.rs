//! Channels over TCP, through a network that fails.

use std::time::{Duration, Instant};

use sumcast_fabric::channel::{Channel, Config, Dialer, Endpoint, Error, Listener};
use sumcast_fabric::{Access, Denial, Disconnect, Handle, Token};

use crate::support::proxy::Proxy;
use crate::support::*;

const TCP: End = End(None);

struct Rig {
    /// Each a sender and its receiver. First, so that they close while the proxy still forwards.
    channels: Vec<[Channel; 2]>,
    proxy: Proxy,
    seed: u64,
}

fn access(token: Option<&str>, encrypt: bool) -> Access {
    Access { token: token.map(|token| Token::new(token.as_bytes())), encrypt }
}

impl Rig {
    fn new(channels: usize, encrypt: bool, peer_timeout: Duration) -> Self {
        let config = Config { access: access(Some("secret"), encrypt), peer_timeout, ..config(1) };
        let [near, far] = [config.clone(), config].map(Endpoint::new);
        let mut listener = Listener::bind(&far, None).unwrap();
        let proxy = Proxy::start(listener.handle().address);
        let handle = Handle { address: proxy.address, ..listener.handle() };
        let open = |_| meet(Dialer::new(&near, &handle, None).unwrap(), &mut listener);
        let channels = (0..channels).map(open).map(|ends| ends.map(Result::unwrap)).collect();
        Self { channels, proxy, seed: 0 }
    }

    /// Sends a message on each channel at once, and calls `meanwhile` until all have come.
    fn exchange(&mut self, len: usize, mut meanwhile: impl FnMut(&Proxy)) {
        let mut buffers = Vec::new();
        let mut requests = Vec::new();
        for channel in self.channels.iter_mut().flatten() {
            self.seed += 1;
            let mut bytes = TCP.noise(len, self.seed);
            requests.push(channel.start(bytes.region()).unwrap());
            buffers.push(bytes);
        }
        until(|| {
            meanwhile(&self.proxy);
            for (channel, request) in self.channels.iter_mut().flatten().zip(&mut requests) {
                request.take_if(|request| channel.poll(*request).unwrap().is_some());
            }
            requests.iter().all(Option::is_none).then_some(())
        });
        assert!(buffers.chunks(2).all(|pair| pair[0][..] == pair[1][..]));
    }
}

#[test]
fn many_channels_share_one_stream_and_learn_its_rate() {
    let mut rig = Rig::new(40, true, TIMEOUT);
    until(|| {
        rig.exchange(1 << 20, |_| ());
        rig.channels[0][0].estimate().rate
    });
    assert!(rig.channels[39][0].estimate().round_trip.is_some());
    assert_eq!(rig.proxy.accepted(), 1);
}

#[test]
fn resets_while_idle_or_busy_lose_nothing() {
    for encrypt in [true, false] {
        let (mut rig, mut random) = (Rig::new(3, encrypt, TIMEOUT), fastrand::Rng::with_seed(1));
        for round in 0..20 {
            let dialed = rig.proxy.accepted();
            let mut polls = if round % 3 == 0 { 0 } else { random.usize(..300) };
            rig.exchange(random.usize(..3 << 20), |proxy| {
                (polls == 0).then(|| proxy.reset());
                polls = polls.wrapping_sub(1);
            });
            rig.proxy.reset();
            rig.exchange(10, |_| ());
            assert!(rig.proxy.accepted() > dialed);
        }
    }
}

#[test]
fn a_flipped_bit_in_either_direction_is_never_delivered() {
    for encrypt in [true, false] {
        let (mut rig, mut random) = (Rig::new(2, encrypt, TIMEOUT), fastrand::Rng::with_seed(2));
        for round in 0..24 {
            let dialed = rig.proxy.accepted();
            // In the envelopes and in the payloads. Only envelopes come back.
            rig.proxy.flip_bit(round % 3 / 2, random.usize(..[88, 600_000, 300][round % 3]));
            until(|| {
                rig.exchange(400_000, |_| ());
                (rig.proxy.accepted() > dialed).then_some(())
            });
        }
    }
}

#[test]
fn a_silent_outage_is_outlived() {
    let mut rig = Rig::new(2, true, Duration::from_secs(16));
    let (start, dialed) = (Instant::now(), rig.proxy.accepted());
    // Until the stream is given up, and another is dialed.
    rig.exchange(20 << 20, |proxy| {
        proxy.set_down(proxy.accepted() == dialed);
        std::thread::sleep(Duration::from_millis(1));
    });
    assert!(start.elapsed() > Duration::from_secs(1));
}

#[test]
fn both_ends_give_up_on_a_peer_that_stays_silent() {
    let mut bytes = [0, 1].map(|_| TCP.bytes(64 << 20, |_| ()));
    let mut rig = Rig::new(1, true, Duration::from_secs(4));
    rig.proxy.set_down(true);
    for (channel, bytes) in rig.channels[0].iter_mut().zip(&mut bytes) {
        let error = channel
            .start(bytes.region())
            .unwrap()
            .map(|request| until(|| channel.poll(request).err()));
        assert!(
            matches!(&error, Some(Error::Lost { cause, .. }) if cause.is_timeout()),
            "{error:?}"
        );
    }
}

#[test]
fn closing_does_not_wait_out_the_peer_timeout() {
    let mut sent = TCP.noise(100_000, 1);
    let mut rig = Rig::new(1, true, 100 * TIMEOUT);
    rig.proxy.set_down(true);
    let [mut sender, _receiver] = rig.channels.remove(0);
    let request = sender.start(sent.region()).unwrap().unwrap();
    until(|| sender.poll(request).unwrap());
    let closing = std::thread::spawn(move || drop(sender));
    until(|| {
        std::thread::sleep(Duration::from_millis(10));
        closing.is_finished().then_some(())
    });
}

#[test]
fn data_shows_on_the_wire_only_with_encryption_off() {
    for (encrypt, len) in [(true, 100), (true, 300_000), (false, 100), (false, 300_000)] {
        let (mut sent, mut received) = (TCP.noise(len, 1), TCP.noise(len, 2));
        let mut rig = Rig::new(1, encrypt, TIMEOUT);
        transfer(&mut rig.channels[0], sent.region(), received.region()).unwrap();
        assert!(sent[..] == received[..]);
        assert_eq!(rig.proxy.has_carried(&sent[len - 16..]), !encrypt);
        assert!(!rig.proxy.has_carried(b"secret"));
    }
}

#[test]
fn a_dialer_with_other_credentials_is_told_which() {
    let cases = [
        (access(Some("a"), true), access(Some("b"), true), 0, Denial::WrongToken),
        (access(None, true), access(None, true), 1, Denial::WrongToken),
        (access(None, true), access(Some("b"), true), 0, Denial::TokenNeeded),
        (access(Some("a"), true), access(None, true), 0, Denial::NoToken),
        (access(None, false), access(None, true), 0, Denial::EncryptionNeeded),
        (access(None, true), access(None, false), 0, Denial::NoEncryption),
    ];
    for (dialing, listening, change, denial) in cases {
        let [near, far] =
            [dialing, listening].map(|access| Endpoint::new(Config { access, ..config(1) }));
        let mut listener = Listener::bind(&far, None).unwrap();
        let mut handle = listener.handle();
        handle.secret[0] ^= change;
        let mut dialer = Dialer::new(&near, &handle, None).unwrap();
        let error = until(|| dialer.connect().transpose()).unwrap_err();
        assert!(
            matches!(error, Error::Connect { cause: Disconnect::Denied(it), .. } if it == denial),
            "{error}"
        );
        assert!(listener.accept().unwrap().is_none());
    }
}

#[test]
fn strays_neither_join_nor_delay_a_channel() {
    let [near, far] = [config(1), config(1)].map(Endpoint::new);
    let mut listener = Listener::bind(&far, None).unwrap();
    let _strays = [&b""[..], b"GET / HTTP/1.1\r\n\r\n", &[0; 5000]].map(|bytes| {
        let mut stray = std::net::TcpStream::connect(listener.handle().address).unwrap();
        std::io::Write::write_all(&mut stray, bytes).map(|()| stray)
    });
    let (mut sent, mut received) = (TCP.noise(100, 1), TCP.noise(100, 2));
    let dialer = Dialer::new(&near, &listener.handle(), None).unwrap();
    let mut ends = meet(dialer, &mut listener).map(Result::unwrap);
    transfer(&mut ends, sent.region(), received.region()).unwrap();
    assert!(sent[..] == received[..] && listener.accept().unwrap().is_none());
}
