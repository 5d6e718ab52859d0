//! Memory of our own, carved from one mapping.
#![allow(unsafe_code)]

use std::io;
use std::ops::{Deref, DerefMut};
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex};

use crate::Region;
use crate::mapping::Mapping;
use crate::seal::Seal;
use crate::sync::lock;
use crate::verbs::{Domain, Memory, Registration};

/// Buffers of a power-of-two size would all start in the same cache sets, which a reduction reads
/// side by side. One line of padding staggers them.
const CACHE_LINE: usize = 64;
/// Buffers from this size on belong to links fast enough to gain from huge pages and `sendfile`.
const BULK: usize = 64 << 10;

/// An exclusively owned, cache-line aligned piece of a mapping that its pool shares.
///
/// Pages become resident on first use, and go back to the system with the pool's last buffer.
#[derive(Debug)]
pub struct Buffer {
    pool: BufferPool,
    offset: usize,
    len: usize,
    /// Set while it holds a payload that a [`crate::Sealer`] has prepared for the wire.
    pub(crate) seal: Option<Seal>,
}

/// The mapping behind some buffers.
#[derive(Clone, Debug)]
pub struct BufferPool(Arc<Pages>);

#[derive(Debug)]
struct Pages {
    /// First, so that they end before the memory does.
    registrations: Mutex<Vec<Registration>>,
    mapping: Mapping,
    /// The end of the buffers that a link may send with `sendfile`.
    file_backed: usize,
}

impl Buffer {
    /// Maps `count` zeroed buffers of `len` bytes each.
    pub fn pool(count: usize, len: usize) -> io::Result<Vec<Self>> {
        Self::pool_for_sendfile(count, len, 0)
    }

    /// Likewise, but a TCP link may send the first `in_file` with `sendfile`, which makes
    /// no copy. Such a buffer must stay as it is until the peer has *received* it, which is later
    /// than the link's report that it was sent.
    pub fn pool_for_sendfile(count: usize, len: usize, in_file: usize) -> io::Result<Vec<Self>> {
        let stride = Self::footprint(len);
        let total = count.checked_mul(stride).ok_or(io::ErrorKind::OutOfMemory)?;
        // With no padding between them, these buffers are whole pages if their length is.
        let (in_file, unpadded) = (in_file.min(count), stride - CACHE_LINE);
        let offset = |index: usize| index * stride - index.min(in_file) * CACHE_LINE;
        let file_backed = in_file * unpadded;
        let mapping = if len >= BULK {
            Mapping::for_bulk(total, file_backed)
        } else {
            Mapping::plain(total)
        }?;
        let pool =
            BufferPool(Arc::new(Pages { registrations: Mutex::default(), mapping, file_backed }));
        Ok((0..count)
            .map(|index| Self { pool: pool.clone(), offset: offset(index), len, seal: None })
            .collect())
    }

    /// The file and offset from which to send the first `len` bytes, if `sendfile` pays for so many.
    pub(crate) fn file_range(&self, len: usize) -> Option<(BorrowedFd<'_>, usize)> {
        let Pages { mapping, file_backed, .. } = &*self.pool.0;
        if len < BULK / 2 || self.offset >= *file_backed {
            return None;
        }
        Some((mapping.file(self.offset + self.len)?, self.offset))
    }

    /// Whether a TCP link would send the first `len` bytes without the CPU reading them.
    pub fn suits_sendfile(&self, len: usize) -> bool {
        self.file_range(len).is_some()
    }

    /// One buffer, pinned for the domain's links.
    pub(crate) fn registered(len: usize, domain: &Domain) -> io::Result<Self> {
        let buffer = Self::pool(1, len)?.pop().ok_or(io::ErrorKind::OutOfMemory)?;
        buffer.pool.register(domain).map(|()| buffer)
    }

    pub fn pool_handle(&self) -> &BufferPool {
        &self.pool
    }

    /// The buffer, with its keys if its pool is registered in `domain`.
    ///
    /// # Safety
    ///
    /// As for [`Region::host`].
    pub(crate) unsafe fn region(&self, domain: Option<&Domain>) -> Region {
        // SAFETY: the caller vouches for it.
        let range = unsafe { Region::host(self.start(), self.len) };
        let registrations = lock(&self.pool.0.registrations);
        let registration = registrations.iter().find(|each| Some(each.domain()) == domain);
        registration.and_then(|registration| registration.region(range)).unwrap_or(range)
    }

    fn start(&self) -> *mut u8 {
        self.pool.0.mapping.start().wrapping_add(self.offset)
    }

    /// The memory that one buffer of `len` bytes takes in its pool.
    pub const fn footprint(len: usize) -> usize {
        len.div_ceil(CACHE_LINE).saturating_add(1).saturating_mul(CACHE_LINE)
    }
}

impl BufferPool {
    /// Pins all its buffers for the domain's links, until the last of them is dropped.
    pub fn register(&self, domain: &Domain) -> io::Result<()> {
        let Pages { registrations, mapping, .. } = &*self.0;
        // Pinned pages can no longer move.
        mapping.collapse();
        // SAFETY: the mapping outlasts the registration, and its regions come from `Buffer::region`.
        let registration =
            unsafe { domain.register(mapping.start(), mapping.len(), Memory::Host) }?;
        let mut registrations = lock(registrations);
        if registrations.iter().all(|each| each.domain() != domain) {
            registrations.push(registration);
        }
        Ok(())
    }

    /// Has pages that are not resident yet come from a NUMA node, while it has any.
    pub fn prefer_node(&self, node: u32) {
        self.0.mapping.prefer_node(node);
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: `pool` gave this buffer alone this range of a mapping that it keeps alive.
        unsafe { std::slice::from_raw_parts(self.start(), self.len) }
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        self.seal = None;
        // SAFETY: as in `deref`, and `&mut self` makes the access exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.start(), self.len) }
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffers_are_aligned_disjoint_and_outlive_their_siblings() {
        let mut pool = Buffer::pool_for_sendfile(5, 1002, 3).unwrap();
        for (fill, buffer) in pool.iter_mut().enumerate() {
            assert_eq!((buffer.len(), buffer.as_ptr().addr() % CACHE_LINE), (1002, 0));
            buffer.fill(fill as u8);
        }
        let third = pool.swap_remove(3);
        drop(pool);
        assert!(third.iter().all(|&byte| byte == 3));
    }

    #[test]
    fn an_impossible_pool_is_an_error() {
        assert!(Buffer::pool(3, usize::MAX).is_err());
    }
}
