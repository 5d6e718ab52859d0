//! Control connections: authenticated, framed messages with heartbeats, on one event loop.

mod connection;
mod event_loop;
#[cfg(test)]
mod fuzz;

pub use connection::Disconnect;
pub use event_loop::{Call, ConnectionId, Event, EventLoop, Listener};
