//! Compresses each slice at the level that its link and its thread's CPU time allow.

mod contention;
mod policy;
#[cfg(test)]
mod tests;

use std::time::Instant;

use self::contention::Contention;
use self::policy::Policy;
use crate::{Codec, Element, Level};

/// `SUMCAST_COMPRESS`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// Sends plain bytes where that is faster.
    #[default]
    Auto,
    /// Compresses all that shrinks. The level still follows the link.
    On,
    Off,
}

/// What a thread knows about the links that it sends on.
#[derive(Clone, Copy, Debug)]
pub struct Link {
    /// Bits per second on the wire, for this thread's share of them. A lower bound will do, such as
    /// what they have lately carried while busy.
    pub rate: Option<f64>,
    /// The transport's CPU time for a byte on the wire, sent and received.
    pub seconds_per_byte: f64,
}

impl Link {
    pub const fn tcp(bits_per_second: Option<f64>) -> Self {
        Self { rate: bits_per_second, seconds_per_byte: 0.4e-9 }
    }

    pub const fn rdma(bits_per_second: Option<f64>) -> Self {
        Self { rate: bits_per_second, seconds_per_byte: 0.0 }
    }
}

/// One for each thread.
#[derive(Debug)]
pub struct Compressor {
    codec: Codec,
    /// `None` if it is off.
    policy: Option<Policy>,
    contention: Contention,
    level: Level,
    start: Instant,
}

impl Compressor {
    pub fn new(mode: Mode) -> Self {
        let policy = (mode != Mode::Off).then(|| Policy::new(mode == Mode::Auto));
        let (codec, contention) = (Codec::fastest(), Contention::default());
        Self { codec, policy, contention, level: Level::Fast, start: Instant::now() }
    }

    /// Whether to call [`Self::compress`], for a caller that would first have to copy the input.
    pub fn would_try(&mut self, element: Element, len: usize, link: Link) -> bool {
        let now = self.start.elapsed().as_secs_f64();
        self.policy.as_mut().is_some_and(|policy| {
            policy.slowdown = self.contention.slowdown(now);
            policy.level(element, len as f64, link, now).is_some()
        })
    }

    /// Chooses a level or none. Otherwise as [`crate::encode`].
    pub fn compress(
        &mut self,
        element: Element,
        plain: &[u8],
        out: &mut [u8],
        link: Link,
    ) -> Option<usize> {
        // Random bits tell nothing about the codec's speed, and do not even cost a look at the clock.
        let policy = self.policy.as_mut().filter(|_| self.codec.may_shrink(element, plain))?;
        policy.slowdown = self.contention.slowdown(self.start.elapsed().as_secs_f64());
        let (level, len) = policy.send(
            (element, plain.len()),
            link,
            || self.start.elapsed().as_secs_f64(),
            |level| self.codec.encode(level, element, plain, out),
        )?;
        self.level = level;
        Some(len)
    }

    /// The level of the last code that [`Self::compress`] returned. Before the first, it is `Fast`.
    pub fn level(&self) -> Level {
        self.level
    }
}
