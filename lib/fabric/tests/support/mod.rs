//! Connected ends in one process: over loopback TCP, or with `SUMCAST_TEST_TRANSPORT=verbs` between
//! this host's first and last RDMA port.
// Each target uses its own part of this.
#![allow(dead_code, unsafe_code, clippy::panic, clippy::unwrap_used)]

pub mod proxy;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use memmap2::MmapMut;
use sumcast_fabric::channel::{Channel, Config, Dialer, Endpoint, Error, Listener, Rdma};
use sumcast_fabric::connection::{self, Dial, Event, EventLoop, REFUSAL_GRACE};
use sumcast_fabric::link::Upgrade;
use sumcast_fabric::verbs::{Class, Domain, Memory, Options, Port, Registration, Side, Terms};
use sumcast_fabric::{Access, Link, Region, socket};
use sumcast_hardware::{LinkLayer, Sysfs};

/// Only a hang takes this long.
pub const TIMEOUT: Duration = Duration::from_secs(120);

/// One side: its domain, if it uses RDMA.
#[derive(Clone)]
pub struct End(pub Option<Domain>);

/// Bytes that an end can transfer.
pub struct Bytes {
    registration: Option<Registration>,
    mapping: MmapMut,
    len: usize,
}

pub fn over_verbs() -> bool {
    std::env::var("SUMCAST_TEST_TRANSPORT").is_ok_and(|transport| transport == "verbs")
}

/// `width` is the most streams over TCP, and the queue pairs over RDMA.
pub fn ends(width: usize) -> [End; 2] {
    let options = Options {
        queue_pairs: width.max(1) as u8,
        adaptive_routing: Some(width % 2 == 1),
        ..Options::default()
    };
    if over_verbs() { rdma_ends(options) } else { [End(None), End(None)] }
}

pub fn rdma_ends(options: Options) -> [End; 2] {
    let mut ports = Sysfs::default().rdma_ports();
    ports.retain(|port| port.is_active() && port.link_layer != LinkLayer::Other);
    let layer = ports.first().unwrap().link_layer;
    ports.retain(|port| port.link_layer == layer);
    // Two ports of a real host may be on networks that do not meet.
    let last = if ports[0].pci_path.is_some() { 0 } else { ports.len() - 1 };
    [0, last].map(|index| {
        let gids = ports[index].gids().unwrap();
        let gid = gids.iter().find(|gid| gid.is_routable()).unwrap_or(&gids[0]);
        let port = Port::open(ports[index].clone(), gid.clone(), options).unwrap();
        End(Some(Domain::new(&port).unwrap()))
    })
}

impl End {
    pub fn bytes(&self, len: usize, fill: impl FnOnce(&mut [u8])) -> Bytes {
        let mut mapping = MmapMut::map_anon(len.max(1)).unwrap();
        fill(&mut mapping[..len]);
        self.register(mapping, len, Memory::Host)
    }

    pub fn register(&self, mut mapping: MmapMut, len: usize, memory: Memory) -> Bytes {
        // SAFETY: the registration ends before the mapping does.
        let register =
            |domain: &Domain| unsafe { domain.register(mapping.as_mut_ptr(), len, memory) };
        Bytes { registration: self.0.as_ref().map(register).transpose().unwrap(), mapping, len }
    }

    pub fn noise(&self, len: usize, seed: u64) -> Bytes {
        self.bytes(len, |bytes| fastrand::Rng::with_seed(seed).fill(bytes))
    }

    fn rdma(&self, required: bool) -> Option<Rdma> {
        self.0.clone().map(|domain| Rdma { domain, required, traffic_class: None })
    }
}

impl Bytes {
    pub fn region(&mut self) -> Region {
        // SAFETY: tests declare their bytes before their channels, and look at them only after
        // their request has ended.
        let range = unsafe { Region::host(self.mapping.as_mut_ptr(), self.len) };
        self.registration.as_ref().map_or(range, |registration| registration.region(range).unwrap())
    }

    /// Sets what the CPU may do with them.
    pub fn protect(&mut self, protection: i32) {
        let start = self.mapping.as_mut_ptr().cast();
        // SAFETY: the range is our mapping.
        assert_eq!(unsafe { libc::mprotect(start, self.mapping.len(), protection) }, 0);
    }
}

