//! The token must reach every rank, and no log.

use std::ffi::OsStr;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use nix::unistd::{AccessFlags, access};
use tracing::info;

use super::deepspeed;
use super::job::Job;
use super::script::Script;

const ASSIGNMENT: &str = "SUMCAST_TOKEN=";

/// The file wins, as it does for `serve`. Ranks take a blank for unset.
pub fn use_file(job: &mut Job, path: &str) {
    job.set("SUMCAST_TOKEN_FILE", path);
    if job.get("SUMCAST_TOKEN").is_some() {
        job.set("SUMCAST_TOKEN", "");
    }
}

/// DeepSpeed would put the token on its command line, and so gets only the name of a file.
///
/// Behind a shell any launcher may drop the token. Then this gives a file to fall back on.
pub fn keep_off_command_lines(job: &mut Job, script: &Script) -> Result<Option<String>> {
    let Some(token) = job.get("SUMCAST_TOKEN") else { return Ok(None) };
    let given = job.get("SUMCAST_TOKEN_FILE");
    if !deepspeed::may_run(script) {
        return Ok((script.has_shell && given.is_none()).then(|| store(job, &token)).flatten());
    }
    let path = given.or_else(|| {
        store(job, &token).inspect(|path| {
            info!(
                "the ranks read the token from {path}; pass --token-file unless all hosts share it"
            );
        })
    });
    let path =
        path.context("this launcher would show the token to other users: pass --token-file")?;
    use_file(job, &path);
    Ok(None)
}

/// The user's private file with this token, which is in the home folder because clusters share that.
fn store(job: &mut Job, token: &str) -> Option<String> {
    let home = job.get("HOME").filter(|home| home.starts_with('/'))?;
    let folder = Path::new(&home).join(".cache/sumcast");
    if access(home.as_str(), AccessFlags::W_OK).is_err() {
        return None;
    }
    let mut files = fs::read_dir(&folder).into_iter().flatten().flatten().map(|it| it.path());
    let stored = files.find(|path| fs::read_to_string(path).is_ok_and(|text| text == token));
    let path = stored.unwrap_or_else(|| {
        // The name travels on command lines, so it must say nothing of the token.
        let path = folder.join(format!("token-{:016x}", fastrand::u64(..)));
        job.files.push((path.clone(), token.into()));
        path
    });
    path.into_os_string().into_string().ok()
}

/// Each rank opens the file for itself, whenever a group forms, and perhaps from another folder.
pub fn fix_path(job: &mut Job) -> Result<()> {
    const NAME: &str = "SUMCAST_TOKEN_FILE";
    let Some(given) = job.get(NAME).filter(|path| !path.trim().is_empty()) else { return Ok(()) };
    let path = std::path::absolute(given.trim()).context(NAME)?;
    ensure!(
        path.is_file() || !path.exists(),
        "the token file {given} is not a regular file, so the ranks could not read it: name one \
         that every host has, or export SUMCAST_TOKEN"
    );
    if let Some(path) = path.to_str().filter(|&path| path != given) {
        job.set(NAME, path);
    }
    Ok(())
}

pub fn is_in_command(job: &Job) -> bool {
    job.assigned.contains_key("SUMCAST_TOKEN")
        || job.words.iter().any(|word| word.to_string_lossy().contains(ASSIGNMENT))
}

/// The text without a token that the user wrote into the command.
pub fn redact(job: &Job, text: impl AsRef<OsStr>) -> String {
    let text = text.as_ref().to_string_lossy();
    match text.split_once(ASSIGNMENT) {
        Some((start, _)) => format!("{start}{ASSIGNMENT}..."),
        // Hydra takes a value as a word of its own.
        None if job.assigned.get("SUMCAST_TOKEN").is_some_and(|token| *token == text) => {
            "...".into()
        }
        None => text.into(),
    }
}
