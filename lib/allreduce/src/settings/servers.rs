//! Lists of servers, as users write them.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::str::FromStr;
use std::{fmt, io};

use super::{SettingsError, ranges};
use crate::{DEFAULT_PORT, MAX_SERVERS};

/// An address, or a name that stands for all the hosts behind it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ServerName {
    Address(SocketAddr),
    Name(String, u16),
}

/// Reads `host[:port],...`, with Slurm's ranges. Blank entries and repeats are dropped.
pub fn parse_servers(list: &str) -> Result<Vec<ServerName>, SettingsError> {
    let mut servers = Vec::new();
    for entry in ranges::entries(list) {
        for name in ranges::expand(entry).map_err(|problem| refusal(entry, &problem))? {
            let server = name.parse()?;
            if !servers.contains(&server) {
                servers.push(server);
            }
        }
        if servers.len() > MAX_SERVERS {
            return Err(SettingsError(format!("more than the limit of {MAX_SERVERS} servers")));
        }
    }
    Ok(servers)
}

fn refusal(entry: &str, problem: &str) -> SettingsError {
    let entry: String = entry.chars().take(80).collect();
    SettingsError(format!("{entry:?} {problem}: write host[:port] or [IPv6][:port],..."))
}

impl ServerName {
    /// The addresses behind the name, in a stable order. May block on DNS.
    pub fn resolve(&self) -> io::Result<Vec<SocketAddr>> {
        let mut addresses = match self {
            Self::Address(address) => vec![*address],
            Self::Name(name, port) => (name.as_str(), *port).to_socket_addrs()?.collect(),
        };
        addresses.sort();
        addresses.dedup();
        // A host with both families is one host, and servers listen on IPv4 unless told otherwise.
        if addresses.iter().any(SocketAddr::is_ipv4) {
            addresses.retain(SocketAddr::is_ipv4);
        }
        Ok(addresses)
    }
}

impl FromStr for ServerName {
    type Err = SettingsError;

    fn from_str(entry: &str) -> Result<Self, SettingsError> {
        let fail = |problem| refusal(entry, problem);
        let bare = entry.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(entry);
        if let Ok(ip) = bare.parse::<IpAddr>() {
            return Ok(Self::Address((ip, DEFAULT_PORT).into()));
        }
        let (host, port) = match entry.rsplit_once(':') {
            Some((host, port)) => (host, port.parse().ok().filter(|&port| port != 0)),
            None => (entry, Some(DEFAULT_PORT)),
        };
        let port = port.ok_or_else(|| fail("has no port from 1 to 65535 after its colon"))?;
        if let Ok(address) = entry.parse() {
            return Ok(Self::Address(address));
        }
        if host.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') {
            return Err(fail("is not an IPv4 address"));
        }
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b".-_".contains(&byte);
        if host.len() > 253 || !host.bytes().all(allowed) {
            return Err(fail("is not a host name"));
        }
        Ok(Self::Name(host.to_ascii_lowercase(), port))
    }
}

impl fmt::Display for ServerName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(address) => address.fmt(formatter),
            Self::Name(name, port) => write!(formatter, "{name}:{port}"),
        }
    }
}
