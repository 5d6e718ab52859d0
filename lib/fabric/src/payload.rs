//! Where a frame's payload comes from, and where it goes.

use std::io;
use std::sync::Arc;

use crate::{Buffer, Region};

/// A payload to send. A link keeps it until the peer has acknowledged it.
///
/// Over RDMA, buffers must be registered in the link's domain, and bytes cost a registration.
#[derive(Clone, Debug)]
pub enum Source {
    /// The first bytes of a buffer that several links may be sending.
    Buffer(Arc<Buffer>, usize),
    /// Only one that the link [reaches](crate::Link::reaches).
    Region(Region),
    Bytes(Vec<u8>),
}

/// A place for a payload, on the terms of [`Source`]. A link hands it back once it is full and
/// verified. Until then it may hold anything.
#[derive(Debug)]
pub enum Sink {
    /// The first bytes of a buffer.
    Buffer(Buffer, usize),
    Region(Region),
    Bytes(Vec<u8>),
}

impl Source {
    pub const EMPTY: Self = Self::Region(Region::EMPTY);

    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Buffer(buffer, len) => buffer.len().min(*len),
            Self::Region(region) => region.len(),
            Self::Bytes(bytes) => bytes.len(),
        }
    }

    pub(crate) fn read<T>(&self, reader: impl FnOnce(&[u8]) -> T) -> io::Result<T> {
        match self {
            Self::Buffer(buffer, _) => Ok(reader(&buffer[..self.len()])),
            Self::Region(region) => region.read(reader),
            Self::Bytes(bytes) => Ok(reader(bytes)),
        }
    }
}

impl Sink {
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Buffer(buffer, len) => buffer.len().min(*len),
            Self::Region(region) => region.len(),
            Self::Bytes(bytes) => bytes.len(),
        }
    }

    pub(crate) fn write<T>(&mut self, writer: impl FnOnce(&mut [u8]) -> T) -> io::Result<T> {
        let len = self.len();
        match self {
            Self::Buffer(buffer, _) => Ok(writer(&mut buffer[..len])),
            Self::Region(region) => region.write(writer),
            Self::Bytes(bytes) => Ok(writer(bytes)),
        }
    }
}
