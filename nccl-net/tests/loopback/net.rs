//! The net table, on every version.

use sumcast_nccl_abi::loader::{Error, RecvComm, SendComm, VERSIONS};
use sumcast_nccl_abi::tables::net::MAX_REQUESTS;
use sumcast_nccl_abi::tables::{PTR_HOST, Status};

use crate::support::*;

fn pairs() -> impl Iterator<Item = (SendComm, RecvComm)> {
    VERSIONS.map(|version| connect_pair(&plugin(version).net().unwrap()))
}

#[track_caller]
fn assert_fails<T>(outcome: Result<T, Error>, status: Status, parts: &[&str]) {
    let error = outcome.err().unwrap();
    assert_eq!(error.status(), Some(status), "{error}");
    assert_mentions(&error.to_string(), parts);
}

#[test]
fn both_tables_list_the_same_devices() {
    for version in VERSIONS {
        let collnet = plugin(version).collnet().unwrap();
        let net = collnet.net();
        assert_eq!((net.version(), collnet.version()), (version, version));
        assert_eq!([net.name(), collnet.name()], ["Sumcast"; 2]);
        let devices = net.devices().unwrap();
        assert_eq!(devices, collnet.devices().unwrap());
        let [lo] = &devices[..] else { panic!("{devices:?}") };
        assert_eq!((lo.name.as_str(), &lo.pci_path, lo.speed), ("lo", &None, 10_000));
        assert_eq!((lo.ptr_support, lo.max_recvs), (PTR_HOST, 1));
        assert!(lo.max_p2p_bytes == 1 << 30 && lo.max_coll_bytes >= 512 << 20);
        assert_fails(net.listen(1), Status::INVALID_ARGUMENT, &["no device 1"]);
    }
}

#[test]
fn a_full_window_of_messages_arrives_in_order_with_its_sizes() {
    const STRIDE: usize = 3 << 20;
    let mut random = fastrand::Rng::with_seed(5);
    for (mut sender, mut receiver) in pairs() {
        let from = sender.register(MAX_REQUESTS * STRIDE).unwrap();
        let to = receiver.register(MAX_REQUESTS * STRIDE).unwrap();
        let mut lens = vec![0, 1, 1002, STRIDE];
        lens.resize_with(MAX_REQUESTS, || random.usize(..STRIDE) >> random.u32(..12));
        for (index, &len) in lens.iter().enumerate() {
            let message = from.slice(index * STRIDE, len);
            random.fill(sender.bytes_mut(message).unwrap());
            assert!(sender.send(message).unwrap());
            assert!(receiver.receive(to.slice(index * STRIDE, STRIDE)).unwrap());
        }
        assert!(!sender.send(from).unwrap() && !receiver.receive(to).unwrap());

        let (mut sent, mut received) = (Vec::new(), Vec::new());
        until("the messages", || {
            while let Some(len) = (sender.in_flight() > 0).then(|| sender.poll().unwrap()).flatten()
            {
                sent.push(len);
            }
            while let Some(len) =
                (receiver.in_flight() > 0).then(|| receiver.poll().unwrap()).flatten()
            {
                received.push(len);
            }
            (sender.in_flight() + receiver.in_flight() == 0).then_some(())
        });
        assert_eq!((&sent, &received), (&lens, &lens));
        assert!(sender.bytes(from).unwrap() == receiver.bytes(to).unwrap());
    }
}

#[test]
fn connections_made_side_by_side_do_not_cross() {
    let net = plugin(11).net().unwrap();
    let mut listeners: Vec<_> = (0..16).map(|_| net.listen(0).unwrap()).collect();
    let mut dials: Vec<_> = listeners.iter().map(|listener| (listener.handle(), None)).collect();
    until("the connections", || {
        for (handle, sender) in dials.iter_mut().filter(|(_, sender)| sender.is_none()) {
            *sender = net.connect(0, handle).unwrap();
        }
        dials.iter().all(|(_, sender)| sender.is_some()).then_some(())
    });
    for (len, (listener, (_, sender))) in listeners.iter_mut().zip(dials).enumerate() {
        let (mut sender, mut receiver) =
            (sender.unwrap(), until("accept", || listener.accept().unwrap()));
        let (from, to) = (sender.register(len).unwrap(), receiver.register(16).unwrap());
        assert!(sender.send(from).unwrap() && receiver.receive(to).unwrap());
        assert_eq!(until("the message", || receiver.poll().unwrap()), len);
    }
}

