//! Lossless compression of f32, bf16 and f16. Knows no network.
//!
//! A sender gives each thread a [`Compressor`], and a receiver calls [`decode`]. Nothing here allocates.

mod codec;
mod compressor;
mod format;
#[cfg(test)]
mod fuzz;
mod sample;
mod simd;
#[cfg(test)]
mod tests;

pub use codec::Codec;
pub use compressor::{Compressor, Link, Mode};

/// Shorter inputs go plain.
const SHORTEST: usize = 1024;

/// The type of the values, which are little-endian and at any alignment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    F32,
    Bf16,
    F16,
}

impl Element {
    /// By their numbers in the code.
    const ALL: [Self; 3] = [Self::F32, Self::Bf16, Self::F16];

    /// From a sample of untyped bytes that start on an element. `None` if they will not shrink.
    pub fn guess(plain: &[u8]) -> Option<Self> {
        Codec::fastest().guess(plain)
    }

    /// In bytes.
    pub const fn size(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::Bf16 | Self::F16 => 2,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    /// A fixed code for the exponents, and whole bytes for the rest.
    Fast,
    /// Codes that are fitted to each chunk.
    Tight,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the compressed data is malformed")]
    Malformed,
    #[error("the compressed data holds {declared} bytes, where {expected} were expected")]
    Length { declared: usize, expected: usize },
}

/// The length of the code at the start of `out`, if it is shorter than `plain`. Anything may be
/// written to the rest of `out`, up to that length. Data that looks random is refused from a sample.
pub fn encode(level: Level, element: Element, plain: &[u8], out: &mut [u8]) -> Option<usize> {
    Codec::fastest().encode(level, element, plain, out)
}

/// The code must fill `plain` exactly. After an error `plain` may be partly written.
pub fn decode(code: &[u8], plain: &mut [u8]) -> Result<(), Error> {
    Codec::fastest().decode(code, plain)
}
