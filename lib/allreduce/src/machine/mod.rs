//! The protocol as state machines: events in, actions out, and no socket, thread or clock.
//!
//! Every rank runs a [`Pipeline`] for its data and a [`Member`] that takes orders from the
//! [`Coordinator`] in rank 0. Every host runs [`Shard`]s.

mod coordinator;
mod host_table;
mod member;
mod pipeline;
mod shard;

pub(crate) use coordinator::list;
pub use coordinator::{Coordinator, Policy};
pub use member::{Action, Member};
pub use pipeline::{Destination, Dispatch, Pipeline, Route, Work};
pub use shard::{Shard, ShardSpec, Timeline};
