//! The precision of a narrow wire.

use crate::{DataType, ReduceOp};

/// How many mantissa bits a narrow wire keeps. Its values travel as bf16 whose other bits are zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mantissa(u8);

impl Mantissa {
    pub const BF16: Self = Self(7);
    pub const ALL: [Self; 7] = [Self(1), Self(2), Self(3), Self(4), Self(5), Self(6), Self::BF16];
    /// Smaller all-reduces are losses, counters and norms, and cost next to nothing when exact.
    pub const EXACT_BELOW: usize = 64 << 10;

    pub fn new(bits: u8) -> Option<Self> {
        Self::ALL.into_iter().find(|mantissa| mantissa.0 == bits)
    }

    pub const fn bits(self) -> u8 {
        self.0
    }

    /// As `SUMCAST_WIRE` spells it.
    pub fn name(self) -> &'static str {
        ["e8m1", "e8m2", "e8m3", "e8m4", "e8m5", "e8m6", "bf16"][usize::from(self.0) - 1]
    }

    /// Whether the wire changes an all-reduce of so many bytes.
    pub fn rounds(self, data_type: DataType, op: ReduceOp, bytes: usize) -> bool {
        let is_wider =
            data_type == DataType::F32 || (data_type == DataType::Bf16 && self != Self::BF16);
        is_wider && op == ReduceOp::Sum && bytes >= Self::EXACT_BELOW
    }

    /// The low bits of an f32 that it does without.
    pub(crate) const fn dropped(self) -> u32 {
        23 - self.0 as u32
    }
}
