//! AES-128-GCM on headers and payloads, or with encryption off a CRC-64 in place of the tag.
//!
//! A header is sealed under its socket's key, and holds its payload's nonce and tag. A payload is
//! sealed under its sender's key, which each socket's first header carries. So a result is sealed
//! once for all ranks, and a payload is sent again as it is.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{fmt, io};

use aws_lc_rs::aead::{AES_128_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use aws_lc_rs::error::Unspecified;

use crate::access::derive;
use crate::{Buffer, random};

pub(crate) const TAG_LEN: usize = 16;
/// A nonce counts bytes, and each 64 GiB get a key of their own. That is well within GCM's limits.
const BYTES_PER_KEY: u64 = 1 << 36;

pub(crate) type Tag = [u8; TAG_LEN];
pub(crate) type Secret = [u8; 32];

/// What a payload's receiver needs in order to open it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Seal {
    pub nonce: u64,
    pub tag: Tag,
}

/// The bytes are not those that were sealed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Corrupt;

/// Seals payloads. Clones share the key and never repeat a nonce.
#[derive(Clone, Debug)]
pub struct Sealer {
    cipher: Cipher,
    next_nonce: Arc<AtomicU64>,
}

/// One secret's sequence of keys.
pub(crate) struct Cipher {
    /// None with encryption off.
    secret: Option<Secret>,
    /// The latest key, and its place in the sequence.
    key: Option<(u64, LessSafeKey)>,
}

impl Sealer {
    pub fn new(encrypt: bool) -> io::Result<Self> {
        let secret = encrypt.then(random).transpose()?;
        Ok(Self { cipher: Cipher::new(secret), next_nonce: Arc::default() })
    }

    /// Makes the start of `to` the payload `plain`, ready for any TCP link that has this sealer.
    /// With encryption off `copy` moves the bytes, so that the caller can choose how.
    pub fn seal(
        &mut self,
        plain: &[u8],
        to: &mut Buffer,
        copy: impl FnOnce(&[u8], &mut [u8]),
    ) -> io::Result<()> {
        let sealed = to.get_mut(..plain.len()).ok_or(io::ErrorKind::InvalidInput)?;
        to.seal = Some(self.seal_bytes(plain, sealed, copy)?);
        Ok(())
    }

    pub(crate) fn seal_bytes(
        &mut self,
        plain: &[u8],
        to: &mut [u8],
        copy: impl FnOnce(&[u8], &mut [u8]),
    ) -> io::Result<Seal> {
        if !self.encrypts() {
            // The copy is the faster of the two at fetching cold memory.
            copy(plain, to);
            return Ok(Seal::checksum(plain));
        }
        let nonce = self.next_nonce.fetch_add(plain.len().max(1) as u64, Ordering::Relaxed);
        Ok(Seal { nonce, tag: self.cipher.seal(nonce, plain, to)? })
    }

    pub fn encrypts(&self) -> bool {
        self.cipher.secret.is_some()
    }

    pub(crate) fn secret(&self) -> Secret {
        self.cipher.secret.unwrap_or_default()
    }
}

impl Seal {
    pub fn checksum(bytes: &[u8]) -> Self {
        Self { nonce: 0, tag: checksum(0, bytes) }
    }
}

impl Cipher {
    pub fn new(secret: Option<Secret>) -> Self {
        Self { secret, key: None }
    }

    /// `to` is as long as `plain`. No nonce may come twice.
    pub fn seal(&mut self, nonce: u64, plain: &[u8], to: &mut [u8]) -> io::Result<Tag> {
        let failed = |_| io::Error::other("cannot encrypt");
        let Some(key) = self.key(nonce).map_err(failed)? else {
            to.copy_from_slice(plain);
            return Ok(checksum(nonce, plain));
        };
        let mut tag = Tag::default();
        key.seal_out_of_place_scatter(widen(nonce), Aad::empty(), plain, to, &[], &mut tag)
            .map_err(failed)?;
        Ok(tag)
    }

