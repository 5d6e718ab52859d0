//! The header of a frame on TCP: the owner's header, and what the link adds to it.

use std::io;

use super::{HEADER_LEN, Header};
use crate::seal::{Cipher, Corrupt, Seal, Secret, TAG_LEN};

const PLAIN_LEN: usize = HEADER_LEN + 8 + 8 + TAG_LEN + 4 + 4;
/// The bytes on the wire ahead of each payload.
pub const ENVELOPE_LEN: usize = PLAIN_LEN + TAG_LEN;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    pub kind: Kind,
    pub header: Header,
    /// The frames of kind [`Kind::Data`] that its sender has received.
    pub received: u64,
    pub payload_len: u32,
    pub seal: Seal,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The owner's. The others have no payload, and are never sent again.
    Data = 1,
    /// Its header is the secret of the payloads that follow. Every socket starts with one.
    Key,
    /// Asks for an [`Kind::Ack`].
    Ping,
    Ack,
    Close,
}

/// One direction of one socket.
#[derive(Debug)]
pub struct EnvelopeCipher {
    cipher: Cipher,
    count: u64,
}

impl EnvelopeCipher {
    pub fn new(secret: Option<Secret>) -> Self {
        Self { cipher: Cipher::new(secret), count: 0 }
    }

    pub fn seal(&mut self, envelope: &Envelope) -> io::Result<[u8; ENVELOPE_LEN]> {
        let Envelope { kind, header, received, payload_len, seal } = *envelope;
        let mut plain = [0; PLAIN_LEN];
        plain[..32].copy_from_slice(&header);
        plain[32..40].copy_from_slice(&received.to_le_bytes());
        plain[40..48].copy_from_slice(&seal.nonce.to_le_bytes());
        plain[48..64].copy_from_slice(&seal.tag);
        plain[64..68].copy_from_slice(&payload_len.to_le_bytes());
        plain[68] = kind as u8;
        let (mut bytes, nonce) = ([0; ENVELOPE_LEN], self.next_nonce());
        let tag = self.cipher.seal(nonce, &plain, &mut bytes[..PLAIN_LEN])?;
        bytes[PLAIN_LEN..].copy_from_slice(&tag);
        Ok(bytes)
    }

    /// Gives none for a sound envelope that no peer of our version sends.
    pub fn open(&mut self, mut bytes: [u8; ENVELOPE_LEN]) -> Result<Option<Envelope>, Corrupt> {
        let (plain, &mut tag) = bytes.split_last_chunk_mut().ok_or(Corrupt)?;
        let nonce = self.next_nonce();
        self.cipher.open(Seal { nonce, tag }, plain)?;
        Ok(decode(plain))
    }

    /// Nonces count bytes.
    fn next_nonce(&mut self) -> u64 {
        self.count += 1;
        (self.count - 1) * PLAIN_LEN as u64
    }
}

fn decode(plain: &[u8]) -> Option<Envelope> {
    let (&header, rest) = plain.split_first_chunk()?;
    let (&received, rest) = rest.split_first_chunk()?;
    let (&nonce, rest) = rest.split_first_chunk()?;
    let (&tag, rest) = rest.split_first_chunk()?;
    let (&payload_len, rest) = rest.split_first_chunk()?;
    let kinds = [Kind::Data, Kind::Key, Kind::Ping, Kind::Ack, Kind::Close];
    let kind = kinds.into_iter().find(|&kind| rest.first() == Some(&(kind as u8)))?;
    let (received, payload_len) = (u64::from_le_bytes(received), u32::from_le_bytes(payload_len));
    let seal = Seal { nonce: u64::from_le_bytes(nonce), tag };
    (kind == Kind::Data || payload_len == 0).then_some(Envelope {
        kind,
        header,
        received,
        payload_len,
        seal,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const ENVELOPE: Envelope = Envelope {
        kind: Kind::Data,
        header: [1; 32],
        received: 2,
        payload_len: 3,
        seal: Seal { nonce: 4, tag: [5; 16] },
    };

    fn hex(bytes: &[u8]) -> String {
        bytes.iter().map(|byte| format!("{byte:02x}")).collect()
    }

    #[test]
    fn its_bytes_are_fixed() {
        let clear = EnvelopeCipher::new(None).seal(&ENVELOPE).unwrap();
        let fields = ["01".repeat(32), "02000000000000000400000000000000".into(), "05".repeat(16)];
        assert_eq!(
            hex(&clear),
            fields.concat() + "0300000001000000fec14d8c83b84bc90000000000000000"
        );
        let sealed = EnvelopeCipher::new(Some([9; 32])).seal(&ENVELOPE).unwrap();
        assert_eq!(hex(&sealed[PLAIN_LEN..]), "dc1ff8bb81d41adfad010e4056733659");
    }

    #[test]
    fn a_flipped_bit_or_a_repeat_is_caught() {
        for secret in [None, Some([9; 32])] {
            let bytes = EnvelopeCipher::new(secret).seal(&ENVELOPE).unwrap();
            for bit in 0..8 * ENVELOPE_LEN {
                let mut flipped = bytes;
                flipped[bit / 8] ^= 1 << (bit % 8);
                assert_eq!(EnvelopeCipher::new(secret).open(flipped), Err(Corrupt));
            }
            let mut cipher = EnvelopeCipher::new(secret);
            assert_eq!(
                [cipher.open(bytes), cipher.open(bytes)],
                [Ok(Some(ENVELOPE)), Err(Corrupt)]
            );
        }
    }
}
