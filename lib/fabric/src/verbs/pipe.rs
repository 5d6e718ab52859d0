//! Payloads written straight into the memory that the receiver offers, both ways and in order.
//!
//! An offer is the credit for one payload, which ends with a WRITE with immediate that tells its
//! length. Payload m takes queue pair m % n. Offers and the user's control messages are small SENDs on queue pair 0.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::io;

use serde::{Deserialize, Serialize};

use super::queue_pair_state::{Event, QueuePairState, SENDS};
use super::{
    Action, Class, Completion, CompletionQueue, Domain, Endpoint, QueuePair, RemoteAddress,
};
use crate::{Buffer, Region};

/// Payloads, offers and control messages that each side may have outstanding, of each.
pub const WINDOW: usize = 32;
/// So a receive is always posted for whatever the peer may send.
const RECEIVES: u64 = 3 * WINDOW as u64;

pub type ControlMessage = [u8; 48];
/// An address, a key and a length. Its length tells it from a control message.
type Offer = [u8; 16];
const SLOT: usize = 64;
/// The largest MTU, so that a trial finds a switch that drops full packets.
const TRIAL_LEN: usize = 4096;
const _: () = assert!(TRIAL_LEN <= SENDS as usize * SLOT);

/// What the other side needs in order to connect.
#[derive(Clone, Serialize, Deserialize)]
pub struct Ends {
    pub endpoints: Vec<Endpoint>,
    trial: RemoteAddress,
}

#[derive(Debug)]
pub struct Pipe {
    /// First, so that they are gone before any memory is. Empty after a failure.
    qps: Vec<QueuePairState>,
    pub completions: CompletionQueue,
    /// A slot for each send of queue pair 0, and then for each of its receives.
    slots: Region,
    _slots: Buffer,
    max_message: usize,
    /// Longer payloads end with a request of their own, since only plain WRITEs may be reordered.
    adaptive_threshold: usize,

    unsent_messages: VecDeque<([u8; SLOT], usize)>,
    /// What is left of each payload that is not wholly posted, and its length.
    unposted: VecDeque<(Region, usize)>,
    /// The peer's offers, with their capacities.
    peer_offers: VecDeque<(RemoteAddress, usize)>,
    /// For each posted payload, the sends of its queue pair up to its end.
    unacknowledged: VecDeque<u64>,
    /// Payloads that the peer has.
    pub written: u64,

    /// The length of the payload for each of our offers, once it has landed.
    offered: VecDeque<Option<u32>>,
    /// Payloads given out by [`Self::take_landed`].
    pub taken: u64,
    pub control_messages: VecDeque<ControlMessage>,
    /// Completions so far.
    pub activity: u64,
}

impl Pipe {
    /// If its owner `sleeps`, completions can raise events.
    pub fn new(domain: &Domain, qps: usize, class: Class, sleeps: bool) -> io::Result<Self> {
        let depths = (SENDS as usize, RECEIVES as usize);
        let completions = CompletionQueue::with(domain, qps * (depths.0 + depths.1), sleeps)?;
        let qp = |index| {
            QueuePair::new(domain, &completions, depths, false, class)
                .map(|pair| QueuePairState::new(pair, index))
        };
        let qps = (0..qps).map(qp).collect::<io::Result<_>>()?;
        let buffer = Buffer::registered((depths.0 + depths.1) * SLOT, domain)?;
        let port = domain.port();
        let adaptive = port.options.adaptive_routing.unwrap_or(port.is_infiniband());
        let mut pipe = Self {
            qps,
            completions,
            // SAFETY: the pipe keeps the buffer, and uses a slot only while the NIC does not.
            slots: unsafe { buffer.region(Some(domain)) },
            _slots: buffer,
            max_message: port.max_message.max(1),
            adaptive_threshold: if adaptive { port.options.adaptive_threshold } else { usize::MAX },
            unsent_messages: VecDeque::with_capacity(2 * WINDOW),
            unposted: VecDeque::with_capacity(WINDOW),
            peer_offers: VecDeque::with_capacity(WINDOW),
            unacknowledged: VecDeque::with_capacity(WINDOW),
            written: 0,
            offered: VecDeque::with_capacity(WINDOW),
            taken: 0,
            control_messages: VecDeque::with_capacity(WINDOW),
            activity: 0,
        };
        pipe.replenish()?;
        Ok(pipe)
    }

