//! Protection domains, and the memory registered in them.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::RawFd;
use std::sync::{Arc, Mutex, Weak};

use sumcast_units::format_size;

use super::Port;
use super::driver::{Pinned, Protection};
use crate::Region;
use crate::region::Keys;
use crate::sync::lock;

/// Memory keys work only on queue pairs of their own domain, so each group of peers gets one.
#[derive(Clone, Debug)]
pub struct Domain(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    port: Arc<Port>,
    protection: Arc<Protection>,
    /// NCCL registers its shared buffers once for each connection, and pinning is slow.
    known: Mutex<Vec<Weak<Entry>>>,
}

/// Where memory lives, and how the NIC gets at it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    Host,
    /// Through the nvidia-peermem module.
    Gpu,
    /// `offset` is that of the first page in the file, which may be closed afterwards.
    DmaBuf {
        file: RawFd,
        offset: u64,
    },
}

/// Keeps memory registered, and its domain alive.
#[derive(Clone, Debug)]
pub struct Registration(Arc<Entry>);

#[derive(Debug)]
struct Entry {
    /// With its keys.
    region: Region,
    /// An empty range needs none.
    _pinned: Option<Pinned>,
    domain: Domain,
}

impl Domain {
    pub fn new(port: &Arc<Port>) -> io::Result<Self> {
        let protection = Protection::new(&port.context);
        let protection = protection.map_err(|cause| port.error("make a domain", &cause))?;
        Ok(Self(Arc::new(Shared { port: Arc::clone(port), protection, known: Mutex::default() })))
    }

    pub fn port(&self) -> &Arc<Port> {
        &self.0.port
    }

    pub(super) fn protection(&self) -> &Arc<Protection> {
        &self.0.protection
    }

    /// Lets the NIC, and peers who are given the key, read and write `len` bytes at `start`.
    ///
    /// # Safety
    ///
    /// As for [`Region::host`], for every region of the registration. The memory must stay mapped
    /// for as long as the registration lasts, or else no other may be made at its addresses.
    pub unsafe fn register(
        &self,
        start: *mut u8,
        len: usize,
        memory: Memory,
    ) -> io::Result<Registration> {
        // SAFETY: the caller vouches for it.
        let range = unsafe { Region::host(start, len) };
        let on_gpu = memory != Memory::Host;
        let mut known = lock(&self.0.known);
        known.retain(|entry| entry.strong_count() > 0);
        // A wider entry would outlive its own registration, and then hold pages that are gone.
        let is_same =
            |entry: &Arc<Entry>| entry.region.is_on_gpu() == on_gpu && entry.region.is_same(range);
        if let Some(entry) = known.iter().filter_map(Weak::upgrade).find(is_same) {
            return Ok(Registration(entry));
        }
        let relaxed = self.port().options.relaxed_ordering;
        // SAFETY: the caller vouches for it.
        let pin = || unsafe { Pinned::new(self.protection(), start, len, memory, relaxed) };
        let pinned = (!range.is_empty()).then(pin).transpose().map_err(|cause| {
            let what = match memory {
                Memory::Host => "memory",
                Memory::Gpu => "GPU memory (is nvidia-peermem loaded?)",
                Memory::DmaBuf { .. } => "GPU memory (NCCL_DMABUF_ENABLE=0 tries nvidia-peermem)",
            };
            self.port().error(&format!("register {} of {what}", format_size(len as u64)), &cause)
        })?;
        let (local, remote) = pinned.as_ref().map_or((0, 0), Pinned::keys);
        let region = range.with_keys(Keys { local, remote, on_gpu });
        let entry = Arc::new(Entry { region, _pinned: pinned, domain: self.clone() });
        known.push(Arc::downgrade(&entry));
        Ok(Registration(entry))
    }
}

impl PartialEq for Domain {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Registration {
    /// The same range with its keys, if it lies within this registration.
    pub fn region(&self, range: Region) -> Option<Region> {
        self.0.region.narrow_to(range)
    }

    pub(crate) fn domain(&self) -> &Domain {
        &self.0.domain
    }
}
