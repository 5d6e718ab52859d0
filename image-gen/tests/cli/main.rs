//! image-gen as its users run it. `cargo xtask test containers` builds what it writes.

#![cfg(test)]

mod commands;
mod components;
mod lint;
mod lock;
mod packages;
mod recipes;
mod refusals;
mod rendering;
mod stored;
mod support;
