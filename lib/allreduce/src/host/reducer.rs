//! Makes a shard's results: it reduces, seals, and chooses what stays in the cache.

use std::io;

use sumcast_fabric::{Buffer, Sealer};
use sumcast_kernels::Kernels;

use crate::machine::ShardSpec;
use crate::scratch::{copier, with_scratch};
use crate::wire::Slice;

/// With this many bytes of results in turn, each has left the cache before its place is used again.
const COLD_RESULTS: usize = 2 << 20;

#[derive(Debug)]
pub struct Reducer {
    /// A result is sealed once for all ranks. None if a rank's link needs it plain, as RDMA does.
    pub sealer: Option<Sealer>,
    spec: ShardSpec,
}

impl Reducer {
    pub fn new(spec: ShardSpec, encrypt: bool) -> io::Result<Self> {
        Ok(Self { sealer: Some(Sealer::new(encrypt)?), spec })
    }

    pub fn reduce(
        &mut self,
        slice: &Slice,
        inputs: &[Buffer],
        result: &mut Buffer,
    ) -> io::Result<()> {
        let (len, ShardSpec { slots, slice_bytes, .. }) = (slice.plain_len(), self.spec);
        let is_cold = !slice.is_urgent() && slots * slice_bytes >= COLD_RESULTS;
        let reduce = |non_temporal: bool, output: &mut [u8]| {
            let kernel = if non_temporal { Kernels::reduce_non_temporal } else { Kernels::reduce };
            kernel(Kernels::fastest(), slice.wire_type(), slice.op, inputs, output)
                .map_err(io::Error::other)
        };
        let Some(sealer) = &mut self.sealer else { return reduce(is_cold, &mut result[..len]) };
        with_scratch(len, slice_bytes, |plain| {
            reduce(false, plain)?;
            sealer.seal(plain, result, copier(is_cold))
        })
    }
}
