//! Positions in a code. `None` means that it has ended, or that there is no room.

pub struct Writer<'a> {
    bytes: &'a mut [u8],
    pub len: usize,
}

impl<'a> Writer<'a> {
    pub fn new(bytes: &'a mut [u8]) -> Self {
        Self { bytes, len: 0 }
    }

    /// The caller must fill them.
    #[inline]
    pub fn reserve(&mut self, len: usize) -> Option<&mut [u8]> {
        let reserved = self.bytes.get_mut(self.len..self.len + len)?;
        self.len += len;
        Some(reserved)
    }

    #[inline]
    pub fn put(&mut self, bytes: &[u8]) -> Option<()> {
        self.reserve(bytes.len()).map(|to| to.copy_from_slice(bytes))
    }

    /// For one who learns the length by writing, and then adds it to `len`.
    #[inline]
    pub fn rest(&mut self) -> &mut [u8] {
        &mut self.bytes[self.len..]
    }
}

pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.try_into().ok()
    }

    #[inline]
    pub fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    #[inline]
    pub fn count(&mut self) -> Option<usize> {
        self.array().map(|bytes| u16::from_le_bytes(bytes).into())
    }
}
