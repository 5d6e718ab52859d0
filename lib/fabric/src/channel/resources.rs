//! What all the paths of an endpoint share.

use std::sync::Arc;

use mio::Waker;

use super::Config;
use super::cache::{CacheBudget, History};
use super::free_list::FreeList;
use crate::Buffer;

#[derive(Debug)]
pub struct Resources {
    pub sending: FreeList<Arc<Buffer>>,
    pub receiving: FreeList<Buffer>,
    /// Of the control thread.
    pub waker: Waker,
    pub cache: CacheBudget,
    pub history: History,
    pub max_threads: usize,
}

impl Resources {
    pub fn new(config: &Config, waker: Waker) -> Self {
        Self {
            sending: FreeList::new(true),
            receiving: FreeList::new(false),
            waker,
            cache: config.cache.clone(),
            history: History::new(),
            max_threads: config.max_threads.max(1),
        }
    }
}
