//! Once a group or a channel is warm, nothing on its data path allocates, and so nothing registers memory either.
//! The suite `rdma` runs it again over verbs.
#![cfg(test)]
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering};

use sumcast_allreduce::{Group, Host, HostConfig, Rdma, Rendezvous, ServerName, Settings, Wire};
use sumcast_fabric::channel::{self, Dialer, Endpoint, Listener};
use sumcast_fabric::verbs::{Domain, Memory, Rails};
use sumcast_fabric::{Access, Region};
use sumcast_kernels::{DataType, ReduceOp};

const RANKS: usize = 3;
const DATA_THREADS: [&[u8]; 4] = [b"sumcast-net", b"sumcast-io\0", b"sumcast-shard\0", b"caller\0"];

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: it is the system's allocator, with a counter.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let mut name = [0u8; 16];
        // SAFETY: a name takes 16 bytes at most, and the caller vouches for the layout.
        unsafe {
            libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr());
            let on_data_path = DATA_THREADS.iter().any(|known| name.starts_with(known));
            ALLOCATIONS.fetch_add(on_data_path.into(), Ordering::Relaxed);
            System.alloc(layout)
        }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller vouches for both.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// Gives the allocations while the group warmed up, and those after.
fn allocations(rails: &Rails, wire: Wire) -> (usize, usize) {
    let server = Host::start(HostConfig {
        listen: "127.0.0.1:0".parse().unwrap(),
        threads: 2,
        max_memory: 1 << 30,
        credentials: Access::default().for_server(),
        link_rate: None,
        link_rate_is_set: true,
        rdma: Rdma { rails: rails.clone(), required: !rails.ports().is_empty() },
        trace_capacity: 64,
    });
    let server = server.unwrap();
    let servers = vec![ServerName::Address(server.local_addr())];
    let settings = Settings { servers, wire, adapt: false, ..Settings::default() };
    let listen = |_| {
        let rail = rails.iter().next().ok_or_else(String::new);
        Rendezvous::listen([127, 0, 0, 1].into(), None, &settings.access).unwrap().with_rail(rail)
    };
    let listeners: [_; RANKS] = std::array::from_fn(listen);
    let (handles, barrier) = (listeners.each_ref().map(Rendezvous::handle), Barrier::new(RANKS));
    let count = || {
        barrier.wait();
        let count = ALLOCATIONS.load(Ordering::Relaxed);
        barrier.wait();
        count
    };
    let run = |rank, listener| {
        let group = Group::connect(listener, &handles, rank, Ok(settings.clone())).unwrap();
        assert_eq!(group.links().rdma > 0, !rails.ports().is_empty());
        let (input, mut output) = (1f32.to_ne_bytes().repeat(150_001), vec![0; 600_004]);
        let mut rounds = |rounds| {
            for len in (0..rounds).flat_map(|_| [600_004, 0, 70_000, 4]) {
                group
                    .all_reduce(&input[..len], &mut output[..len], DataType::F32, ReduceOp::Sum)
                    .unwrap();
            }
            assert_eq!(output[600_000..], 3f32.to_ne_bytes());
            count()
        };
        let warm = rounds(1);
        (warm, rounds(10) - warm)
    };
    std::thread::scope(|scope| {
        let spawn = |(rank, listener)| {
            let named = std::thread::Builder::new().name("caller".into());
            named.spawn_scoped(scope, move || run(rank, listener)).unwrap()
        };
        let threads: Vec<_> = listeners.into_iter().enumerate().map(spawn).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).last().unwrap()
    })
}

/// Gives the allocations of many messages after the first.
fn channel_allocations(rails: &Rails) -> usize {
    const LEN: usize = 300_000;
    let domain = rails.ports().first().map(|port| Domain::new(port).unwrap());
    let mut bytes = vec![0; 2 * LEN];
    // SAFETY: the bytes outlive the registration and the channels, and are not used beside them.
    let (mut whole, registration) = unsafe {
        let register = |domain: &Domain| domain.register(bytes.as_mut_ptr(), 2 * LEN, Memory::Host);
        let registration = domain.as_ref().map(register).transpose().unwrap();
        (Region::host(bytes.as_mut_ptr(), 2 * LEN), registration)
    };
    whole = registration.as_ref().map_or(whole, |own| own.region(whole).unwrap());
    let rdma = domain.map(|domain| channel::Rdma { domain, required: true, traffic_class: None });
    let Settings { access, peer_timeout, .. } = Settings::default();
    let address = ([127, 0, 0, 1], 0).into();
    // With more, the path would open another stream at a moment of its own choosing.
    let config = channel::Config {
        address,
        access,
        peer_timeout,
        streams: 1..=1,
        max_threads: 1,
        compression: channel::Compression::On,
        cache: Default::default(),
    };
    let [sending, receiving] = [config.clone(), config].map(Endpoint::new);
    let mut listener = Listener::bind(&receiving, rdma.clone()).unwrap();
    let mut dialer = Dialer::new(&sending, &listener.handle(), rdma).unwrap();
    let mut ends = [None, None];
    while ends.iter().any(Option::is_none) {
        ends[0] = ends[0].take().or_else(|| dialer.connect().unwrap());
        ends[1] = ends[1].take().or_else(|| listener.accept().unwrap());
    }
    let mut ends = ends.map(Option::unwrap);
    let mut transfer = |len| {
        let mut requests =
            [0, 1].map(|side| ends[side].start(whole.slice(side * LEN, len)).unwrap());
        while requests != [None; 2] {
            for (end, request) in ends.iter_mut().zip(&mut requests) {
                request.take_if(|&mut request| end.poll(request).unwrap().is_some());
            }
            std::thread::yield_now();
        }
    };
    transfer(LEN);
    let warm = ALLOCATIONS.load(Ordering::Relaxed);
    (0..20).flat_map(|_| [0, 8, 5000, LEN]).for_each(transfer);
    ALLOCATIONS.load(Ordering::Relaxed) - warm
}

#[test]
fn the_data_path_allocates_nothing() {
    let rails = match std::env::var("SUMCAST_TEST_TRANSPORT").as_deref() {
        Ok("verbs") => sumcast_nccl_abi::rails::open_rails(&|name| std::env::var(name).ok()),
        _ => Rails::default(),
    };
    assert_eq!(rails.ports().is_empty(), std::env::var_os("SUMCAST_TEST_TRANSPORT").is_none());
    for wire in [Wire::Exact, Wire::BF16] {
        let (warming, steady) = allocations(&rails, wire);
        assert!(warming > 0, "the counter sees nothing");
        assert_eq!(steady, 0);
    }
    let caller = std::thread::Builder::new().name("caller".into());
    assert_eq!(caller.spawn(move || channel_allocations(&rails)).unwrap().join().unwrap(), 0);
}