impl std::ops::Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.mapping[..self.len]
    }
}

pub fn until<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(Instant::now() < deadline, "timed out");
        std::thread::yield_now();
    }
}

/// The sending end of a channel, and the receiving one.
pub fn channels(ends: &[End; 2], streams: usize) -> [Channel; 2] {
    try_channels(ends, streams, true).map(Result::unwrap)
}

pub fn config(streams: usize) -> Config {
    let (address, access) = (([127, 0, 0, 1], 0).into(), Access::default());
    let (streams, (compression, cache)) = (1..=streams.max(1), Default::default());
    Config { address, access, peer_timeout: TIMEOUT, streams, max_threads: 2, compression, cache }
}

pub fn try_channels(
    ends: &[End; 2],
    streams: usize,
    required: bool,
) -> [Result<Channel, Error>; 2] {
    let [near, far] = [config(streams), config(streams)].map(Endpoint::new);
    let mut listener = Listener::bind(&far, ends[1].rdma(required)).unwrap();
    meet(Dialer::new(&near, &listener.handle(), ends[0].rdma(required)).unwrap(), &mut listener)
}

pub fn meet(mut dialer: Dialer, listener: &mut Listener) -> [Result<Channel, Error>; 2] {
    let (mut sender, mut receiver) = (None, None);
    until(|| {
        sender = sender.take().or_else(|| dialer.connect().transpose());
        receiver = receiver.take().or_else(|| listener.accept().transpose());
        (sender.is_some() && receiver.is_some()).then_some(())
    });
    [sender.unwrap(), receiver.unwrap()]
}

/// Sends one message, and gives the outcome of its receive.
pub fn transfer(channels: &mut [Channel; 2], from: Region, to: Region) -> Result<usize, Error> {
    let [sender, receiver] = channels;
    let (mut send, receive) = (sender.start(from)?, receiver.start(to)?.unwrap());
    let mut received = None;
    until(|| {
        send = send.filter(|&send| matches!(sender.poll(send), Ok(None)));
        received = received.take().or_else(|| receiver.poll(receive).transpose());
        received.take_if(|_| send.is_none())
    })
}

/// The thread of the event loop that keeps two links alive.
pub struct Keeper(Arc<AtomicBool>, mio::Waker);

impl Drop for Keeper {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Release);
        self.1.wake().unwrap();
    }
}

/// The dialing end of a link, and the accepting one.
pub fn links(ends: &[End; 2], encrypt: bool) -> ([Link; 2], Keeper) {
    let credentials = Access { token: None, encrypt }.for_server();
    let socket = socket::listen(config(0).address).unwrap();
    let dial = Dial {
        address: socket.local_addr().unwrap(),
        credentials: credentials.clone(),
        timeout: TIMEOUT,
        peer_timeout: TIMEOUT,
        refusal_grace: REFUSAL_GRACE,
    };
    let listener = connection::Listener { socket, credentials, message_limit: 100 };
    let (mut event_loop, waker) = EventLoop::<()>::new(Some(listener)).unwrap();
    event_loop.dial(dial, (), &"request");
    let [far, near] = [true, false].map(|answers| {
        let Event::Message(id, ..) = event_loop.next(None).unwrap() else { panic!("no message") };
        answers.then(|| event_loop.send(id, &"answer"));
        event_loop.detach(id).unwrap()
    });
    let keeper = Keeper(Arc::default(), waker);
    let is_stopping = Arc::clone(&keeper.0);
    std::thread::spawn(move || {
        while !is_stopping.load(Ordering::Acquire) {
            event_loop.next(None).unwrap();
        }
    });

    let [End(Some(ours)), End(Some(theirs))] = ends.clone() else { return ([near, far], keeper) };
    let sides = [(near, Side::Dialing(Class::default()), ours), (far, Side::Accepting, theirs)];
    let upgrades = sides.map(|(link, side, domain)| {
        let (sender, outcome) = mpsc::channel();
        let finish = move |end| sender.send(end).unwrap();
        let terms = Terms { side, timeout: TIMEOUT, sleeps: true };
        (Upgrade::start(link, terms, || Ok(domain), finish).unwrap(), outcome)
    });
    (upgrades.map(|(_upgrade, outcome)| outcome.recv().unwrap().unwrap().link), keeper)
}
