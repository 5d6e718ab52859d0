//! Buffers for pieces, which all of an endpoint's streams share.

use std::io;
use std::sync::Mutex;

use super::frame::PAYLOAD_ROOM;
use crate::Buffer;
use crate::sync::lock;

/// Buffers in the first mapping and in the largest. Each mapping may cost a descriptor.
const FIRST_GROWTH: usize = 16;
const LARGEST_GROWTH: usize = 128;

/// It grows to the most that was in use at once. Last in, first out, so buffers tend to be in cache.
#[derive(Debug)]
pub struct FreeList<T> {
    /// The free ones, and how many there are in all.
    buffers: Mutex<(Vec<T>, usize)>,
    for_sendfile: bool,
}

impl<T: From<Buffer>> FreeList<T> {
    pub fn new(for_sendfile: bool) -> Self {
        Self { buffers: Mutex::new((Vec::new(), 0)), for_sendfile }
    }

    pub fn take(&self) -> io::Result<T> {
        let (free, total) = &mut *lock(&self.buffers);
        if free.is_empty() {
            let count = (*total).clamp(FIRST_GROWTH, LARGEST_GROWTH);
            let in_file = if self.for_sendfile { count } else { 0 };
            let more = Buffer::pool_for_sendfile(count, PAYLOAD_ROOM, in_file)?;
            *total += count;
            free.reserve(*total);
            free.extend(more.into_iter().rev().map(T::from));
        }
        free.pop().ok_or(io::ErrorKind::OutOfMemory.into())
    }

    pub fn give(&self, buffer: T) {
        lock(&self.buffers).0.push(buffer);
    }
}
