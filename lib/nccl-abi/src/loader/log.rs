//! The logger that plugins are given.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_ulong};
use std::sync::{PoisonError, RwLock};

use crate::tables::{LOG_INFO, LOG_TRACE, LOG_WARN, Logger};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    Warn,
    Info,
    Trace,
}

static SINK: RwLock<fn(Level, &str)> = RwLock::new(print);

thread_local! {
    static WARNING: Cell<Option<String>> = const { Cell::new(None) };
}

/// Sends the lines of all plugins to `sink`. Until then warnings go to stderr, and so does the rest
/// as far as `NCCL_DEBUG` asks.
pub fn set_log_sink(sink: fn(Level, &str)) {
    *SINK.write().unwrap_or_else(PoisonError::into_inner) = sink;
}

pub(super) fn take_warning() -> Option<String> {
    WARNING.take()
}

fn print(level: Level, line: &str) {
    let is = |asked| std::env::var("NCCL_DEBUG").is_ok_and(|set| set.eq_ignore_ascii_case(asked));
    match level {
        Level::Warn => eprintln!("NCCL WARN {line}"),
        Level::Info if is("info") || is("trace") => eprintln!("NCCL INFO {line}"),
        Level::Trace if is("trace") => eprintln!("NCCL TRACE {line}"),
        Level::Info | Level::Trace => {}
    }
}

/// Stable Rust cannot define a variadic function. But on x86-64 and AArch64 Linux, variadic values
/// travel as named ones do, so a function that names enough of each kind can pass them on.
macro_rules! logger_passing_on {
    (integers: $($integer:ident)*; floats: $($float:ident)*) => {
        const MAX_VALUES: usize = [$(stringify!($integer)),*].len();

        pub(super) fn logger() -> Option<Logger> {
            // SAFETY: see above. Values that the caller did not pass are registers and words of its
            // stack frame, which the format does not refer to.
            Some(unsafe { std::mem::transmute::<*const (), Logger>(log as *const ()) })
        }

        unsafe extern "C" fn log(
            level: c_int, _flags: c_ulong, _file: *const c_char, _line: c_int, format: *const c_char,
            $($integer: usize,)* $($float: f64,)*
        ) {
            let mut line = [0u8; 4096];
            // SAFETY: the plugin passes a C string.
            let template = unsafe { CStr::from_ptr(format) };
            if template.to_bytes().iter().filter(|byte| b"%*".contains(byte)).count() > MAX_VALUES {
                return deliver(level, template);
            }
            let (start, len) = (line.as_mut_ptr().cast(), line.len());
            // SAFETY: the format gets the values that the plugin passed for it.
            unsafe { libc::snprintf(start, len, format, $($integer,)* $($float,)*) };
            deliver(level, CStr::from_bytes_until_nul(&line).unwrap_or_default());
        }
    };
}

logger_passing_on!(integers: i0 i1 i2 i3 i4 i5 i6 i7 i8 i9 i10 i11; floats: f0 f1 f2 f3 f4 f5 f6 f7);

fn deliver(level: c_int, line: &CStr) {
    let line = line.to_string_lossy();
    let sink = *SINK.read().unwrap_or_else(PoisonError::into_inner);
    match level {
        LOG_WARN => {
            sink(Level::Warn, &line);
            // A plugin's thread may log while it ends, when it has no locals left.
            let _ = WARNING.try_with(|warning| warning.set(Some(line.into_owned())));
        }
        LOG_INFO => sink(Level::Info, &line),
        LOG_TRACE => sink(Level::Trace, &line),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formats_a_mix_of_values() {
        let (log, file) = (logger().unwrap(), c"file".as_ptr());
        let format = c"%s %d %.1f %lu %d %d %.2f %s".as_ptr();
        let (first, last) = (c"first".as_ptr(), c"last".as_ptr());
        // SAFETY: the values match the format.
        unsafe { log(LOG_WARN, 0, file, 1, format, first, -2, 3.5, u64::MAX, 5, 6, 0.25, last) };
        assert_eq!(take_warning().unwrap(), "first -2 3.5 18446744073709551615 5 6 0.25 last");
    }
}
