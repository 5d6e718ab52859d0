//! How an entry point fails.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};

use sumcast_allreduce::Error::{Group, Server, System, Usage};
use sumcast_allreduce::settings::SettingsError;
use sumcast_fabric::{Disconnect, channel};
use sumcast_nccl_abi::tables::Status;
use sumcast_nccl_settings::NoInterface;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot list this host's network interfaces: {0}")]
    Interfaces(io::Error),
    #[error(transparent)]
    NoInterface(#[from] NoInterface),
    #[error("SUMCAST_TRANSPORT=verbs, but {0}")]
    NoRdma(String),
    #[error(transparent)]
    Memory(io::Error),
    #[error(transparent)]
    Channel(#[from] channel::Error),
    #[error(transparent)]
    Settings(SettingsError),
    #[error("the peer {0}; give every rank the same plugin")]
    ForeignHandle(Disconnect),
    #[error("all-reduce is left to NCCL's own algorithms: {0}")]
    NoGroup(sumcast_allreduce::Error),
    #[error(
        "all-reduce is left to NCCL's own algorithms: rank {0} cannot listen; its log says why"
    )]
    NotListening(usize),
    #[error(
        "all-reduce is left to NCCL's own algorithms: the nodes of ranks 0 and {0} differ in their \
         NICs, or in the GPU nearest to it; choose alike with NCCL_SOCKET_IFNAME or NCCL_IB_HCA"
    )]
    UnlikeNodes(usize),
    #[error("all-reduce failed: {0}")]
    AllReduce(#[from] sumcast_allreduce::Error),
    #[error("SUMCAST_STRICT allows no fallback: {0}")]
    Strict(&'static str),
    #[error("invalid argument: {0}")]
    Argument(String),
    #[error("internal error, please report it: {0}")]
    Panic(String),
}

impl Error {
    fn status(&self) -> Status {
        use channel::Error::{Cancelled, Connect, Local, Lost, NoRdma, TooLong, UnknownRequest};
        match self {
            Self::Interfaces(_) | Self::NoRdma(_) | Self::Memory(_) | Self::Channel(Local(_)) => {
                Status::SYSTEM_ERROR
            }
            Self::Channel(Connect { .. } | Lost { .. } | NoRdma { .. })
            | Self::NotListening(_)
            | Self::UnlikeNodes(..) => Status::REMOTE_ERROR,
            Self::Channel(TooLong { .. } | Cancelled { .. })
            | Self::NoInterface(_)
            | Self::Settings(_)
            | Self::Strict(_)
            | Self::ForeignHandle(_) => Status::INVALID_USAGE,
            Self::Channel(UnknownRequest) | Self::Argument(_) => Status::INVALID_ARGUMENT,
            Self::NoGroup(error) | Self::AllReduce(error) => match error {
                Usage(_) => Status::INVALID_USAGE,
                Group(_) | Server { .. } => Status::REMOTE_ERROR,
                System { .. } => Status::SYSTEM_ERROR,
            },
            Self::Panic(_) => Status::INTERNAL_ERROR,
        }
    }
}

/// Runs the body of an entry point. No panic reaches NCCL, and a failure is logged first, because
/// NCCL's last warning is the only cause that PyTorch shows.
#[inline]
pub fn entry(body: impl FnOnce() -> Result<(), Error>) -> Status {
    let error = match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => return Status::SUCCESS,
        Ok(Err(error)) => error,
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref::<&str>().copied());
            Error::Panic(text.unwrap_or("a panic").to_owned())
        }
    };
    tracing::warn!("{error}");
    error.status()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_an_internal_error() {
        assert_eq!(entry(|| panic!("broken")), Status::INTERNAL_ERROR);
    }
}
