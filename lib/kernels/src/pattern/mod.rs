//! Seeded inputs for an all-reduce, and the check of every element of its result.
//!
//! ```
//! use sumcast_kernels::{DataType, ReduceOp, pattern::Pattern, reduce};
//!
//! let pattern = Pattern::new(DataType::Bf16, ReduceOp::Sum, 4);
//! let round = 7;
//! let inputs: Vec<_> = (0..4).map(|rank| pattern.input(rank, round, 1002)).collect();
//! let mut result = vec![0; 2004];
//! reduce(DataType::Bf16, ReduceOp::Sum, &inputs, &mut result)?;
//! pattern.verify(round, &result)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A buffer is one random tile over and over, rotated by a random amount each time. So filling is a
//! copy and checking a comparison whatever the number of ranks, yet data in the wrong place shows.

mod values;

use crate::{DataType, Mantissa, ReduceOp, float_mode, reference};
use values::mix;

/// Elements per tile.
const TILE: usize = 4096;

/// The inputs of all ranks in all rounds. Each round has fresh contents.
#[derive(Clone, Copy, Debug)]
pub struct Pattern {
    data_type: DataType,
    op: ReduceOp,
    ranks: usize,
    seed: u64,
    any_order: bool,
    data: Option<Data>,
    wire: Option<Mantissa>,
}

/// What the inputs of a sum of f32, bf16 or f16 look like to a compressor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Data {
    /// Random signs, exponents and mantissas.
    Random,
    /// Heavy-tailed and partly alike among ranks. As f32 they are what bf16 autocast leaves, and
    /// add up exactly in any order.
    Gradients,
}

/// The wrong elements of a result.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{wrong} of {count} elements are wrong: element {index} is {found}, not {expected}")]
pub struct Mismatch {
    pub wrong: usize,
    pub count: usize,
    /// The first wrong element.
    pub index: usize,
    pub found: String,
    pub expected: String,
}

impl Pattern {
    /// Inputs that only the left fold with one rounding reduces to the expected bits.
    pub fn new(data_type: DataType, op: ReduceOp, ranks: usize) -> Self {
        let ranks = ranks.max(1);
        Self { data_type, op, ranks, seed: 0, any_order: false, data: None, wire: None }
    }

    /// Other contents, such as for a second job.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Inputs with one result in any order, for MPI and NCCL's ring, which promise none.
    pub fn any_order(self) -> Self {
        Self { any_order: true, ..self }
    }

    /// For benchmarks: the plain values compress far better than real ones.
    pub fn data(self, data: Data) -> Self {
        Self { data: Some(data), ..self }
    }

    /// Expects inputs and result to be rounded, where such a wire [does so](Mantissa::rounds). With
    /// [`Pattern::any_order`] an element may also be exact, since NCCL cuts off short pieces.
    pub fn wire(self, wire: Option<Mantissa>) -> Self {
        Self { wire, ..self }
    }

    /// Writes a rank's input. A shorter buffer gets a prefix of a longer one's contents.
    pub fn fill(&self, rank: usize, round: u64, buffer: &mut [u8]) {
        self.spread(round, &self.input_tile(rank, round, buffer.len()), buffer);
    }

    /// Writes bytes that all differ from the right result's, to prepare an output buffer.
    pub fn fill_wrong(&self, round: u64, buffer: &mut [u8]) {
        let tile: Vec<_> = self.result_tile(round, buffer.len()).iter().map(|byte| !byte).collect();
        self.spread(round, &tile, buffer);
    }

    /// A rank's input of `count` elements.
    pub fn input(&self, rank: usize, round: u64, count: usize) -> Vec<u8> {
        let mut buffer = vec![0; count * self.data_type.size()];
        self.fill(rank, round, &mut buffer);
        buffer
    }

    /// The right result of `count` elements.
    pub fn expected(&self, round: u64, count: usize) -> Vec<u8> {
        let mut buffer = vec![0; count * self.data_type.size()];
        self.spread(round, &self.result_tile(round, buffer.len()), &mut buffer);
        buffer
    }

