//! Reliable queue pairs and their completion queues.

use std::io;
use std::os::fd::RawFd;
use std::sync::Arc;

use super::driver::{self, Path, Shape};
use super::{Address, Class, Completion, Domain, Endpoint, Port, Work};
use crate::{Region, random};

/// `IBV_WC_RETRY_EXC_ERR`.
const RETRIES_EXCEEDED: u32 = 12;
/// On RoCE the kernel waits a second for the peer's MAC address, so one lost ARP packet fails a try.
const CONNECT_ATTEMPTS: usize = 6;

#[derive(Clone, Debug)]
pub struct CompletionQueue(Arc<driver::Completions>);

/// Dropping it returns once the NIC touches none of the memory of its requests.
#[derive(Debug)]
pub struct QueuePair {
    queues: driver::Queues,
    port: Arc<Port>,
    endpoint: Endpoint,
    gid_index: u8,
    peer: Option<Address>,
}

impl CompletionQueue {
    /// Room for `entries` completions that nobody has polled.
    pub fn new(domain: &Domain, entries: usize) -> io::Result<Self> {
        Self::with(domain, entries, false)
    }

    /// One that can be slept on.
    pub(super) fn with(domain: &Domain, entries: usize, events: bool) -> io::Result<Self> {
        let port = domain.port();
        let queue = driver::Completions::new(&port.context, entries, events);
        Ok(Self(Arc::new(queue.map_err(|cause| port.error("make a completion queue", &cause))?)))
    }

    /// Fills the start of `room`, and returns that part.
    pub fn poll<'a>(&self, room: &'a mut [Completion]) -> io::Result<&'a [Completion]> {
        self.0.poll(room).map(|count| &room[..count])
    }

    /// Readable after the first completion that follows [`Self::arm`].
    pub(crate) fn descriptor(&self) -> Option<RawFd> {
        self.0.descriptor()
    }

    pub(crate) fn arm(&self) -> io::Result<()> {
        self.0.arm()
    }

    /// Returns whether there was an event, after which the queue is no longer armed.
    pub(crate) fn take_event(&self) -> bool {
        self.0.take_event()
    }
}

impl QueuePair {
    /// A pair with room for `sends` and `receives`. Its peer may write, and if `readable` read, any
    /// memory of the domain whose key it has.
    pub fn new(
        domain: &Domain,
        completions: &CompletionQueue,
        (sends, receives): (usize, usize),
        readable: bool,
        class: Class,
    ) -> io::Result<Self> {
        let port = Arc::clone(domain.port());
        let (address, gid_index) = port.locate()?;
        let partition = port.options.partition_key_index;
        let shape = Shape { port: port.hardware.port, partition, sends, receives, readable };
        let queues = driver::Queues::new(domain.protection(), &completions.0, shape);
        let queues = queues.map_err(|cause| {
            port.error(&format!("make a queue pair with NCCL_IB_PKEY={partition}"), &cause)
        })?;
        let first_packet = u32::from_le_bytes(random()?) >> 8;
        let endpoint = Endpoint { address, number: queues.number(), first_packet, class };
        Ok(Self { queues, port, endpoint, gid_index, peer: None })
    }

    pub fn endpoint(&self) -> Endpoint {
        self.endpoint
    }

    /// Makes the pair ready to send. It can block for seconds while RoCE looks for the peer.
    pub fn connect(&mut self, peer: &Endpoint) -> io::Result<()> {
        let unreachable = |how: &dyn std::fmt::Display| self.port.unreachable(&peer.address, how);
        let route = self.endpoint.address.route_to(&peer.address);
        let route = route.ok_or_else(|| unreachable(&"InfiniBand and RoCE do not mix"))?;
        let (ours, options) = (&self.endpoint, &self.port.options);
        let path = Path { ours, peer, route, gid_index: self.gid_index, options };
        let mut attempts =
            std::iter::repeat_with(|| self.queues.connect(self.port.hardware.port, &path));
        let is_final = |outcome: &io::Result<()>| {
            !outcome.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::TimedOut)
        };
        let outcome = attempts.by_ref().take(CONNECT_ATTEMPTS).find(is_final);
        let timed_out = || Err(io::Error::from_raw_os_error(libc::ETIMEDOUT));
        outcome.unwrap_or_else(timed_out).map_err(|cause| unreachable(&cause))?;
        self.peer = Some(peer.address);
        Ok(())
    }

    /// Posts the requests in order, with one call for many. Small ones from host memory are
    /// inlined. Each may move up to [`Port::max_message`] bytes.
    pub fn post(&mut self, work: &[Work]) -> io::Result<()> {
        self.queues.post(work).map_err(|cause| self.port.error("post a request", &cause))
    }

    /// Posts receives, each with its id.
    pub fn expect(&mut self, places: impl Iterator<Item = (u64, Region)>) -> io::Result<()> {
        self.queues.expect(places).map_err(|cause| self.port.error("post a receive", &cause))
    }

    /// An error that names both ports, if the completion is of a request that failed.
    pub fn check(&self, completion: &Completion) -> io::Result<()> {
        let peer = self.peer.unwrap_or(self.endpoint.address);
        match completion.status {
            0 => Ok(()),
            RETRIES_EXCEEDED => Err(self.unreachable(
                &"no answer within NCCL_IB_RETRY_CNT retries of NCCL_IB_TIMEOUT each",
            )),
            status => Err(self.port.fault(&format!(
                "a transfer with {peer} failed: {} (status {status})",
                driver::status_text(status)
            ))),
        }
    }

    pub(super) fn unreachable(&self, how: &dyn std::fmt::Display) -> io::Error {
        self.port.unreachable(&self.peer.unwrap_or(self.endpoint.address), how)
    }
}
