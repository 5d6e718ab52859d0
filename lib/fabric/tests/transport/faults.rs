//! Channels over TCP, through a network that fails.

use std::time::{Duration, Instant};

use sumcast_fabric::channel::{
    Channel, Compression, Config, Dialer, Endpoint, Error, Listener, traffic,
};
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
        // All at first, or a sender would be through while its receiver's buffer is filled.
        let seeds = self.seed..self.seed + 2 * self.channels.len() as u64;
        self.seed = seeds.end;
        let mut buffers = Vec::from_iter(seeds.map(|seed| TCP.noise(len, seed)));
        let ends = self.channels.iter_mut().flatten().zip(&mut buffers);
        let mut requests =
            Vec::from_iter(ends.map(|(channel, bytes)| channel.start(bytes.region()).unwrap()));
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

/// Other tests add to the counters too.
#[test]
fn the_counters_show_what_compression_and_the_cache_save() {
    let config = Config { compression: Compression::On, ..config(1) };
    let [near, far] = [config.clone(), config].map(Endpoint::new);
    let mut listener = Listener::bind(&far, None).unwrap();
    let floats = (0..1 << 18).map(|index| (index as f32).to_bits() & !0xffff);
    let floats = Vec::from_iter(floats.flat_map(u32::to_le_bytes));
    let [mut sent, mut received] =
        [TCP.bytes(1 << 20, |bytes| bytes.copy_from_slice(&floats)), TCP.noise(1 << 20, 1)];
    let dialer = Dialer::new(&near, &listener.handle(), None).unwrap();
    let mut channels = meet(dialer, &mut listener).map(Result::unwrap);
    let before = traffic();
    until(|| {
        transfer(&mut channels, sent.region(), received.region()).unwrap();
        (traffic().saved_by_cache >= before.saved_by_cache + (2 << 20)).then_some(())
    });
    let after = traffic();
    assert!(after.saved_by_compression >= before.saved_by_compression + (1 << 19));
    assert!(after.plain >= before.plain + (3 << 20) && after.wire > before.wire);
    assert!(received[..] == floats);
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
    rig.proxy.set_down(true);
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