    pub fn ends(&self) -> Ends {
        let endpoints = self.qps.iter().map(|qp| qp.pair.endpoint()).collect();
        Ends { endpoints, trial: self.slots.remote_address().unwrap_or_default() }
    }

    pub fn connect(&mut self, Ends { endpoints, .. }: &Ends) -> io::Result<()> {
        if endpoints.len() != self.qps.len() {
            return Err(io::Error::other("the peer made another number of queue pairs"));
        }
        self.qps.iter_mut().zip(endpoints).try_for_each(|(qp, peer)| qp.pair.connect(peer))
    }

    /// Has every queue pair write to the peer's send slots, which are not in use yet.
    pub fn start_trial(&mut self, peer: &Ends) -> io::Result<()> {
        let packet = self.slots.slice(0, TRIAL_LEN);
        self.qps.iter_mut().for_each(|qp| qp.queue(Action::Write(peer.trial), packet, true));
        self.post()
    }

    pub fn send_control_message(&mut self, message: &ControlMessage) {
        self.send_message(message);
    }

    /// Queues a payload. One that does not fit its place is reported by its length alone.
    pub fn write(&mut self, payload: Region) {
        self.unposted.push_back((payload, payload.len()));
    }

    /// Gives the place for the peer's next payload.
    pub fn offer(&mut self, region: Region) {
        let RemoteAddress { address, key } = region.remote_address().unwrap_or_default();
        let capacity = region.len().min(u32::MAX as usize - 1) as u128;
        let offer: Offer =
            (u128::from(address) | (u128::from(key) << 64) | (capacity << 96)).to_le_bytes();
        self.send_message(&offer);
        self.offered.push_back(None);
    }

    /// The length of the next payload, once it has landed.
    pub fn take_landed(&mut self) -> Option<usize> {
        let len = self.offered.pop_front_if(|len| len.is_some())??;
        self.taken += 1;
        Some(len as usize)
    }

    /// Payloads that have landed with none missing before them.
    pub fn landed(&self) -> u64 {
        self.taken + self.offered.iter().take_while(|len| len.is_some()).count() as u64
    }

    /// Records that the peer has `count` payloads. Its NIC's acknowledgements may be lost.
    pub fn confirm(&mut self, count: u64) {
        while self.written < count && self.unacknowledged.pop_front().is_some() {
            self.written += 1;
        }
    }

    /// Takes in what has completed.
    pub fn collect(&mut self) -> io::Result<()> {
        let mut room = [Completion::default(); 32];
        while !self.qps.is_empty() {
            let count = self.completions.poll(&mut room)?.len();
            if count == 0 {
                break;
            }
            self.activity += count as u64;
            room[..count].iter().try_for_each(|completion| self.complete(completion))?;
            self.replenish()?;
            if count < room.len() {
                break;
            }
        }
        Ok(())
    }

    /// Posts whatever has credit and room.
    pub fn post(&mut self) -> io::Result<()> {
        while let Some(qp) = self.qps.first_mut().filter(|qp| qp.has_room())
            && let Some((bytes, len)) = self.unsent_messages.pop_front()
        {
            let slot = self.slots.slice((qp.queued % SENDS) as usize * SLOT, len);
            slot.write(|slot| slot.copy_from_slice(&bytes[..len]))?;
            qp.queue(Action::Send, slot, false);
        }
        while self.queue_piece() {}
        self.qps.iter_mut().try_for_each(QueuePairState::post)
    }

    /// The sends that have completed, if others have not.
    pub fn awaiting(&self) -> Option<u64> {
        let waits = self.qps.iter().any(|qp| qp.retired < qp.queued);
        waits.then(|| self.qps.iter().map(|qp| qp.retired).sum())
    }

    /// Has the queue pairs with sends in flight prove that they reach the peer.
    pub fn ping(&mut self) -> io::Result<()> {
        let due = self.qps.iter_mut().filter(|qp| qp.retired < qp.queued);
        due.for_each(QueuePairState::ping);
        self.post()
    }

