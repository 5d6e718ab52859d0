//! Chooses an instruction set at run time. The kernels are written once, over [`vector::Vector`].

#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod block;
mod floats;
mod fold;
mod fp8;
mod interleave;
#[cfg(target_arch = "aarch64")]
mod neon;
mod stream;
mod vector;
mod wire;

use std::fmt;
use std::mem::MaybeUninit;

pub use self::interleave::Interleave;
use crate::error::{check_shape, check_wire_lengths, prefix};
use crate::{DataType, Error, MAX_INPUTS, Mantissa, ReduceOp, float_mode, reference};

/// An output this long would not stay in cache for its reader.
const COLD_FROM: usize = 8 << 20;

/// A set of kernels that this CPU can run. All give the same bits, apart from NaN payloads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kernels {
    set: InstructionSet,
    interleave: Interleave,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum InstructionSet {
    #[cfg(target_arch = "x86_64")]
    Avx512(avx512::Avx512),
    #[cfg(target_arch = "x86_64")]
    Avx2(avx2::Avx2),
    #[cfg(target_arch = "aarch64")]
    Neon(neon::Neon),
    Scalar,
}

/// Calls a generic kernel with the instruction set as its first argument, or else the scalar code,
/// which takes no hints.
macro_rules! dispatch {
    ($kernels:expr, $vector:path, $scalar:path, ($($argument:expr),*) $(, $hint:expr)*) => {
        float_mode::with_default(|| match $kernels.set {
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx512(simd) => $vector(simd, $($argument),* $(, $hint)*),
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx2(simd) => $vector(simd, $($argument),* $(, $hint)*),
            #[cfg(target_arch = "aarch64")]
            InstructionSet::Neon(simd) => $vector(simd, $($argument),* $(, $hint)*),
            InstructionSet::Scalar => $scalar($($argument),*),
        })
    };
}

impl Kernels {
    /// The ones that [`crate::reduce`] uses.
    pub fn fastest() -> Self {
        Self::available()
            .next()
            .unwrap_or(Self { set: InstructionSet::Scalar, interleave: Interleave::One })
    }

    /// From the fastest to the scalar ones.
    pub fn available() -> impl Iterator<Item = Self> {
        let detected = [
            #[cfg(target_arch = "x86_64")]
            avx512::Avx512::detect().map(InstructionSet::Avx512),
            #[cfg(target_arch = "x86_64")]
            avx2::Avx2::detect().map(InstructionSet::Avx2),
            #[cfg(target_arch = "aarch64")]
            neon::Neon::detect().map(InstructionSet::Neon),
            Some(InstructionSet::Scalar),
        ];
        detected.into_iter().flatten().map(|set| Self { set, interleave: Interleave::fastest() })
    }

    /// Overrides what suits this CPU, so that any CPU can test both.
    pub fn with_interleave(self, interleave: Interleave) -> Self {
        Self { interleave, ..self }
    }

    /// As [`crate::reduce`].
    pub fn reduce<I: AsRef<[u8]>>(
        self,
        data_type: DataType,
        op: ReduceOp,
        inputs: &[I],
        output: &mut [u8],
    ) -> Result<(), Error> {
        let (input, is_cold) = (|index: usize| inputs[index].as_ref(), output.len() >= COLD_FROM);
        self.reduce_indexed(data_type, op, inputs.len(), &input, output, is_cold)
    }

    /// As [`Kernels::reduce`], for an output that is not in cache and that this core will not read.
    pub fn reduce_non_temporal<I: AsRef<[u8]>>(
        self,
        data_type: DataType,
        op: ReduceOp,
        inputs: &[I],
        output: &mut [u8],
    ) -> Result<(), Error> {
        let input = |index: usize| inputs[index].as_ref();
        self.reduce_indexed(data_type, op, inputs.len(), &input, output, true)
    }

