//! NCCL as a plugin sees it, and a plugin as NCCL sees it.
//!
//! - [`tables`]: the C tables that a plugin exports, in every ABI version.
//! - [`rails`]: opens the RDMA ports that NCCL would use.
//! - [`loader`]: opens any plugin and drives its tables as NCCL does, behind a safe API.

pub mod loader;
pub mod rails;
pub mod tables;
