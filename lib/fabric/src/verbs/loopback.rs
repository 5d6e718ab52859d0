//! A queue pair connected to itself: the NIC as a copy engine, for memory that the CPU cannot touch.

use std::io;
use std::time::{Duration, Instant};

use super::{Action, Completion, CompletionQueue, Domain, QueuePair, Work};
use crate::Region;

/// A copy takes microseconds. Past this it is waiting for a CPU or a retry, and spinning is a waste.
const SPIN: Duration = Duration::from_millis(1);

#[derive(Debug)]
pub struct Loopback {
    pair: QueuePair,
    completions: CompletionQueue,
    max_message: usize,
    timeout: Duration,
}

impl Loopback {
    pub fn new(domain: &Domain) -> io::Result<Self> {
        let (port, completions) = (domain.port(), CompletionQueue::new(domain, 2)?);
        let mut pair =
            QueuePair::new(domain, &completions, (1, 1), true, port.options.class(None))?;
        pair.connect(&pair.endpoint())?;
        let (max_message, timeout) = (port.max_message.max(1), port.options.stall_timeout());
        Ok(Self { pair, completions, max_message, timeout })
    }

    /// Blocks until `to` holds `from`. It reads, because only a READ's completion says that the data
    /// has arrived, and that earlier writes to `from` have. A failure takes the queue pair with it.
    pub fn copy(mut self, from: Region, to: Region) -> io::Result<Self> {
        for offset in (0..from.len()).step_by(self.max_message) {
            let place =
                from.remote_address().ok_or_else(|| io::Error::other("unregistered memory"))?;
            let local = to.slice(offset, self.max_message.min(from.len() - offset));
            let action = Action::Read(place.at(offset));
            self.pair.post(&[Work { id: 0, action, local, signalled: true }])?;
            self.wait()?;
        }
        Ok(self)
    }

    fn wait(&self) -> io::Result<()> {
        let (start, mut room) = (Instant::now(), [Completion::default()]);
        loop {
            let waited = start.elapsed();
            match self.completions.poll(&mut room)? {
                [completion] => return self.pair.check(completion),
                _ if waited < SPIN => std::hint::spin_loop(),
                _ if waited < self.timeout => std::thread::sleep(SPIN / 10),
                _ => return Err(self.pair.unreachable(&"it does not answer itself")),
            }
        }
    }
}