    /// Not generic, so that the kernels are compiled once, with this crate's optimisation.
    #[inline(never)]
    fn reduce_indexed<'a>(
        self,
        data_type: DataType,
        op: ReduceOp,
        count: usize,
        input: &dyn Fn(usize) -> &'a [u8],
        output: &mut [u8],
        is_cold: bool,
    ) -> Result<(), Error> {
        with_inputs(data_type, count, input, output, |inputs, output| match inputs {
            [only] => output.copy_from_slice(only),
            all => dispatch!(
                self.for_type(data_type),
                fold::reduce,
                reference::reduce_checked,
                (data_type, op, all, output),
                is_cold,
                self.interleave
            ),
        })
    }

    /// Sapphire Rapids and its heirs, known by AVX512-FP16, widen and add f16 faster in half-width
    /// vectors, for which they have a third port.
    #[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
    fn for_type(self, data_type: DataType) -> Self {
        #[cfg(target_arch = "x86_64")]
        if let (InstructionSet::Avx512(_), DataType::F16) = (self.set, data_type)
            && is_x86_feature_detected!("avx512fp16")
            && let Some(avx2) = avx2::Avx2::detect()
        {
            return Self { set: InstructionSet::Avx2(avx2), ..self };
        }
        self
    }

    /// As [`crate::narrow`].
    pub fn narrow(
        self,
        mantissa: Mantissa,
        f32_bytes: &[u8],
        bf16_bytes: &mut [u8],
    ) -> Result<(), Error> {
        check_wire_lengths(f32_bytes.len(), bf16_bytes.len())?;
        dispatch!(self, wire::narrow, reference::narrow_checked, (mantissa, f32_bytes, bf16_bytes));
        Ok(())
    }

    /// As [`crate::narrow_sum`].
    pub fn narrow_sum<I: AsRef<[u8]>>(
        self,
        mantissa: Mantissa,
        inputs: &[I],
        output: &mut [u8],
    ) -> Result<(), Error> {
        self.narrow_sum_indexed(mantissa, inputs.len(), &|index| inputs[index].as_ref(), output)
    }

    #[inline(never)]
    fn narrow_sum_indexed<'a>(
        self,
        mantissa: Mantissa,
        count: usize,
        input: &dyn Fn(usize) -> &'a [u8],
        output: &mut [u8],
    ) -> Result<(), Error> {
        with_inputs(DataType::Bf16, count, input, output, |inputs, output| {
            dispatch!(self, wire::sum, reference::narrow_sum_checked, (mantissa, inputs, 0, output))
        })
    }

    /// Copies the start of `from` into an output that is not in cache and that this core will not read.
    pub fn copy_non_temporal(self, from: &[u8], to: &mut [u8]) -> Result<(), Error> {
        let from = prefix(0, from, to.len())?;
        dispatch!(self, stream::copy, copy, (from, to), self.interleave);
        Ok(())
    }

    /// As [`crate::widen_from_bf16`].
    pub fn widen_from_bf16(self, bf16_bytes: &[u8], f32_bytes: &mut [u8]) -> Result<(), Error> {
        check_wire_lengths(f32_bytes.len(), bf16_bytes.len())?;
        dispatch!(self, wire::widen, reference::widen_checked, (bf16_bytes, f32_bytes));
        Ok(())
    }
}

/// Checks the inputs, and gives `work` as much of each as the output holds.
fn with_inputs<'a>(
    data_type: DataType,
    count: usize,
    input: &dyn Fn(usize) -> &'a [u8],
    output: &mut [u8],
    work: impl FnOnce(&[&[u8]], &mut [u8]),
) -> Result<(), Error> {
    check_shape(data_type, count, output.len())?;
    // Clearing all 16 KiB would take longer than a small reduction.
    let mut slots = [const { MaybeUninit::<&[u8]>::uninit() }; MAX_INPUTS];
    for (index, slot) in slots[..count].iter_mut().enumerate() {
        slot.write(prefix(index, input(index), output.len())?);
    }
    // SAFETY: the loop has written the first `count` slots.
    work(unsafe { slots[..count].assume_init_ref() }, output);
    Ok(())
}

fn copy(from: &[u8], to: &mut [u8]) {
    to.copy_from_slice(from);
}

impl fmt::Display for Kernels {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self.set {
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx512(_) => "AVX-512",
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx2(_) => "AVX2",
            #[cfg(target_arch = "aarch64")]
            InstructionSet::Neon(_) => "NEON",
            InstructionSet::Scalar => "scalar",
        })
    }
}
