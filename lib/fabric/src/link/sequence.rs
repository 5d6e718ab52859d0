//! Numbers a connection's frames, and keeps each until the peer has it. It does no I/O.

use std::collections::VecDeque;

/// Put [`Self::received`] in every header, and give each of the peer's counts to [`Self::acknowledge`].
/// Call [`Self::rewind`] for each new socket.
#[derive(Debug)]
pub struct Sequence<T> {
    /// From frame `acknowledged` on.
    frames: VecDeque<T>,
    /// Counts of our frames: `acknowledged <= next <= acknowledged + frames.len()`.
    acknowledged: u64,
    next: u64,
    /// The most that `next` has been.
    started: u64,
    /// Until a new socket's first count, it is not known which frames the old one delivered.
    awaits_count: bool,
    received: u64,
}

/// The peer acknowledges a frame that was never sent, or takes an acknowledgement back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BadCount;

impl<T> Default for Sequence<T> {
    fn default() -> Self {
        let frames = VecDeque::new();
        Self { frames, acknowledged: 0, next: 0, started: 0, awaits_count: false, received: 0 }
    }
}

impl<T> Sequence<T> {
    pub fn reserve(&mut self, frames: usize) {
        self.frames.reserve(frames);
    }

    pub fn push(&mut self, frame: T) {
        self.frames.push_back(frame);
    }

    /// The next frame for the current socket, with its number.
    pub fn next_to_send(&mut self) -> Option<(u64, &T)> {
        let frame = self.frames.get((self.next - self.acknowledged) as usize);
        let frame = frame.filter(|_| !self.awaits_count)?;
        self.next += 1;
        self.started = self.started.max(self.next);
        Some((self.next - 1, frame))
    }

    /// Whether the current socket has been given every frame.
    pub fn is_drained(&self) -> bool {
        self.next - self.acknowledged == self.frames.len() as u64
    }

    /// Drops the frames that the peer has. Returns whether that lets sending go on.
    pub fn acknowledge(&mut self, count: u64) -> Result<bool, BadCount> {
        let most = if self.awaits_count { self.started } else { self.next };
        if !(self.acknowledged..=most).contains(&count) {
            return Err(BadCount);
        }
        self.frames.drain(..(count - self.acknowledged) as usize);
        (self.acknowledged, self.next) = (count, self.next.max(count));
        Ok(std::mem::take(&mut self.awaits_count))
    }

    pub fn rewind(&mut self) {
        self.next = self.acknowledged;
        self.awaits_count = self.started > self.acknowledged;
    }

    pub fn acknowledged(&self) -> u64 {
        self.acknowledged
    }

    pub fn unacknowledged(&self) -> usize {
        self.frames.len()
    }

    /// One more of the peer's frames has come whole and sound.
    pub fn note_received(&mut self) {
        self.received += 1;
    }

    pub fn received(&self) -> u64 {
        self.received
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_frame_arrives_once_and_in_order_whenever_sockets_break() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut ends: [Sequence<u64>; 2] = Default::default();
            // To each end: a count, and perhaps a frame.
            let mut wires: [VecDeque<(u64, Option<u64>)>; 2] = Default::default();
            let mut pushed = [0, 0];
            for step in 0..2000 {
                let (side, is_calm) = (random.usize(..2), step >= 1000);
                let end = &mut ends[side];
                match random.u8(..if is_calm { 14 } else { 20 }) {
                    0..8 => {
                        let Some((count, frame)) = wires[side].pop_front() else { continue };
                        end.acknowledge(count).unwrap();
                        if let Some(frame) = frame {
                            assert_eq!(frame, end.received(), "seed {seed}");
                            end.note_received();
                        }
                    }
                    8..14 => {
                        let frame = end.next_to_send().map(|(_, &frame)| frame);
                        wires[1 - side].push_back((end.received(), frame));
                    }
                    14..19 => {
                        end.push(pushed[side]);
                        pushed[side] += 1;
                    }
                    _ => {
                        ends.iter_mut().for_each(Sequence::rewind);
                        wires = [1, 0].map(|from| [(ends[from].received(), None)].into());
                    }
                }
            }
            assert_eq!([ends[1].received(), ends[0].received()], pushed, "seed {seed}");
            assert!(ends.iter().all(|end| end.unacknowledged() == 0), "seed {seed}");
        }
    }

    #[test]
    fn a_count_must_lie_within_what_was_sent() {
        let mut sequence = Sequence::default();
        (0..3).for_each(|frame| sequence.push(frame));
        sequence.next_to_send();
        let outcomes = [2, 1, 0].map(|count| sequence.acknowledge(count));
        assert_eq!(outcomes, [Err(BadCount), Ok(false), Err(BadCount)]);
    }
}
