//! The one loop behind every reduction: a block of each input in turn, into registers.

use super::block::{Block, Native, Twice, Widened};
use super::vector::{CACHE_LINE, PREFETCH_DISTANCE, Vector};
use super::{Interleave, floats, fp8};
use crate::{DataType, ReduceOp, reference};

/// Every type's block on every instruction set divides this.
const LONGEST_BLOCK: usize = 256;
/// What is streamed has two halves of whole blocks.
const STREAMED_UNIT: usize = 2 * LONGEST_BLOCK;
/// With more, lines that were fetched early evict one another before their turn.
const MOST_PREFETCHED_INPUTS: usize = 8;

/// There are at least two inputs, each as long as the output. A cold output is not fetched just to be
/// overwritten.
pub fn reduce<S: Vector>(
    simd: S,
    data_type: DataType,
    op: ReduceOp,
    inputs: &[&[u8]],
    output: &mut [u8],
    is_cold: bool,
    interleave: Interleave,
) {
    let len = output.len();
    if len < LONGEST_BLOCK {
        return reference::reduce_checked(data_type, op, inputs, output);
    }
    let wraps = matches!(op, ReduceOp::Sum | ReduceOp::Prod);
    let kernel = match data_type {
        DataType::I8 if !wraps => kernel::<S, Native<i8, 128>>(op),
        DataType::I32 if !wraps => kernel::<S, Native<i32, 32>>(op),
        DataType::I64 if !wraps => kernel::<S, Native<i64, 16>>(op),
        DataType::I8 | DataType::U8 => kernel::<S, Native<u8, 128>>(op),
        DataType::I32 | DataType::U32 => kernel::<S, Native<u32, 32>>(op),
        DataType::I64 | DataType::U64 => kernel::<S, Native<u64, 16>>(op),
        DataType::F64 => kernel::<S, Native<f64, 16>>(op),
        DataType::F32 => kernel::<S, Widened<floats::F32>>(op),
        DataType::F16 => kernel::<S, Twice<Widened<floats::F16>>>(op),
        DataType::Bf16 => kernel::<S, Twice<Widened<floats::Bf16>>>(op),
        DataType::F8E4M3 if op == ReduceOp::Sum => {
            fold::<S, Twice<fp8::E4M3Sum>, { ReduceOp::Sum as usize }>
        }
        DataType::F8E4M3 => kernel::<S, Widened<fp8::E4M3>>(op),
        DataType::F8E5M2 => kernel::<S, Twice<Widened<fp8::E5M2>>>(op),
    };
    let head = output.as_ptr().addr().wrapping_neg() % CACHE_LINE;
    let passes: &[_] =
        if is_cold && len >= 2 * STREAMED_UNIT && head.is_multiple_of(data_type.size()) {
            let aligned = head..len - (len - head) % STREAMED_UNIT;
            &[(0..LONGEST_BLOCK, false), (aligned, true), (len - STREAMED_UNIT..len, false)]
        } else {
            &[(0..len, false)]
        };
    for (range, stream) in passes.iter().cloned() {
        kernel(
            simd,
            Pass { inputs, start: range.start, output: &mut output[range], stream, interleave },
        );
    }
}

/// Reduces the inputs from `start` on into all of `output`, which holds at least one block.
struct Pass<'a> {
    inputs: &'a [&'a [u8]],
    start: usize,
    output: &'a mut [u8],
    /// Only if the output is whole [`STREAMED_UNIT`]s and starts on a cache line.
    stream: bool,
    interleave: Interleave,
}

fn kernel<S: Vector, B: Block<S>>(op: ReduceOp) -> fn(S, Pass<'_>) {
    match op {
        ReduceOp::Sum => fold::<S, B, { ReduceOp::Sum as usize }>,
        ReduceOp::Prod => fold::<S, B, { ReduceOp::Prod as usize }>,
        ReduceOp::Max => fold::<S, B, { ReduceOp::Max as usize }>,
        ReduceOp::Min => fold::<S, B, { ReduceOp::Min as usize }>,
    }
}

fn fold<S: Vector, B: Block<S>, const OP: usize>(simd: S, pass: Pass<'_>) {
    const { assert!(LONGEST_BLOCK.is_multiple_of(B::BYTES) && B::BYTES.is_multiple_of(S::BYTES)) };
    simd.enabled(
        #[inline(always)]
        move || {
            let Pass { inputs: [first, second, others @ ..], start, output, stream, interleave } =
                pass
            else {
                return;
            };
            let op = const { ReduceOp::ALL[OP] };
            let ahead =
                if 2 + others.len() <= MOST_PREFETCHED_INPUTS { PREFETCH_DISTANCE } else { 0 };
            // With few inputs, a non-temporal pass interleaves its two halves.
            let is_halved = interleave == Interleave::Several
                && 2 * (2 + others.len()) <= MOST_PREFETCHED_INPUTS;
            let half = if is_halved { output.len() / 2 } else { 0 };
            let last = output.len() - B::BYTES;
            let mut offset = 0;
            loop {
                let from = start + offset;
                let mut partial = load::<S, B>(simd, op, first, from, ahead);
                partial =
                    B::combine(simd, op, partial, load::<S, B>(simd, op, second, from, ahead));
                for input in others {
                    partial =
                        B::combine(simd, op, partial, load::<S, B>(simd, op, input, from, ahead));
                }
                let block = &mut output[offset..offset + B::BYTES];
                if stream {
                    let mut staged = [0; LONGEST_BLOCK];
                    B::store(simd, op, partial, &mut staged);
                    // SAFETY: a streamed output is aligned, whole blocks, each of which is
                    // written once before the fence below.
                    unsafe { simd.stream_block(block, &staged[..B::BYTES]) };
                } else {
                    simd.prefetch_block(block, ahead);
                    B::store(simd, op, partial, block);
                }
                if offset == last {
                    break;
                }
                offset = match stream {
                    true if offset < half => offset + half,
                    true => offset - half + B::BYTES,
                    // The last block may overlap the one before it, which leaves no tail.
                    false => last.min(offset + B::BYTES),
                };
            }
            if stream {
                simd.fence();
            }
        },
    );
}

#[inline(always)]
fn load<S: Vector, B: Block<S>>(
    simd: S,
    op: ReduceOp,
    input: &[u8],
    from: usize,
    ahead: usize,
) -> B::Partial {
    let block = &input[from..from + B::BYTES];
    simd.prefetch_block(block, ahead);
    B::load(simd, op, block)
}
