//! Chooses an instruction set at run time.

use std::fmt;

use crate::{Element, Error, Level, format, sample, simd};

/// The codec on an instruction set that this CPU has. All write the same bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Codec(InstructionSet);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum InstructionSet {
    #[cfg(target_arch = "x86_64")]
    Avx512(simd::Avx512),
    #[cfg(target_arch = "x86_64")]
    Avx2(simd::Avx2),
    #[cfg(target_arch = "aarch64")]
    Neon(simd::Neon),
    Scalar,
}

macro_rules! dispatch {
    ($codec:expr, $function:path, $($argument:expr),*) => {
        match $codec.0 {
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx512(simd) => $function(simd, $($argument),*),
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx2(simd) => $function(simd, $($argument),*),
            #[cfg(target_arch = "aarch64")]
            InstructionSet::Neon(simd) => $function(simd, $($argument),*),
            InstructionSet::Scalar => $function(simd::Scalar, $($argument),*),
        }
    };
}

impl Codec {
    pub fn fastest() -> Self {
        Self::available().next().unwrap_or(Self(InstructionSet::Scalar))
    }

    /// From the fastest to the scalar reference.
    pub fn available() -> impl Iterator<Item = Self> {
        let detected = [
            #[cfg(target_arch = "x86_64")]
            simd::Avx512::detect().map(InstructionSet::Avx512),
            #[cfg(target_arch = "x86_64")]
            simd::Avx2::detect().map(InstructionSet::Avx2),
            #[cfg(target_arch = "aarch64")]
            simd::Neon::detect().map(InstructionSet::Neon),
            Some(InstructionSet::Scalar),
        ];
        detected.into_iter().flatten().map(Self)
    }

    /// As [`crate::encode`].
    pub fn encode(
        self,
        level: Level,
        element: Element,
        plain: &[u8],
        out: &mut [u8],
    ) -> Option<usize> {
        self.may_shrink(element, plain).then_some(())?;
        let room = out.len().min(plain.len() - 1);
        self.encode_any(level, element, plain, &mut out[..room])
    }

    pub(crate) fn may_shrink(self, element: Element, plain: &[u8]) -> bool {
        dispatch!(self, sample::may_shrink, element, plain)
    }

    /// Whether or not it shrinks. `None` if the code does not fit `out`.
    pub(crate) fn encode_any(
        self,
        level: Level,
        element: Element,
        plain: &[u8],
        out: &mut [u8],
    ) -> Option<usize> {
        dispatch!(self, format::encode, level, element, plain, out)
    }

    /// As [`crate::decode`].
    pub fn decode(self, code: &[u8], plain: &mut [u8]) -> Result<(), Error> {
        dispatch!(self, format::decode, code, plain)
    }

    /// As [`Element::guess`].
    pub fn guess(self, plain: &[u8]) -> Option<Element> {
        dispatch!(self, sample::guess, plain)
    }
}

impl fmt::Display for Codec {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self.0 {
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
