//! The handle that NCCL carries from a rank's `listen` to its peers' `connect`, in both tables.

use std::fmt;
use std::net::{Ipv6Addr, SocketAddr};

use crate::Disconnect;
use crate::connection::{PREAMBLE, check_preamble};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Handle {
    pub address: SocketAddr,
    /// Goes into the keys, together with the token.
    pub secret: [u8; 32],
    /// Tells apart the listeners that share an address.
    pub listener: u64,
}

impl Handle {
    /// The size of NCCL's handles.
    pub const LEN: usize = 128;

    pub fn encode(&self) -> [u8; Self::LEN] {
        let ip = match self.address {
            SocketAddr::V4(address) => address.ip().to_ipv6_mapped(),
            SocketAddr::V6(address) => *address.ip(),
        };
        let (port, listener) = (self.address.port().to_le_bytes(), self.listener.to_le_bytes());
        let fields = [&PREAMBLE[..], &ip.octets(), &port, &self.secret, &listener].concat();
        let mut bytes = [0; Self::LEN];
        bytes[..fields.len()].copy_from_slice(&fields);
        bytes
    }

    pub fn decode(bytes: &[u8; Self::LEN]) -> Result<Self, Disconnect> {
        // The net table's handles had a magic of their own in version 1.
        if bytes.starts_with(b"sumcnet2") {
            return Err(Disconnect::Version(1));
        }
        check_preamble(bytes)?;
        let fields = || {
            let (&ip, rest) = bytes[PREAMBLE.len()..].split_first_chunk::<16>()?;
            let (&port, rest) = rest.split_first_chunk()?;
            let (&secret, rest) = rest.split_first_chunk()?;
            let address = (Ipv6Addr::from(ip).to_canonical(), u16::from_le_bytes(port)).into();
            Some(Self { address, secret, listener: u64::from_le_bytes(*rest.first_chunk()?) })
        };
        fields().ok_or(Disconnect::Foreign)
    }

    /// What servers know a group by, from its rank 0's handle. It does not reveal the secret.
    pub fn group_key(&self) -> [u8; 16] {
        let derived = crate::access::derive(b"sumcast group", &self.secret);
        std::array::from_fn(|index| derived[index])
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Handle({}, {})", self.address, self.listener)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn its_bytes_are_fixed_and_another_version_is_named() {
        let handle =
            Handle { address: ([10, 0, 0, 5], 0x1234).into(), secret: [7; 32], listener: 9 };
        let mut bytes = handle.encode();
        let start = b"SUMCAST\n\x02\0\0\0\0\0\0\0\0\0\0\0\0\0\xff\xff\x0a\0\0\x05\x34\x12";
        assert_eq!(bytes[..], [&start[..], &[7; 32], &[9], &[0; 65]].concat());
        assert_eq!(Handle::decode(&bytes), Ok(handle));

        bytes[8] = 1;
        let error = Handle::decode(&bytes).unwrap_err().to_string();
        assert!(["version 1", "version 2", "upgrade"].iter().all(|part| error.contains(part)));
        bytes[..8].copy_from_slice(b"sumcnet2");
        assert_eq!(Handle::decode(&bytes), Err(Disconnect::Version(1)));
        assert_eq!(Handle::decode(&[0; Handle::LEN]), Err(Disconnect::Foreign));
    }
}
