//! A pipe, and the means to notice its end.
//!
//! A queue pair hears nothing when its peer dies, so the TCP stream that set it up stays open. Its
//! last words are how many payloads their sender has, because it will acknowledge none again.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::sync::Arc;
use std::time::{Duration, Instant};

use mio::net::TcpStream;

use super::Domain;
use super::pipe::Pipe;

/// Looks at the requests in flight within one patience.
const LOOKS: u32 = 8;

#[derive(Debug)]
pub struct Connection {
    pub pipe: Pipe,
    pub stream: TcpStream,
    pub domain: Domain,
    patience: Duration,
    /// The sends that had completed at the last look, if others had not, and since when.
    stuck: Option<(u64, Instant)>,
    failure: Option<Arc<io::Error>>,
}

impl Connection {
    pub(super) fn new(pipe: Pipe, stream: TcpStream, domain: Domain, patience: Duration) -> Self {
        Self { pipe, stream, domain, patience, stuck: None, failure: None }
    }

    pub fn failure(&self) -> Option<&Arc<io::Error>> {
        self.failure.as_ref()
    }

    /// Runs a step of the pipe. Its failure ends the connection, which raises an event on the stream.
    pub fn step(&mut self, step: impl FnOnce(&mut Pipe) -> io::Result<()>) {
        if self.failure.is_none()
            && let Err(cause) = step(&mut self.pipe)
        {
            self.end(cause);
        }
    }

    /// Ends the connection if the peer has.
    pub fn check_stream(&mut self) {
        let mut count = [0; 8];
        let cause = match self.stream.read(&mut count) {
            Ok(_) => io::Error::new(io::ErrorKind::UnexpectedEof, "connection closed"),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return self.check_stream(),
            Err(error) => error,
        };
        // What landed before the peer went still counts.
        let _ = self.pipe.collect();
        self.pipe.confirm(u64::from_le_bytes(count));
        self.end(cause);
    }

    /// How often [`Self::check_progress`] is due while requests are in flight.
    pub fn look_interval(&self) -> Duration {
        self.patience / LOOKS
    }

    /// Ends the connection within its patience once the peer's NIC stops answering.
    pub fn check_progress(&mut self, now: Instant) {
        self.step(Pipe::collect);
        let Some(retired) = self.pipe.awaiting() else { return self.stuck = None };
        let since = self.stuck.filter(|&(then, _)| then == retired).map_or(now, |(_, since)| since);
        self.stuck = Some((retired, since));
        let limit = self.patience - 2 * self.look_interval();
        self.step(|pipe| match now - since < limit {
            true => pipe.ping(),
            false => Err(pipe.unreachable(&format!("no answer for {limit:?}"))),
        });
    }

    /// Returns once the NIC touches no region.
    pub fn end(&mut self, cause: io::Error) {
        if self.failure.is_none() {
            self.pipe.close();
            // Both fail only if the peer is gone.
            let _ = self.stream.write(&self.pipe.landed().to_le_bytes());
            let _ = self.stream.shutdown(Shutdown::Both);
            self.failure = Some(Arc::new(cause));
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.end(io::ErrorKind::NotConnected.into());
    }
}