    /// Compares every element's bits with the right result's.
    pub fn verify(&self, round: u64, result: &[u8]) -> Result<(), Mismatch> {
        let size = self.data_type.size();
        let tile = self.result_tile(round, result.len());
        let (mut mismatch, mut exact) = (None, None);
        for (block, found) in result.chunks(TILE * size).enumerate() {
            let (tail, head) = self.rotated(round, block, &tile, found.len());
            if found.split_at(tail.len()) == (tail, head) {
                continue;
            }
            let other = match self.wire.filter(|_| self.any_order) {
                Some(_) => {
                    exact.get_or_insert_with(|| self.wire(None).result_tile(round, result.len()))
                }
                None => &tile,
            };
            let (other_tail, other_head) = self.rotated(round, block, other, found.len());
            let expected = tail.chunks(size).chain(head.chunks(size));
            let others = other_tail.chunks(size).chain(other_head.chunks(size));
            let elements = found.chunks(size).zip(expected).zip(others).enumerate();
            for (offset, ((found, expected), _)) in
                elements.filter(|(_, ((a, b), c))| a != b && a != c)
            {
                let first = mismatch.get_or_insert_with(|| Mismatch {
                    wrong: 0,
                    count: result.len().div_ceil(size),
                    index: block * TILE + offset,
                    found: values::describe(self.data_type, found),
                    expected: values::describe(self.data_type, expected),
                });
                first.wrong += 1;
            }
        }
        mismatch.map_or(Ok(()), Err)
    }

    fn spread(&self, round: u64, tile: &[u8], buffer: &mut [u8]) {
        for (block, bytes) in buffer.chunks_mut(TILE * self.data_type.size()).enumerate() {
            let (tail, head) = self.rotated(round, block, tile, bytes.len());
            bytes[..tail.len()].copy_from_slice(tail);
            bytes[tail.len()..].copy_from_slice(head);
        }
    }

    /// The first `len` bytes of a block, in two parts. Block 0 is not rotated, so that a short buffer
    /// needs only the start of the tile.
    fn rotated<'a>(
        &self,
        round: u64,
        block: usize,
        tile: &'a [u8],
        len: usize,
    ) -> (&'a [u8], &'a [u8]) {
        let elements = if block == 0 { 0 } else { mix(!self.key(round), block as u64) };
        let (head, tail) = tile.split_at(elements as usize % TILE * self.data_type.size());
        let from_tail = len.min(tail.len());
        (&tail[..from_tail], &head[..len - from_tail])
    }

    fn key(&self, round: u64) -> u64 {
        mix(mix(0, self.seed), round)
    }

    fn input_tile(&self, rank: usize, round: u64, buffer_len: usize) -> Vec<u8> {
        let size = self.data_type.size();
        let mut tile = vec![0; buffer_len.div_ceil(size).min(TILE) * size];
        float_mode::with_default(|| values::generate(self, self.key(round), rank, &mut tile));
        tile
    }

    fn result_tile(&self, round: u64, buffer_len: usize) -> Vec<u8> {
        let inputs = (0..self.ranks).map(|rank| self.input_tile(rank, round, buffer_len));
        let Some(mantissa) =
            self.wire.filter(|wire| wire.rounds(self.data_type, self.op, buffer_len))
        else {
            return self.fold(self.data_type, &Vec::from_iter(inputs));
        };
        let rounded =
            inputs.map(|tile| values::round(mantissa, &tile, self.data_type, DataType::F32));
        let sum = self.fold(DataType::F32, &Vec::from_iter(rounded));
        values::round(mantissa, &sum, DataType::F32, self.data_type)
    }

    fn fold(&self, data_type: DataType, tiles: &[Vec<u8>]) -> Vec<u8> {
        let inputs: Vec<_> = tiles.iter().map(Vec::as_slice).collect();
        let mut result = vec![0; inputs[0].len()];
        reference::reduce_checked(data_type, self.op, &inputs, &mut result);
        result
    }
}
