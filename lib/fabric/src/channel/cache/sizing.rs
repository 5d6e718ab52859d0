//! The sender's side of agreeing on the cache's size, in segments. It does no I/O.
//!
//! The sender asks for a size and the receiver answers, one request at a time. A receiver frees
//! memory only on request, so one that needs some back has to ask for that request.

use super::{MAX_SEGMENTS, Malformed};

/// Each request adds a quarter, within these limits. It is made while half of that is still free.
const LEAST_GROWTH: u32 = 32;
const MOST_GROWTH: u32 = 256;

#[derive(Debug, Default)]
pub struct Sizing {
    /// What the receiver holds, and how much of that may still be used.
    granted: u32,
    usable: u32,
    asked: Option<u32>,
    needs_more: bool,
    is_refused: bool,
}

impl Sizing {
    pub fn usable(&self) -> u32 {
        self.usable
    }

    /// Whether the receiver has no more to give for now.
    pub fn is_refused(&self) -> bool {
        self.is_refused
    }

    pub fn forget_refusal(&mut self) {
        self.is_refused = false;
    }

    /// Blocks are to be stored, and so many segments are in use.
    pub fn need(&mut self, used: u32) {
        self.needs_more = self.usable.saturating_sub(used) < self.growth() / 2;
    }

    pub fn shrink(&mut self, segments: u32) {
        (self.usable, self.needs_more, self.is_refused) = (self.usable.min(segments), false, true);
    }

    /// The size to ask for. `is_settled` if no piece in flight uses a slot that has been given up.
    pub fn next_request(&mut self, is_settled: bool) -> Option<u32> {
        if self.asked.is_some() {
            return None;
        }
        self.asked = if self.usable < self.granted {
            is_settled.then_some(self.usable)
        } else {
            let grows = std::mem::take(&mut self.needs_more) && !self.is_refused;
            grows.then(|| (self.granted + self.growth()).min(MAX_SEGMENTS))
        };
        self.asked
    }

    pub fn answered(&mut self, segments: u32) -> Result<(), Malformed> {
        let asked = self.asked.take().filter(|&asked| (self.usable..=asked).contains(&segments));
        self.is_refused |= segments < asked.ok_or(Malformed)?;
        if self.usable == self.granted {
            self.usable = segments;
        }
        (self.granted, self.needs_more) = (segments, false);
        Ok(())
    }

    fn growth(&self) -> u32 {
        (self.granted / 4).clamp(LEAST_GROWTH, MOST_GROWTH)
    }
}
