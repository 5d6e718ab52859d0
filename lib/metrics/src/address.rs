//! Where to listen, as users write it.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};

/// Reads `ADDR:PORT`, `ADDR`, or `PORT`, which means loopback. A name stands for its first address.
pub fn parse_address(text: &str, default_port: Option<u16>) -> Result<SocketAddr, String> {
    let text = text.trim();
    let (host, port) = match text.rsplit_once(':') {
        _ if text.parse::<IpAddr>().is_ok() || text.ends_with(']') => (text, None),
        Some((host, port)) => (host, Some(port)),
        None if text.bytes().all(|byte| byte.is_ascii_digit()) => ("127.0.0.1", Some(text)),
        None => (text, None),
    };
    let port = match port {
        Some(port) => {
            port.parse().map_err(|_| format!("{port:?} is not a port from 0 to 65535"))?
        }
        None => default_port.ok_or_else(|| format!("it needs a port, as in {text}:9918"))?,
    };
    if host.is_empty() {
        return Err(format!("it needs an address: 0.0.0.0:{port} means every interface"));
    }
    let found = (host.trim_matches(['[', ']']), port).to_socket_addrs().ok();
    found
        .and_then(|addresses| addresses.min_by_key(SocketAddr::is_ipv6))
        .ok_or_else(|| format!("{host:?} is neither an IP address nor a name that resolves"))
}
