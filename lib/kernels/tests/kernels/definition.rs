//! The promise on bits, checked on every set of kernels against values worked out another way.

use fastrand::Rng;
use sumcast_kernels::DataType::{self, *};
use sumcast_kernels::Kernels;
use sumcast_kernels::ReduceOp::{self, *};

use crate::support::{NARROW_FLOATS, Table, assert_same, pack, reduced, special_values};

/// Repeats the elements so that they reach the vector code.
#[track_caller]
fn check(data_type: DataType, op: ReduceOp, elements: &[u64], expected: u64) {
    let inputs: Vec<_> = elements.iter().map(|&bits| pack(data_type, [bits; 300])).collect();
    for kernels in Kernels::available() {
        let found = reduced(kernels, data_type, op, &inputs);
        let context = format!("{kernels}: {op} of {elements:x?}");
        assert_same(data_type, &found, &pack(data_type, [expected; 300]), &context);
    }
}

#[test]
fn the_fold_goes_left_to_right() {
    let [large, minus_large, one] = [1e8f32, -1e8, 1.0].map(|value| value.to_bits().into());
    check(F32, Sum, &[large, minus_large, one], one);
    check(F32, Sum, &[one, large, minus_large], 0);
}

#[test]
fn narrow_floats_round_once() {
    // 256 + 1 + 1, and 2048 + 1 + 1: rounding after each step would lose both ones.
    check(Bf16, Sum, &[0x4380, 0x3f80, 0x3f80], 0x4381);
    check(F16, Sum, &[0x6800, 0x3c00, 0x3c00], 0x6801);
    // 448 + 448 - 448 passes beyond the type's range and comes back.
    check(F8E4M3, Sum, &[0x7e, 0x7e, 0xfe], 0x7e);
    // 448^14 is still finite in f32, so fourteen times 2^-9 brings it down to 0.154.
    check(F8E4M3, Prod, &[[0x7e; 14], [0x01; 14]].concat(), 0x22);
}

#[test]
fn fp8_saturates_and_f16_overflows() {
    check(F8E4M3, Sum, &[0x7e, 0x7e], 0x7e);
    check(F8E4M3, Prod, &[0x7e, 0xfe], 0xfe);
    check(F8E5M2, Sum, &[0x7b, 0x7b], 0x7b);
    check(F8E5M2, Max, &[0x7c, 0x00], 0x7b);
    check(F8E5M2, Sum, &[0x7c, 0xfc], 0x7f);
    check(F16, Sum, &[0x7bff, 0x7bff], 0x7c00);
    check(Bf16, Sum, &[0xff7f, 0xff7f], 0xff80);
}

#[test]
fn integers_wrap_and_compare_by_their_sign() {
    for (signed, unsigned) in [(I8, U8), (I32, U32), (I64, U64)] {
        let all_ones = u64::MAX >> (64 - 8 * signed.size());
        for data_type in [signed, unsigned] {
            check(data_type, Sum, &[all_ones, 3], 2);
            check(data_type, Sum, &[all_ones / 2, 1], all_ones / 2 + 1);
            check(data_type, Prod, &[all_ones, all_ones, 7], 7);
        }
        check(signed, Max, &[all_ones, 1], 1);
        check(signed, Min, &[all_ones, 1], all_ones);
        check(unsigned, Max, &[all_ones, 1], all_ones);
        check(unsigned, Min, &[all_ones, 1], 1);
    }
}

#[test]
fn subnormals_zeros_and_nans() {
    for data_type in DataType::ALL.into_iter().filter(|data_type| data_type.is_float()) {
        let minus_zero = crate::support::sign_bit(data_type);
        let nan = minus_zero - 1;
        check(data_type, Sum, &[1, 2], 3);
        check(data_type, Sum, &[minus_zero, minus_zero], minus_zero);
        check(data_type, Sum, &[1, nan], nan);
        for zeros in [[0, minus_zero], [minus_zero, 0]] {
            check(data_type, Max, &zeros, 0);
            check(data_type, Min, &zeros, minus_zero);
        }
        for op in [Max, Min] {
            check(data_type, op, &[nan, 5, nan], 5);
            check(data_type, op, &[nan, nan], nan);
        }
    }
}

