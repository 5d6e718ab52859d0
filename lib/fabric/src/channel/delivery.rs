//! Copies the pieces that have arrived into their receives.

use std::iter::repeat_n;
use std::sync::Arc;

use super::frame::{Frame, Piece};
use super::path::Path;
use super::state::{ChannelState, Failure};
use super::stream::SMALL;
use crate::ordered_copy::copy_in_order;
use crate::sync::lock;
use crate::{Disconnect, Region};

impl Path {
    /// Leaves large pieces that have come early to the streams' threads, which copy them side by
    /// side. The caller is NCCL's one proxy thread, and all other channels would wait for it.
    pub fn post_receive(&self, channel: &Arc<ChannelState>, region: Region) {
        let count = |(count, _), piece: Piece| (count + 1, piece.message_len);
        let (pieces, len) = lock(&channel.inbox).post(region).fold((0, 0), count);
        if len > SMALL {
            self.update(|state| state.deliveries.extend(repeat_n(Arc::clone(channel), pieces)));
        } else if pieces > 0 {
            self.deliver_all(channel);
        }
    }

    /// Copies each of the channel's pieces whose receive is posted.
    pub fn deliver_all(&self, channel: &ChannelState) {
        while self.deliver(channel) {}
    }

    /// Copies one such piece. Returns whether there was one.
    pub fn deliver(&self, channel: &ChannelState) -> bool {
        let mut inbox = lock(&channel.inbox);
        let Some((piece, buffer, region)) = inbox.next() else { return false };
        let credit = inbox.take_credit();
        drop(inbox);
        credit.inspect(|&pieces| self.send(channel.id, Frame::Credit(pieces), Vec::new()));
        let copied = region.map_err(Failure::from).and_then(|region| {
            let part = region.slice(piece.offset(), piece.len());
            let copy = || part.write(|to| copy_in_order(&buffer[..to.len()], to));
            channel.copy(piece, copy).map_err(|cause| Failure::Lost(Disconnect::local(cause)))
        });
        self.resources.receiving.give(buffer);
        copied.err().into_iter().for_each(|failure| channel.fail(failure));
        true
    }
}