    pub fn open(&mut self, Seal { nonce, tag }: Seal, bytes: &mut [u8]) -> Result<(), Corrupt> {
        let is_sound = match self.key(nonce).map_err(|_| Corrupt)? {
            Some(key) => {
                key.open_in_place_separate_tag(widen(nonce), Aad::empty(), &tag, bytes).is_ok()
            }
            None => checksum(nonce, bytes) == tag,
        };
        is_sound.then_some(()).ok_or(Corrupt)
    }

    fn key(&mut self, nonce: u64) -> Result<Option<&LessSafeKey>, Unspecified> {
        let (Some(secret), place) = (&self.secret, nonce / BYTES_PER_KEY) else { return Ok(None) };
        if self.key.as_ref().is_none_or(|&(latest, _)| latest != place) {
            let bytes = derive(secret, &place.to_le_bytes());
            let key = UnboundKey::new(&AES_128_GCM, &bytes[..AES_128_GCM.key_len()])?;
            self.key = Some((place, LessSafeKey::new(key)));
        }
        Ok(self.key.as_ref().map(|(_, key)| key))
    }
}

impl Clone for Cipher {
    fn clone(&self) -> Self {
        Self::new(self.secret)
    }
}

impl fmt::Debug for Cipher {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Cipher(..)")
    }
}

/// The usual way for [`Sealer::seal`] to copy.
pub fn copy(from: &[u8], to: &mut [u8]) {
    to.copy_from_slice(from);
}

fn widen(nonce: u64) -> Nonce {
    let mut bytes = [0; 12];
    bytes[..8].copy_from_slice(&nonce.to_le_bytes());
    Nonce::assume_unique_for_key(bytes)
}

fn checksum(nonce: u64, bytes: &[u8]) -> Tag {
    (u128::from(nonce) << 64 | u128::from(crc_fast::crc64_nvme(bytes))).to_le_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_flipped_bit_is_caught_and_only_encryption_hides_the_bytes() {
        let plain = *b"nine bytes, and then some more";
        for encrypt in [true, false] {
            let (mut sealer, mut sealed) = (Sealer::new(encrypt).unwrap(), plain.map(|_| 0));
            let seal = sealer.seal_bytes(&plain, &mut sealed, copy).unwrap();
            assert_eq!(sealed == plain, !encrypt);
            let mut cipher = Cipher::new(encrypt.then(|| sealer.secret()));
            for bit in 0..8 * plain.len() {
                let mut flipped = sealed;
                flipped[bit / 8] ^= 1 << (bit % 8);
                assert_eq!(cipher.open(seal, &mut flipped), Err(Corrupt));
            }
            assert_eq!((cipher.open(seal, &mut sealed), sealed), (Ok(()), plain));
        }
    }

    #[test]
    fn clones_share_nonces_and_the_key_changes_with_them() {
        let mut sealers = [Sealer::new(true).unwrap(), Sealer::new(true).unwrap()];
        sealers[1] = sealers[0].clone();
        sealers[0].next_nonce.store(BYTES_PER_KEY - 1, Ordering::Relaxed);
        let sealed = sealers.each_mut().map(|sealer| {
            let mut bytes = [0; 4];
            (sealer.seal_bytes(b"same", &mut bytes, |_, _| ()).unwrap(), bytes)
        });
        assert_eq!(sealed.map(|(seal, _)| seal.nonce), [BYTES_PER_KEY - 1, BYTES_PER_KEY + 3]);
        let places = sealers.each_ref().map(|sealer| sealer.cipher.key.as_ref().unwrap().0);
        assert_eq!(places, [0, 1]);
        let mut cipher = Cipher::new(Some(sealers[0].secret()));
        for (seal, mut bytes) in sealed.into_iter().rev() {
            assert_eq!((cipher.open(seal, &mut bytes), &bytes), (Ok(()), b"same"));
        }
    }
}
