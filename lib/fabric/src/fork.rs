//! Makes a forked child let go of our sockets, and of the files that hold our buffers.
//!
//! A socket closes with its last descriptor, so a child that never calls exec, such as a PyTorch
//! data loader, would hide its parent's death from the peers. Our sockets carry a mark, by which
//! the child knows them from the program's own. Closing one therefore needs no bookkeeping.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicUsize};
use std::time::Duration;

use socket2::SockRef;

/// A send timeout that nobody would choose, and that means nothing on a non-blocking socket. In
/// whole seconds, it reads back exactly at any tick rate of the kernel.
const MARK_SECONDS: i32 = 1_891_867;
/// Likewise a position, in a file that is never read or written at its position.
const MARK_POSITION: i64 = 0x5375_6d63_6173_7421;
const PAUSE: Duration = Duration::from_micros(50);

/// No socket of ours has had a higher descriptor.
static HIGHEST: AtomicI32 = AtomicI32::new(-1);
/// The threads that may hold a socket with no mark yet, and those in `fork`. Each kind waits for
/// the other. Unlike a lock, counters are safe to reset in the child.
static OPENING: AtomicUsize = AtomicUsize::new(0);
static FORKING: AtomicUsize = AtomicUsize::new(0);

/// Opens a non-blocking socket that no child will keep. `open` must neither block nor allocate,
/// because forks wait for it, perhaps with the allocator locked.
pub fn keep_from_children<S: AsFd>(open: impl FnOnce() -> io::Result<S>) -> io::Result<S> {
    let timeout = Some(Duration::from_secs(MARK_SECONDS as u64));
    open_marked(open, |socket| SockRef::from(socket).set_write_timeout(timeout))
}

/// The same for a file in memory, which a child would keep from being freed.
pub fn keep_file_from_children(open: impl FnOnce() -> io::Result<File>) -> io::Result<File> {
    open_marked(open, |mut file| file.seek(SeekFrom::Start(MARK_POSITION as u64)).map(drop))
}

fn open_marked<D: AsFd>(
    open: impl FnOnce() -> io::Result<D>,
    mark: impl FnOnce(&D) -> io::Result<()>,
) -> io::Result<D> {
    static REGISTERED: OnceLock<libc::c_int> = OnceLock::new();
    // SAFETY: the handlers are fit for any fork, and the C library drops them if we are unloaded.
    let register =
        || unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
    if let code @ 1.. = *REGISTERED.get_or_init(register) {
        return Err(io::Error::from_raw_os_error(code));
    }
    let _opening = Opening::begin();
    let opened = open()?;
    mark(&opened)?;
    HIGHEST.fetch_max(opened.as_fd().as_raw_fd(), SeqCst);
    Ok(opened)
}

struct Opening;

impl Opening {
    fn begin() -> Self {
        loop {
            OPENING.fetch_add(1, SeqCst);
            if FORKING.load(SeqCst) == 0 {
                return Self;
            }
            OPENING.fetch_sub(1, SeqCst);
            std::thread::sleep(PAUSE);
        }
    }
}

impl Drop for Opening {
    fn drop(&mut self) {
        OPENING.fetch_sub(1, SeqCst);
    }
}

extern "C" fn before() {
    FORKING.fetch_add(1, SeqCst);
    while OPENING.load(SeqCst) != 0 {
        std::thread::sleep(PAUSE);
    }
}

extern "C" fn in_parent() {
    FORKING.fetch_sub(1, SeqCst);
}

/// May use only what is async-signal-safe.
extern "C" fn in_child() {
    OPENING.store(0, SeqCst);
    FORKING.store(0, SeqCst);
    (0..=HIGHEST.load(SeqCst)).filter(|&descriptor| is_marked(descriptor)).for_each(replace);
}

fn is_marked(descriptor: RawFd) -> bool {
    let mut timeout = libc::timeval { tv_sec: 0, tv_usec: 0 };
    let (value, mut len) = ((&raw mut timeout).cast(), size_of_val(&timeout) as libc::socklen_t);
    // SAFETY: the option is a `timeval`. On anything but a socket the call fails and does nothing.
    unsafe { libc::getsockopt(descriptor, libc::SOL_SOCKET, libc::SO_SNDTIMEO, value, &mut len) };
    // SAFETY: both calls only read. The first fails on any file that is not in memory.
    let is_our_file = unsafe {
        libc::fcntl(descriptor, libc::F_GET_SEALS) >= 0
            && libc::lseek64(descriptor, 0, libc::SEEK_CUR) == MARK_POSITION
    };
    is_our_file || (timeout.tv_sec == MARK_SECONDS.into() && timeout.tv_usec == 0)
}

/// Keeps the number taken by an unconnected socket, since the child's copy of the owner may still
/// use or close it. Closing comes first so that this works with a full descriptor table.
fn replace(descriptor: RawFd) {
    let kind = libc::SOCK_STREAM | libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC;
    // SAFETY: the descriptor is ours, and the child has no other thread to take its number.
    unsafe {
        libc::close(descriptor);
        let placeholder = libc::socket(libc::AF_UNIX, kind, 0);
        if placeholder >= 0 && placeholder != descriptor {
            libc::dup3(placeholder, descriptor, libc::O_CLOEXEC);
            libc::close(placeholder);
        }
    }
}
