use std::time::Duration;

use super::*;
use crate::{Access, Token};

fn credentials(token: Option<&str>, encrypt: bool) -> Credentials {
    Access { token: token.map(|text| Token::new(text.as_bytes())), encrypt }.for_server()
}

fn hello() -> Hello {
    Hello {
        connection: u128::MAX,
        attempt: u32::MAX,
        resumes: true,
        peer_timeout: Duration::from_secs(3),
        listener: Some("[ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff]:65535".parse().unwrap()),
    }
}

/// The secrets of the dialer and of the acceptor.
fn shake(dialer: &Credentials, acceptor: &Credentials) -> Result<[Secrets; 2], Error> {
    let (mut initiator, record) = Initiator::start(dialer, &hello())?;
    match Responder::start(acceptor, &record) {
        Ok((responder, heard)) => {
            assert_eq!(heard, hello());
            let (theirs, record) = responder.finish(true)?;
            Ok([initiator.finish(&record)?, theirs])
        }
        Err(Error::Final(Disconnect::Denied(why))) => {
            Err(initiator.finish(&denial(why)).unwrap_err())
        }
        Err(other) => panic!("{other:?}"),
    }
}

#[test]
fn equal_credentials_give_fresh_keys_for_each_direction() {
    for token in [Some("a"), None] {
        let own = credentials(token, true);
        let [dialer, acceptor] = shake(&own, &own).unwrap();
        assert!(dialer.sending == acceptor.receiving && dialer.receiving == acceptor.sending);
        assert!(dialer.sending.is_some() && dialer.sending != dialer.receiving);
        assert!(shake(&own, &own).unwrap()[0].sending != dialer.sending);
    }
    let off = credentials(Some("a"), false);
    assert!(shake(&off, &off).unwrap().iter().all(|secrets| secrets.sending.is_none()));
}

#[test]
fn each_difference_in_the_credentials_is_named() {
    let usual = (Some("a"), true);
    for (dialer, acceptor, why) in [
        ((Some("b"), true), usual, Denial::WrongToken),
        ((None, true), usual, Denial::TokenNeeded),
        (usual, (None, true), Denial::NoToken),
        ((Some("a"), false), usual, Denial::EncryptionNeeded),
        (usual, (Some("a"), false), Denial::NoEncryption),
    ] {
        let [dialer, acceptor] = [dialer, acceptor].map(|(token, on)| credentials(token, on));
        assert_eq!(shake(&dialer, &acceptor), Err(denied(why)));
    }
    let [ours, theirs] = [1, 2].map(|byte| Access::default().for_handle(&[byte; 32]));
    assert_eq!(shake(&ours, &theirs), Err(denied(Denial::WrongToken)));
}

#[test]
fn a_flipped_bit_is_not_taken_for_a_wrong_token() {
    let own = credentials(Some("a"), true);
    let (_, record) = Initiator::start(&own, &hello()).unwrap();
    for bit in 0..8 * RECORD_LEN {
        let mut flipped = record;
        flipped[bit / 8] ^= 1 << (bit % 8);
        assert_eq!(Responder::start(&own, &flipped).unwrap_err(), Error::Corrupt);
    }
}

#[test]
fn a_welcome_is_good_for_one_hello() {
    let own = credentials(Some("a"), true);
    let (_, record) = Initiator::start(&own, &hello()).unwrap();
    let (_, welcome) = Responder::start(&own, &record).unwrap().0.finish(true).unwrap();
    let (mut later, _) = Initiator::start(&own, &hello()).unwrap();
    assert_eq!(later.finish(&welcome), Err(denied(Denial::WrongToken)));
}

#[test]
fn a_later_release_may_add_capabilities_and_fields() {
    #[derive(Serialize)]
    struct Later {
        capabilities: u64,
        encrypt: bool,
        body: Hello,
        added: u8,
    }
    let own = credentials(None, true);
    let offer = encode(&Later { capabilities: 1 << 63, encrypt: true, body: hello(), added: 1 });
    let (mut noise, mut message) =
        (builder(&own).unwrap().build_initiator().unwrap(), [0; MAX_BODY]);
    let len = noise.write_message(&offer, &mut message).unwrap();
    let (responder, _) = Responder::start(&own, &pack(HELLO, &message[..len])).unwrap();
    assert_eq!(responder.finish(true).unwrap().0.capabilities, 0);
}

#[test]
fn the_clear_bytes_are_fixed() {
    assert_eq!(&PREAMBLE, b"SUMCAST\n\x02\0\0\0");
    let record = denial(Denial::NoToken);
    assert_eq!(&record[..11], b"\x04\x08\0\x67NoToken");
    assert!(record[11..508].iter().all(|&byte| byte == 0));
    assert_eq!(record[508..], crc_fast::crc32_iscsi(&record[..508]).to_le_bytes());
}
