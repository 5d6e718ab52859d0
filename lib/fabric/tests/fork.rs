#![allow(unsafe_code, clippy::unwrap_used)]

use std::os::fd::{AsRawFd, RawFd};
use std::time::Duration;

use sumcast_fabric::{Buffer, socket};

/// `None` if it is closed.
fn inode(descriptor: RawFd) -> Option<libc::ino_t> {
    // SAFETY: all zeroes is a valid `stat`, and the pointer is to a local.
    unsafe {
        let mut status: libc::stat = std::mem::zeroed();
        (libc::fstat(descriptor, &mut status) == 0).then_some(status.st_ino)
    }
}

#[test]
fn a_child_loses_our_sockets_and_buffers_and_nothing_else() {
    let loopback = ([127, 0, 0, 1], 0).into();
    let closed = socket::listen(loopback).unwrap().as_raw_fd();
    let foreign = std::net::UdpSocket::bind(loopback).unwrap();
    assert_eq!(foreign.as_raw_fd(), closed);
    foreign.set_write_timeout(Some(Duration::from_secs(30))).unwrap();
    let file = std::fs::File::open("/dev/null").unwrap();

    let listener = socket::listen(loopback).unwrap();
    let dialed = socket::dial(listener.local_addr().unwrap()).unwrap();
    let (accepted, _) =
        std::iter::repeat_with(|| socket::accept(&listener).unwrap()).flatten().next().unwrap();
    let noted = |descriptor| (descriptor, inode(descriptor));
    let next = std::fs::File::open("/dev/null").unwrap().as_raw_fd();
    let _buffers = Buffer::pool_for_sendfile(1, 1 << 20, 1).unwrap();
    let ours = [listener.as_raw_fd(), dialed.as_raw_fd(), accepted.as_raw_fd(), next].map(noted);
    let others = [foreign.as_raw_fd(), file.as_raw_fd()].map(noted);
    let kept = |&(descriptor, before): &(RawFd, _)| inode(descriptor) == before;

    let mut status = -1;
    // SAFETY: the child makes only async-signal-safe calls, and the pointer is to a local.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            let replaced = ours.iter().all(|entry| !kept(entry) && inode(entry.0).is_some());
            libc::_exit(i32::from(!replaced) + 2 * i32::from(!others.iter().all(kept)));
        }
        assert_eq!(libc::waitpid(child, &mut status, 0), child);
    }
    assert_eq!(status, 0);
    assert!(ours.iter().all(kept) && socket::is_connected(&dialed).unwrap());
    socket::listen(loopback).unwrap();
}
