//! TCP sockets set up the way every Sumcast connection wants them.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::ops::{Range, RangeInclusive};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::Duration;

use mio::net::{TcpListener, TcpStream};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use socket2::{Domain, SockRef, Socket, Type};

use crate::fork::keep_from_children;

/// Room for every rank of the largest group to dial at once. The kernel caps it at `somaxconn`.
const BACKLOG: i32 = 16_384;

/// Opens a non-blocking listener that can take over the port of a process that just ended.
pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let domain = Domain::for_address(address);
    let socket = keep_from_children(|| Socket::new(domain, Type::STREAM.nonblocking(), None))?;
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(TcpListener::from_std(socket.into()))
}

/// The ports that leave the choice to the kernel.
pub const ANY_PORT: RangeInclusive<u16> = 0..=0;

/// Listens on the first of `ports` that is free, in place of the address's own.
pub fn listen_within(
    mut address: SocketAddr,
    ports: &RangeInclusive<u16>,
) -> io::Result<TcpListener> {
    for port in ports.clone() {
        address.set_port(port);
        match listen(address) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse && port != 0 => {}
            outcome => return outcome,
        }
    }
    let message =
        format!("ports {} to {} are all in use: widen SUMCAST_PORTS", ports.start(), ports.end());
    Err(io::Error::new(io::ErrorKind::AddrInUse, message))
}

/// Raises the soft limit on open files to the hard one, and returns it. Every rank has a connection
/// to every shard, which soon passes the usual 1,024.
pub fn raise_descriptor_limit() -> io::Result<u64> {
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard)?;
    Ok(hard)
}

pub fn descriptor_limit() -> u64 {
    getrlimit(Resource::RLIMIT_NOFILE).map_or(u64::MAX, |(soft, _)| soft)
}

/// As [`dial`], from this address of the host, by which its routing rules may choose the NIC.
pub(crate) fn dial_from(source: IpAddr, address: SocketAddr) -> io::Result<TcpStream> {
    let domain = Domain::for_address(address);
    let socket = keep_from_children(|| Socket::new(domain, Type::STREAM.nonblocking(), None))?;
    socket.set_tcp_nodelay(true)?;
    socket.bind(&SocketAddr::new(source, 0).into())?;
    match socket.connect(&address.into()) {
        Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
        _ => Ok(TcpStream::from_std(socket.into())),
    }
}

/// Starts a connection without blocking. [`is_connected`] tells how it went.
pub fn dial(address: SocketAddr) -> io::Result<TcpStream> {
    let stream = keep_from_children(|| TcpStream::connect(address))?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

/// Whether a dialed stream is up yet, or why it never will be.
pub fn is_connected(stream: &TcpStream) -> io::Result<bool> {
    if let Some(error) = stream.take_error()? {
        return Err(error);
    }
    match stream.peer_addr() {
        Ok(_) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::NotConnected => Ok(false),
        Err(error) => Err(error),
    }
}

/// Takes the next waiting connection, passing over those that died in the queue.
pub fn accept(listener: &TcpListener) -> io::Result<Option<(TcpStream, SocketAddr)>> {
    use io::ErrorKind::{ConnectionAborted, Interrupted, WouldBlock};
    loop {
        let mut peer = None;
        let accept_one = || {
            let (stream, address) = listener.accept()?;
            peer = Some(address);
            Ok(stream)
        };
        match keep_from_children(accept_one) {
            Ok(stream) if stream.set_nodelay(true).is_ok() => return Ok(Some(stream).zip(peer)),
            Ok(_) => {}
            Err(error) if error.kind() == WouldBlock => return Ok(None),
            Err(error) if matches!(error.kind(), ConnectionAborted | Interrupted) => {}
            Err(error) => return Err(error),
        }
    }
}

/// Resets the connection and keeps its descriptor, which from then on is always ready.
pub(crate) fn reset(stream: &TcpStream) {
    let nowhere = libc::sockaddr { sa_family: libc::AF_UNSPEC as _, sa_data: [0; 14] };
    // SAFETY: the address is a local of the stated length.
    if unsafe { libc::connect(stream.as_raw_fd(), &nowhere, size_of_val(&nowhere) as _) } != 0 {
        let _ = stream.shutdown(std::net::Shutdown::Both);
    }
}

/// Whether the error says that this host is out of descriptors or memory.
pub fn is_exhaustion(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOBUFS | libc::ENOMEM))
}

