//! The frames by which a path's ends agree on the size of its cache.

use sumcast_hardware::Memory;
use sumcast_units::format_size;

use super::cache::{Directory, Malformed, SEGMENT_LEN};
use super::frame::{Frame, NO_CHANNEL, Resize};
use super::path::Path;
use super::{Direction, cache};
use crate::sync::{lock, wake};

impl Path {
    /// Changes the sender's directory, if it has one, and asks for the size that it then needs.
    pub fn update_directory<T>(&self, change: impl FnOnce(&mut Directory) -> T) -> Option<T> {
        let mut directory = self.index.as_ref().map(cache::Index::directory)?;
        let (outcome, request) = (change(&mut directory), directory.next_request());
        drop(directory);
        request.inspect(|&segments| self.send_resize(Resize::Request, segments));
        Some(outcome)
    }

    pub fn take_resize(&self, step: Resize, segments: u32) -> Result<(), Malformed> {
        match (self.direction, step) {
            (Direction::Receive, Resize::Request) => {
                *lock(&self.store.request) = Some(segments);
                wake(&self.resources.waker);
                Some(Ok(()))
            }
            (Direction::Send, Resize::Answer) => self.update_directory(|it| it.resized(segments)),
            (Direction::Send, Resize::Reclaim) => {
                self.update_directory(|directory| directory.shrink(segments)).map(Ok)
            }
            _ => None,
        }
        .unwrap_or(Err(Malformed))
    }

    /// For the control thread, since it reads files and maps memory.
    pub fn answer_resize(&self) {
        let Some(wanted) = lock(&self.store.request).take() else { return };
        let size = self.store.resize(wanted, &self.resources.cache, unused_memory());
        tracing::debug!("the cache for {} has {} of {}", self.peer, show(size), show(wanted));
        self.send_resize(Resize::Answer, size);
    }

    /// Likewise. It asks for memory back if the job has come to need it.
    pub fn check_memory(&self, unused: u64) {
        if let Some(size) = self.store.excess(unused) {
            tracing::info!(
                "memory is short: the cache for {} shrinks to {}",
                self.peer,
                show(size)
            );
            self.send_resize(Resize::Reclaim, size);
        }
    }

    fn send_resize(&self, step: Resize, segments: u32) {
        self.send(NO_CHANNEL, Frame::Resize(step, segments), Vec::new());
    }
}

pub fn unused_memory() -> u64 {
    Memory::unused().unwrap_or(0)
}

fn show(segments: u32) -> String {
    format_size(u64::from(segments) * SEGMENT_LEN as u64)
}
