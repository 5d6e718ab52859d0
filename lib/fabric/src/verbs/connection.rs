//! A pipe, and the means to notice that the peer's NIC has stopped answering.
//!
//! A queue pair hears nothing when its peer closes or dies, so the owner watches a TCP link beside it.
//! The last message there is how many payloads its sender has, since acknowledgements may be lost.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Domain;
use super::pipe::Pipe;

/// How often the requests in flight are checked within one timeout.
const CHECKS: u32 = 8;

#[derive(Debug)]
pub struct Connection {
    pub pipe: Pipe,
    pub domain: Domain,
    timeout: Duration,
    /// The sends that had completed at the last look, if others had not, and since when.
    stuck: Option<(u64, Instant)>,
    failure: Option<Arc<io::Error>>,
}

impl Connection {
    pub(super) fn new(pipe: Pipe, domain: Domain, timeout: Duration) -> Self {
        Self { pipe, domain, timeout, stuck: None, failure: None }
    }

    pub fn failure(&self) -> Option<&Arc<io::Error>> {
        self.failure.as_ref()
    }

    /// Runs a step of the pipe. Its failure ends the connection.
    pub fn step(&mut self, step: impl FnOnce(&mut Pipe) -> io::Result<()>) {
        if self.failure.is_none()
            && let Err(cause) = step(&mut self.pipe)
        {
            self.end(cause);
        }
    }

    /// The peer has ended, with `received` payloads. What landed here before that still counts.
    pub fn peer_ended(&mut self, received: u64, cause: io::Error) {
        let _ = self.pipe.collect();
        self.pipe.confirm(received);
        self.end(cause);
    }

    /// How often [`Self::check_progress`] is due while requests are in flight.
    pub fn check_interval(&self) -> Duration {
        self.timeout / CHECKS
    }

    /// Ends the connection within its timeout once the peer's NIC stops answering.
    pub fn check_progress(&mut self, now: Instant) {
        self.step(Pipe::collect);
        let Some(retired) = self.pipe.awaiting() else { return self.stuck = None };
        let since = self.stuck.filter(|&(then, _)| then == retired).map_or(now, |(_, since)| since);
        self.stuck = Some((retired, since));
        let limit = self.timeout - 2 * self.check_interval();
        self.step(|pipe| match now - since < limit {
            true => pipe.ping(),
            false => Err(pipe.unreachable(&format!("no answer for {limit:?}"))),
        });
    }

    /// Returns once the NIC touches no region.
    pub fn end(&mut self, cause: io::Error) {
        if self.failure.is_none() {
            self.pipe.close();
            self.failure = Some(Arc::new(cause));
        }
    }
}
