//! The numbers that a replay sends.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;

/// Of made-up values, whose rows differ in scale.
const COUNT: usize = 2 << 20;
const ROW: usize = 512;

#[derive(Clone, Copy)]
pub enum Kind {
    Weights,
    Activations,
    /// What a reduce-scatter sends at this hop: a sum of one more ranks' bf16 gradients, in f32.
    Gradients(usize),
    Bf16Gradients(usize),
    RandomBits,
}

pub struct Values {
    weights: Pool,
    activations: Pool,
    /// By hop, in f32 and in bf16.
    gradients: Vec<[Pool; 2]>,
    random: Rng,
}

/// Is read round and round. Its length is odd in elements, so no round's blocks are another's.
struct Pool {
    bytes: Vec<u8>,
    position: usize,
}

impl Values {
    /// The same on every rank. `folder` is one that xtask/python/gradients.py has made.
    pub fn new(folder: Option<&Path>, hops: usize) -> Result<Self> {
        let mut random = Rng::with_seed(1);
        let mut values = |name: &str, width, scale, spread| match folder {
            Some(folder) => read(&folder.join(name), width),
            None => Ok(normal(&mut random, scale, spread)),
        };
        let weights = Pool::new(&values("weights.bf16", 2, 0.02, 0.2)?, 2);
        let (mut gradients, mut sum) = (Vec::new(), Vec::new());
        for hop in 0..hops {
            let own = values(&format!("rank{hop}.f32"), 4, 1e-4, 1.0)?;
            sum.resize(own.len(), 0.0);
            sum.iter_mut().zip(own).for_each(|(sum, own)| *sum += own);
            gradients.push([4, 2].map(|width| Pool::new(&sum, width)));
        }
        let activations = Pool::new(&normal(&mut random, 1.0, 0.3), 2);
        Ok(Self { weights, activations, gradients, random })
    }

    /// With bytes that have not been given out in these blocks before.
    pub fn fill(&mut self, kind: Kind, mut to: &mut [u8]) {
        let pool = match kind {
            Kind::Weights => &mut self.weights,
            Kind::Activations => &mut self.activations,
            Kind::Gradients(hop) => &mut self.gradients[hop][0],
            Kind::Bf16Gradients(hop) => &mut self.gradients[hop][1],
            Kind::RandomBits => return self.random.fill(to),
        };
        while !to.is_empty() {
            let (part, rest) = to.split_at_mut(to.len().min(pool.bytes.len() - pool.position));
            part.copy_from_slice(&pool.bytes[pool.position..][..part.len()]);
            (pool.position, to) = ((pool.position + part.len()) % pool.bytes.len(), rest);
        }
    }
}

impl Pool {
    /// Keeps the top `width` bytes of each value.
    fn new(values: &[f32], width: usize) -> Self {
        let values = &values[..(values.len() - 1) | 1];
        let bytes = values.iter().flat_map(|value| value.to_le_bytes().into_iter().skip(4 - width));
        Self { bytes: bytes.collect(), position: 0 }
    }
}

/// bf16 values. The logarithm of a row's scale has the deviation `spread`.
fn normal(random: &mut Rng, scale: f32, spread: f32) -> Vec<f32> {
    let mut sample =
        || (-2.0 * (1.0 - random.f32()).ln()).sqrt() * (std::f32::consts::TAU * random.f32()).cos();
    let mut values = Vec::with_capacity(COUNT);
    for _ in 0..COUNT / ROW {
        let scale = scale * (spread * sample()).exp();
        values.extend((0..ROW).map(|_| f32::from_bits((scale * sample()).to_bits() & !0xffff)));
    }
    values
}

fn read(path: &Path, width: usize) -> Result<Vec<f32>> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(bytes.len() >= width * COUNT, "{} has fewer than {COUNT} values", path.display());
    let widen = |value: &[u8]| {
        let mut word = [0; 4];
        word[4 - width..].copy_from_slice(value);
        f32::from_le_bytes(word)
    };
    Ok(bytes.chunks_exact(width).map(widen).collect())
}
