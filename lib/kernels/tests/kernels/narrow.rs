//! The narrow wires against their definition: the nearest value with so many mantissa bits.

#![allow(clippy::unwrap_used)]

use fastrand::Rng;
use sumcast_kernels::DataType::{Bf16, F32};
use sumcast_kernels::{Kernels, Mantissa};

use crate::support::{assert_same, bits, pack, random_input};

/// By arithmetic on values, where the kernels work on bits.
fn nearest(mantissa: Mantissa, value: f32) -> u64 {
    let exponent = (value.to_bits() >> 23 & 0xff).max(1) as i32 - 127;
    let unit = 2f64.powi(exponent - i32::from(mantissa.bits()));
    let rounded = ((f64::from(value) / unit).round_ties_even() * unit) as f32;
    (if value.is_nan() { f32::NAN } else { rounded }.to_bits() >> 16).into()
}

#[test]
fn inputs_round_to_nearest_even_and_keep_infinities_and_nans() {
    let wide = (0..1 << 16).flat_map(|high| [0, 1, 0x8000, 0xffff].map(|low| high << 16 | low));
    let packed = pack(F32, wide.clone());
    for mantissa in Mantissa::ALL {
        let expected =
            pack(Bf16, wide.clone().map(|bits| nearest(mantissa, f32::from_bits(bits as u32))));
        for kernels in Kernels::available() {
            let mut found = vec![0; expected.len()];
            kernels.narrow(mantissa, &packed, &mut found).unwrap();
            assert_same(Bf16, &found, &expected, &format!("{kernels}: {mantissa:?}"));
        }
    }
}

#[test]
fn a_sum_is_added_in_f32_and_rounded_once() {
    let mut rng = Rng::with_seed(9);
    for _ in 0..500 {
        let (mantissa, count) = (rng.choice(Mantissa::ALL).unwrap(), rng.usize(..300));
        let inputs: Vec<_> =
            (0..rng.usize(1..9)).map(|_| random_input(&mut rng, Bf16, count)).collect();
        let sum = |index: usize| {
            let value =
                |input: &Vec<u8>| f32::from_bits((bits(&input[2 * index..][..2]) << 16) as u32);
            nearest(mantissa, inputs.iter().map(value).reduce(|a, b| a + b).unwrap())
        };
        let expected = pack(Bf16, (0..count).map(sum));
        for kernels in Kernels::available() {
            let mut found = vec![0xa5; 2 * count];
            kernels.narrow_sum(mantissa, &inputs, &mut found).unwrap();
            assert_same(Bf16, &found, &expected, &format!("{kernels}: {mantissa:?}"));
        }
    }
}
