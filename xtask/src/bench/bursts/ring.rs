//! Connects each process's net table to the next one's.

use anyhow::{Context, Result};
use sumcast_nccl_abi::loader::{Net, RecvComm, SendComm};
use sumcast_nccl_abi::tables::Handle;

use super::control::Control;

/// Gives so many connections to the next rank, each with one from the rank before.
pub fn connect(
    net: &Net,
    control: &mut Control,
    count: usize,
) -> Result<Vec<(SendComm, RecvComm)>> {
    let listeners = (0..count).map(|_| net.listen(0)).collect::<Result<Vec<_>, _>>()?;
    let handles = Vec::from_iter(listeners.iter().map(|listener| listener.handle().to_vec()));
    let mut pending = Vec::new();
    for (listener, handle) in listeners.into_iter().zip(control.exchange(handles)?) {
        pending.push((listener, Handle::try_from(&handle[..])?, None, None));
    }
    while pending.iter().any(|(.., sender, receiver)| sender.is_none() || receiver.is_none()) {
        for (listener, handle, sender, receiver) in &mut pending {
            if sender.is_none() {
                *sender = net.connect(0, handle)?;
            }
            if receiver.is_none() {
                *receiver = listener.accept()?;
            }
        }
        std::thread::yield_now();
    }
    let pairs = pending.into_iter().map(|(.., sender, receiver)| sender.zip(receiver));
    pairs.collect::<Option<_>>().context("not connected")
}
