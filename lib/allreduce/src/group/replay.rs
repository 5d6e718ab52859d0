//! Copies of a rank's latest inputs as they travel, from which slices are sent and replayed.

use std::io;
use std::sync::{Arc, Mutex};

use sumcast_fabric::sync::lock;
use sumcast_fabric::verbs::Domain;
use sumcast_fabric::{Buffer, Copier, Link, Region, Sealer, Source};
use sumcast_kernels::Kernels;

use crate::plan::Geometry;
use crate::scratch::{copier, with_scratch};
use crate::wire::Slice;

#[derive(Debug)]
pub struct ReplayBuffer {
    pub geometry: Geometry,
    /// Where the caller's memory and all of the rank's own are registered, if it has an RDMA port.
    domain: Option<Domain>,
    /// With no RDMA port every link takes sealed copies, so copying and sealing are one pass.
    sealer: Option<Sealer>,
    places: Vec<Mutex<Arc<Buffer>>>,
    /// Without failover, only inputs that cannot be sent as they lie are copied.
    keeps_all: bool,
}

/// What one thread needs in order to fill the replay buffer.
#[derive(Debug)]
pub struct Stager {
    pub copier: Copier,
    /// The thread's links must use it.
    pub sealer: Option<Sealer>,
}

impl ReplayBuffer {
    pub fn new(
        geometry: Geometry,
        keeps_all: bool,
        encrypt: bool,
        domain: Option<Domain>,
    ) -> io::Result<Self> {
        let sealer = domain.is_none().then(|| Sealer::new(encrypt)).transpose()?;
        let mut replay = Self { geometry, domain, sealer, places: Vec::new(), keeps_all };
        // A place is reused only after its slice's result came, so `sendfile` is safe.
        let buffers = replay.pool(geometry.retained(), geometry.retained())?;
        replay.places = buffers.into_iter().map(|buffer| Mutex::new(Arc::new(buffer))).collect();
        Ok(replay)
    }

    pub fn stager(&self) -> Stager {
        Stager { copier: Copier::new(self.domain.clone()), sealer: self.sealer.clone() }
    }

    /// New buffers for a slice each, which any link of the rank can use.
    pub fn buffers(&self, count: usize) -> io::Result<Vec<Buffer>> {
        self.pool(count, 0)
    }

    /// The plain payload of a slice. `input` is given the first time.
    pub fn source(
        &self,
        slice: &Slice,
        place: usize,
        input: Option<Region>,
        link: Option<&Link>,
        stager: &mut Stager,
    ) -> io::Result<Source> {
        let needs_copy =
            self.keeps_all || slice.narrowed || self.sealer.as_ref().is_some_and(Sealer::encrypts);
        let as_it_lies =
            |&input: &Region| !needs_copy && link.is_some_and(|link| link.reaches(input));
        if let Some(input) = input.filter(as_it_lies) {
            return Ok(Source::Region(input));
        }
        let mut place = lock(&self.places[place]);
        if let Some(input) = input {
            let busy = || io::Error::other("a shard answered a slice before it had all of it");
            let copy = Arc::get_mut(&mut place).ok_or_else(busy)?;
            match &mut stager.sealer {
                Some(sealer) => input.read(|input| self.seal(slice, input, copy, sealer))??,
                None => {
                    store(slice, input, copy, link.is_some_and(Link::is_verbs), &mut stager.copier)?
                }
            }
        }
        Ok(Source::Buffer(Arc::clone(&place), slice.plain_len()))
    }

    fn seal(
        &self,
        slice: &Slice,
        input: &[u8],
        copy: &mut Buffer,
        sealer: &mut Sealer,
    ) -> io::Result<()> {
        let len = slice.plain_len();
        let is_cold = !slice.is_urgent() && copy.suits_sendfile(len);
        if !slice.narrowed {
            return sealer.seal(input, copy, copier(is_cold));
        }
        with_scratch(len, self.geometry.slice_bytes as usize, |narrowed| {
            Kernels::fastest().narrow_to_bf16(input, narrowed).map_err(io::Error::other)?;
            sealer.seal(narrowed, copy, copier(is_cold))
        })
    }

    fn pool(&self, count: usize, in_file: usize) -> io::Result<Vec<Buffer>> {
        let buffers =
            Buffer::pool_for_sendfile(count, self.geometry.slice_bytes as usize, in_file)?;
        if let Some((buffer, domain)) = buffers.first().zip(self.domain.as_ref()) {
            buffer.pool_handle().register(domain)?;
        }
        Ok(buffers)
    }
}

/// Non-temporal stores suit a copy that only the NIC will read.
fn store(
    slice: &Slice,
    input: Region,
    copy: &mut Buffer,
    is_for_nic: bool,
    copier: &mut Copier,
) -> io::Result<()> {
    let kernel = match (slice.narrowed, is_for_nic && !slice.is_urgent()) {
        (true, true) => Kernels::narrow_non_temporal,
        (true, false) => Kernels::narrow_to_bf16,
        (false, true) if !input.is_on_gpu() => Kernels::copy_non_temporal,
        (false, _) => return copier.fetch(input, copy),
    };
    let copy = &mut copy[..slice.plain_len()];
    input.read(|input| kernel(Kernels::fastest(), input, copy))?.map_err(io::Error::other)
}
