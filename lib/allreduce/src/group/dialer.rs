//! The terms on which a rank dials its peers.

use std::time::Duration;

use sumcast_fabric::connection::{Dial, REFUSAL_GRACE};
use sumcast_fabric::{Access, Handle};

use crate::wire::Peer;

/// The longest wait for a host that is not in use yet, so that a wrong address delays no job for long.
const PROBE_TIMEOUT: Duration = Duration::from_secs(6);

#[derive(Clone, Debug)]
pub struct Dialer {
    pub access: Access,
    /// Rank 0's, whose secret is the group's.
    pub leader: Handle,
    pub peer_timeout: Duration,
    pub failover: bool,
}

impl Dialer {
    pub fn rank(&self, handle: &Handle) -> Dial {
        Dial {
            address: handle.address,
            credentials: self.access.for_handle(&handle.secret),
            timeout: self.peer_timeout,
            peer_timeout: self.peer_timeout,
            refusal_grace: REFUSAL_GRACE,
        }
    }

    pub fn probe(&self, peer: &Peer) -> Dial {
        Dial { timeout: self.peer_timeout.min(PROBE_TIMEOUT), ..self.host(peer) }
    }

    pub fn host(&self, peer: &Peer) -> Dial {
        let worker = Dial { address: peer.address, ..self.rank(&self.leader) };
        if peer.worker.is_some() {
            return worker;
        }
        // Going on without a server is quicker than waiting for it, and it is taken back soon.
        let refusal_grace = if self.failover { Duration::ZERO } else { REFUSAL_GRACE };
        Dial { credentials: self.access.for_server(), refusal_grace, ..worker }
    }
}
