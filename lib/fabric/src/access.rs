//! What a process must prove to its peers, and what it asks of them.

use std::fmt;
use std::sync::Arc;

use aws_lc_rs::hmac;

/// A secret that peers prove to each other and never send. It does not print.
#[derive(Clone, PartialEq, Eq)]
pub struct Token(Arc<[u8]>);

/// What the operator has set.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Access {
    pub token: Option<Token>,
    /// If not, frames have only checksums.
    pub encrypt: bool,
}

/// The same for one listener. Both sides of a connection need equal ones.
#[derive(Clone)]
pub struct Credentials {
    pub(crate) key: [u8; 32],
    pub(crate) has_token: bool,
    pub(crate) encrypt: bool,
}

impl Token {
    pub fn new(secret: &[u8]) -> Self {
        Self(secret.into())
    }
}

impl Default for Access {
    fn default() -> Self {
        Self { token: None, encrypt: true }
    }
}

impl Access {
    pub fn for_server(&self) -> Credentials {
        self.credentials(b"sumcast server")
    }

    /// For a rank's listener. The secret of its handle keeps other jobs out. It is not enough
    /// alone, because NCCL sends handles in clear.
    pub fn for_handle(&self, secret: &[u8; 32]) -> Credentials {
        self.credentials(secret)
    }

    fn credentials(&self, salt: &[u8]) -> Credentials {
        let token = self.token.as_ref().map_or(&[][..], |token| &token.0);
        Credentials {
            key: derive(salt, token),
            has_token: self.token.is_some(),
            encrypt: self.encrypt,
        }
    }
}

impl Credentials {
    pub fn encrypts(&self) -> bool {
        self.encrypt
    }
}

/// HMAC-SHA-256, the one step of HKDF that 32 bytes need.
pub(crate) fn derive(key: &[u8], input: &[u8]) -> [u8; 32] {
    let mut derived = [0; 32];
    derived.copy_from_slice(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), input).as_ref());
    derived
}

impl fmt::Debug for Token {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Token(..)")
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Credentials(..)")
    }
}
