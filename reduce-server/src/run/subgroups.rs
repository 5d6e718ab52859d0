//! Gives the job's Python the start-up hook that lets PyTorch's subgroups use the servers.
//!
//! The ranks agree among themselves on whether all have it, so a host that lacks it harms nothing.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::path::Path;

use tracing::{debug, info};

use super::job::Job;
use super::launcher::Launcher;

const HOOK: &str = include_str!("../../python/sumcast/_subgroups.py");
const SEARCH_PATH: &str = "PYTHONPATH";

pub fn add_hook(job: &mut Job, launcher: Launcher, is_dry_run: bool) {
    if !launcher.may_carry(job, SEARCH_PATH) {
        return info!(
            "PyTorch's subgroups may bypass the servers unless you forward {SEARCH_PATH}"
        );
    }
    let Some(home) = job.get("HOME").filter(|home| home.starts_with('/') && !home.contains(':'))
    else {
        return;
    };
    // Jobs of several releases may run at once.
    let mut hasher = DefaultHasher::new();
    HOOK.hash(&mut hasher);
    let folder = format!("{home}/.cache/sumcast/python-{:016x}", hasher.finish());
    if !is_dry_run && let Err(error) = write(Path::new(&folder)) {
        return debug!("cannot write the hook for subgroups to {folder}: {error}");
    }
    let list = match job.get(SEARCH_PATH) {
        Some(list) if list.split(':').any(|entry| entry == folder) => list,
        Some(list) => format!("{folder}:{list}"),
        None => folder,
    };
    job.carry(SEARCH_PATH, list);
}

/// Whole or not at all, since `run` on other nodes may be writing it too.
fn write(folder: &Path) -> io::Result<()> {
    let path = folder.join("sitecustomize.py");
    if fs::read_to_string(&path).is_ok_and(|text| text == HOOK) {
        return Ok(());
    }
    let draft = folder.join(format!("draft-{:016x}", fastrand::u64(..)));
    super::exec::write_private(&draft, HOOK)?;
    fs::rename(draft, path)
}
