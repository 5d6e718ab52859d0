//! The settings of a device's endpoint in the net table.

use std::net::SocketAddr;

use sumcast_allreduce::Settings;
use sumcast_allreduce::settings::{SettingsError, access};
use sumcast_fabric::Access;
use sumcast_fabric::channel::{Config, Endpoint, MAX_STREAMS};
use sumcast_nccl_abi::settings::{Lookup, parse_integer};

/// NCCL's own limit for `NCCL_SOCKET_NTHREADS`.
const MAX_THREADS: usize = 16;

/// Fails for a token that cannot be read, because going on without it would let anybody in. Other
/// bad values give way to their defaults, and are reported when a group forms, where all ranks hear.
pub fn endpoint(address: SocketAddr, lookup: Lookup<'_>) -> Result<Endpoint, SettingsError> {
    let default = Settings::default();
    let encrypt = access::encrypt_from_lookup(lookup).ok().flatten();
    let access = Access {
        token: access::token_from_lookup(lookup)?,
        encrypt: encrypt.unwrap_or(default.access.encrypt),
    };
    let peer_timeout = Settings::peer_timeout_from_lookup(lookup).ok().flatten();
    let (max_streams, max_threads) = limits(lookup);
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    Ok(Endpoint::new(Config {
        address,
        access,
        peer_timeout: peer_timeout.unwrap_or(default.peer_timeout),
        max_streams,
        max_threads: max_threads.min(cores),
    }))
}

/// The most streams to one peer, and the most threads for all peers in both directions.
fn limits(lookup: Lookup<'_>) -> (usize, usize) {
    let number = |name| usize::try_from(parse_integer(&lookup(name)?)?).ok();
    let threads = number("NCCL_SOCKET_NTHREADS").unwrap_or(MAX_THREADS).clamp(1, MAX_THREADS);
    let streams = threads.saturating_mul(number("NCCL_NSOCKS_PERTHREAD").unwrap_or(1));
    (streams.clamp(1, MAX_STREAMS), 2 * threads)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nccls_variables_set_the_limits_within_nccls_own() {
        let with = |threads: &str, sockets: &str| {
            limits(&|name| Some(if name.ends_with("NTHREADS") { threads } else { sockets }.into()))
        };
        assert_eq!(limits(&|_| None), (16, 32));
        assert_eq!(with("2", "8"), (16, 4));
        assert_eq!(with("0", "0"), (1, 2));
        assert_eq!(with("-2", "2"), (32, 32));
        assert_eq!(with("99", "9223372036854775807"), (64, 32));
    }

    #[test]
    fn only_a_bad_token_is_fatal() {
        let with = |name: &str| {
            let lookup = |asked: &str| (asked == name).then(|| "/nonexistent".to_owned());
            endpoint(([127, 0, 0, 1], 0).into(), &lookup)
        };
        assert!(with("SUMCAST_TOKEN_FILE").unwrap_err().to_string().contains("/nonexistent"));
        assert!(with("SUMCAST_ENCRYPT").unwrap().config().access.encrypt);
        assert_eq!(with("SUMCAST_PEER_TIMEOUT").unwrap().config().peer_timeout.as_secs(), 30);
    }
}
