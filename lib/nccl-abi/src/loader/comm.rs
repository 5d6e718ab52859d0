//! What sending, receiving and collective comms share: registered memory and requests in flight.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::Arc;

use super::Error;
use super::memory::Memory;
use crate::tables::{Opaque, PTR_CUDA, PTR_HOST};

/// A range of a buffer that a [`Comm`] has registered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    buffer: usize,
    offset: usize,
    len: usize,
}

impl Span {
    pub fn len(self) -> usize {
        self.len
    }

    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    /// The part of `len` bytes at `offset`, cut short at the span's end.
    #[must_use]
    pub fn slice(self, offset: usize, len: usize) -> Self {
        let offset = offset.min(self.len);
        Self { offset: self.offset + offset, len: len.min(self.len - offset), ..self }
    }

    fn overlaps(self, other: Self) -> bool {
        let end = (self.offset + self.len).min(other.offset + other.len);
        self.buffer == other.buffer && self.offset.max(other.offset) < end
    }
}

/// The entries that every kind of comm has. Each takes only what the same comm gave out.
#[allow(clippy::missing_safety_doc)]
pub trait Entries {
    unsafe fn reg_mr(
        &self,
        data: *mut u8,
        len: usize,
        kind: c_int,
        handle: &mut Opaque,
    ) -> Result<(), Error>;
    /// Gives a request, or null.
    unsafe fn iflush(&self, data: *mut u8, len: usize, handle: Opaque) -> Result<Opaque, Error>;
    unsafe fn dereg_mr(&self, handle: Opaque) -> Result<(), Error>;
    unsafe fn test(&self, request: Opaque, done: &mut c_int, size: &mut c_int)
    -> Result<(), Error>;
}

/// A connection with its buffers. Dropping it does what NCCL does, on an abort too: it deregisters
/// and unmaps each buffer, and then closes.
pub struct Comm<E: Entries> {
    /// By the count of registrations before each, so that a stale span finds none.
    buffers: BTreeMap<usize, Registered>,
    registrations: usize,
    in_flight: VecDeque<Request>,
    mimics_gpu: bool,
    pub(super) entries: E,
}

struct Registered {
    memory: Arc<Memory>,
    handle: Opaque,
}

struct Request {
    pointer: Opaque,
    reads: Option<Span>,
    writes: Option<Span>,
}

// SAFETY: NCCL too makes a comm on one thread and uses it on another.
unsafe impl<E: Entries> Send for Comm<E> {}

impl<E: Entries> Comm<E> {
    pub(super) fn new(entries: E) -> Self {
        Self {
            buffers: BTreeMap::new(),
            registrations: 0,
            in_flight: VecDeque::new(),
            mimics_gpu: false,
            entries,
        }
    }

    /// From now on buffers are registered as GPU memory, and flushed when a request has filled them.
    /// They are host memory that any CPU access at the plugin's address would fault on.
    pub fn mimic_gpu(&mut self) {
        self.mimics_gpu = true;
    }

    /// Maps and registers `len` zeroed bytes.
    pub fn register(&mut self, len: usize) -> Result<Span, Error> {
        let memory = Memory::map(len.max(1), self.mimics_gpu).map_err(Error::Memory)?;
        self.add(Arc::new(memory), len)
    }

    /// Registers another comm's buffer with this one too.
    ///
    /// # Safety
    ///
    /// Neither comm knows the other's requests, so the caller must keep off the bytes that they use.
    pub unsafe fn share(&mut self, owner: &Self, span: Span) -> Result<Span, Error> {
        let memory = Arc::clone(&owner.find(span)?.memory);
        Ok(Span { offset: span.offset, ..self.add(memory, span.len)? })
    }

    fn add(&mut self, memory: Arc<Memory>, len: usize) -> Result<Span, Error> {
        let (kind, mut handle) = (if self.mimics_gpu { PTR_CUDA } else { PTR_HOST }, null_mut());
        // SAFETY: the mapping stays until it is deregistered.
        unsafe { self.entries.reg_mr(memory.address(), memory.len(), kind, &mut handle) }?;
        let hidden = memory.hide();
        self.buffers.insert(self.registrations, Registered { memory, handle });
        self.registrations += 1;
        hidden.map_err(Error::Memory)?;
        Ok(Span { buffer: self.registrations - 1, offset: 0, len })
    }

