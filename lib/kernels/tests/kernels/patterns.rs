//! The patterns accept the right result and catch the ways in which an all-reduce goes wrong.

use sumcast_kernels::pattern::{Data, Pattern};
use sumcast_kernels::{DataType, Kernels, Mantissa, ReduceOp, narrow, narrow_sum, widen_from_bf16};

use crate::support::{bits, every_case, is_nan, reduced};

fn inputs(pattern: Pattern, ranks: usize, count: usize) -> Vec<Vec<u8>> {
    (0..ranks).map(|rank| pattern.input(rank, 3, count)).collect()
}

#[test]
fn the_right_result_passes_at_any_length() {
    for (data_type, op) in every_case() {
        for (ranks, count) in [(1, 5), (2, 0), (3, 1), (8, 1002), (4, 13_000), (300, 300)] {
            let pattern = Pattern::new(data_type, op, ranks).seed(9);
            let result = reduced(Kernels::fastest(), data_type, op, &inputs(pattern, ranks, count));
            assert_eq!(pattern.verify(3, &result), Ok(()), "{data_type} {op}");
            assert_eq!(pattern.expected(3, count), result);
            assert!(
                !result.chunks(data_type.size()).any(|element| is_nan(data_type, bits(element)))
            );
        }
    }
}

#[test]
fn a_dropped_doubled_or_stale_input_is_caught() {
    for (data_type, op) in every_case() {
        for ranks in [2, 5, 64] {
            let ordered = Pattern::new(data_type, op, ranks);
            for pattern in [ordered, ordered.any_order()] {
                let good = inputs(pattern, ranks, 300);
                for rank in [0, 1, ranks - 1] {
                    let caught = |fault: &dyn Fn(&mut Vec<Vec<u8>>)| {
                        let mut inputs = good.clone();
                        fault(&mut inputs);
                        pattern
                            .verify(3, &reduced(Kernels::fastest(), data_type, op, &inputs))
                            .is_err()
                    };
                    let context = format!("rank {rank} of {pattern:?}");
                    assert!(caught(&|all| drop(all.remove(rank))), "{context}");
                    assert!(caught(&|all| all[rank] = pattern.input(rank, 2, 300)), "{context}");
                    assert!(
                        caught(&|all| all[rank] = pattern.seed(1).input(rank, 3, 300)),
                        "{context}"
                    );
                    assert!(caught(&|all| all[rank].rotate_left(data_type.size())), "{context}");
                    let repeats_matter = matches!(op, ReduceOp::Sum | ReduceOp::Prod);
                    assert_eq!(
                        caught(&|all| all.push(all[rank].clone())),
                        repeats_matter,
                        "{context}"
                    );
                }
            }
        }
    }
}

/// In the other cases the order cannot matter, or only once in a great while.
#[test]
fn another_order_is_caught() {
    use DataType::{Bf16, F16, F32, F64};
    let sums = [F16, Bf16, F32, F64].map(|data_type| (data_type, ReduceOp::Sum));
    for (data_type, op) in sums.into_iter().chain([(F32, ReduceOp::Prod), (F64, ReduceOp::Prod)]) {
        for (ranks, swapped) in [(3, 1), (8, 1), (8, 4), (8, 6)] {
            let pattern = Pattern::new(data_type, op, ranks);
            let mut inputs = inputs(pattern, ranks, 1002);
            inputs.swap(swapped, swapped + 1);
            let result = reduced(Kernels::fastest(), data_type, op, &inputs);
            assert!(pattern.verify(3, &result).is_err(), "{data_type} {op}: {swapped} of {ranks}");
        }
    }
}

#[test]
fn a_misplaced_slice_and_a_single_bit_are_caught() {
    for (data_type, op) in every_case() {
        let (pattern, size) = (Pattern::new(data_type, op, 4), data_type.size());
        let good = pattern.expected(0, 40_000);
        for distance in [1, 256, 4096, 8192, 16_384] {
            let mut result = good.clone();
            result.copy_within(4096 * size..4352 * size, (4096 + distance) * size);
            assert!(pattern.verify(0, &result).is_err(), "{data_type} {op}: moved by {distance}");
        }
        let mut result = good;
        result[20_001 * size] ^= 1;
        result[39_999 * size] ^= 1;
        let mismatch = pattern.verify(0, &result).unwrap_err();
        assert_eq!((mismatch.wrong, mismatch.index, mismatch.count), (2, 20_001, 40_000));
        pattern.fill_wrong(0, &mut result);
        assert_eq!(pattern.verify(0, &result).unwrap_err().wrong, 40_000);
    }
}

#[test]
fn any_order_survives_a_ring_that_rounds_at_every_hop() {
    for (data_type, op) in every_case() {
        for ranks in [2, 7, 300] {
            let pattern = Pattern::new(data_type, op, ranks).any_order();
            let mut inputs = inputs(pattern, ranks, 300);
            fastrand::Rng::with_seed(7).shuffle(&mut inputs);
            let hop = |partial, next| reduced(Kernels::fastest(), data_type, op, &[partial, next]);
            let result = inputs.into_iter().reduce(hop).unwrap();
            assert_eq!(pattern.verify(3, &result), Ok(()), "{data_type} {op}, {ranks} ranks");
        }
    }
}

#[test]
fn each_narrow_wire_has_its_own_result_for_large_sums() {
    const COUNT: usize = 16_384;
    let exact = Pattern::new(DataType::F32, ReduceOp::Sum, 5);
    for mantissa in Mantissa::ALL {
        let narrowed = |input: Vec<u8>| {
            let mut narrowed = vec![0; 2 * COUNT];
            narrow(mantissa, &input, &mut narrowed).map(|()| narrowed).unwrap()
        };
        let inputs: Vec<_> = inputs(exact, 5, COUNT).into_iter().map(narrowed).collect();
        let (mut sum, mut result) = (vec![0; 2 * COUNT], vec![0; 4 * COUNT]);
        narrow_sum(mantissa, &inputs, &mut sum).unwrap();
        widen_from_bf16(&sum, &mut result).unwrap();
        let fits = |wire| exact.wire(wire).verify(3, &result).is_ok();
        assert!(!fits(None) && Mantissa::ALL.iter().all(|&it| fits(Some(it)) == (it == mantissa)));
        let wire = Some(mantissa);
        assert_eq!(exact.wire(wire).expected(0, COUNT - 1), exact.expected(0, COUNT - 1));
        let max = Pattern::new(DataType::F32, ReduceOp::Max, 5);
        assert_eq!(max.wire(wire).expected(0, COUNT), max.expected(0, COUNT));
    }
}

#[test]
fn benchmark_data_adds_up_alike_in_reverse_order_and_when_each_step_rounds() {
    for data in [Data::Random, Data::Gradients] {
        for data_type in [DataType::F32, DataType::Bf16, DataType::F16] {
            for ranks in [2, 7, 64] {
                let pattern = Pattern::new(data_type, ReduceOp::Sum, ranks).any_order().data(data);
                let add = |a, b| reduced(Kernels::fastest(), data_type, ReduceOp::Sum, &[a, b]);
                let sum = inputs(pattern, ranks, 4096).into_iter().rev().reduce(add).unwrap();
                assert_eq!(pattern.verify(3, &sum), Ok(()), "{data:?} {data_type} {ranks}");
            }
        }
    }
}