/// Replaces BBR by CUBIC, or by Reno where only that is allowed. Any other algorithm stays.
///
/// BBR paces each stream by its own past rate and nearly stops it every ten seconds to measure the
/// path. Streams that advance in lockstep all wait for the slowest, so they pay for every such dip.
pub fn avoid_bbr(stream: &TcpStream) {
    let socket = SockRef::from(stream);
    if socket.tcp_congestion().is_ok_and(|name| name.starts_with(b"bbr")) {
        // A route with `congctl lock` refuses both, and then the operator's choice stands.
        let _ = socket.set_tcp_congestion(b"cubic").or_else(|_| socket.set_tcp_congestion(b"reno"));
    }
}

/// Grows the receive buffer to hold `bytes`, as far as `tcp_rmem` allows. A high low-water mark does
/// that in passing, whereas `SO_RCVBUF` has a far lower limit and ends the kernel's own tuning.
pub(crate) fn make_room(stream: &TcpStream, bytes: usize) {
    for mark in [libc::c_int::try_from(bytes).unwrap_or(libc::c_int::MAX), 1] {
        let (value, len) = ((&raw const mark).cast(), size_of_val(&mark) as libc::socklen_t);
        // SAFETY: the option is an int. A system that refuses it leaves the buffer as it was.
        unsafe {
            libc::setsockopt(stream.as_raw_fd(), libc::SOL_SOCKET, libc::SO_RCVLOWAT, value, len)
        };
    }
}

/// A system that refuses it only queues more.
pub(crate) fn limit_unsent(stream: &TcpStream, bytes: usize) {
    let _ = SockRef::from(stream).set_tcp_notsent_lowat(u32::try_from(bytes).unwrap_or(u32::MAX));
}

/// With [`limit_unsent`], whether less than half of that is unsent. Asking also makes the kernel
/// raise an event when the answer turns to yes. If it cannot be asked, a write will tell.
pub(crate) fn is_writable(stream: &TcpStream) -> bool {
    poll(&mut [PollFd::new(stream.as_fd(), PollFlags::POLLOUT)], PollTimeout::ZERO) != Ok(0)
}

/// Makes closing the stream throw away what it has not sent yet.
pub(crate) fn discard_on_close(stream: &TcpStream) -> io::Result<()> {
    SockRef::from(stream).set_linger(Some(Duration::ZERO))
}

/// Sends what the socket takes of `parts`. A closed peer gives an error, never SIGPIPE.
///
/// # Safety
///
/// Every part must be readable.
pub(crate) unsafe fn send_parts(stream: &TcpStream, parts: &[libc::iovec]) -> io::Result<usize> {
    let (socket, flags) = (stream.as_raw_fd(), libc::MSG_NOSIGNAL);
    // SAFETY: the caller vouches for the parts, and the message only borrows them.
    retry(|| unsafe {
        match parts {
            // Without a message for the kernel to copy, a small round trip is 3% shorter.
            [part] => libc::send(socket, part.iov_base, part.iov_len, flags),
            _ => libc::sendmsg(socket, &message(parts), flags),
        }
    })
}

/// While corked, the stream sends only full packets. It fails on none that can still send.
pub(crate) fn cork(stream: &TcpStream, is_corked: bool) {
    let _ = SockRef::from(stream).set_tcp_cork(is_corked);
}

/// Hands the socket as many of the pages in `range` as it takes. The call has no flag against
/// SIGPIPE, so the thread blocks that signal for good.
pub(crate) fn send_pages(
    stream: &TcpStream,
    file: BorrowedFd,
    range: Range<usize>,
) -> io::Result<usize> {
    thread_local!(static IS_SHIELDED: Cell<bool> = const { Cell::new(false) });
    if !IS_SHIELDED.get() {
        SigSet::from(Signal::SIGPIPE).thread_block()?;
        IS_SHIELDED.set(true);
    }
    let mut offset = range.start as libc::off_t;
    // SAFETY: both descriptors are open, and the offset outlives the call.
    retry(|| unsafe {
        libc::sendfile(stream.as_raw_fd(), file.as_raw_fd(), &mut offset, range.len())
    })
}

