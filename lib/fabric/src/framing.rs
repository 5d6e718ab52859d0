//! Frames on one TCP socket: a header of fixed length, and a payload that lands where the receiver
//! says. This layer neither protects nor resumes them: a [`crate::Link`] does.
//!
//! System calls gather frames, and scatter a payload and the next header. Large payloads whose pool
//! allows it leave by `sendfile`.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use mio::event::Event;
use mio::net::TcpStream;

use crate::{Region, Sink, Source, socket};

/// Frames that one system call may carry.
pub(crate) const BATCH: usize = 16;

#[derive(Debug)]
pub enum Received<const HEADER_LEN: usize> {
    /// If it has a payload, answer with [`FrameStream::place`] before receiving again.
    Header([u8; HEADER_LEN]),
    Payload(Sink),
}

/// Its owner registers the socket, for reading and writing. No call blocks.
#[derive(Debug)]
pub struct FrameStream<const HEADER_LEN: usize> {
    stream: Arc<TcpStream>,
    outgoing: VecDeque<([u8; HEADER_LEN], Source)>,
    /// Bytes of the first outgoing frame that are on their way.
    sent: usize,
    uses_sendfile: bool,
    header: [u8; HEADER_LEN],
    header_filled: usize,
    /// The payload being received, and how much of it has come.
    payload: Option<(Sink, usize)>,
    readable: bool,
    writable: bool,
    peer_closed: bool,
    send_error: Option<io::Error>,
}

impl<const HEADER_LEN: usize> FrameStream<HEADER_LEN> {
    /// `depth` frames can be queued without allocating.
    pub fn new(stream: Arc<TcpStream>, depth: usize) -> Self {
        socket::avoid_bbr(&stream);
        Self {
            stream,
            outgoing: VecDeque::with_capacity(depth),
            sent: 0,
            uses_sendfile: true,
            header: [0; HEADER_LEN],
            header_filled: 0,
            payload: None,
            readable: true,
            writable: true,
            peer_closed: false,
            send_error: None,
        }
    }

    pub fn notify(&mut self, event: &Event) {
        self.peer_closed |= event.is_read_closed() || event.is_error();
        self.readable |= event.is_readable() || self.peer_closed;
        self.writable |= event.is_writable() || self.peer_closed;
    }

    /// Makes the next `receive` look at the socket though no event has come, for an owner that spins.
    pub fn expect_data(&mut self) {
        self.readable = true;
    }

    pub fn send(&mut self, header: [u8; HEADER_LEN], payload: Source) {
        self.outgoing.push_back((header, payload));
    }

    /// Frames that are not wholly sent.
    pub fn queued(&self) -> usize {
        self.outgoing.len()
    }

    /// Sends what the socket takes, and gives back the payload of each frame that has left.
    ///
    /// A failure is reported by `receive`, after all that the peer sent before it.
    pub fn flush(&mut self, mut on_sent: impl FnMut(Source)) {
        // With `sendfile` a payload leaves apart from its header, and in pieces that do not fill packets.
        let corks = self.writable
            && self.outgoing.front().is_some_and(|(_, payload)| self.file_range(payload).is_some());
        if corks {
            socket::cork(&self.stream, true);
        }
        while self.writable && self.send_error.is_none() && !self.outgoing.is_empty() {
            match self.send_some(&mut on_sent) {
                Ok(()) => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => self.writable = false,
                Err(error) => {
                    // Not every failure raises an event, and without one nobody would receive.
                    let _ = self.stream.shutdown(std::net::Shutdown::Both);
                    self.send_error = Some(error);
                    self.readable = true;
                    self.peer_closed = true;
                }
            }
        }
        if corks {
            socket::cork(&self.stream, false);
        }
    }

    pub fn receive(&mut self) -> io::Result<Option<Received<HEADER_LEN>>> {
        loop {
            if let Some((sink, _)) = self.payload.take_if(|(sink, filled)| *filled == sink.len()) {
                return Ok(Some(Received::Payload(sink)));
            }
            if self.payload.is_none() && self.header_filled == HEADER_LEN {
                self.header_filled = 0;
                return Ok(Some(Received::Header(self.header)));
            }
            if !self.readable {
                return self.send_error.take().map_or(Ok(None), Err);
            }
            match self.receive_some() {
                Ok(()) => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => self.readable = false,
                Err(error) => return Err(self.send_error.take().unwrap_or(error)),
            }
        }
    }

    pub(crate) fn socket(&self) -> &TcpStream {
        &self.stream
    }

    /// Whether there may be more to receive.
    pub fn has_backlog(&self) -> bool {
        self.readable && !self.peer_closed
    }

    pub fn place(&mut self, sink: Sink) {
        self.payload = Some((sink, 0));
    }

    /// The sink of a payload that was cut short.
    pub(crate) fn into_sink(self) -> Option<Sink> {
        self.payload.map(|(sink, _)| sink)
    }

