//! Fuzz targets: all that comes on a socket. They add the checksums and keys that no fuzzer finds.

use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use mio::net::TcpStream;

use super::*;
use crate::connection::{Break, Slot, Supervisor};
use crate::fuzz::check_seeds;
use crate::link::{ENVELOPE_LEN, TcpLink};
use crate::seal::{Cipher, Seal, TAG_LEN};
use crate::{Access, Sealer, Token};

const PLAIN_LEN: usize = ENVELOPE_LEN - TAG_LEN;
/// Where an envelope has these fields.
const RECEIVED: usize = 32;
const TAG: usize = 48;
const PAYLOAD_LEN: usize = 64;
const KIND: usize = 68;

fn credentials(token: &[u8]) -> Credentials {
    Access { token: Some(Token::new(token)), encrypt: true }.for_server()
}

fn hello() -> Hello {
    let (peer_timeout, listener) = (Duration::from_secs(3), Some(([127, 0, 0, 1], 1).into()));
    Hello { connection: u128::MAX, attempt: 1, resumes: false, peer_timeout, listener }
}

fn assert_printable(error: &Error) {
    if let Error::Final(cause) = error {
        assert!(!cause.to_string().contains(char::is_control), "{cause:?} would reach a log");
    }
}

/// An input is a record's kind and body, from someone who lacks the token.
#[test]
fn strangers() {
    let (ours, theirs) = (credentials(b"ours"), credentials(b"theirs"));
    let (_, sent) = Initiator::start(&theirs, &hello()).unwrap();
    let (_, welcome) = Responder::start(&theirs, &sent).unwrap().0.finish(true).unwrap();
    let seeds = [sent, welcome, denial(Denial::NoToken)].map(|record| {
        let (kind, body) = unpack(&record).unwrap();
        [&[kind], body].concat()
    });
    let takes = |input: &[u8]| {
        let Some((&kind, body)) = input.split_first().filter(|(_, body)| body.len() <= MAX_BODY)
        else {
            return false;
        };
        let record = pack(kind, body);
        let (mut initiator, _) = Initiator::start(&ours, &hello()).unwrap();
        assert_printable(&initiator.finish(&record).unwrap_err());
        assert_printable(&Responder::start(&ours, &record).unwrap_err());
        true
    };
    check_seeds(&seeds, takes);
    bolero::check!(name = "strangers").with_iterations(0).for_each(|input| _ = takes(input));
}

/// An input is what a dialer with the token puts in its Noise message.
#[test]
fn hellos() {
    let own = credentials(b"ours");
    let seeds = [encode(&Offer { capabilities: 1, encrypt: true, body: hello() })];
    let takes = |input: &[u8]| {
        let (mut noise, mut body) =
            (builder(&own).unwrap().build_initiator().unwrap(), [0; MAX_BODY]);
        let Ok(len) = noise.write_message(input, &mut body) else { return false };
        let started = Responder::start(&own, &pack(HELLO_WITH_TOKEN, &body[..len]));
        let Ok((responder, hello)) = started.inspect_err(assert_printable) else { return false };
        let (secrets, _) = responder.finish(true).unwrap();
        assert!(secrets.sending.is_some() && secrets.capabilities & !CAPABILITIES == 0);
        // No peer timeout may end the connection at once, or keep the event loop spinning.
        let now = Duration::from_secs(1);
        let mut supervisor = Supervisor::acceptor(now, hello.peer_timeout, now, true);
        supervisor.keep_alive();
        assert!(supervisor.poll(now).is_none() && supervisor.due(now) > now);
        true
    };
    check_seeds(&seeds, takes);
    bolero::check!(name = "hellos").with_iterations(0).for_each(|input| _ = takes(input));
}

/// Makes each envelope's checksum right, and its payload's too unless the header starts with an odd
/// byte. Also returns the payloads of the data frames before the first corrupted one.
fn seal(mut input: &[u8]) -> (Vec<u8>, Vec<&[u8]>) {
    let (mut wire, mut payloads, mut is_sound) = (Vec::new(), Vec::new(), true);
    for nonce in (0..).step_by(PLAIN_LEN) {
        let Some((&(mut plain), rest)) = input.split_first_chunk::<PLAIN_LEN>() else { break };
        let len = u32::from_le_bytes(*plain[PAYLOAD_LEN..].first_chunk().unwrap()) as usize;
        let (payload, rest) = rest.split_at(len.min(rest.len()));
        let Seal { nonce: payload_nonce, mut tag } = Seal::checksum(payload);
        tag[0] ^= plain[0] % 2;
        plain[TAG - 8..PAYLOAD_LEN]
            .copy_from_slice(&[&payload_nonce.to_le_bytes()[..], &tag].concat());
        is_sound &= len == 0 || (plain[0] % 2 == 0 && len == payload.len());
        payloads.extend((is_sound && plain[KIND] == 1).then_some(payload));
        let tag = Cipher::new(None).seal(nonce, &plain, &mut [0; PLAIN_LEN]).unwrap();
        wire.extend([&plain[..], &tag, payload].concat());
        input = rest;
    }
    (wire, payloads)
}

/// Gives the bytes and then its end. A fuzzer would run out of TCP's ports.
fn stream_of(bytes: &[u8]) -> TcpStream {
    let (mut near, far) = UnixStream::pair().unwrap();
    near.write_all(bytes).unwrap();
    TcpStream::from(OwnedFd::from(far))
}

/// An input is envelopes without their tags, each with its payload.
#[test]
fn envelopes() {
    const LIMIT: usize = 300;
    let frame = |(kind, received, len): (u8, u8, u8)| {
        let mut bytes = [vec![0; PLAIN_LEN], vec![len; len.into()]].concat();
        (bytes[KIND], bytes[RECEIVED], bytes[PAYLOAD_LEN]) = (kind, received, len);
        bytes
    };
    let life = [(2, 0, 0), (1, 0, 5), (3, 1, 0), (1, 1, 0), (4, 2, 0), (1, 2, 200), (5, 2, 0)];
    let takes = |input: &[u8]| {
        let (wire, sent) = seal(input);
        let slot =
            Slot::new(Instant::now(), Arc::new(crate::connection::slot::Alert::new().unwrap()));
        let mut link = TcpLink::new(Arc::clone(&slot), Sealer::new(false).unwrap(), false);
        let secrets = Secrets { sending: None, receiving: None, capabilities: 0 };
        slot.replace(stream_of(&wire), secrets).unwrap();
        (0..2).for_each(|_| link.send_message(vec![7]));
        let mut received = Vec::new();
        let end = loop {
            match link.receive_message(LIMIT) {
                Ok(Some(message)) => received.push(message),
                Ok(None) => break None,
                Err(cause) => break Some(cause),
            }
        };
        assert!(received.iter().all(|message| message.len() <= LIMIT));
        assert_eq!(received, sent[..received.len()]);
        let report = slot.observe().report;
        assert!(end.is_some() || report.is_some(), "nobody learns that the socket has ended");
        assert!(end.is_some() || report == Some(Break::Corrupt) || received == sent);
        end == Some(Disconnect::Closed) && received == sent
    };
    check_seeds(&[life.map(frame).concat()], takes);
    bolero::check!(name = "envelopes").with_iterations(0).for_each(|input| _ = takes(input));
}
