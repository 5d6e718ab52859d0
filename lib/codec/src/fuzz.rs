//! The fuzz targets: any code into the decoder, and any bytes through the encoder.

use fastrand::Rng;

use crate::Element;
use crate::tests::{LEVELS, data, decode_everywhere, round_trip};

/// More than two chunks.
const LONGEST: usize = 70_000;

fn plain_seeds() -> impl Iterator<Item = (Element, Vec<u8>)> {
    let mut rng = Rng::with_seed(1);
    let sums = [(1, 1), (4, 1), (1, 3), (3, 3)].map(|(ranks, divisor)| {
        (Element::F32, data::f32_bytes(&data::sum(&mut rng, ranks, divisor, 400)))
    });
    let mixtures = Element::ALL.map(|element| (element, data::mixture(&mut rng, element, 1500)));
    sums.into_iter().chain(mixtures)
}

#[test]
fn codes() {
    let takes = |code: &[u8]| {
        let declared = code.get(1..).and_then(<[u8]>::first_chunk);
        let len = declared.map_or(0, |&bytes| u32::from_le_bytes(bytes) as usize);
        decode_everywhere(code, len.min(LONGEST)).is_ok()
    };
    // Constant values fill whole planes from a short code.
    let full = Element::ALL.map(|element| (element, vec![0x41; 33_000]));
    for (element, plain) in plain_seeds().chain(full) {
        for seed in LEVELS.map(|level| round_trip(level, element, &plain)) {
            assert!(takes(&seed));
            println!("seed: {seed:?}");
        }
    }
    bolero::check!(name = "codes").with_iterations(0).for_each(|code| _ = takes(code));
}

/// The first byte chooses the level and the element, and whether the rest is repeated to fill a chunk.
#[test]
fn values() {
    let check = |input: &[u8]| {
        let Some((&choice, plain)) = input.split_first() else { return };
        let len = if choice == u8::MAX { LONGEST / 2 } else { plain.len() };
        let plain: Vec<_> = plain.iter().copied().cycle().take(len).collect();
        round_trip(LEVELS[usize::from(choice % 2)], Element::ALL[usize::from(choice % 3)], &plain);
    };
    for (element, plain) in plain_seeds() {
        for choice in [element as u8, element as u8 + 3] {
            let seed = [&[choice], &plain[..]].concat();
            check(&seed);
            println!("seed: {seed:?}");
        }
    }
    bolero::check!(name = "values").with_iterations(0).for_each(check);
}
