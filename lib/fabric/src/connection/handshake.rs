//! The opening of every socket: versions, then one round trip of Noise. It does no I/O.
//!
//! The pattern is NNpsk0. The keys come from an ephemeral exchange and the credentials, and the
//! dialer proves itself first, so a stranger learns nothing by connecting.

use std::net::SocketAddr;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use snow::HandshakeState;

use super::PEER_TIMEOUTS;
use crate::message::{decode, encode};
use crate::seal::Secret;
use crate::{Credentials, Denial, Disconnect, PROTOCOL_VERSION};

/// The first bytes from either side. Their layout never changes, so that any two versions can
/// tell each other apart.
pub const PREAMBLE: [u8; 12] = {
    let [a, b, c, d] = PROTOCOL_VERSION.to_le_bytes();
    [b'S', b'U', b'M', b'C', b'A', b'S', b'T', b'\n', a, b, c, d]
};
const PATTERN: &str = "Noise_NNpsk0_25519_ChaChaPoly_SHA256";

/// A kind, a length, the body, padding and a CRC-32C. With a fixed size, no corrupted length can
/// leave a side waiting. The checksum tells a corrupted record from a wrong token.
pub const RECORD_LEN: usize = 512;
pub type Record = [u8; RECORD_LEN];

const HELLO: u8 = 1;
const HELLO_WITH_TOKEN: u8 = 2;
const WELCOME: u8 = 3;
const DENIAL: u8 = 4;

/// One bit for each optional feature that this release has.
const CAPABILITIES: u64 = 0;

/// From the dialer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hello {
    /// Random, and the same for all of a connection's sockets.
    pub connection: u128,
    /// Rises with each socket, so that a late or replayed hello displaces no newer one.
    pub attempt: u32,
    /// Whether an earlier socket got through, so that the acceptor must know the connection.
    pub resumes: bool,
    /// Both sides use the dialer's.
    pub peer_timeout: std::time::Duration,
    /// Where the dialer's process listens. A refusal there shows that it has ended.
    pub listener: Option<SocketAddr>,
}

/// What each side's Noise message carries.
#[derive(Serialize, Deserialize)]
struct Offer<T> {
    capabilities: u64,
    encrypt: bool,
    body: T,
}

/// What a socket's headers are sealed with. Both are none with encryption off.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Secrets {
    pub sending: Option<Secret>,
    pub receiving: Option<Secret>,
    /// Those that both sides have.
    pub capabilities: u64,
}

/// Why a handshake has failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Error {
    /// Another try may succeed.
    Corrupt,
    Final(Disconnect),
}

/// A dialer that has sent its hello.
#[derive(Debug)]
pub struct Initiator {
    noise: Box<HandshakeState>,
    encrypt: bool,
}

/// An acceptor that has a sound hello.
#[derive(Debug)]
pub struct Responder {
    noise: Box<HandshakeState>,
    capabilities: u64,
    encrypt: bool,
}

pub fn check_preamble(bytes: &[u8]) -> Result<(), Disconnect> {
    let version = bytes.strip_prefix(&PREAMBLE[..8]).and_then(<[u8]>::first_chunk);
    match version.copied().map(u32::from_le_bytes) {
        Some(PROTOCOL_VERSION) => Ok(()),
        Some(version) => Err(Disconnect::Version(version)),
        None => Err(Disconnect::Foreign),
    }
}

impl Initiator {
    pub fn start(credentials: &Credentials, hello: &Hello) -> Result<(Self, Record), Error> {
        let mut noise = Box::new(builder(credentials)?.build_initiator().map_err(local)?);
        let kind = if credentials.has_token { HELLO_WITH_TOKEN } else { HELLO };
        let record = write(&mut noise, kind, credentials.encrypt, hello)?;
        Ok((Self { noise, encrypt: credentials.encrypt }, record))
    }

    pub fn finish(&mut self, record: &Record) -> Result<Secrets, Error> {
        match unpack(record)? {
            (WELCOME, body) => {
                let offer = read::<bool>(&mut self.noise, body)?;
                let Offer { capabilities, encrypt, body: is_known } = offer;
                if encrypt != self.encrypt {
                    return Err(Error::Final(Disconnect::unexpected()));
                }
                let (sending, receiving) = self.noise.dangerously_get_raw_split();
                let secrets = Secrets::new(sending, receiving, encrypt, capabilities);
                is_known.then_some(secrets).ok_or(Error::Final(Disconnect::Closed))
            }
            (DENIAL, body) => Err(denied(decode(body).map_err(Error::Final)?)),
            _ => Err(Error::Final(Disconnect::unexpected())),
        }
    }
}