    fn send_some(&mut self, on_sent: &mut impl FnMut(Source)) -> io::Result<()> {
        let done = self.sent.checked_sub(HEADER_LEN);
        let file_range = done.and_then(|_| self.file_range(&self.outgoing.front()?.1));
        match file_range.zip(done) {
            Some(((file, range), done)) => {
                match socket::send_pages(&self.stream, file, range.start + done..range.end) {
                    Ok(0) => self.uses_sendfile = false,
                    Ok(taken) => self.sent += taken,
                    Err(error) if is_refusal(&error) => self.uses_sendfile = false,
                    Err(error) => return Err(error),
                }
            }
            None => self.copy_batch()?,
        }
        while let Some((_, payload)) = self.outgoing.front()
            && let Some(rest) = self.sent.checked_sub(HEADER_LEN + payload.len())
        {
            self.sent = rest;
            self.outgoing.pop_front().into_iter().for_each(|(_, payload)| on_sent(payload));
        }
        Ok(())
    }

    /// Sends the frames up to the first payload that leaves by `sendfile`.
    fn copy_batch(&mut self) -> io::Result<()> {
        let mut parts = [Region::EMPTY.iovec(); 2 * BATCH];
        let (mut count, mut offered, mut skip) = (0, 0, self.sent);
        for (header, payload) in self.outgoing.iter().take(BATCH) {
            let sendfile_follows = self.file_range(payload).is_some();
            for part in [Some(readable(header)), (!sendfile_follows).then(|| payload.iovec())]
                .into_iter()
                .flatten()
            {
                let rest = advance(part, skip);
                skip = skip.saturating_sub(part.iov_len);
                if rest.iov_len > 0 {
                    parts[count] = rest;
                    count += 1;
                    offered += rest.iov_len;
                }
            }
            if sendfile_follows {
                break;
            }
        }
        // SAFETY: the queue keeps headers and buffers alive, and a region's owner keeps it mapped.
        let taken = unsafe { socket::send_parts(&self.stream, &parts[..count]) }?;
        // A short write means a full socket, which saves the call that would only say so.
        self.writable = taken == offered;
        self.sent += taken;
        Ok(())
    }

    fn file_range<'a>(&self, payload: &'a Source) -> Option<(BorrowedFd<'a>, Range<usize>)> {
        let Source::Buffer(buffer, _) = payload else { return None };
        let (file, start) = self.uses_sendfile.then(|| buffer.file_range(payload.len()))??;
        Some((file, start..start + payload.len()))
    }

    /// Reads the rest of the payload and the header behind it in one call.
    fn receive_some(&mut self) -> io::Result<()> {
        let payload = match &mut self.payload {
            Some((sink, filled)) => advance(sink.iovec(), *filled),
            None => Region::EMPTY.iovec(),
        };
        let header = advance(writable(&mut self.header), self.header_filled);
        // SAFETY: the stream owns the header and the sink, or may write to the sink's region.
        let count = unsafe { socket::receive_parts(&self.stream, &[payload, header]) }?;
        if count == 0 {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "connection closed"));
        }
        // A short read drained the socket, but no further event would announce a close seen before.
        self.readable = self.peer_closed || count == payload.iov_len + header.iov_len;
        if let Some((_, filled)) = &mut self.payload {
            *filled += count.min(payload.iov_len);
        }
        self.header_filled += count.saturating_sub(payload.iov_len);
        Ok(())
    }
}

impl Source {
    fn iovec(&self) -> libc::iovec {
        match self {
            Self::Buffer(buffer, len) => readable(&buffer[..buffer.len().min(*len)]),
            Self::Region(region) => region.iovec(),
            Self::Bytes(bytes) => readable(bytes),
        }
    }
}

impl Sink {
    fn iovec(&mut self) -> libc::iovec {
        let len = self.len();
        match self {
            Self::Buffer(buffer, _) => writable(&mut buffer[..len]),
            Self::Region(region) => region.iovec(),
            Self::Bytes(bytes) => writable(bytes),
        }
    }
}

/// Whether the system refuses `sendfile`, as in some sandboxes. The socket itself is sound then.
fn is_refusal(error: &io::Error) -> bool {
    use libc::{EACCES, EINVAL, ENOMEM, ENOSYS, EOPNOTSUPP, EPERM};
    matches!(error.raw_os_error(), Some(EACCES | EINVAL | ENOMEM | ENOSYS | EOPNOTSUPP | EPERM))
}

fn readable(bytes: &[u8]) -> libc::iovec {
    libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() }
}

fn writable(bytes: &mut [u8]) -> libc::iovec {
    libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() }
}

fn advance(part: libc::iovec, count: usize) -> libc::iovec {
    let count = count.min(part.iov_len);
    libc::iovec { iov_base: part.iov_base.wrapping_byte_add(count), iov_len: part.iov_len - count }
}
