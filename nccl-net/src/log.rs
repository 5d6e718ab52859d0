//! Forwards `tracing` events to NCCL's logger, which filters them by `NCCL_DEBUG`.
#![allow(unsafe_code)]

use std::ffi::{CString, c_int};
use std::fmt::{self, Write};
use std::sync::{PoisonError, RwLock};

use sumcast_nccl_abi::tables::{
    LOG_INFO, LOG_TRACE, LOG_WARN, Logger, SUBSYSTEM_ALL, SUBSYSTEM_INIT, SUBSYSTEM_NET,
};
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

use crate::caller;
use crate::report::job_rank;

/// The target of a warning that every rank would give alike. On all but rank 0 it is only info.
pub const WHOLE_JOB: &str = "whole job";

static LOGGER: RwLock<Option<Logger>> = RwLock::new(None);

pub fn install(logger: Option<Logger>) {
    logger.into_iter().for_each(caller::note);
    *LOGGER.write().unwrap_or_else(PoisonError::into_inner) = logger;
    // This library has its own copy of `tracing`, so only an earlier call can have set a default.
    let _ = tracing::subscriber::set_global_default(Forwarder);
}

struct Forwarder;

impl Subscriber for Forwarder {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && *metadata.level() <= Level::DEBUG
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::DEBUG)
    }

    fn event(&self, event: &Event<'_>) {
        let Some(logger) = *LOGGER.read().unwrap_or_else(PoisonError::into_inner) else { return };
        let mut line = Line("Sumcast:".into());
        event.record(&mut line);
        let metadata = event.metadata();
        let is_repeat = metadata.target() == WHOLE_JOB && job_rank().is_some_and(|rank| rank > 0);
        let (level, subsystems) = match *metadata.level() {
            Level::ERROR | Level::WARN if !is_repeat => (LOG_WARN, SUBSYSTEM_ALL),
            Level::ERROR | Level::WARN | Level::INFO => (LOG_INFO, SUBSYSTEM_INIT | SUBSYSTEM_NET),
            _ => (LOG_TRACE, SUBSYSTEM_INIT | SUBSYSTEM_NET),
        };
        let (file, text) = (c_string(metadata.file().unwrap_or_default()), c_string(&line.0));
        let number = metadata.line().and_then(|line| c_int::try_from(line).ok()).unwrap_or(0);
        // SAFETY: the format takes one C string. The text, which peers can shape, is never a format.
        unsafe { logger(level, subsystems, file.as_ptr(), number, c"%s".as_ptr(), text.as_ptr()) };
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}

struct Line(String);

impl Visit for Line {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        // Writing to a string cannot fail.
        let _ = match field.name() {
            "message" => write!(self.0, " {value:?}"),
            name => write!(self.0, " {name}={value:?}"),
        };
    }
}

fn c_string(text: &str) -> CString {
    CString::new(text.replace(char::is_control, " ")).unwrap_or_default()
}
