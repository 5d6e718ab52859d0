//! Chooses values so that every rank's input shows in the result, which neither overflows nor dies out.

use half::{bf16, f16};

use super::{Data, Pattern};
use crate::fp8::{E4M3, E5M2};
use crate::{DataType, Mantissa, ReduceOp, reference};

/// Among random bits, one element in this many is such that every rank shows in its sum.
const SUM_INTERVAL: usize = 32;

/// Element `index` of SplitMix64's sequence for `key`.
pub fn mix(key: u64, index: u64) -> u64 {
    let mut bits = key.wrapping_add(index.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

pub fn generate(pattern: &Pattern, key: u64, rank: usize, tile: &mut [u8]) {
    let Pattern { data_type, op, ranks, data, any_order, .. } = *pattern;
    let is_compressed = matches!(data_type, DataType::F32 | DataType::Bf16 | DataType::F16);
    let data = data.filter(|_| is_compressed && op == ReduceOp::Sum);
    let rank_key = mix(key, rank as u64);
    let mut turn = (rank % ranks + key as usize % ranks) % ranks;
    for (index, element) in tile.chunks_exact_mut(data_type.size()).enumerate() {
        let (own, common) = (mix(rank_key, index as u64), mix(key.rotate_left(32), index as u64));
        let draw = Draw { pattern, turn, own, common };
        let bits = match data {
            Some(Data::Random) if index % SUM_INTERVAL > 0 => draw.random_bits(),
            Some(Data::Gradients) if data_type == DataType::F32 || !any_order => {
                encode(data_type, draw.gradient())
            }
            _ if data_type.is_float() => encode(data_type, draw.float()),
            _ => draw.integer(),
        };
        element.iter_mut().zip(bits.to_le_bytes()).for_each(|(byte, value)| *byte = value);
        turn = if turn + 1 == ranks { 0 } else { turn + 1 };
    }
}

/// One rank's element.
struct Draw<'a> {
    pattern: &'a Pattern,
    /// The rank's place in a queue that moves on with every element. Where a type has no room for
    /// all ranks to matter at once, those at the front do.
    turn: usize,
    /// Random bits of this rank alone.
    own: u64,
    /// Random bits that all ranks share.
    common: u64,
}

impl Draw<'_> {
    fn integer(&self) -> u64 {
        let signed = matches!(self.pattern.data_type, DataType::I8 | DataType::I32 | DataType::I64);
        let width = 8 * self.pattern.data_type.size() as u32;
        let magnitude = match (self.pattern.op, self.pattern.any_order) {
            (ReduceOp::Sum, false) => return self.own,
            // Even factors would soon leave only zeros.
            (ReduceOp::Prod, false) => return self.own | 1,
            // No overflow: some MPI libraries saturate.
            (ReduceOp::Sum, true) => self.share_of(if width == 8 { 127 } else { 1 << 30 }),
            (ReduceOp::Prod, true) if self.turn < 3 => 2 + (self.own >> 1) % 4,
            (ReduceOp::Prod, true) => 1,
            (ReduceOp::Max | ReduceOp::Min, _) => {
                let half = 1 << (width - 1);
                let value = (self.own >> (65 - width)) + if self.is_high() { half } else { 0 };
                return if signed { value ^ half } else { value };
            }
        };
        if signed && self.is_negative() { magnitude.wrapping_neg() } else { magnitude }
    }

    fn float(&self) -> f64 {
        let Pattern { data_type, op, any_order, ranks, .. } = *self.pattern;
        let magnitude = match (op, any_order) {
            (ReduceOp::Sum, true) => {
                // Up to here, the type holds every integer.
                let share = self.share_of(match data_type {
                    DataType::F8E5M2 => 8,
                    DataType::F8E4M3 => 16,
                    _ => 256,
                });
                if share == 0 {
                    return 0.0;
                }
                share as f64
            }
            (ReduceOp::Sum, false) if ranks > 2 && self.turn < 2 && self.cancels() => {
                let large = if data_type == DataType::F8E4M3 { 256.0 } else { 32768.0 };
                return if self.turn == 0 { large } else { -large };
            }
            (ReduceOp::Sum, false) if data_type.size() == 1 && self.turn >= 8 => return 0.0,
            (ReduceOp::Sum, false) => self.between_powers(-13, 3),
            (ReduceOp::Prod, true) if self.turn < 4 => [0.5, 2.0][(self.own >> 1) as usize % 2],
            (ReduceOp::Prod, false) if self.turn < 6 => self.between_powers(-1, 1),
            (ReduceOp::Prod, _) => 1.0,
            (ReduceOp::Max | ReduceOp::Min, _) => {
                return self.between_powers(-4, 4) * if self.is_high() { 1.0 } else { -1.0 };
            }
        };
        if self.is_negative() { -magnitude } else { magnitude }
    }

    /// The rank at the front has a value so much larger than the others' that it is the sum.
    fn random_bits(&self) -> u64 {
        let (mantissa, largest_exponent) = match self.pattern.data_type {
            DataType::F32 => (23, 253),
            DataType::Bf16 => (7, 253),
            _ => (10, 29),
        };
        let gap = mantissa + 4 + u64::from(self.pattern.ranks.next_power_of_two().ilog2());
        let gap = gap.min(largest_exponent);
        let front = gap + self.common % (largest_exponent + 1 - gap);
        let exponent = if self.turn == 0 { front } else { (self.own >> 32) % (front + 1 - gap) };
        let sign = (self.own & 1) << (8 * self.pattern.data_type.size() - 1);
        sign | (exponent << mantissa) | ((self.own >> 1) % (1 << mantissa))
    }

    fn gradient(&self) -> f64 {
        // The sum of four uniform values is close to normal.
        let normal = |bits: u64| {
            let parts = (0..4).map(|part| f64::from((bits >> (16 * part)) as i16));
            parts.sum::<f64>() / 37_837.0
        };
        let scale = 0.5_f64.powi(mix(self.common, 0).trailing_zeros().min(3) as i32);
        let value = scale * (normal(self.own) + 0.5 * normal(self.common));
        // With nothing finer than this, f32 holds every partial sum of 256 ranks.
        let on_grid = (value * 8192.0).round() / 8192.0 + 0.0;
        match self.pattern.data_type {
            DataType::F16 => on_grid,
            _ => bf16::from_f64(on_grid).to_f64() / 4096.0,
        }
    }

    /// Whether two ranks add and take away a large value, which rounds off only what came before
    /// and between them. Without that, f32 would hold most sums of narrow types in any order.
    fn cancels(&self) -> bool {
        self.common.is_multiple_of(4)
    }

    /// A whole number such that all ranks' together are at most `total`.
    fn share_of(&self, total: u64) -> u64 {
        let sharers = (total / 2).min(self.pattern.ranks as u64);
        if (self.turn as u64) < sharers { 1 + (self.own >> 1) % (total / sharers) } else { 0 }
    }

    /// A number with a full random mantissa, from 2^low up to 2^high.
    fn between_powers(&self, low: i64, high: i64) -> f64 {
        let exponent = low + (self.own >> 1 & 0x7ff) as i64 % (high - low);
        f64::from_bits(((exponent + 1023) as u64) << 52 | self.own >> 12)
    }

    /// Whether the value is in the type's upper half. The rank at the front is alone in the winning half.
    fn is_high(&self) -> bool {
        (self.turn == 0) == (self.pattern.op == ReduceOp::Max)
    }

    fn is_negative(&self) -> bool {
        self.own & 1 == 1
    }
}

