use std::collections::VecDeque;

use sumcast_fabric::channel::{Channel, Error, MAX_REQUESTS};

use crate::support::*;

fn finish(channel: &mut Channel, request: usize) -> Result<usize, Error> {
    until(|| channel.poll(request).transpose())
}

#[test]
fn messages_of_any_size_arrive_whole_and_in_order() {
    for width in [0, 1, 3, 8] {
        let (ends, mut random) = (ends(width), fastrand::Rng::with_seed(width as u64));
        // Around what is inlined and cut into pieces, and past Soft-RoCE's longest request.
        let mut lens = vec![0, 1, 128, 129, 2039, 2040, 2041, 8192, 8193, (8 << 20) + 3];
        lens.extend((14..19).flat_map(|power| [1 << power, (1 << power) + 1]));
        lens.resize_with(200, || random.usize(..1 << 19) >> random.u32(..19));
        random.shuffle(&mut lens);
        let mut sent: Vec<_> = lens.iter().map(|&len| ends[0].noise(len, random.u64(..))).collect();
        let spacious = |len: &usize| ends[1].bytes(len + random.usize(..9), |bytes| bytes.fill(7));
        let mut received: Vec<_> = lens.iter().map(spacious).collect();

        let [sender, receiver] = channels(&ends, width);
        let mut sides = [(sender, &mut sent), (receiver, &mut received)]
            .map(|(channel, buffers)| (channel, buffers, VecDeque::new(), 0));
        until(|| {
            let (channel, buffers, in_flight, done) = &mut sides[random.usize(..2)];
            let next = buffers.get_mut(*done + in_flight.len());
            if let (Some(buffer), true) = (next, random.bool()) {
                let request = channel.start(buffer.region()).unwrap();
                assert_eq!(request.is_none(), in_flight.len() == MAX_REQUESTS);
                in_flight.extend(request);
            } else if let Some(len) = in_flight.front().and_then(|&r| channel.poll(r).unwrap()) {
                assert_eq!(len, lens[*done]);
                in_flight.pop_front();
                *done += 1;
            }
            sides.iter().all(|side| side.3 == lens.len()).then_some(())
        });
        drop(sides);
        for (sent, received) in sent.iter().zip(&received) {
            let (message, spare) = received.split_at(sent.len());
            assert!(message == &sent[..] && spare.iter().all(|&byte| byte == 7), "width {width}");
        }
    }
}

#[test]
fn a_last_message_outlives_its_sender_and_the_next_receive_names_it() {
    let ends = ends(2);
    for len in [10, 70_000] {
        let mut sent = ends[0].noise(len, 2);
        let mut received = [0, 1].map(|seed| ends[1].noise(len, seed));
        let [mut sender, mut receiver] = channels(&ends, 2);
        let requests = received.each_mut().map(|to| receiver.start(to.region()).unwrap().unwrap());
        let request = sender.start(sent.region()).unwrap().unwrap();
        finish(&mut sender, request).unwrap();
        drop(sender);
        assert_eq!(finish(&mut receiver, requests[0]).unwrap(), len);
        assert!(received[0][..] == sent[..]);
        let error = finish(&mut receiver, requests[1]).unwrap_err().to_string();
        assert!(error.starts_with("lost the connection to 127.0.0.1:"), "{error}");
    }
}

#[test]
fn a_send_succeeds_although_its_receiver_closes_at_once() {
    let ends = ends(0);
    let (mut sent, mut received) = (ends[0].noise(1002, 1), ends[1].noise(1002, 2));
    let [mut sender, mut receiver] = channels(&ends, 0);
    let (send, receive) = (sender.start(sent.region()), receiver.start(received.region()));
    let (mut send, receive) = (send.unwrap(), receive.unwrap().unwrap());
    until(|| {
        send = send.filter(|&send| sender.poll(send).unwrap().is_none());
        receiver.poll(receive).unwrap()
    });
    drop(receiver);
    assert!(send.is_none_or(|send| finish(&mut sender, send).unwrap() == 1002));
}

#[test]
fn releasing_memory_in_use_fails_both_ends() {
    // More than the sockets hold, and the other end is not moving.
    let len = if over_verbs() { 1 << 20 } else { 96 << 20 };
    for (width, released) in [(0, 0), (0, 1), (2, 0), (2, 1)] {
        let ends = ends(width);
        let mut buffers = ends.each_ref().map(|end| end.bytes(len, |_| ()));
        let regions = buffers.each_mut().map(Bytes::region);
        let (mut sides, other) = (channels(&ends, width), 1 - released);

        let request = sides[released].start(regions[released]).unwrap().unwrap();
        sides[released].release(regions[other]);
        assert_eq!(sides[released].poll(request).unwrap(), None);
        sides[released].release(regions[released].slice(5, 1));
        assert!(matches!(sides[released].poll(request), Err(Error::Cancelled { .. })));

        let request = sides[other].start(regions[other]).unwrap().unwrap();
        assert!(matches!(finish(&mut sides[other], request), Err(Error::Lost { .. })));
    }
}

#[test]
fn a_message_longer_than_its_receive_is_refused_untouched() {
    let ends = ends(1);
    let (mut sent, mut received) = (ends[0].noise(100, 1), ends[1].bytes(99, |_| ()));
    let error = transfer(&mut channels(&ends, 1), sent.region(), received.region()).unwrap_err();
    assert!(matches!(error, Error::TooLong { len: 100, capacity: 99, .. }), "{error}");
    assert_eq!(received[..], [0; 99]);
}

#[test]
fn a_message_that_follows_a_small_one_needs_no_heartbeat_to_leave() {
    let ends = ends(1);
    let (mut sent, mut received) = (ends[0].noise(20_000, 1), ends[1].noise(20_000, 2));
    let (mut channels, mut left) = (channels(&ends, 1), 1000);
    // A heartbeat for even a quarter of these would outlast the timeout.
    until(|| {
        // The caller sends a small one itself only if the stream's thread rests.
        std::thread::sleep(std::time::Duration::from_millis(1));
        for len in [100, 20_000] {
            let from = sent.region().slice(0, len);
            assert_eq!(transfer(&mut channels, from, received.region()).unwrap(), len);
        }
        left -= 1;
        (over_verbs() || left == 0).then_some(())
    });
}

#[test]
fn messages_that_came_early_are_received_before_and_after_their_sender_has_gone() {
    let ends = ends(2);
    if over_verbs() {
        return;
    }
    let lens = [600_000, 10, 70_000].repeat(2);
    let mut sent = Vec::from_iter(lens.iter().map(|&len| ends[0].noise(len, len as u64)));
    let mut received = ends[1].noise(lens[0], 1);
    let [mut sender, mut receiver] = channels(&ends, 2);
    for message in &mut sent {
        let request = sender.start(message.region()).unwrap().unwrap();
        finish(&mut sender, request).unwrap();
    }
    let mut sender = Some(sender);
    for (index, message) in sent.iter().enumerate() {
        sender.take_if(|_| index == lens.len() / 2);
        let request = receiver.start(received.region()).unwrap().unwrap();
        assert_eq!(finish(&mut receiver, request).unwrap(), message.len());
        assert!(received[..message.len()] == message[..]);
    }
}
