//! What only RDMA has to do. The suite `rdma` runs it.

#![cfg(test)]

mod support;

use memmap2::MmapMut;
use sumcast_fabric::channel::Error;
use sumcast_fabric::verbs::{
    Action, Class, Completion, CompletionQueue, Domain, Memory, Options, QueuePair, Work,
};
use sumcast_fabric::{Copier, Region};
use support::*;

/// Registered as a GPU's, after which any access by the CPU is a crash.
fn on_gpu(end: &End, len: usize, seed: u64) -> Bytes {
    let mut mapping = MmapMut::map_anon(len).unwrap();
    fastrand::Rng::with_seed(seed).fill(&mut mapping);
    let mut bytes = end.register(mapping, len, Memory::Gpu);
    bytes.protect(libc::PROT_NONE);
    bytes
}

#[test]
#[ignore = "needs RDMA"]
#[allow(unsafe_code)]
fn only_the_same_range_shares_a_registration_and_its_end() {
    let (ends, mut mapping) = (rdma_ends(Options::default()), MmapMut::map_anon(8192).unwrap());
    let start = mapping.as_mut_ptr();
    // SAFETY: the mapping outlives the registrations and the channels, and nothing else uses it.
    let registered = [8192, 4096, 4096].map(|len| unsafe {
        let registration = ends[1].0.as_ref().unwrap().register(start, len, Memory::Gpu).unwrap();
        (registration.region(Region::host(start, len)).unwrap(), registration)
    });
    let [wide, narrow, twin] = registered.each_ref().map(|(region, _)| *region);
    let [_sender, mut receiver] = channels(&ends, 1);
    let request = receiver.start(narrow).unwrap().unwrap();
    receiver.release(wide);
    assert_eq!(receiver.poll(request).unwrap(), None);
    receiver.release(twin);
    assert!(matches!(receiver.poll(request), Err(Error::Cancelled { .. })));
}

#[test]
#[ignore = "needs RDMA"]
fn gpu_memory_is_reached_by_the_nic_alone_also_when_the_peer_has_only_tcp() {
    let ([ours, theirs], tcp) = (rdma_ends(Options::default()), End(None));
    for ends in [[ours.clone(), theirs.clone()], [ours, tcp.clone()], [tcp, theirs]] {
        let mut channels = try_channels(&ends, 2, false).map(Result::unwrap);
        let mixed = ends.iter().any(|end| end.0.is_none());
        for (end, channel) in ends.iter().zip(&channels) {
            let expected = (mixed && end.0.is_some()).then_some("the peer has no RDMA port");
            assert_eq!(channel.fallback_reason(), expected);
        }
        for len in [1, 64, 300_000, 5] {
            let make = |side: usize| match ends[side].0 {
                Some(_) => on_gpu(&ends[side], len + side, side as u64),
                None => ends[side].noise(len + side, side as u64),
            };
            let (mut sent, mut received) = (make(0), make(1));
            assert_eq!(transfer(&mut channels, sent.region(), received.region()).unwrap(), len);
            Copier::new(ends[1].0.clone()).flush(received.region()).unwrap();
            [&mut sent, &mut received].into_iter().for_each(|bytes| bytes.protect(libc::PROT_READ));
            assert!(sent[..] == received[..len]);
        }
    }
}

#[test]
#[ignore = "needs RDMA"]
fn an_end_that_requires_rdma_refuses_a_peer_without() {
    let [ours, _] = rdma_ends(Options::default());
    let [refusal, _] = try_channels(&[ours, End(None)], 0, true);
    assert!(matches!(refusal, Err(Error::NoRdma { .. })), "{refusal:?}");
}

