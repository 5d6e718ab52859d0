//! The receiving side of making a channel.

use std::sync::Arc;

use super::attachment::{Attachment, Owner};
use super::endpoint::Running;
use super::upgrade::Opening;
use super::{Channel, Endpoint, Error, Rdma};
use crate::Handle;

/// Waits for the receiving ends of channels, one from each dialer.
pub struct Listener {
    handle: Handle,
    rdma: Option<Rdma>,
    openings: Vec<Opening>,
    endpoint: Arc<Running>,
}

impl Listener {
    pub fn bind(endpoint: &Endpoint, rdma: Option<Rdma>) -> Result<Self, Error> {
        let endpoint = endpoint.start()?;
        let handle =
            Handle { listener: endpoint.shared.backlogs.open(rdma.is_some()), ..endpoint.handle };
        Ok(Self { handle, rdma, openings: Vec::new(), endpoint })
    }

    /// All that a dialer needs beside the token.
    pub fn handle(&self) -> Handle {
        self.handle
    }

    pub fn accept(&mut self) -> Result<Option<Channel>, Error> {
        while let Some((path, state)) = self.endpoint.shared.backlogs.next(self.handle.listener) {
            let owner = Owner::Receiver { _endpoint: Arc::clone(&self.endpoint) };
            self.openings
                .push(Opening::start(Attachment::new(path, state, owner), self.rdma.clone())?);
        }
        let ready = self.openings.iter().position(Opening::is_ready);
        ready.map(|index| self.openings.remove(index).finish()).transpose()
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.endpoint.shared.backlogs.close(self.handle.listener);
    }
}
