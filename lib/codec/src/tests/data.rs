//! Seeded values like those of training, and others that are not.

use std::f32::consts::TAU;

use fastrand::Rng;
use half::{bf16, f16};

use crate::Element;

/// Normally distributed, at a scale that changes from row to row.
pub fn gradient(rng: &mut Rng, count: usize) -> Vec<f32> {
    let value = |index: usize| {
        let scale = 1e-3 * (1.0 + (index / 1024 % 3) as f32);
        scale * (-2.0 * (1.0 - rng.f32()).ln()).sqrt() * (TAU * rng.f32()).cos()
    };
    (0..count).map(value).collect()
}

/// The left fold of gradients under bf16 autocast, each divided first.
pub fn sum(rng: &mut Rng, ranks: usize, divisor: u8, count: usize) -> Vec<f32> {
    let mut sum = vec![0.0; count];
    for _ in 0..ranks {
        for (sum, value) in sum.iter_mut().zip(gradient(rng, count)) {
            *sum += bf16::from_f32(value).to_f32() * (1.0 / f32::from(divisor));
        }
    }
    sum
}

pub fn f32_bytes(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

pub fn bytes(element: Element, values: &[f32]) -> Vec<u8> {
    let halves = |narrow: fn(&f32) -> [u8; 2]| values.iter().flat_map(narrow).collect();
    match element {
        Element::F32 => f32_bytes(values),
        Element::Bf16 => halves(|&value| bf16::from_f32(value).to_le_bytes()),
        Element::F16 => halves(|&value| f16::from_f32(1024.0 * value).to_le_bytes()),
    }
}

pub fn random(rng: &mut Rng, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    rng.fill(&mut bytes);
    bytes
}

/// Runs of all kinds and lengths, with zeros and random bits strewn in.
pub fn mixture(rng: &mut Rng, element: Element, len: usize) -> Vec<u8> {
    let (mut mixture, size) = (Vec::new(), element.size());
    while mixture.len() < len {
        let longest = [70, 2000, 20_000][rng.usize(..3)];
        let count = rng.usize(1..longest).min(len / size + 1);
        let (ranks, divisor) = (rng.usize(1..4), [1, 1, 3, 6, 7][rng.usize(..5)]);
        let mut run = match rng.u8(..8) {
            0 => random(rng, count * size),
            1 => random(rng, size).repeat(count),
            2 => vec![0; count * size],
            3 => bytes(element, &gradient(rng, count)),
            _ => bytes(element, &sum(rng, ranks, divisor, count)),
        };
        let kept_bits = if rng.bool() { u32::MAX } else { u32::MAX << rng.usize(..8 * size) };
        let [zeros, strays] = [(); 2].map(|()| [0.0, 0.0, 0.01, 0.3, 0.95][rng.usize(..5)]);
        for value in run.chunks_mut(size) {
            value.iter_mut().zip(kept_bits.to_le_bytes()).for_each(|(byte, kept)| *byte &= kept);
            if rng.f32() < zeros {
                value.fill(0);
            } else if rng.f32() < strays / 8.0 {
                rng.fill(value);
            }
        }
        mixture.extend(run);
    }
    mixture.truncate(len);
    mixture
}