#[test]
#[ignore = "needs RDMA"]
fn a_key_opens_nothing_to_other_domains_and_no_reading_unless_allowed() {
    let [ours, theirs] = rdma_ends(Options::default());
    let stranger = End(Some(Domain::new(theirs.0.as_ref().unwrap().port()).unwrap()));
    let (mut local, mut remote) = (ours.noise(4096, 1), theirs.noise(4096, 2));
    let (local, place, untouched) =
        (local.region(), remote.region().remote_address().unwrap(), remote.to_vec());
    assert!(!succeeds([&ours, &stranger], Action::Write(place), local));
    assert!(!succeeds([&ours, &theirs], Action::Read(place), local));
    assert!(remote[..] == untouched);
    assert!(succeeds([&ours, &theirs], Action::Write(place), local));
    assert!(remote[..] != untouched);
}

fn succeeds(ends: [&End; 2], action: Action, local: Region) -> bool {
    let [(completions, mut ours), (_, mut theirs)] = ends.map(|end| {
        let domain = end.0.as_ref().unwrap();
        let completions = CompletionQueue::new(domain, 2).unwrap();
        let pair = QueuePair::new(domain, &completions, (1, 1), false, Class::default()).unwrap();
        (completions, pair)
    });
    ours.connect(&theirs.endpoint()).unwrap();
    theirs.connect(&ours.endpoint()).unwrap();
    ours.post(&[Work { id: 1, action, local, signalled: true }]).unwrap();
    let mut room = [Completion::default()];
    ours.check(&until(|| completions.poll(&mut room).unwrap().first().copied())).is_ok()
}

mod soft_roce {
    use std::process::Command;

    use super::*;

    fn ip(arguments: &str) {
        assert!(Command::new("ip").args(arguments.split(' ')).status().unwrap().success());
    }

    #[test]
    #[ignore = "needs RDMA"]
    fn discovery_agrees_with_the_device() {
        for End(domain) in rdma_ends(Options::default()) {
            let port = domain.unwrap().port().clone();
            assert_eq!((port.mtu, port.hardware.mtu()), (4096, Some(4096)));
            assert!(port.hardware.rate.is_some() && !port.dma_buf);
        }
    }

    #[test]
    #[ignore = "needs RDMA"]
    fn a_switch_that_drops_full_packets_leaves_the_channel_on_tcp() {
        let ends = rdma_ends(Options { timeout: 15, retry_count: 6, ..Options::default() });
        let (mut sent, mut received) = (ends[0].noise(9000, 1), ends[1].noise(9000, 2));
        ip("link set p1 mtu 1500");
        let mut channels = try_channels(&ends, 0, false).map(Result::unwrap);
        ip("link set p1 mtu 9000");
        assert!(
            channels.iter().all(|end| end.fallback_reason().is_some_and(|why| why.contains("MTU")))
        );
        transfer(&mut channels, sent.region(), received.region()).unwrap();
        assert!(sent[..] == received[..]);
    }

    #[test]
    #[ignore = "needs RDMA"]
    fn a_link_cut_in_mid_transfer_is_an_error_that_names_both_ends() {
        let ends = rdma_ends(Options { timeout: 15, retry_count: 6, ..Options::default() });
        let (mut sent, mut received) = (ends[0].noise(1 << 20, 1), ends[1].noise(1 << 20, 2));
        let [mut sender, mut receiver] = channels(&ends, 0);
        receiver.start(received.region()).unwrap();
        let request = sender.start(sent.region().slice(0, 1)).unwrap().unwrap();
        until(|| sender.poll(request).unwrap());
        let receive = receiver.start(received.region()).unwrap().unwrap();
        ip("link set p1 nomaster");
        let send = sender.start(sent.region()).unwrap().unwrap();
        let error = until(|| sender.poll(send).err().or_else(|| receiver.poll(receive).err()));
        let other = until(|| sender.poll(send).err().zip(receiver.poll(receive).err()));
        ip("link set p1 master br0");
        let text = format!("{error} {other:?}");
        let parts =
            ["rxe", "GID 1 (::ffff:10.79.0.", "cannot reach GID ::ffff:10.79.0.", "NCCL_IB_"];
        assert!(parts.iter().all(|part| text.contains(part)), "{text}");
    }
}
