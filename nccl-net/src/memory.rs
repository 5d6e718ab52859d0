//! What `regMr` gives out, and the flush of GPU memory.
#![allow(unsafe_code)]

use std::sync::Mutex;

use sumcast_fabric::sync::lock;
use sumcast_fabric::verbs::{Domain, Memory, Registration};
use sumcast_fabric::{Copier, Region};

use crate::error::Error;

/// Where a comm's memory is registered. Over TCP alone that is nowhere.
pub struct Registry {
    domain: Option<Domain>,
    copier: Mutex<Copier>,
}

pub struct Registered {
    range: Region,
    pinned: Option<Registration>,
}

impl Registry {
    pub fn new(domain: Option<Domain>) -> Self {
        Self { copier: Mutex::new(Copier::new(domain.clone())), domain }
    }

    /// # Safety
    ///
    /// As for [`Domain::register`].
    pub unsafe fn register(
        &self,
        data: *mut u8,
        len: usize,
        memory: Memory,
    ) -> Result<Registered, Error> {
        if self.domain.is_none() && memory != Memory::Host {
            return Err(Error::Argument("TCP can carry host memory only".into()));
        }
        // SAFETY: the caller vouches for it.
        let (range, pinned) = unsafe {
            let pinned = self.domain.as_ref().map(|domain| domain.register(data, len, memory));
            (Region::host(data, len), pinned)
        };
        Ok(Registered { range, pinned: pinned.transpose().map_err(Error::Memory)? })
    }

    /// Blocks for the microseconds that a read across PCIe takes.
    pub fn flush(&self, memory: &Registered) -> Result<(), Error> {
        lock(&self.copier).flush(memory.subregion(memory.range)?).map_err(Error::Memory)
    }
}

impl Registered {
    /// What `deregMr` takes back. NCCL rounds users' GPU buffers out to pages, so those overlap, and
    /// only this one's own requests must end. Host memory is about to be freed, whoever uses it.
    pub fn withdrawn(&self) -> Region {
        self.subregion(self.range).ok().filter(|region| region.is_on_gpu()).unwrap_or(self.range)
    }

    /// A part of the range, fit for a transfer.
    pub fn subregion(&self, part: Region) -> Result<Region, Error> {
        let Some(pinned) = &self.pinned else { return Ok(part) };
        let outside = || Error::Argument("the buffer is not within its memory handle".into());
        pinned.region(part).ok_or_else(outside)
    }
}