fn encode(data_type: DataType, value: f64) -> u64 {
    match data_type {
        DataType::F16 => f16::from_f32_const(value as f32).to_bits().into(),
        DataType::Bf16 => bf16::from_f32(value as f32).to_bits().into(),
        DataType::F8E4M3 => E4M3.narrow(value as f32).into(),
        DataType::F8E5M2 => E5M2.narrow(value as f32).into(),
        DataType::F32 => (value as f32).to_bits().into(),
        _ => value.to_bits(),
    }
}

/// An element's value and bits, for a message.
pub fn describe(data_type: DataType, element: &[u8]) -> String {
    let bits = element.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
    let value = match data_type {
        DataType::I8 => (bits as i8).to_string(),
        DataType::I32 => (bits as i32).to_string(),
        DataType::I64 => (bits as i64).to_string(),
        DataType::U8 | DataType::U32 | DataType::U64 => bits.to_string(),
        DataType::F16 => format!("{:?}", f16::from_bits(bits as u16)),
        DataType::Bf16 => format!("{:?}", bf16::from_bits(bits as u16)),
        DataType::F8E4M3 => format!("{:?}", E4M3.widen(bits as u8)),
        DataType::F8E5M2 => format!("{:?}", E5M2.widen(bits as u8)),
        DataType::F32 => format!("{:?}", f32::from_bits(bits as u32)),
        DataType::F64 => format!("{:?}", f64::from_bits(bits)),
    };
    format!("{value} ({bits:#x})")
}

/// Both types are f32 or bf16.
pub fn round(mantissa: Mantissa, tile: &[u8], from: DataType, to: DataType) -> Vec<u8> {
    let rounded = tile.chunks_exact(from.size()).flat_map(|element| {
        let mut wide = [0; 4];
        wide[4 - element.len()..].copy_from_slice(element);
        let value = reference::round(mantissa, f32::from_le_bytes(wide));
        value.to_f32().to_le_bytes().into_iter().skip(4 - to.size())
    });
    rounded.collect()
}
