//! Facts about other people's software: versions, package repositories and CUDA compatibility.

#![forbid(unsafe_code)]

pub mod cuda;
mod distribution;
pub mod nccl;
pub mod ngc;
pub mod releases;
pub mod repository;
mod support;
mod version;

pub use distribution::{Arch, Distribution, Family};
pub use support::Support;
pub use version::Version;
