//! The settings of a device's endpoint in the net table.

use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::sync::OnceLock;

use sumcast_allreduce::Settings;
use sumcast_allreduce::settings::{
    SettingsError, access, cache, compress_from_lookup, ports_from_lookup,
};
use sumcast_fabric::Access;
use sumcast_fabric::channel::{CacheBudget, Config, Endpoint, MAX_STREAMS};
use sumcast_fabric::socket::ANY_PORT;
use sumcast_nccl_settings::{Lookup, parse_integer};

/// Unless NCCL's variables ask for more.
const USUAL_MAX_STREAMS: usize = 16;
/// Enough for that many each way.
const MAX_THREADS: usize = 2 * USUAL_MAX_STREAMS;

/// All devices share it.
static CACHE: OnceLock<CacheBudget> = OnceLock::new();

/// Fails for a token that cannot be read, because going on without it would let anybody in, and for
/// a bad range of ports, because others would be behind a firewall. Other bad values give way to
/// their defaults, and are reported when a group forms, where all ranks hear.
pub fn endpoint(address: SocketAddr, lookup: Lookup<'_>) -> Result<Endpoint, SettingsError> {
    let default = Settings::default();
    let encrypt = access::encrypt_from_lookup(lookup).ok().flatten();
    let access = Access {
        token: access::token_from_lookup(lookup)?,
        encrypt: encrypt.unwrap_or(default.access.encrypt),
    };
    let peer_timeout = Settings::peer_timeout_from_lookup(lookup).ok().flatten();
    let cache_size = or_default(cache::from_lookup(lookup));
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let ports = ports_from_lookup(lookup)?.unwrap_or(ANY_PORT);
    let config = Config {
        address,
        access,
        peer_timeout: peer_timeout.unwrap_or(default.peer_timeout),
        streams: streams(lookup),
        max_threads: MAX_THREADS.min(cores),
        compression: or_default(compress_from_lookup(lookup)),
        cache: CACHE.get_or_init(|| CacheBudget::new(cache_size)).clone(),
    };
    Ok(Endpoint::new(config).with_ports(ports))
}

/// For the settings that matter most to jobs in which no group forms.
fn or_default<T: Default>(setting: Result<Option<T>, SettingsError>) -> T {
    let setting = setting.inspect_err(|cause| tracing::warn!("{cause}; using auto"));
    setting.ok().flatten().unwrap_or_default()
}

/// To one peer. Whoever has asked NCCL for more sockets gets at least as many.
fn streams(lookup: Lookup<'_>) -> RangeInclusive<usize> {
    let number = |name| usize::try_from(parse_integer(&lookup(name)?)?).ok();
    let threads = number("NCCL_SOCKET_NTHREADS").unwrap_or(1);
    match threads.saturating_mul(number("NCCL_NSOCKS_PERTHREAD").unwrap_or(1)).min(MAX_STREAMS) {
        0 => 1..=1,
        asked => asked..=asked.max(USUAL_MAX_STREAMS),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nccls_variables_raise_the_streams_or_turn_them_down_to_one() {
        let with = |threads: &str, sockets: &str| {
            streams(&|name| Some(if name.ends_with("NTHREADS") { threads } else { sockets }.into()))
        };
        assert_eq!(streams(&|_| None), 1..=16);
        assert_eq!(with("2", "4"), 8..=16);
        assert_eq!(with("0", "8"), 1..=1);
        assert_eq!(with("-2", "2"), 2..=16);
        assert_eq!(with("99", "9223372036854775807"), 64..=64);
    }

    #[test]
    fn only_a_bad_token_or_range_of_ports_is_fatal() {
        let with = |name: &str| {
            let lookup = |asked: &str| (asked == name).then(|| "/nonexistent".to_owned());
            endpoint(([127, 0, 0, 1], 0).into(), &lookup)
        };
        assert!(with("SUMCAST_TOKEN_FILE").unwrap_err().to_string().contains("/nonexistent"));
        assert!(with("SUMCAST_PORTS").is_err());
        assert!(with("SUMCAST_ENCRYPT").unwrap().config().access.encrypt);
        assert_eq!(with("SUMCAST_PEER_TIMEOUT").unwrap().config().peer_timeout.as_secs(), 30);
    }
}
