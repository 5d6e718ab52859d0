//! The error of averaging gradients through the bf16 wire, beside a ring's. `--nocapture` shows the
//! table of docs/numerics.md.

#![allow(clippy::unwrap_used)]

use fastrand::Rng;
use sumcast_kernels::{DataType, Kernels, Mantissa, ReduceOp, widen_from_bf16};

use crate::support::reduced;

const COUNT: usize = 1 << 14;

fn normal(rng: &mut Rng) -> f32 {
    let radius = (-2.0 * (1.0 - rng.f64()).ln()).sqrt();
    (radius * (std::f64::consts::TAU * rng.f64()).cos()) as f32
}

fn to_bytes(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

fn from_bytes(bytes: &[u8]) -> Vec<f32> {
    bytes.as_chunks().0.iter().map(|&element| f32::from_le_bytes(element)).collect()
}

fn narrow(values: &[f32]) -> Vec<u8> {
    let mut narrow = vec![0; 2 * values.len()];
    sumcast_kernels::narrow(Mantissa::BF16, &to_bytes(values), &mut narrow).unwrap();
    narrow
}

fn widen(narrow: &[u8]) -> Vec<f32> {
    let mut wide = vec![0; 2 * narrow.len()];
    widen_from_bf16(narrow, &mut wide).unwrap();
    from_bytes(&wide)
}

fn sum(data_type: DataType, inputs: &[Vec<u8>]) -> Vec<u8> {
    reduced(Kernels::fastest(), data_type, ReduceOp::Sum, inputs)
}

/// The L2 error, relative to the true mean's norm, of the exact wire, the bf16 wire, and PyTorch's
/// `bf16_compress_hook` on a ring. The ranks' gradients are `shared` plus normal noise.
fn errors(ranks: usize, shared: f32) -> [f64; 3] {
    let mut rng = Rng::with_seed(ranks as u64);
    let signal: Vec<_> = (0..COUNT).map(|_| shared * normal(&mut rng)).collect();
    let gradients: Vec<Vec<f32>> =
        (0..ranks).map(|_| signal.iter().map(|value| value + normal(&mut rng)).collect()).collect();
    let divided =
        |values: &[f32]| values.iter().map(|value| value / ranks as f32).collect::<Vec<_>>();
    let each = |prepare: &dyn Fn(&[f32]) -> Vec<u8>| {
        gradients.iter().map(|gradient| prepare(gradient)).collect::<Vec<_>>()
    };

    // DistributedDataParallel divides in f32 before it sums.
    let exact = from_bytes(&sum(DataType::F32, &each(&|gradient| to_bytes(&divided(gradient)))));
    let wire = widen(&sum(DataType::Bf16, &each(&|gradient| narrow(&divided(gradient)))));
    // The hook casts, then divides in bf16. A ring starts each chunk at another rank, which makes no
    // difference when all ranks draw from one distribution.
    let compressed = each(&|gradient| narrow(&divided(&widen(&narrow(gradient)))));
    let hop = |partial, next| sum(DataType::Bf16, &[partial, next]);
    let ring = widen(&compressed.into_iter().reduce(hop).unwrap());

    let mean =
        |index: usize| gradients.iter().map(|g| f64::from(g[index])).sum::<f64>() / ranks as f64;
    let truth: Vec<_> = (0..COUNT).map(mean).collect();
    let norm: f64 = truth.iter().map(|value| value * value).sum();
    [exact, wire, ring].map(|result| {
        let squares =
            result.iter().zip(&truth).map(|(&found, truth)| (f64::from(found) - truth).powi(2));
        (squares.sum::<f64>() / norm).sqrt()
    })
}

#[test]
fn the_bf16_wire_stays_level_while_a_ring_gets_worse() {
    println!(
        "\n| Gradients | Ranks | Exact wire | bf16 wire | Hook on a ring | Ring / bf16 wire |"
    );
    println!("|---|---|---|---|---|---|");
    for (name, shared, sizes) in
        [("independent", 0.0, &[2, 4, 8, 64, 256][..]), ("correlated", 1.0, &[8, 64])]
    {
        for &ranks in sizes {
            let [exact, wire, ring] = errors(ranks, shared);
            let ratio = ring / wire;
            println!("| {name} | {ranks} | {exact:.1e} | {wire:.1e} | {ring:.1e} | {ratio:.1} |");
            assert!(exact < 1e-6 && (1e-3..2.6e-3).contains(&wire));
            assert!(if ranks == 2 { ratio == 1.0 } else { ratio > 0.5 * (ranks as f64).sqrt() });
        }
    }
}
