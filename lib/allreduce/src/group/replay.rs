//! Copies of a rank's latest inputs as they travel, from which slices are sent and replayed.

use std::io;
use std::sync::{Arc, Mutex};

use sumcast_fabric::sync::lock;
use sumcast_fabric::verbs::Domain;
use sumcast_fabric::{Buffer, Copier, Link, Region, Source};
use sumcast_kernels::Kernels;

use crate::plan::Geometry;
use crate::wire::Slice;

#[derive(Debug)]
pub struct ReplayBuffer {
    pub geometry: Geometry,
    /// Where the caller's memory and all of the rank's own are registered, if it has an RDMA port.
    pub domain: Option<Domain>,
    places: Vec<Mutex<Arc<Buffer>>>,
    /// Without failover, only inputs that cannot be sent as they lie are copied.
    keeps_all: bool,
}

impl ReplayBuffer {
    pub fn new(geometry: Geometry, keeps_all: bool, domain: Option<Domain>) -> io::Result<Self> {
        let mut replay = Self { geometry, domain, places: Vec::new(), keeps_all };
        // A place is reused only after its slice's result came, so `sendfile` is safe.
        let buffers = replay.pool(geometry.retained(), geometry.retained())?;
        replay.places = buffers.into_iter().map(|buffer| Mutex::new(Arc::new(buffer))).collect();
        Ok(replay)
    }

    /// New buffers for a slice each, which any link of the rank can use.
    pub fn buffers(&self, count: usize) -> io::Result<Vec<Buffer>> {
        self.pool(count, 0)
    }

    fn pool(&self, count: usize, lent: usize) -> io::Result<Vec<Buffer>> {
        let buffers = Buffer::pool_for_sendfile(count, self.geometry.slice_bytes as usize, lent)?;
        if let Some((buffer, domain)) = buffers.first().zip(self.domain.as_ref()) {
            buffer.pool_handle().register(domain)?;
        }
        Ok(buffers)
    }

    /// The payload of a slice. `input` is given the first time.
    pub fn source(
        &self,
        slice: &Slice,
        place: usize,
        input: Option<Region>,
        link: Option<&Link>,
        copier: &mut Copier,
    ) -> io::Result<Source> {
        let as_it_lies = |&input: &Region| {
            !self.keeps_all && !slice.narrowed && link.is_some_and(|link| link.reaches(input))
        };
        if let Some(input) = input.filter(as_it_lies) {
            return Ok(Source::Region(input));
        }
        let mut replay = lock(&self.places[place]);
        if let Some(input) = input {
            let busy = || io::Error::other("a shard answered a slice before it had all of it");
            let copy = Arc::get_mut(&mut replay).ok_or_else(busy)?;
            let is_cold = !slice.is_urgent()
                && link.is_some_and(|link| link.sends_in_place(copy, slice.len as usize));
            keep(slice, input, copy, is_cold, copier)?;
        }
        Ok(Source::Buffer(Arc::clone(&replay), slice.len as usize))
    }
}

/// Non-temporal stores suit a copy that this core will not read again.
fn keep(
    slice: &Slice,
    input: Region,
    copy: &mut Buffer,
    is_cold: bool,
    copier: &mut Copier,
) -> io::Result<()> {
    let kernel = match (slice.narrowed, is_cold) {
        (true, true) => Kernels::narrow_non_temporal,
        (true, false) => Kernels::narrow_to_bf16,
        (false, true) if !input.is_on_gpu() => Kernels::copy_non_temporal,
        (false, _) => return copier.fetch(input, copy),
    };
    let copy = &mut copy[..slice.len as usize];
    input.read(|input| kernel(Kernels::fastest(), input, copy))?.map_err(io::Error::other)
}
