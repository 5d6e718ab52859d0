//! Moves bytes between two endpoints. Knows nothing of reductions.
//!
//! Every connection is a [`Link`], which a [`connection::EventLoop`] opens and keeps alive. The net
//! table's [`channel`]s share links.
//!
//! Memory is either a [`Buffer`], which we own, or a [`Region`], which is a caller's.

mod access;
mod buffer;
pub mod channel;
pub mod connection;
mod copier;
mod disconnect;
mod estimate;
mod fork;
pub mod framing;
#[cfg(test)]
mod fuzz;
mod handle;
pub mod link;
mod mapping;
pub mod message;
mod ordered_copy;
mod payload;
mod region;
mod seal;
pub mod socket;
pub mod sync;
mod tcp_info;
pub mod verbs;

pub use access::{Access, Credentials, Token};
pub use buffer::{Buffer, BufferPool};
pub use copier::Copier;
pub use disconnect::{Denial, Disconnect};
pub use estimate::{PathEstimate, RateEstimator};
pub use handle::Handle;
pub use link::{Arrival, HEADER_LEN, Header, Link};
pub use payload::{Sink, Source};
pub use region::Region;
pub use seal::Sealer;

/// Peers must speak the same version. Optional features are capabilities of the handshake.
pub const PROTOCOL_VERSION: u32 = 2;

/// Bytes that nobody can guess.
pub fn random<const LEN: usize>() -> std::io::Result<[u8; LEN]> {
    let mut bytes = [0; LEN];
    getrandom::fill(&mut bytes).map_err(|cause| std::io::Error::other(cause.to_string()))?;
    Ok(bytes)
}
