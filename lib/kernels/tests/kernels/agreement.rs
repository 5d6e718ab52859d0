//! Every set of kernels against the scalar reference, at any count, alignment and number of inputs.

#![allow(clippy::unwrap_used)]

use fastrand::Rng;
use sumcast_kernels::pattern::Pattern;
use sumcast_kernels::{DataType, Interleave, Kernels, MAX_INPUTS, Mantissa, ReduceOp, reference};

use crate::support::{assert_same, every_case, pack, random_input, special_values};

const GUARD: u8 = 0x5a;

/// Gives `write` an output at `offset` from a cache line, and checks that it writes nowhere else.
fn written(offset: usize, len: usize, write: impl FnOnce(&mut [u8])) -> Vec<u8> {
    let mut memory = vec![GUARD; len + 512];
    let start = memory.as_ptr().align_offset(64) + 64 + offset;
    write(&mut memory[start..][..len]);
    assert!(memory[..start].iter().chain(&memory[start + len..]).all(|&byte| byte == GUARD));
    memory[start..][..len].to_vec()
}

fn check(rng: &mut Rng, data_type: DataType, op: ReduceOp, inputs: &[Vec<u8>]) {
    let len = inputs[0].len();
    let mut expected = vec![0; len];
    reference::reduce(data_type, op, inputs, &mut expected).unwrap();
    let shift = |input: &Vec<u8>| [&[GUARD; 64][rng.usize(..64)..], input].concat();
    let shifted: Vec<_> = inputs.iter().map(shift).collect();
    let inputs: Vec<_> = shifted.iter().map(|input| &input[input.len() - len..]).collect();
    for kernels in Kernels::available() {
        let found = written(rng.usize(..64), len, |output| {
            kernels.reduce(data_type, op, &inputs, output).unwrap();
        });
        let context = format!("{kernels}: {op} of {} inputs of {len} bytes", inputs.len());
        assert_same(data_type, &found, &expected, &context);
    }
}

#[test]
fn random_shapes_and_values() {
    let mut rng = Rng::with_seed(2);
    for (data_type, op) in every_case() {
        let around_a_block =
            [255, 256, 257, 511, 513].map(|len: usize| len.div_ceil(data_type.size()));
        let random: [_; 12] = std::array::from_fn(|_| rng.usize(..1100));
        for count in [&[0, 1, 1002][..], &around_a_block, &random].concat() {
            let inputs: Vec<_> =
                (0..rng.usize(1..10)).map(|_| random_input(&mut rng, data_type, count)).collect();
            check(&mut rng, data_type, op, &inputs);
        }
    }
}

#[test]
fn every_triple_of_special_values() {
    let mut rng = Rng::with_seed(3);
    for (data_type, op) in every_case() {
        let values = special_values(data_type);
        let base = values.len();
        let inputs = [1, base, base * base].map(|place| {
            pack(data_type, (0..base.pow(3)).map(|number| values[number / place % base]))
        });
        check(&mut rng, data_type, op, &inputs);
    }
}

#[test]
fn the_most_inputs() {
    let mut rng = Rng::with_seed(4);
    for (data_type, op) in every_case() {
        let pattern = Pattern::new(data_type, op, MAX_INPUTS);
        let inputs: Vec<_> = (0..MAX_INPUTS).map(|rank| pattern.input(rank, 0, 301)).collect();
        check(&mut rng, data_type, op, &inputs);
    }
}

/// These are written past the caches, between a head and a tail that are not.
#[test]
fn outputs_larger_than_cache() {
    for (index, data_type) in DataType::ALL.into_iter().enumerate() {
        let op = ReduceOp::ALL[index % 4];
        let pattern = Pattern::new(data_type, op, 3);
        let count = (8 << 20) / data_type.size() + 37 * index;
        let inputs = [0, 1, 2].map(|rank| pattern.input(rank, 0, count));
        for kernels in Kernels::available().filter(|kernels| kernels.to_string() != "scalar") {
            let found = written([0, 8, 40, 0, 3][index % 5], inputs[0].len(), |output| {
                kernels.reduce(data_type, op, &inputs, output).unwrap();
            });
            assert_eq!(pattern.verify(0, &found), Ok(()), "{kernels}: {data_type} {op}");
        }
    }
}

fn with_either_fronts() -> impl Iterator<Item = Kernels> {
    Kernels::available().flat_map(|kernels| {
        [Interleave::One, Interleave::Several].map(|interleave| kernels.with_interleave(interleave))
    })
}

#[test]
fn short_outputs_non_temporal() {
    let mut rng = Rng::with_seed(6);
    for _ in 0..300 {
        let (data_type, op) =
            (rng.choice(DataType::ALL).unwrap(), rng.choice(ReduceOp::ALL).unwrap());
        let (ranks, count) = (rng.usize(2..7), rng.usize(..3000) / data_type.size());
        let pattern = Pattern::new(data_type, op, ranks);
        let inputs: Vec<_> = (0..ranks).map(|rank| pattern.input(rank, 0, count)).collect();
        for kernels in with_either_fronts() {
            let found = written(rng.usize(..64), inputs[0].len(), |output| {
                kernels.reduce_non_temporal(data_type, op, &inputs, output).unwrap();
            });
            assert_eq!(pattern.verify(0, &found), Ok(()), "{kernels:?}: {data_type} {op}");
        }
    }
}

#[test]
fn non_temporal_copies() {
    let mut rng = Rng::with_seed(7);
    for _ in 0..500 {
        let (count, shift) = (rng.usize(..2000), rng.usize(..4));
        let wide = &random_input(&mut rng, DataType::F32, count + 1)[shift..][..4 * count];
        for kernels in with_either_fronts() {
            let len = rng.usize(..=wide.len());
            let copy = written(rng.usize(..64), len, |output| {
                kernels.copy_non_temporal(wide, output).unwrap();
            });
            assert!(copy == wide[..len], "{kernels:?}: a copy of {len} bytes");
        }
    }
    assert!(Kernels::fastest().copy_non_temporal(&[0; 7], &mut [0; 8]).is_err());
}

#[test]
fn the_wire_at_any_count_and_alignment() {
    let mut rng = Rng::with_seed(5);
    let scalar = Kernels::available().last().unwrap();
    for count in 0..100 {
        let wide = &random_input(&mut rng, DataType::F32, count + 1)[count % 4..][..4 * count];
        let mut convert = |kernels: Kernels| {
            let narrow = written(rng.usize(..64), 2 * count, |output| {
                kernels.narrow(Mantissa::ALL[count % 7], wide, output).unwrap();
            });
            let back = written(rng.usize(..64), 4 * count, |output| {
                kernels.widen_from_bf16(&narrow, output).unwrap();
            });
            (narrow, back)
        };
        for kernels in Kernels::available() {
            assert_eq!(convert(kernels), convert(scalar), "{kernels}: {count} elements");
        }
    }
}