fn combine(op: ReduceOp, a: f32, b: f32) -> f32 {
    match op {
        Sum => a + b,
        Prod => a * b,
        _ if a.is_nan() => b,
        _ if b.is_nan() => a,
        Max => std::cmp::max_by(a, b, f32::total_cmp),
        Min => std::cmp::min_by(a, b, f32::total_cmp),
    }
}

/// Every pair of 8-bit codes. Every 16-bit code with special values and random partners.
#[test]
fn every_code_of_the_narrow_floats() {
    let mut rng = Rng::with_seed(1);
    for data_type in NARROW_FLOATS {
        let table = Table::new(data_type);
        let specials = special_values(data_type);
        let pairs: Vec<(u64, u64)> = if data_type.size() == 1 {
            (0..1 << 16).map(|both| (both >> 8, both & 0xff)).collect()
        } else {
            let partners = |code: u64| {
                let nearby = (code ^ rng.u64(..0x400)) ^ (rng.u64(..2) << 15);
                // -0 leaves a sum as it is, which makes it a test of the two conversions alone.
                let all =
                    [0x8000, nearby, rng.u64(..1 << 16), specials[rng.usize(..specials.len())]];
                all.map(|partner| (code, partner))
            };
            (0..1 << 16).flat_map(partners).collect()
        };
        let inputs = [
            pack(data_type, pairs.iter().map(|pair| pair.0)),
            pack(data_type, pairs.iter().map(|pair| pair.1)),
        ];
        for op in ReduceOp::ALL {
            let result = |&(a, b): &_| table.encode(combine(op, table.decode(a), table.decode(b)));
            let expected = pack(data_type, pairs.iter().map(result));
            for kernels in Kernels::available() {
                let found = reduced(kernels, data_type, op, &inputs);
                assert_same(data_type, &found, &expected, &format!("{kernels}: {op}"));
            }
        }
    }
}

/// Long products and sums land between the codes, in f32's whole precision, down to below the subnormals.
#[test]
fn fp8_rounds_values_between_its_codes() {
    let mut rng = Rng::with_seed(8);
    for data_type in [F8E4M3, F8E5M2] {
        let table = Table::new(data_type);
        for (op, ranks) in [(Sum, 3), (Sum, 6), (Prod, 3), (Prod, 6)] {
            let inputs: Vec<Vec<u8>> =
                (0..ranks).map(|_| (0..1 << 16).map(|_| rng.u8(..)).collect()).collect();
            let result = |index: usize| {
                let values = inputs.iter().map(|input| table.decode(input[index].into()));
                table.encode(values.reduce(|a, b| combine(op, a, b)).unwrap())
            };
            let expected = pack(data_type, (0..1 << 16).map(result));
            for kernels in Kernels::available() {
                let found = reduced(kernels, data_type, op, &inputs);
                assert_same(data_type, &found, &expected, &format!("{kernels}: {op} of {ranks}"));
            }
        }
    }
}

/// Every bf16, and the f32s on and next to each point where rounding changes its mind.
#[test]
fn every_bf16_on_the_wire() {
    let table = Table::new(Bf16);
    let low_halves = [0, 1, 0x7fff, 0x8000, 0x8001, 0xffff];
    let wide: Vec<u64> =
        (0..1 << 16).flat_map(|high| low_halves.map(|low| high << 16 | low)).collect();
    let expected = pack(Bf16, wide.iter().map(|&bits| table.encode(f32::from_bits(bits as u32))));
    let (wide, codes) = (pack(F32, wide), pack(Bf16, 0..1 << 16));
    let widened = pack(F32, (0..1 << 16).map(|code| table.decode(code).to_bits().into()));
    for kernels in Kernels::available() {
        let mut found = vec![0; expected.len()];
        kernels.narrow(sumcast_kernels::Mantissa::BF16, &wide, &mut found).unwrap();
        assert_same(Bf16, &found, &expected, &format!("{kernels}: narrow"));
        let mut found = vec![0xa5; widened.len()];
        kernels.widen_from_bf16(&codes, &mut found).unwrap();
        assert_same(F32, &found, &widened, &format!("{kernels}: widen"));
    }
}
