//! A thread's place for bytes on their way through the codec and to being sealed.

use std::cell::RefCell;

use sumcast_kernels::Kernels;

const CACHE_LINE: usize = 64;

/// Two places of `len` bytes for all that a thread does, so that they stay in cache. `capacity` saves
/// growing them later.
pub fn with_scratch<T>(
    len: usize,
    capacity: usize,
    work: impl FnOnce(&mut [u8], &mut [u8]) -> T,
) -> T {
    thread_local!(static SCRATCH: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });
    SCRATCH.with_borrow_mut(|scratch| {
        let each = len.max(capacity).next_multiple_of(CACHE_LINE);
        if scratch.len() < 2 * each + CACHE_LINE {
            // Zeroed pages cost no memory until they are used.
            *scratch = vec![0; 2 * each + CACHE_LINE];
        }
        let start = scratch.as_ptr().addr().wrapping_neg() % CACHE_LINE;
        let (first, second) = scratch[start..].split_at_mut(each);
        work(&mut first[..len], &mut second[..len])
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
