//! Lossless compression of f32, bf16 and f16. Knows no network.

mod packing;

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
    /// From a sample of untyped bytes that start on an element. `None` if they will not shrink.
    pub fn guess(plain: &[u8]) -> Option<Self> {
        let sample = plain.get(..SHORTEST)?;
        let size =
            |element| Some((encode(Level::Fast, element, sample, &mut [0; SHORTEST])?, element));
        let sizes = [Self::F32, Self::Bf16, Self::F16].into_iter().filter_map(size);
        sizes.min_by_key(|&(size, _)| size).map(|(_, element)| element)
    }
}

/// `SUMCAST_COMPRESS`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    #[default]
    Auto,
    On,
    Off,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    Fast,
    Tight,
}

/// What a thread knows about the links that it sends on.
#[derive(Clone, Copy, Debug)]
pub struct Link {
    /// Bits per second on the wire that they have lately carried while busy: a lower bound.
    pub rate: Option<f64>,
    /// The transport's CPU time for a byte on the wire.
    pub seconds_per_byte: f64,
}

impl Link {
    pub const fn tcp(rate: Option<f64>) -> Self {
        Self { rate, seconds_per_byte: 0.4e-9 }
    }

    pub const fn rdma(rate: Option<f64>) -> Self {
        Self { rate, seconds_per_byte: 0.0 }
    }
}

/// One for each thread.
#[derive(Debug)]
pub struct Compressor {
    mode: Mode,
}

impl Compressor {
    pub fn new(mode: Mode) -> Self {
        Self { mode }
    }

    /// Chooses a level or none. Otherwise as [`encode`].
    pub fn compress(
        &mut self,
        element: Element,
        plain: &[u8],
        out: &mut [u8],
        _link: Link,
    ) -> Option<usize> {
        (self.mode != Mode::Off).then(|| encode(Level::Fast, element, plain, out))?
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the compressed data is malformed")]
pub struct Error(());

/// The length of the code at the start of `out`, if it is shorter than `plain`.
pub fn encode(_level: Level, element: Element, plain: &[u8], out: &mut [u8]) -> Option<usize> {
    let room = plain.len().min(out.len());
    (room >= SHORTEST).then(|| packing::encode(element, plain, &mut out[..room - 1]))?
}

/// The code must fill `plain` exactly.
pub fn decode(code: &[u8], plain: &mut [u8]) -> Result<(), Error> {
    packing::decode(code, plain).ok_or(Error(()))
}
