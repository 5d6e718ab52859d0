//! A thread's place for bytes on their way to being sealed.

use std::cell::RefCell;

use sumcast_kernels::Kernels;

const CACHE_LINE: usize = 64;

/// One for all that a thread does, so that it stays in cache. `capacity` saves growing it later.
pub fn with_scratch<T>(len: usize, capacity: usize, work: impl FnOnce(&mut [u8]) -> T) -> T {
    thread_local!(static SCRATCH: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });
    SCRATCH.with_borrow_mut(|scratch| {
        scratch.resize(scratch.len().max(len.max(capacity) + CACHE_LINE), 0);
        let start = scratch.as_ptr().addr().wrapping_neg() % CACHE_LINE;
        work(&mut scratch[start..][..len])
    })
}

/// Copies equally long slices. Non-temporal stores suit a copy that this core will not read again.
pub fn copier(is_cold: bool) -> impl FnOnce(&[u8], &mut [u8]) {
    move |from, to| {
        if !is_cold || Kernels::fastest().copy_non_temporal(from, to).is_err() {
            to.copy_from_slice(from);
        }
    }
}
