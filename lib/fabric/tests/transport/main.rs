//! What every transport must do. The suite `rdma` runs it again over verbs.

#![cfg(test)]

#[path = "../support/mod.rs"]
mod support;

mod channel;
mod faults;
mod link;
