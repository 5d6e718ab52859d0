//! node-setup as its users run it, on scratch roots.

#![cfg(test)]

mod active;
mod amd;
mod apply;
mod checks;
mod describe;
mod fleet;
mod histories;
mod interruptions;
mod losses;
mod nccl;
mod nvml;
mod site;
mod spec;
mod stored;
mod support;