#[test]
fn one_listener_takes_several_connections_dialed_with_fresh_copies_of_its_handle() {
    for version in VERSIONS {
        let net = plugin(version).net().unwrap();
        let mut listener = net.listen(0).unwrap();
        let mut senders =
            [(); 3].map(|()| until("connect", || net.connect(0, &mut listener.handle()).unwrap()));
        for (len, sender) in senders.iter_mut().enumerate() {
            let from = sender.register(len).unwrap();
            assert!(sender.send(from).unwrap());
            until("the send", || sender.poll().unwrap());
        }
        let mut lens = [(); 3].map(|()| {
            let mut receiver = until("accept", || listener.accept().unwrap());
            let to = receiver.register(16).unwrap();
            assert!(receiver.receive(to).unwrap());
            until("the message", || receiver.poll().unwrap())
        });
        lens.sort_unstable();
        assert_eq!(lens, [0, 1, 2]);
        assert!(listener.accept().unwrap().is_none());
    }
}

#[test]
fn running_out_of_descriptors_is_a_system_error() {
    let rank = Rank::spawn(Host::LOCAL, &[], &[]);
    rank.order(&Order::ConnectWithoutDescriptors);
    let failure = rank.failure().0;
    assert_eq!(failure.status, Status::SYSTEM_ERROR.0, "{failure:?}");
    assert_mentions(&failure.warning, &["open files"]);
}

#[test]
fn a_peer_that_goes_is_a_remote_error_that_names_it() {
    for (sender, mut receiver) in pairs() {
        let to = receiver.register(8).unwrap();
        assert!(receiver.receive(to).unwrap());
        drop(sender);
        let outcome = until("the error", || receiver.poll().transpose());
        assert_fails(outcome, Status::REMOTE_ERROR, &["127.0.0.1:", "closed"]);
    }
}

#[test]
fn a_message_too_long_for_its_receive_is_invalid_usage() {
    for (mut sender, mut receiver) in pairs() {
        let (from, to) = (sender.register(1003).unwrap(), receiver.register(1002).unwrap());
        assert!(sender.send(from).unwrap() && receiver.receive(to).unwrap());
        let outcome = until("the error", || receiver.poll().transpose());
        assert_fails(outcome, Status::INVALID_USAGE, &["1003", "1002"]);
    }
}

#[test]
fn a_buffer_can_be_unmapped_in_mid_transfer() {
    const LEN: usize = 128 << 20;
    for (mut sender, mut receiver) in pairs() {
        let (from, to) = (sender.register(LEN).unwrap(), receiver.register(2 * LEN).unwrap());
        // The second receive has no message, so it is in flight however fast the first one is.
        assert!(sender.send(from).unwrap());
        assert!(
            receiver.receive(to.slice(0, LEN)).unwrap()
                && receiver.receive(to.slice(LEN, LEN)).unwrap()
        );
        if receiver.poll().unwrap().is_none() {
            assert!(receiver.bytes(to).is_err(), "the loader gives out bytes in flight");
        }
        receiver.deregister(to).unwrap();
        assert_fails(receiver.poll(), Status::INVALID_USAGE, &["withdrawn"]);
        sender.deregister(from).unwrap();
    }
}

#[test]
fn a_foreign_handle_is_refused() {
    for version in VERSIONS {
        let outcome = plugin(version).net().unwrap().connect(0, &mut [7; 128]);
        assert_fails(outcome, Status::INVALID_USAGE, &["same plugin"]);
    }
}
