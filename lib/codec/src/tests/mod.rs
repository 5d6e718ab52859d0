//! Every instruction set beside the scalar reference, on seeded inputs.

pub mod data;
mod sizes;

use fastrand::Rng;

use crate::{Codec, Element, Error, Level, decode, encode};

pub const LEVELS: [Level; 2] = [Level::Fast, Level::Tight];

/// Checks that all instruction sets write the same code, and read it back.
pub fn round_trip(level: Level, element: Element, plain: &[u8]) -> Vec<u8> {
    let mut codes = Codec::available().zip(1..).map(|(codec, offset)| {
        // Each has other stale bytes and another alignment.
        let mut out = vec![offset as u8; offset + plain.len() + plain.len() / 128 + 256];
        let len = codec.encode_any(level, element, plain, &mut out[offset..]).unwrap();
        let code = out[offset..][..len].to_vec();
        let back = &mut out[offset..][..plain.len()];
        assert_eq!(codec.decode(&code, back), Ok(()), "{codec}, {level:?}, {element:?}");
        assert!(back == plain, "{codec} changed {element:?} at {level:?}");
        (codec, code)
    });
    let (_, first) = codes.next().unwrap();
    codes.for_each(|(codec, code)| assert!(code == first, "{codec}, {level:?}, {element:?}"));
    first
}

/// Checks that all agree, although each finds other bytes in the output and in its own scratch space,
/// where on a server another job's would be.
pub fn decode_everywhere(code: &[u8], len: usize) -> Result<Vec<u8>, Error> {
    let mut results = Codec::available().zip(1..).map(|(codec, stale)| {
        crate::format::fill_scratch(0x35 * stale);
        let mut plain = vec![stale; len];
        codec.decode(code, &mut plain).map(|()| plain)
    });
    let first = results.next().unwrap();
    assert!(results.all(|result| result == first));
    first
}

fn cases(count: u64) -> impl Iterator<Item = (Rng, Level, Element)> {
    (0..count).map(|seed| {
        (Rng::with_seed(seed), LEVELS[seed as usize % 2], Element::ALL[seed as usize % 3])
    })
}

#[test]
fn mixtures_of_any_length_come_back() {
    for (mut rng, level, element) in cases(360) {
        let longest = [600, 6000, 100_000][rng.usize(..3)];
        let len = rng.usize(..longest);
        round_trip(level, element, &data::mixture(&mut rng, element, len));
    }
}

/// Among ordinary values, or else the chunks would be stored as they are.
#[test]
fn every_half_of_a_value_comes_back() {
    for (mut rng, level, element) in cases(6) {
        let mut plain = data::bytes(element, &data::sum(&mut rng, 2, 3, 8 << 16));
        for (pattern, values) in (0..=u16::MAX).zip(plain.chunks_mut(8 * element.size())) {
            values[..2].copy_from_slice(&pattern.to_le_bytes());
            values.last_chunk_mut::<2>().unwrap().copy_from_slice(&pattern.to_le_bytes());
        }
        assert!(round_trip(level, element, &plain).len() < plain.len());
    }
}

#[test]
fn a_damaged_code_gives_the_same_everywhere() {
    let mut taken = 0;
    for (mut rng, level, element) in cases(120) {
        let plain = data::mixture(&mut rng, element, 3000);
        let code = round_trip(level, element, &plain);
        for _ in 0..30 {
            let mut damaged = code.clone();
            damaged[rng.usize(..code.len())] ^= 1 << rng.u8(..8);
            taken += usize::from(decode_everywhere(&damaged, plain.len()).is_ok());
        }
    }
    assert!((1..120 * 30).contains(&taken));
}

#[test]
fn a_code_of_another_length_is_refused() {
    for (mut rng, level, element) in cases(12) {
        let mut plain = data::mixture(&mut rng, element, 2001);
        let mut code = round_trip(level, element, &plain);
        let error = Error::Length { declared: 2001, expected: 2000 };
        assert_eq!(decode(&code, &mut plain[1..]), Err(error));
        for len in 0..code.len() {
            assert_eq!(decode(&code[..len], &mut plain), Err(Error::Malformed));
        }
        code.push(0);
        assert_eq!(decode(&code, &mut plain), Err(Error::Malformed));
    }
}

#[test]
fn too_little_room_is_no_wrong_code() {
    for (mut rng, level, element) in cases(6) {
        let plain = data::bytes(element, &data::sum(&mut rng, 4, 1, 1024));
        let (mut out, mut back) = (plain.clone(), plain.clone());
        let mut fitted = 0;
        for room in 0..=plain.len() {
            if let Some(len) = encode(level, element, &plain, &mut out[..room]) {
                assert!(len < plain.len());
                assert!(decode(&out[..len], &mut back).is_ok() && back == plain);
                fitted += 1;
            }
        }
        assert!((1..plain.len()).contains(&fitted));
    }
}

#[test]
fn random_bits_are_refused_before_anything_is_written() {
    for (mut rng, level, element) in cases(600) {
        let plain = data::random(&mut rng, 8192);
        let mut out = vec![7; plain.len()];
        assert_eq!(encode(level, element, &plain, &mut out), None);
        assert!(out.iter().all(|&byte| byte == 7));
        assert_eq!(Element::guess(&plain), None);
    }
}

#[test]
fn the_element_is_guessed() {
    for (mut rng, _, element) in cases(300) {
        let values = match rng.u8(..3) {
            0 => data::gradient(&mut rng, 2048),
            kind => data::sum(&mut rng, usize::from(kind * kind), 1, 2048),
        };
        let plain = data::bytes(element, &values);
        assert!(
            Codec::available().all(|codec| codec.guess(&plain) == Some(element)),
            "{element:?}"
        );
    }
    assert_eq!(Element::guess(&[0; 1023]), None);
}

/// Both ends must agree on these bytes, so a change needs a new version of the protocol.
#[test]
fn the_format_is_pinned() {
    let ones: [&[u8]; 7] = [
        &[1, 128, 0, 0, 0],           // bf16, 128 bytes
        &[1, 5, 0, 0],                // no factor, and all kinds are 0
        &[1, 0, 0, 0, 117],           // the first block has a base
        &[3, 0xa0, 0xb9, 0x78, 0x6c], // a stage of 3 bits
        &[u64::MAX, 0, 0].map(u64::to_le_bytes).concat(),
        &[0, 0, 0], // no escapes, and those raw
        &[5, 0, 0], // all mantissas are 0
    ];
    assert_eq!(round_trip(Level::Fast, Element::Bf16, &[0x80, 0x3f].repeat(64)), ones.concat());

    let value = |index: u32| (index.wrapping_mul(0x9e37_79b9) >> (12 + index % 13)) as f32;
    let values = (0..20_000).map(|index| value(index) / if index < 8192 { 3.0 } else { 1.0 });
    let values = Vec::from_iter(values.map(|value| value / 16_384.0).chain([0.0, 1.0].repeat(99)));
    let digests = Element::ALL.map(|element| {
        let code = round_trip(Level::Tight, element, &data::bytes(element, &values));
        code.iter().fold(0_u32, |digest, &byte| digest.wrapping_mul(31).wrapping_add(byte.into()))
    });
    assert_eq!(digests, [3_975_167_431, 3_561_127_265, 2_580_911_339]);
}