/// Receives what the socket holds into `parts`. Zero means that the peer has closed.
///
/// # Safety
///
/// Every part must be writable, and in use by nobody else.
pub(crate) unsafe fn receive_parts(stream: &TcpStream, parts: &[libc::iovec]) -> io::Result<usize> {
    // SAFETY: the caller vouches for the parts, and the message only borrows them.
    retry(|| unsafe {
        match parts {
            [part] | [libc::iovec { iov_len: 0, .. }, part] => {
                libc::recv(stream.as_raw_fd(), part.iov_base, part.iov_len, 0)
            }
            _ => libc::recvmsg(stream.as_raw_fd(), &mut message(parts), 0),
        }
    })
}

fn message(parts: &[libc::iovec]) -> libc::msghdr {
    // SAFETY: all zeroes is a valid `msghdr`: no address, no parts, no control data.
    let mut message: libc::msghdr = unsafe { std::mem::zeroed() };
    message.msg_iov = parts.as_ptr().cast_mut();
    message.msg_iovlen = parts.len() as _;
    message
}

fn retry(mut call: impl FnMut() -> isize) -> io::Result<usize> {
    loop {
        match usize::try_from(call()).map_err(|_| io::Error::last_os_error()) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Buffer;

    #[test]
    fn the_congestion_control_is_left_alone_unless_it_is_bbr() {
        let listener = listen(([127, 0, 0, 1], 0).into()).unwrap();
        for wanted in ["reno", "bbr"] {
            let stream = dial(listener.local_addr().unwrap()).unwrap();
            // Every kernel has Reno, but not every one has BBR.
            let set = SockRef::from(&stream).set_tcp_congestion(wanted.as_bytes());
            assert!(set.is_ok() || wanted == "bbr");
            avoid_bbr(&stream);
            let chosen = SockRef::from(&stream).tcp_congestion().unwrap();
            assert!(
                !chosen.starts_with(b"bbr") && (wanted == "bbr" || chosen.starts_with(b"reno"))
            );
        }
    }

    #[test]
    fn a_range_of_ports_is_kept_to() {
        // An address of its own, so that no other test holds these ports.
        let (address, ports) = (([127, 83, 17, 2], 0).into(), 20_911..=20_912);
        let listeners = [(); 2].map(|()| listen_within(address, &ports).unwrap());
        assert_eq!(
            listeners.each_ref().map(|it| it.local_addr().unwrap().port()),
            [20_911, 20_912]
        );
        assert!(listen_within(address, &ports).unwrap_err().to_string().contains("SUMCAST_PORTS"));
        let stream =
            dial_from([127, 83, 17, 3].into(), listeners[0].local_addr().unwrap()).unwrap();
        assert_eq!(stream.local_addr().unwrap().ip(), IpAddr::from([127, 83, 17, 3]));
    }

    #[test]
    fn pages_for_a_closed_stream_give_an_error_and_no_signal() {
        let listener = listen(([127, 0, 0, 1], 0).into()).unwrap();
        let stream = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        stream.shutdown(std::net::Shutdown::Write).unwrap();
        let buffers = Buffer::pool_for_sendfile(2, 1 << 20, 1).unwrap();
        assert!(buffers[1].file_range(1 << 20).is_none() && buffers[0].file_range(100).is_none());
        let (file, start) = buffers[0].file_range(1 << 20).unwrap();
        let error = send_pages(&TcpStream::from_std(stream), file, start..start + 1).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::BrokenPipe);
        assert!(SigSet::thread_get_mask().unwrap().contains(Signal::SIGPIPE));
    }

    #[test]
    fn a_socket_that_had_no_room_raises_an_event_though_no_write_failed() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let stream = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        stream.set_nonblocking(true).unwrap();
        let (mut stream, mut peer) = (TcpStream::from_std(stream), listener.accept().unwrap().0);
        limit_unsent(&stream, 256 << 10);
        let (mut poll, mut events) = (mio::Poll::new().unwrap(), mio::Events::with_capacity(1));
        poll.registry().register(&mut stream, mio::Token(0), mio::Interest::WRITABLE).unwrap();
        poll.poll(&mut events, None).unwrap();
        let mut written = 0;
        while is_writable(&stream) {
            written += io::Write::write(&mut stream, &[0; 4096]).unwrap();
        }
        io::Read::read_exact(&mut peer, &mut vec![0; written]).unwrap();
        poll.poll(&mut events, Some(Duration::from_secs(60))).unwrap();
        assert!(!events.is_empty() && is_writable(&stream));
    }
}
