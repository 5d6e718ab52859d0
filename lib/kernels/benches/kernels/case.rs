//! One thing to time, and the memory that it works on.

use std::hint::black_box;
use std::time::{Duration, Instant};

use sumcast_kernels::pattern::Pattern;
use sumcast_kernels::{DataType, Kernels, ReduceOp};

/// Bytes per buffer. Five fit in a 512 KiB L2 cache.
pub const IN_CACHE: usize = 64 << 10;
/// Bytes per buffer. Even memcpy's two overflow a 256 MiB L3 cache.
pub const IN_MEMORY: usize = 256 << 20;

const PAGE: usize = 4096;

#[derive(Clone, Copy)]
pub enum Work {
    Memcpy,
    Reduce { kernels: Kernels, data_type: DataType, op: ReduceOp, inputs: usize },
    ColdCopy(Kernels),
    Narrow(Kernels),
    Widen(Kernels),
}

impl Work {
    pub fn sum_of_four(kernels: Kernels, data_type: DataType) -> Self {
        Self::Reduce { kernels, data_type, op: ReduceOp::Sum, inputs: 4 }
    }

    /// A byte counts when it is read and when it is written.
    pub fn bytes_moved(self, len: usize) -> usize {
        match self {
            Self::Memcpy | Self::ColdCopy(_) => 2 * len,
            Self::Reduce { inputs, .. } => (inputs + 1) * len,
            Self::Narrow(_) | Self::Widen(_) => len + len / 2,
        }
    }
}

pub struct Case {
    work: Work,
    len: usize,
    memory: Vec<u8>,
}

impl Case {
    pub fn new(work: Work, len: usize) -> Self {
        let inputs = if let Work::Reduce { inputs, .. } = work { inputs } else { 1 };
        // Not zeros, which the kernel would serve from one shared page.
        let mut case = Self { work, len, memory: vec![1; (inputs + 1) * len + PAGE] };
        if let Work::Reduce { data_type, op, .. } = work {
            let pattern = Pattern::new(data_type, op, inputs);
            for (rank, input) in case.buffers().0.into_iter().enumerate() {
                pattern.fill(rank, 0, input);
            }
            case.time(1);
            assert_eq!(pattern.verify(0, case.buffers().1), Ok(()));
        }
        case
    }

    pub fn time(&mut self, iterations: u64) -> Duration {
        let (work, half) = (self.work, self.len / 2);
        let (inputs, output) = self.buffers();
        let start = Instant::now();
        for _ in 0..iterations {
            let output = black_box(&mut *output);
            let result = match work {
                Work::Memcpy => {
                    output.copy_from_slice(inputs[0]);
                    Ok(())
                }
                Work::Reduce { kernels, data_type, op, .. } => {
                    kernels.reduce(data_type, op, &inputs, output)
                }
                Work::Narrow(kernels) => {
                    kernels.narrow(sumcast_kernels::Mantissa::BF16, inputs[0], &mut output[..half])
                }
                Work::ColdCopy(kernels) => kernels.copy_non_temporal(inputs[0], output),
                Work::Widen(kernels) => kernels.widen_from_bf16(&inputs[0][..half], output),
            };
            assert!(result.is_ok());
        }
        start.elapsed()
    }

    /// Bytes moved per second, from warm caches if they are large enough.
    pub fn sample_rate(&mut self) -> f64 {
        let iterations = if self.len == IN_CACHE { 20 } else { 1 };
        self.time(iterations / 4);
        self.work.bytes_moved(self.len) as f64 * iterations as f64
            / self.time(iterations).as_secs_f64()
    }

    /// The inputs and the output, aligned to pages.
    fn buffers(&mut self) -> (Vec<&mut [u8]>, &mut [u8]) {
        let start = self.memory.as_ptr().align_offset(PAGE);
        let (output, inputs) = self.memory[start..].split_at_mut(self.len);
        (inputs.chunks_exact_mut(self.len).collect(), output)
    }
}