    pub fn unreachable(&self, how: &str) -> io::Error {
        let named = self.qps.first().map(|qp| qp.pair.unreachable(&how));
        named.unwrap_or_else(|| io::Error::other(how.to_owned()))
    }

    /// Returns once the NIC touches no region. What has landed can still be taken.
    pub fn close(&mut self) {
        self.qps.clear();
    }

    fn send_message(&mut self, bytes: &[u8]) {
        let mut slot = [0; SLOT];
        slot[..bytes.len()].copy_from_slice(bytes);
        self.unsent_messages.push_back((slot, bytes.len()));
    }

    /// Queues the next request of the oldest payload, if it can.
    fn queue_piece(&mut self) -> bool {
        let number = self.written + self.unacknowledged.len() as u64;
        let index = number.checked_rem(self.qps.len() as u64);
        let qp = index.map(|index| &mut self.qps[index as usize]).filter(|s| s.has_room());
        let (Some(qp), Some((rest, len)), Some(&(place, capacity))) =
            (qp, self.unposted.front_mut(), self.peer_offers.front())
        else {
            return false;
        };
        if *len > capacity {
            *rest = Region::EMPTY;
        }
        let (piece, place) = (rest.slice(0, self.max_message), place.at(*len - rest.len()));
        *rest = rest.slice(piece.len(), usize::MAX);
        if !rest.is_empty() || (*len > self.adaptive_threshold && !piece.is_empty()) {
            qp.queue(Action::Write(place), piece, false);
        } else {
            let immediate = u32::try_from(*len).unwrap_or(u32::MAX);
            qp.queue(Action::WriteWithImmediate(place, immediate), piece, true);
            self.unacknowledged.push_back(qp.queued);
            self.unposted.pop_front();
            self.peer_offers.pop_front();
        }
        true
    }

    fn complete(&mut self, completion: &Completion) -> io::Result<()> {
        let (count, (index, event)) =
            (self.qps.len() as u64, QueuePairState::identify(completion.id));
        let qp = self.qps.get_mut(index).ok_or_else(past_credit)?;
        qp.pair.check(completion)?;
        match (event, completion.immediate) {
            (Event::Retired(sends), _) => {
                qp.retired = sends;
                while let Some(&end) = self.unacknowledged.front()
                    && self.qps[(self.written % count) as usize].retired >= end
                {
                    self.confirm(self.written + 1);
                }
            }
            (Event::Received, Some(len)) => {
                let number = qp.payloads * count + index as u64;
                (qp.payloads, qp.received) = (qp.payloads + 1, qp.received + 1);
                let offer = number.checked_sub(self.taken);
                *offer
                    .and_then(|at| self.offered.get_mut(at as usize))
                    .ok_or_else(past_credit)? = Some(len);
            }
            (Event::Received, None) if index == 0 => {
                let slot = receive_slot(self.slots, qp.received);
                qp.received += 1;
                slot.slice(0, completion.len as usize).read(|bytes| self.take_message(bytes))??;
            }
            (Event::Received, None) => return Err(past_credit()),
        }
        Ok(())
    }

    fn take_message(&mut self, bytes: &[u8]) -> io::Result<()> {
        match (Offer::try_from(bytes), ControlMessage::try_from(bytes)) {
            (Ok(offer), _) if self.peer_offers.len() < WINDOW => {
                let offer = u128::from_le_bytes(offer);
                let place = RemoteAddress { address: offer as u64, key: (offer >> 64) as u32 };
                self.peer_offers.push_back((place, (offer >> 96) as usize));
            }
            (_, Ok(message)) if self.control_messages.len() < WINDOW => {
                self.control_messages.push_back(message)
            }
            _ => return Err(past_credit()),
        }
        Ok(())
    }

    fn replenish(&mut self) -> io::Result<()> {
        for (index, qp) in self.qps.iter_mut().enumerate() {
            let slots = if index == 0 { self.slots } else { Region::EMPTY };
            qp.replenish(RECEIVES, |number| receive_slot(slots, number))?;
        }
        Ok(())
    }
}

fn receive_slot(slots: Region, number: u64) -> Region {
    slots.slice((SENDS + number % RECEIVES) as usize * SLOT, SLOT)
}

fn past_credit() -> io::Error {
    io::Error::other("the peer sent what it had no credit for")
}
