//! The Sumcast plugin for NCCL: its net, CollNet and tuner tables.
//!
//! `abi` holds all that faces C, in every version. The other modules know no version.

mod abi;
mod caller;
mod collnet;
mod devices;
mod error;
mod fallback;
mod gpus;
mod guards;
mod log;
mod memory;
mod net;
mod objects;
mod report;
mod stand_aside;
mod tuner;
mod unequal;
