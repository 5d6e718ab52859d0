//! What each kind of data may take, in bits an element.

use fastrand::Rng;

use super::{LEVELS, data, round_trip};
use crate::{Element, Level};

const COUNT: usize = 1 << 15;

fn bits(level: Level, element: Element, plain: &[u8]) -> f64 {
    (8 * element.size() * round_trip(level, element, plain).len()) as f64 / plain.len() as f64
}

fn entropy(halves: &[u16]) -> f64 {
    let mut sorted = halves.to_vec();
    sorted.sort_unstable();
    let shares = sorted.chunk_by(u16::eq).map(|run| run.len() as f64 / halves.len() as f64);
    shares.map(|share| -share * share.log2()).sum()
}

#[test]
fn narrowed_values_take_about_their_entropy() {
    let values = data::gradient(&mut Rng::with_seed(1), COUNT);
    for dropped in 16..23 {
        let round = |value: &f32| (value.to_bits() + (1 << (dropped - 1))) >> dropped << dropped;
        let halves: Vec<_> = values.iter().map(|value| (round(value) >> 16) as u16).collect();
        let plain: Vec<_> = halves.iter().flat_map(|half| half.to_le_bytes()).collect();
        let excess = LEVELS.map(|level| bits(level, Element::Bf16, &plain) - entropy(&halves));
        assert!(excess[0] < 0.7 && excess[1] < 0.2, "{dropped}: {excess:?}");
    }
}

#[test]
fn sums_and_quotients_keep_their_zeros() {
    let cases = [
        (1, 1, [11.4, 10.9]),
        (4, 1, [20.4, 15.4]),
        (8, 8, [20.6, 16.7]),
        (1, 3, [12.4, 11.9]),
        (1, 6, [12.4, 11.9]),
        (6, 6, [23.0, 19.1]),
    ];
    for (ranks, divisor, limits) in cases {
        let plain = data::f32_bytes(&data::sum(&mut Rng::with_seed(2), ranks, divisor, COUNT));
        let taken = LEVELS.map(|level| bits(level, Element::F32, &plain));
        assert!(taken[0] < limits[0] && taken[1] < limits[1], "{ranks} / {divisor}: {taken:?}");
    }
}

#[test]
fn zeros_take_next_to_nothing() {
    for (element, level) in Element::ALL.into_iter().flat_map(|it| LEVELS.map(|level| (it, level)))
    {
        let mut values = data::gradient(&mut Rng::with_seed(3), COUNT);
        let dense = bits(level, element, &data::bytes(element, &values));
        values.chunks_mut(500).step_by(2).for_each(|row| row.fill(0.0));
        assert!(bits(level, element, &data::bytes(element, &values)) < dense / 2.0 + 0.4);
        assert!(bits(level, element, &vec![0; 4 * COUNT]) < 0.02);
    }
}
