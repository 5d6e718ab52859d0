//! p2p-bench as users run it, under a real mpirun. Nothing here asserts a speed.

#![allow(clippy::expect_used, clippy::unwrap_used)]

mod allreduce;
mod allreduce_plugin;
mod engines;
mod gpus;
mod input;
mod links;
mod matrix;
mod reports;
mod run;
mod stand_ins;
mod stored;
mod support;
