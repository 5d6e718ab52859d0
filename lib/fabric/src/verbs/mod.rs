//! RDMA over InfiniBand and RoCE. libibverbs is loaded at run time, and only if a port is opened.
//!
//! A [`Port`] has [`Domain`]s, which hold [`Registration`]s and [`QueuePair`]s. Links and channels
//! get their queue pairs from an upgrade, which they negotiate over TCP.

mod address;
mod connection;
mod driver;
mod loopback;
mod memory;
mod options;
mod pipe;
mod port;
mod queue;
mod queue_pair_state;
mod rails;
mod upgrade;
mod work;

pub use address::{Address, Endpoint};
pub(crate) use connection::Connection;
pub(crate) use loopback::Loopback;
pub use memory::{Domain, Memory, Registration};
pub use options::{Class, Options};
pub(crate) use pipe::{ControlMessage, WINDOW};
pub use port::Port;
pub use queue::{CompletionQueue, QueuePair};
pub use rails::{Match, Position, Rail, Rails};
pub use upgrade::{Side, Terms};
pub(crate) use upgrade::{Signaling, negotiate};
pub use work::{Action, Completion, RemoteAddress, Work};
