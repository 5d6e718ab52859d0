//! One socket of a TCP link: its keys, and the frames that it has been given.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use mio::net::TcpStream;

use super::Header;
use super::envelope::{ENVELOPE_LEN, Envelope, EnvelopeCipher, Kind};
use crate::connection::Secrets;
use crate::framing::{BATCH, FrameStream};
use crate::seal::{Corrupt, Seal};
use crate::{Sealer, Source};

/// Payloads that are sealed here wait in copies. With few of them, they are sent from the cache.
const MAX_STAGED: usize = 2;

#[derive(Debug)]
pub struct SealedSocket {
    pub frames: FrameStream<ENVELOPE_LEN>,
    sending: EnvelopeCipher,
    receiving: EnvelopeCipher,
    /// For each queued frame, its number if it is the owner's.
    numbers: VecDeque<Option<u64>>,
    /// How many copies are queued, and those that can be used again.
    staged: usize,
    spare: Vec<Vec<u8>>,
}

impl SealedSocket {
    pub fn new(stream: Arc<TcpStream>, secrets: Secrets) -> Self {
        Self {
            frames: FrameStream::new(stream, 2 * BATCH),
            sending: EnvelopeCipher::new(secrets.sending),
            receiving: EnvelopeCipher::new(secrets.receiving),
            numbers: VecDeque::with_capacity(2 * BATCH),
            staged: 0,
            spare: Vec::with_capacity(MAX_STAGED),
        }
    }

    pub fn has_room(&self) -> bool {
        self.frames.queued() < BATCH && self.staged < MAX_STAGED
    }

    pub fn queue_own(&mut self, kind: Kind, header: Header, received: u64) -> io::Result<()> {
        let envelope = Envelope { kind, header, received, payload_len: 0, seal: Seal::default() };
        self.queue(None, &envelope, Source::EMPTY)
    }

    pub fn queue_data(
        &mut self,
        number: u64,
        header: Header,
        payload: &Source,
        received: u64,
        sealer: &mut Sealer,
    ) -> io::Result<()> {
        let payload_len = u32::try_from(payload.len()).map_err(io::Error::other)?;
        let (seal, payload) = match payload {
            _ if payload_len == 0 => (Seal::default(), Source::EMPTY),
            Source::Buffer(buffer, _) if let Some(seal) = buffer.seal => (seal, payload.clone()),
            Source::Buffer(..) | Source::Region(_) if !sealer.encrypts() => {
                (payload.read(Seal::checksum)?, payload.clone())
            }
            _ => {
                let mut copy = self.spare.pop().unwrap_or_default();
                copy.resize(payload.len(), 0);
                let seal = payload
                    .read(|plain| sealer.seal_bytes(plain, &mut copy, crate::seal::copy))??;
                self.staged += 1;
                (seal, Source::Bytes(copy))
            }
        };
        let envelope = Envelope { kind: Kind::Data, header, received, payload_len, seal };
        self.queue(Some(number), &envelope, payload)
    }

    /// Returns the count of the owner's frames up to the last that this sent, or else zero.
    pub fn flush(&mut self) -> u64 {
        let mut sent = 0;
        self.frames.flush(|payload| {
            sent = self.numbers.pop_front().flatten().map_or(sent, |number| number + 1);
            if let Source::Bytes(copy) = payload {
                self.staged -= 1;
                self.spare.push(copy);
            }
        });
        sent
    }

    pub fn open(&mut self, bytes: [u8; ENVELOPE_LEN]) -> Result<Option<Envelope>, Corrupt> {
        self.receiving.open(bytes)
    }

    fn queue(
        &mut self,
        number: Option<u64>,
        envelope: &Envelope,
        payload: Source,
    ) -> io::Result<()> {
        self.frames.send(self.sending.seal(envelope)?, payload);
        self.numbers.push_back(number);
        Ok(())
    }
}
