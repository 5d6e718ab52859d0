//! Rank 0's closing lines. They go to stderr, since NCCL's log is off or shows only warnings.
//!
//! Processes that end with `_exit`, as those of `multiprocessing` do, run no exit handler. So the
//! lines also come when NCCL closes its last communicator.

use std::io::{self, Write};
use std::process;
use std::sync::{Mutex, OnceLock};

use sumcast_fabric::sync::lock;
use sumcast_units::{count, format_size};

use super::job_rank;
use super::ledger::{self, Totals};
use crate::fallback;
use crate::stand_aside::{self, Withheld};

/// The process that loaded the plugin, and the job's name.
static OWNER: OnceLock<(u32, Option<String>)> = OnceLock::new();
static PRINTED: Mutex<Option<Totals>> = Mutex::new(None);

#[allow(unsafe_code)]
pub fn enable(job: Option<String>) {
    extern "C" fn at_exit() {
        let _ = std::panic::catch_unwind(|| print(true));
    }
    OWNER.get_or_init(|| (process::id(), job));
    // SAFETY: the library is never unmapped.
    unsafe { libc::atexit(at_exit) };
}

pub fn print_if_changed() {
    print(false);
}

fn print(is_last_chance: bool) {
    // A forked child may have inherited a lock that is held.
    let Some((_, job)) = OWNER.get().filter(|(owner, _)| *owner == process::id()) else { return };
    let is_first = job_rank().map_or_else(|| ledger::first_rank() == Some(0), |rank| rank == 0);
    if !is_first || stand_aside::withheld() == Withheld::Everything {
        return;
    }
    let totals = ledger::totals();
    let has_news = totals.without_sumcast() > 0 || is_last_chance;
    if has_news && lock(&PRINTED).replace(totals) != Some(totals) {
        let lines = lines(&totals, job.as_deref(), fallback::first());
        let text = String::from_iter(lines.iter().map(|line| format!("Sumcast: {line}\n")));
        // In one write, so that other ranks' output does not split it.
        let _ = io::stderr().write_all(text.as_bytes());
    }
}

fn lines(totals: &Totals, job: Option<&str>, fallback: Option<&str>) -> Vec<String> {
    let (reduced, net, size) = (totals.all_reduce, totals.net, format_size);
    let job = job.map_or("the job".into(), |name| format!("job {name}"));
    let mut lines = vec![format!("summary of {job}, as rank 0 counted it")];
    lines.push(match (reduced.input, reduced.groups) {
        (0, 0) => "  all-reduce: none through Sumcast, as this rank joined no group".into(),
        (0, _) => "  all-reduce: none through Sumcast, as NCCL gave it none".into(),
        (input, _) => format!(
            "  all-reduce: {} from NCCL, {:.0}% through servers, {} sent, {} saved by compression, {}",
            size(input),
            100.0 * reduced.through_servers as f64 / input as f64,
            size(reduced.wire),
            size(reduced.plain.saturating_sub(reduced.wire)),
            count(reduced.failovers as usize, "failover"),
        ),
    });
    if net.plain > 0 {
        lines.push(format!(
            "  other traffic: {} from NCCL, {} sent, {} saved by compression and {} by the cache",
            size(net.plain),
            size(net.wire),
            size(net.saved_by_compression),
            size(net.saved_by_cache),
        ));
    }
    if let Some(cause) = fallback {
        lines.push(format!(
            "  {}, the first: {cause}",
            count(totals.fallbacks as usize, "fallback")
        ));
    }
    lines.push(match (totals.on_link(), totals.without_sumcast()) {
        (0, _) => {
            "  nothing left this rank: the job has one node, or NCCL took another path".into()
        }
        (ours, ring) => format!(
            "  estimate: {} crossed the network, where NCCL's ring would send {}, {:.2} x as much",
            size(ours),
            size(ring),
            ring as f64 / ours as f64,
        ),
    });
    lines
}
