//! NCCL's data types and SIMD reductions over them. Knows no network.
//!
//! Buffers are little-endian bytes at any alignment. docs/numerics.md states the promise on bits.

mod error;
mod float_mode;
mod fp8;
mod mantissa;
pub mod pattern;
pub mod reference;
mod simd;
mod types;

pub use error::Error;
pub use mantissa::Mantissa;
pub use simd::{Interleave, Kernels};
pub use types::{DataType, ReduceOp};

/// The most inputs that one reduction takes.
pub const MAX_INPUTS: usize = 1024;

/// Folds the first `output.len()` bytes of each input, left to right, in one pass and without
/// allocating. One input is a plain copy.
pub fn reduce<I: AsRef<[u8]>>(
    data_type: DataType,
    op: ReduceOp,
    inputs: &[I],
    output: &mut [u8],
) -> Result<(), Error> {
    Kernels::fastest().reduce(data_type, op, inputs, output)
}

/// Rounds to nearest even. Subnormals are kept, and a NaN stays one.
pub fn narrow(mantissa: Mantissa, f32_bytes: &[u8], bf16_bytes: &mut [u8]) -> Result<(), Error> {
    Kernels::fastest().narrow(mantissa, f32_bytes, bf16_bytes)
}

/// Adds bf16 inputs in f32, left to right, and rounds once, as [`narrow`] does. One input is only
/// rounded.
pub fn narrow_sum<I: AsRef<[u8]>>(
    mantissa: Mantissa,
    inputs: &[I],
    output: &mut [u8],
) -> Result<(), Error> {
    Kernels::fastest().narrow_sum(mantissa, inputs, output)
}

/// Exact.
pub fn widen_from_bf16(bf16_bytes: &[u8], f32_bytes: &mut [u8]) -> Result<(), Error> {
    Kernels::fastest().widen_from_bf16(bf16_bytes, f32_bytes)
}