    /// Deregisters the whole buffer that holds `span` and unmaps it at once, whatever is in flight.
    pub fn deregister(&mut self, span: Span) -> Result<(), Error> {
        let buffer = self.buffers.remove(&span.buffer).ok_or(UNKNOWN)?;
        // SAFETY: the handle is this comm's, and is used no more.
        unsafe { self.entries.dereg_mr(buffer.handle) }
    }

    /// Fails while a request in flight may write these bytes.
    pub fn bytes(&self, span: Span) -> Result<&[u8], Error> {
        if self.in_flight.iter().filter_map(|r| r.writes).any(|written| written.overlaps(span)) {
            return Err(BUSY);
        }
        // SAFETY: the range is mapped, and only a request, which needs `&mut self`, could write it.
        Ok(unsafe {
            std::slice::from_raw_parts(self.find(span)?.memory.own().add(span.offset), span.len)
        })
    }

    /// Fails while a request in flight may touch these bytes.
    pub fn bytes_mut(&mut self, span: Span) -> Result<&mut [u8], Error> {
        let mut in_use = self.in_flight.iter().flat_map(|r| [r.reads, r.writes]).flatten();
        if in_use.any(|used| used.overlaps(span)) {
            return Err(BUSY);
        }
        // SAFETY: the range is mapped, no request touches it, and `&mut self` keeps it so.
        Ok(unsafe {
            std::slice::from_raw_parts_mut(self.find(span)?.memory.own().add(span.offset), span.len)
        })
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight.len()
    }

    /// Tests the oldest request once, and gives the size that the plugin reports if it is done.
    /// A request that fails stays in flight.
    pub fn poll(&mut self) -> Result<Option<usize>, Error> {
        let oldest = self.in_flight.front().ok_or(Error::Misuse("no request is in flight"))?;
        let (mut done, mut size) = (0, 0);
        // SAFETY: the request is this comm's and was never reported done.
        unsafe { self.entries.test(oldest.pointer, &mut done, &mut size) }?;
        let Some(ended) = self.in_flight.pop_front_if(|_| done != 0) else { return Ok(None) };
        let size = usize::try_from(size).unwrap_or(0);
        if let Some(written) = ended.writes.filter(|_| self.mimics_gpu && size > 0) {
            self.flush(written.slice(0, size))?;
        }
        Ok(Some(size))
    }

    fn flush(&self, span: Span) -> Result<(), Error> {
        let Ok((data, handle)) = self.locate(span) else { return Ok(()) };
        // SAFETY: the span is registered with this handle.
        let request = unsafe { self.entries.iflush(data, span.len, handle) }?;
        let mut done = request.is_null().into();
        while done == 0 {
            // SAFETY: the request is this comm's and was never reported done.
            unsafe { self.entries.test(request, &mut done, &mut 0) }?;
        }
        Ok(())
    }

    /// Polls until the oldest request is done, yielding in between as NCCL's proxy thread does.
    pub fn wait(&mut self) -> Result<usize, Error> {
        loop {
            match self.poll()? {
                Some(size) => return Ok(size),
                None => std::thread::yield_now(),
            }
        }
    }

    /// The address of a span, and the handle of its buffer.
    pub(super) fn locate(&self, span: Span) -> Result<(*mut u8, Opaque), Error> {
        self.find(span)
            .map(|buffer| (buffer.memory.address().wrapping_add(span.offset), buffer.handle))
    }

    fn find(&self, span: Span) -> Result<&Registered, Error> {
        let buffer = self.buffers.get(&span.buffer);
        buffer.filter(|buffer| span.offset + span.len <= buffer.memory.len()).ok_or(UNKNOWN)
    }

    /// Records a request unless it is null, and tells whether it did.
    pub(super) fn track(
        &mut self,
        pointer: Opaque,
        reads: Option<Span>,
        writes: Option<Span>,
    ) -> bool {
        if !pointer.is_null() {
            self.in_flight.push_back(Request { pointer, reads, writes });
        }
        !pointer.is_null()
    }
}

impl<E: Entries> Drop for Comm<E> {
    fn drop(&mut self) {
        for buffer in std::mem::take(&mut self.buffers).into_values() {
            // SAFETY: as in `deregister`. The plugin logs a failure, and nothing more can be done.
            let _ = unsafe { self.entries.dereg_mr(buffer.handle) };
        }
    }
}

const UNKNOWN: Error = Error::Misuse("the span is not registered with this comm");
const BUSY: Error = Error::Misuse("a request in flight is using these bytes");
