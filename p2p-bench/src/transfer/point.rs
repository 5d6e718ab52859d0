//! What one row measures, and where its bytes lie.

use std::fmt;
use std::ops::Range;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use serde::Serialize;
use sumcast_units::format_size;

/// Transfers in flight have buffers of their own up to this much in all, and beyond it share them.
/// Otherwise a deep window would measure the host's memory, and need too much of it.
const MOST_SLOT_BYTES: usize = 4 << 20;
/// Keeps all sums of sizes far from overflowing.
const LARGEST_MESSAGE: u64 = 1 << 50;
/// Below this, one more system call or request costs more than another NIC gains.
const LEAST_STRIPE: usize = 4096;
const CACHE_LINE: usize = 64;
const PAGE: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Operation {
    /// The initiator puts the data into the target's memory
    Write,
    /// The initiator fetches the data from the target's memory
    Read,
    /// The initiator sends, and the target receives
    Send,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Device {
    #[value(alias = "host")]
    Cpu,
    Gpu,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Direction {
    /// Rank 0 initiates
    OneWay,
    /// Both ranks initiate at once, and their rates add up
    #[value(alias = "both")]
    BothWays,
}

macro_rules! display_as_flag {
    ($($name:ty),*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
            }
        }
    )*};
}
display_as_flag!(Operation, Device, Direction, crate::backends::Kind, crate::engines::Engine);

/// A transfer is one batch of blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Point {
    pub operation: Operation,
    pub direction: Direction,
    /// Of one block.
    pub size: usize,
    pub batch: usize,
    /// The most transfers in flight.
    pub window: usize,
}

impl Point {
    pub fn new(
        operation: Operation,
        direction: Direction,
        size: u64,
        batch: usize,
        window: usize,
    ) -> Result<Self> {
        ensure!(
            size.saturating_mul(batch as u64) <= LARGEST_MESSAGE,
            "{batch} x {} does not fit any memory: use a smaller size",
            format_size(size)
        );
        Ok(Self { operation, direction, size: size as usize, batch, window })
    }

    pub fn message_bytes(self) -> usize {
        self.size * self.batch
    }

    /// A flow is the transfers of one initiator, and has the number of that rank's side.
    pub fn flows(self) -> Range<usize> {
        0..if self.direction == Direction::BothWays { 2 } else { 1 }
    }

    /// The side whose memory holds a flow's data beforehand.
    pub fn source(self, flow: usize) -> usize {
        if self.operation == Operation::Read { 1 - flow } else { flow }
    }

    pub fn layout(self) -> Layout {
        // The gap keeps engines from merging a batch into one block, and shows an overrun.
        let stride =
            (self.size + 1).next_multiple_of(if self.size < PAGE { CACHE_LINE } else { PAGE });
        let slots = (MOST_SLOT_BYTES / self.message_bytes()).clamp(1, self.window);
        Layout {
            size: self.size,
            stride,
            batch: self.batch,
            slots,
            flows: self.flows().len(),
            start: 0,
        }
    }
}

impl fmt::Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} of ", self.operation)?;
        if self.batch > 1 {
            write!(f, "{} x ", self.batch)?;
        }
        f.write_str(&format_size(self.size as u64))?;
        f.write_str(if self.direction == Direction::BothWays { " both ways" } else { "" })
    }
}

/// A block has the same offset in both ranks' buffers.
#[derive(Clone, Copy, Debug, Default)]
pub struct Layout {
    pub size: usize,
    pub stride: usize,
    pub batch: usize,
    /// How many transfers' worth of blocks each flow has.
    pub slots: usize,
    flows: usize,
    /// Of a stripe, within its block.
    start: usize,
}

impl Layout {
    pub fn bytes(self) -> usize {
        self.flows * self.slots * self.batch * self.stride
    }

    /// The offsets of one transfer's blocks. Its lane is its place in the window.
    pub fn blocks(self, flow: usize, lane: usize) -> impl ExactSizeIterator<Item = usize> {
        (0..self.batch).map(move |index| self.block(flow, lane, index))
    }

    pub fn block(self, flow: usize, lane: usize, index: usize) -> usize {
        // A division would be a good part of a small transfer through shared memory.
        let slot = if lane < self.slots { lane } else { lane % self.slots };
        ((flow * self.slots + slot) * self.batch + index) * self.stride + self.start
    }

    /// The part of every block that each of `nics` carries. A small block leaves some with none.
    pub fn stripes(self, nics: usize) -> impl Iterator<Item = Self> {
        let count = nics.min(self.size / LEAST_STRIPE).max(1);
        let len = self.size.div_ceil(count).next_multiple_of(CACHE_LINE);
        let stripe = move |start| Self { start, size: len.min(self.size - start), ..self };
        (0..self.size).step_by(len).map(stripe)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_lie_apart_inside_the_buffer() {
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..500 {
            let point = Point {
                operation: Operation::Write,
                direction: [Direction::OneWay, Direction::BothWays][random.usize(..2)],
                size: random.usize(1..1 << 34) >> random.u32(0..34) | 1,
                batch: random.usize(1..20),
                window: random.usize(1..20),
            };
            let layout = point.layout();
            let mut end = None;
            for flow in point.flows() {
                for offset in (0..layout.slots).flat_map(|lane| layout.blocks(flow, lane)) {
                    assert!(end < Some(offset) && offset % CACHE_LINE == 0, "{point:?}");
                    end = Some(offset + point.size);
                }
                let last = layout.blocks(flow, point.window - 1).last().unwrap();
                assert!(Some(last + point.size) <= end, "{point:?}");
            }
            assert!(end < Some(layout.bytes()), "{point:?}");

            let nics = random.usize(1..9);
            let stripes: Vec<_> = layout.stripes(nics).collect();
            assert_eq!(stripes.len(), nics.min(point.size / LEAST_STRIPE).max(1), "{point:?}");
            let covered = stripes.iter().try_fold(0, |end, stripe| {
                (stripe.block(0, 0, 0) == end).then_some(end + stripe.size)
            });
            assert_eq!(covered, Some(point.size), "{point:?}");
        }
    }
}
