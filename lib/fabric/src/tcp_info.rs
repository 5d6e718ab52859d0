//! What the kernel knows of a TCP connection.
#![allow(unsafe_code)]

use std::os::fd::AsRawFd;
use std::time::Duration;

use mio::net::TcpStream;

/// A field that the kernel does not fill is zero.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct TcpInfo {
    /// Retransmissions or window probes in a row that got no answer. Each doubles the next wait.
    pub timeouts: u8,
    pub has_unacknowledged: bool,
    pub has_unsent: bool,
    /// The shortest that has been seen, so without any queue.
    pub round_trip: Duration,
    /// Of late, with the queues.
    pub loaded_round_trip: Duration,
    pub bytes_acknowledged: u64,
    pub bytes_received: u64,
    /// The time in which it had data to send, and the receiver had room.
    pub busy: Duration,
}

impl TcpInfo {
    pub fn bytes_moved(&self) -> u64 {
        self.bytes_acknowledged + self.bytes_received
    }

    pub fn of(stream: &TcpStream) -> Self {
        // SAFETY: all zeroes is a valid `tcp_info`.
        let mut info: libc::tcp_info = unsafe { std::mem::zeroed() };
        let (value, mut len) = ((&raw mut info).cast(), size_of_val(&info) as libc::socklen_t);
        // SAFETY: the kernel writes at most `len` bytes, and none if the call fails.
        unsafe {
            libc::getsockopt(stream.as_raw_fd(), libc::IPPROTO_TCP, libc::TCP_INFO, value, &mut len)
        };
        Self {
            timeouts: info.tcpi_retransmits.max(info.tcpi_probes),
            has_unacknowledged: info.tcpi_unacked > 0 || info.tcpi_notsent_bytes > 0,
            has_unsent: info.tcpi_notsent_bytes > 0,
            round_trip: Duration::from_micros(info.tcpi_min_rtt.min(info.tcpi_rtt).into()),
            loaded_round_trip: Duration::from_micros(info.tcpi_rtt.into()),
            bytes_received: info.tcpi_bytes_received,
            bytes_acknowledged: info.tcpi_bytes_acked,
            busy: Duration::from_micros(info.tcpi_busy_time.saturating_sub(info.tcpi_rwnd_limited)),
        }
    }
}
