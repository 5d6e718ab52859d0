//! Moves bytes between two endpoints. Knows nothing of reductions.
//!
//! Memory is either a [`Buffer`], which we own, or a [`Region`], which a caller lends us.

mod buffer;
pub mod channel;
mod copier;
mod fork;
mod link;
mod mapping;
mod region;
pub mod socket;
pub mod sync;
pub mod verbs;

pub use buffer::{Buffer, BufferPool};
pub use copier::Copier;
pub use link::{Arrival, HEADER_LEN, Header, Link, Sink, Source};
pub use region::Region;

/// Bytes that nobody can guess.
pub fn random<const LEN: usize>() -> std::io::Result<[u8; LEN]> {
    let mut bytes = [0; LEN];
    getrandom::fill(&mut bytes).map_err(|cause| std::io::Error::other(cause.to_string()))?;
    Ok(bytes)
}
