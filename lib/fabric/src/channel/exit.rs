//! Lets finished sends arrive when a process exits without closing its channels.
//!
//! A plain socket would deliver them after the exit. Ours would not: the peer's acknowledgements
//! make the kernel reset it.
#![allow(unsafe_code)]

use std::sync::{Arc, Mutex, OnceLock, Weak};

use super::path::Path;
use crate::sync::lock;

static PATHS: Mutex<Vec<Weak<Path>>> = Mutex::new(Vec::new());
static PROCESS: OnceLock<u32> = OnceLock::new();

pub fn flush_at_exit(path: &Arc<Path>) {
    PROCESS.get_or_init(|| {
        // SAFETY: the C library runs the handler before it unloads our code.
        unsafe { libc::atexit(flush_all) };
        std::process::id()
    });
    let mut paths = lock(&PATHS);
    paths.retain(|path| path.strong_count() > 0);
    paths.push(Arc::downgrade(path));
}

extern "C" fn flush_all() {
    // A forked child has none of the threads, and may have inherited a lock that is held.
    if PROCESS.get() == Some(&std::process::id()) {
        let paths = Vec::from_iter(lock(&PATHS).iter().filter_map(Weak::upgrade));
        let start = std::time::Instant::now();
        paths.iter().for_each(|path| path.flush(start));
    }
}