impl Responder {
    /// After a [`Disconnect::Denied`], send the dialer its [`denial`].
    pub fn start(credentials: &Credentials, record: &Record) -> Result<(Self, Hello), Error> {
        let body = match (unpack(record)?, credentials.has_token) {
            ((HELLO, body), false) | ((HELLO_WITH_TOKEN, body), true) => body,
            ((HELLO, _), true) => return Err(denied(Denial::TokenNeeded)),
            ((HELLO_WITH_TOKEN, _), false) => return Err(denied(Denial::NoToken)),
            _ => return Err(Error::Final(Disconnect::unexpected())),
        };
        let mut noise = Box::new(builder(credentials)?.build_responder().map_err(local)?);
        let Offer { capabilities, encrypt, body: hello } = read::<Hello>(&mut noise, body)?;
        match (credentials.encrypt, encrypt) {
            (true, false) => Err(denied(Denial::EncryptionNeeded)),
            (false, true) => Err(denied(Denial::NoEncryption)),
            _ if !PEER_TIMEOUTS.contains(&hello.peer_timeout) => Err(denied(Denial::PeerTimeout)),
            _ => Ok((Self { noise, capabilities, encrypt }, hello)),
        }
    }

    /// Unless the connection `is_known` or new, the dialer learns that it has been closed.
    pub fn finish(mut self, is_known: bool) -> Result<(Secrets, Record), Error> {
        let record = write(&mut self.noise, WELCOME, self.encrypt, &is_known)?;
        let (receiving, sending) = self.noise.dangerously_get_raw_split();
        Ok((Secrets::new(sending, receiving, self.encrypt, self.capabilities), record))
    }
}

pub fn denial(denial: Denial) -> Record {
    pack(DENIAL, &encode(&denial))
}

impl Secrets {
    fn new(sending: Secret, receiving: Secret, encrypt: bool, peers_capabilities: u64) -> Self {
        let [sending, receiving] = [sending, receiving].map(|secret| encrypt.then_some(secret));
        Self { sending, receiving, capabilities: CAPABILITIES & peers_capabilities }
    }
}

impl std::fmt::Debug for Secrets {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("Secrets(..)")
    }
}

fn builder(credentials: &Credentials) -> Result<snow::Builder<'_>, Error> {
    let builder = snow::Builder::new(PATTERN.parse().map_err(local)?);
    builder.prologue(&PREAMBLE).and_then(|it| it.psk(0, &credentials.key)).map_err(local)
}

fn write(
    noise: &mut HandshakeState,
    kind: u8,
    encrypt: bool,
    body: &impl Serialize,
) -> Result<Record, Error> {
    let (offer, mut message) = (Offer { capabilities: CAPABILITIES, encrypt, body }, [0; MAX_BODY]);
    let len = noise.write_message(&encode(&offer), &mut message).map_err(local)?;
    Ok(pack(kind, &message[..len]))
}

fn read<T: DeserializeOwned>(noise: &mut HandshakeState, body: &[u8]) -> Result<Offer<T>, Error> {
    let mut offer = [0; MAX_BODY];
    let len = noise.read_message(body, &mut offer).map_err(|_| denied(Denial::WrongToken))?;
    decode(&offer[..len]).map_err(Error::Final)
}

const MAX_BODY: usize = RECORD_LEN - 7;

fn pack(kind: u8, body: &[u8]) -> Record {
    let mut record = [0; RECORD_LEN];
    let (checked, checksum) = record.split_at_mut(RECORD_LEN - 4);
    checked[0] = kind;
    checked[1..3].copy_from_slice(&(body.len() as u16).to_le_bytes());
    checked[3..][..body.len()].copy_from_slice(body);
    checksum.copy_from_slice(&crc_fast::crc32_iscsi(checked).to_le_bytes());
    record
}

fn unpack(record: &Record) -> Result<(u8, &[u8]), Error> {
    let (checked, checksum) = record.split_at(RECORD_LEN - 4);
    let [kind, low, high, body @ ..] = checked else { return Err(Error::Corrupt) };
    let body = body.get(..u16::from_le_bytes([*low, *high]).into());
    let is_sound = checksum == crc_fast::crc32_iscsi(checked).to_le_bytes();
    body.filter(|_| is_sound).map(|body| (*kind, body)).ok_or(Error::Corrupt)
}

fn denied(denial: Denial) -> Error {
    Error::Final(Disconnect::Denied(denial))
}

fn local(cause: snow::Error) -> Error {
    Error::Final(Disconnect::local(format_args!("cannot start a handshake: {cause}")))
}

#[cfg(test)]
#[path = "handshake_tests.rs"]
mod tests;

#[cfg(test)]
#[path = "fuzz.rs"]
mod fuzz;
