//! The definition of every result, one element at a time. The SIMD paths must give the same bits.

use half::{bf16, f16};

use crate::error::{check_shape, prefix};
use crate::fp8::{E4M3, E5M2};
use crate::{DataType, Error, Mantissa, ReduceOp, float_mode};

/// As [`crate::reduce`], but slow, and it allocates.
pub fn reduce<I: AsRef<[u8]>>(
    data_type: DataType,
    op: ReduceOp,
    inputs: &[I],
    output: &mut [u8],
) -> Result<(), Error> {
    check_shape(data_type, inputs.len(), output.len())?;
    let inputs = inputs.iter().enumerate();
    let inputs = inputs.map(|(index, input)| prefix(index, input.as_ref(), output.len()));
    reduce_checked(data_type, op, &inputs.collect::<Result<Vec<_>, _>>()?, output);
    Ok(())
}

/// To nearest even.
pub(crate) fn round(mantissa: Mantissa, value: f32) -> bf16 {
    let (bits, unit) = (value.to_bits(), 1 << mantissa.dropped());
    let (below, rest) = (bits - bits % unit, bits % unit);
    let rounded = if value.is_nan() {
        // Its payload may lie in the dropped bits alone.
        below | 1 << 22
    } else if rest > unit / 2 || (rest == unit / 2 && below & unit != 0) {
        below + unit
    } else {
        below
    };
    bf16::from_bits((rounded >> 16) as u16)
}

pub(crate) fn narrow_checked(mantissa: Mantissa, f32_bytes: &[u8], bf16_bytes: &mut [u8]) {
    for (wide, narrow) in f32_bytes.as_chunks().0.iter().zip(bf16_bytes.as_chunks_mut().0) {
        *narrow = round(mantissa, f32::from_le_bytes(*wide)).to_le_bytes();
    }
}

/// Fills `output` from the inputs' bytes from `start` on.
pub(crate) fn narrow_sum_checked(
    mantissa: Mantissa,
    inputs: &[&[u8]],
    start: usize,
    output: &mut [u8],
) {
    for (at, element) in (start..).step_by(2).zip(output.as_chunks_mut().0) {
        let values =
            inputs.iter().map(|input| f32::from_le_bytes([0, 0, input[at], input[at + 1]]));
        if let Some(sum) = values.reduce(|left, right| left + right) {
            *element = round(mantissa, sum).to_le_bytes();
        }
    }
}

pub(crate) fn widen_checked(bf16_bytes: &[u8], f32_bytes: &mut [u8]) {
    for (&[low, high], wide) in bf16_bytes.as_chunks().0.iter().zip(f32_bytes.as_chunks_mut().0) {
        *wide = [0, 0, low, high];
    }
}

/// Every input is as long as the output.
pub(crate) fn reduce_checked(
    data_type: DataType,
    op: ReduceOp,
    inputs: &[&[u8]],
    output: &mut [u8],
) {
    if let [only] = inputs {
        return output.copy_from_slice(only);
    }
    let fold = Fold { op, inputs, output };
    float_mode::with_default(|| match data_type {
        DataType::I8 => fold.run(i8::from_le_bytes, i8::to_le_bytes),
        DataType::U8 => fold.run(u8::from_le_bytes, u8::to_le_bytes),
        DataType::I32 => fold.run(i32::from_le_bytes, i32::to_le_bytes),
        DataType::U32 => fold.run(u32::from_le_bytes, u32::to_le_bytes),
        DataType::I64 => fold.run(i64::from_le_bytes, i64::to_le_bytes),
        DataType::U64 => fold.run(u64::from_le_bytes, u64::to_le_bytes),
        DataType::F32 => fold.run(f32::from_le_bytes, f32::to_le_bytes),
        DataType::F64 => fold.run(f64::from_le_bytes, f64::to_le_bytes),
        // The `_const` conversions are software, so they are independent of F16C and NEON.
        DataType::F16 => fold.run(
            |bytes| f16::from_le_bytes(bytes).to_f32_const(),
            |value| f16::from_f32_const(value).to_le_bytes(),
        ),
        DataType::Bf16 => fold.run(
            |bytes| bf16::from_le_bytes(bytes).to_f32(),
            |value| bf16::from_f32(value).to_le_bytes(),
        ),
        DataType::F8E4M3 => fold.run(|[code]| E4M3.widen(code), |value| [E4M3.narrow(value)]),
        DataType::F8E5M2 => fold.run(|[code]| E5M2.widen(code), |value| [E5M2.narrow(value)]),
    });
}

struct Fold<'a> {
    op: ReduceOp,
    inputs: &'a [&'a [u8]],
    output: &'a mut [u8],
}

impl Fold<'_> {
    fn run<const SIZE: usize, A: Accumulator>(
        self,
        widen: impl Fn([u8; SIZE]) -> A,
        narrow: impl Fn(A) -> [u8; SIZE],
    ) {
        for (index, element) in self.output.as_chunks_mut().0.iter_mut().enumerate() {
            let values = self.inputs.iter().map(|input| widen(input.as_chunks().0[index]));
            if let Some(result) = values.reduce(|left, right| left.combine(self.op, right)) {
                *element = narrow(result);
            }
        }
    }
}

pub(crate) trait Accumulator: Copy {
    fn combine(self, op: ReduceOp, other: Self) -> Self;
}

macro_rules! integer_accumulators {
    ($($integer:ty),*) => {$(
        impl Accumulator for $integer {
            #[inline(always)]
            fn combine(self, op: ReduceOp, other: Self) -> Self {
                match op {
                    ReduceOp::Sum => self.wrapping_add(other),
                    ReduceOp::Prod => self.wrapping_mul(other),
                    ReduceOp::Max => self.max(other),
                    ReduceOp::Min => self.min(other),
                }
            }
        }
    )*};
}
integer_accumulators!(i8, u8, i32, u32, i64, u64);

// Max and min are IEEE 754-2019's maximumNumber and minimumNumber, as on the GPU: a NaN loses to any
// number, and -0 is less than +0. Rust's own `max` leaves the zeros' order open.
macro_rules! float_accumulators {
    ($($float:ty),*) => {$(
        impl Accumulator for $float {
            #[inline(always)]
            fn combine(self, op: ReduceOp, other: Self) -> Self {
                match op {
                    ReduceOp::Sum => self + other,
                    ReduceOp::Prod => self * other,
                    _ if other.is_nan() => self,
                    _ if self.is_nan() => other,
                    ReduceOp::Max if other.total_cmp(&self).is_gt() => other,
                    ReduceOp::Min if other.total_cmp(&self).is_lt() => other,
                    ReduceOp::Max | ReduceOp::Min => self,
                }
            }
        }
    )*};
}
float_accumulators!(f32, f64);
