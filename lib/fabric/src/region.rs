//! Memory that a caller lends to a transfer.
#![allow(unsafe_code)]

use std::io;
use std::ptr::NonNull;

use crate::verbs::RemoteAddress;

/// A range of somebody else's memory.
///
/// It is opaque because it need not be memory that Rust may hold a reference to: its owner changes
/// and unmaps it between transfers, and it may be on a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region {
    start: NonNull<u8>,
    len: usize,
    keys: Option<Keys>,
}

/// What a registration adds to a range.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Keys {
    pub local: u32,
    pub remote: u32,
    pub on_gpu: bool,
}

// SAFETY: a region is only an address range; `Region::host` makes its creator answer for access
// from any thread.
unsafe impl Send for Region {}
// SAFETY: as for `Send`.
unsafe impl Sync for Region {}

impl Region {
    /// A region of no bytes.
    pub const EMPTY: Self = Self { start: NonNull::dangling(), len: 0, keys: None };

    /// Describes `len` bytes of host memory. A null `start` gives the empty region.
    ///
    /// # Safety
    ///
    /// From when the region, or a part of it, is given to a transfer until that transfer ends or is
    /// cancelled, the memory must stay mapped and nobody else may write it. If the transfer writes
    /// it, nobody else may read it either.
    pub unsafe fn host(start: *mut u8, len: usize) -> Self {
        NonNull::new(start).map_or(Self::EMPTY, |start| Self { start, len, keys: None })
    }

    pub fn len(self) -> usize {
        self.len
    }

    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    /// The part of `len` bytes at `offset`, cut short at the region's end.
    #[must_use]
    pub fn slice(self, offset: usize, len: usize) -> Self {
        let offset = offset.min(self.len);
        let start = self.start.map_addr(|address| address.saturating_add(offset));
        Self { start, len: len.min(self.len - offset), ..self }
    }

    /// Whether the two regions share a byte.
    pub fn overlaps(self, other: Self) -> bool {
        let end = |region: Self| region.start.addr().get().saturating_add(region.len);
        self.start.addr().get().max(other.start.addr().get()) < end(self).min(end(other))
    }

    /// Whether a transfer of this region must end before `withdrawn` is given back. It need not if
    /// it has a registration of its own, as a neighbour in the same page does.
    pub fn relies_on(self, withdrawn: Self) -> bool {
        self.overlaps(withdrawn) && self.keys.zip(withdrawn.keys).is_none_or(|(a, b)| a == b)
    }

    /// Whether the two are the same bytes, however they were registered.
    pub fn is_same(self, other: Self) -> bool {
        (self.start, self.len) == (other.start, other.len)
    }

    /// Whether only a NIC can reach it.
    pub fn is_on_gpu(self) -> bool {
        self.keys.is_some_and(|keys| keys.on_gpu)
    }

    /// What a peer must be told to write or read it. `None` unless it is registered.
    pub fn remote_address(self) -> Option<RemoteAddress> {
        self.keys
            .map(|keys| RemoteAddress { address: self.start.addr().get() as u64, key: keys.remote })
    }

    /// Lets a transfer that holds the region read it with the CPU.
    pub fn read<T>(self, reader: impl FnOnce(&[u8]) -> T) -> io::Result<T> {
        let start = self.in_host_memory()?;
        // SAFETY: by the contract of `host` the memory is mapped and has no other writer.
        Ok(reader(unsafe { std::slice::from_raw_parts(start, self.len) }))
    }

    /// Lets the one transfer that writes the region do so with the CPU.
    pub fn write<T>(self, writer: impl FnOnce(&mut [u8]) -> T) -> io::Result<T> {
        let start = self.in_host_memory()?;
        // SAFETY: by the contract of `host` the memory is mapped and has no other user.
        Ok(writer(unsafe { std::slice::from_raw_parts_mut(start, self.len) }))
    }

    fn in_host_memory(self) -> io::Result<*mut u8> {
        match self.is_on_gpu() {
            true => Err(io::Error::other("the CPU cannot touch GPU memory")),
            false => Ok(self.start.as_ptr()),
        }
    }

    pub(crate) fn with_keys(self, keys: Keys) -> Self {
        Self { keys: Some(keys), ..self }
    }

    #[cfg_attr(not(feature = "verbs"), expect(dead_code))]
    pub(crate) fn local_key(self) -> Option<u32> {
        self.keys.map(|keys| keys.local)
    }

    /// `range` with this region's keys, if it lies within.
    pub(crate) fn narrow_to(self, range: Self) -> Option<Self> {
        let offset = range.start.addr().get().checked_sub(self.start.addr().get());
        let inside = offset.and_then(|offset| self.len.checked_sub(offset)) >= Some(range.len);
        (inside || range.is_empty()).then_some(Self { keys: self.keys, ..range })
    }

    /// For system calls, which take addresses and so need no reference.
    pub(crate) fn iovec(self) -> libc::iovec {
        libc::iovec { iov_base: self.start.as_ptr().cast(), iov_len: self.len }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slices_stay_inside_and_overlap_by_shared_bytes() {
        let mut bytes = [1, 2, 3, 4, 5];
        // SAFETY: the array outlives the region and is not used beside it.
        let whole = unsafe { Region::host(bytes.as_mut_ptr(), bytes.len()) };
        whole.slice(1, 3).read(|bytes| assert_eq!(bytes, [2, 3, 4])).unwrap();
        whole.slice(3, 99).read(|bytes| assert_eq!(bytes, [4, 5])).unwrap();
        assert!(whole.slice(99, 1).is_empty());
        assert!(whole.slice(0, 3).overlaps(whole.slice(2, 1)));
        assert!(!whole.slice(0, 3).overlaps(whole.slice(3, 2)));
        assert!(!whole.overlaps(whole.slice(2, 0)));
        assert!(!whole.overlaps(Region::EMPTY));

        let on_gpu = whole.slice(1, 3).with_keys(Keys { local: 1, remote: 2, on_gpu: true });
        let neighbour = whole.with_keys(Keys { local: 3, remote: 4, on_gpu: true });
        assert!(on_gpu.relies_on(on_gpu.slice(2, 1)) && on_gpu.relies_on(whole));
        assert!(!on_gpu.relies_on(neighbour) && !on_gpu.slice(0, 1).relies_on(on_gpu.slice(1, 1)));
        assert!(on_gpu.read(|_| ()).is_err() && on_gpu.slice(1, 1).write(|_| ()).is_err());
        assert!(on_gpu.narrow_to(whole.slice(2, 2)).is_some_and(Region::is_on_gpu));
        assert!(
            [(0, 2), (2, 3), (4, 1)]
                .iter()
                .all(|&(offset, len)| { on_gpu.narrow_to(whole.slice(offset, len)).is_none() })
        );
    }
}
