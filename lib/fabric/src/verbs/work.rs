//! What is posted to a queue pair, and what comes back.

use serde::{Deserialize, Serialize};

use crate::Region;

/// Where in a peer's registered memory to write or read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RemoteAddress {
    pub address: u64,
    pub key: u32,
}

#[derive(Clone, Copy, Debug)]
pub enum Action {
    /// Into the peer's next receive.
    Send,
    Write(RemoteAddress),
    /// Also ends the peer's next receive, which gets the number.
    WriteWithImmediate(RemoteAddress, u32),
    Read(RemoteAddress),
}

/// One request. `local` is empty or registered in the queue pair's domain, and in use until this
/// request or a later one completes.
#[derive(Clone, Copy, Debug)]
pub struct Work {
    pub id: u64,
    pub action: Action,
    pub local: Region,
    /// Whether success gives a completion. Failure always does.
    pub signalled: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Completion {
    pub id: u64,
    /// `ibv_wc_status`: zero for success. The fields below mean nothing otherwise.
    pub status: u32,
    /// Of a receive.
    pub len: u32,
    pub immediate: Option<u32>,
}

impl RemoteAddress {
    #[must_use]
    pub fn at(self, offset: usize) -> Self {
        Self { address: self.address.wrapping_add(offset as u64), ..self }
    }
}
