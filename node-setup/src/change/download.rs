//! Fetches, verifies and installs what no repository has, with the node's own curl, gpg and make.

use std::fs;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use sumcast_catalogue::Family;
use sumcast_console::log;

use super::apply::Run;
use super::entry::{Entry, Owner, sha256};
use super::journal::{FOLDER, Lifetime, WORK};
use super::patches;
use crate::process;
use crate::provision::download::{Download, Method, Source};
use crate::root::Root;

const SOURCE: &str = "source";

pub fn install(run: &mut Run, family: Family, download: &Download) -> Result<()> {
    let work = format!("{FOLDER}/{WORK}");
    run.journal.clear_work()?;
    fs::create_dir_all(run.root.resolve(&work).join(SOURCE))?;
    let outcome = install_in(run, family, download, &work);
    let _ = run.journal.clear_work();
    outcome.with_context(|| format!("cannot install {}", download.name))
}

fn install_in(run: &mut Run, family: Family, download: &Download, work: &str) -> Result<()> {
    let root = run.root.clone();
    let files = download.sources.iter().map(|source| fetch(&root, source, work));
    let files: Vec<_> = files.collect::<Result<_>>()?;
    let read =
        |path: &str| fs::read(root.resolve(path)).with_context(|| format!("cannot read {path}"));
    let first = files.first().context("it has no source")?;
    match &download.method {
        Method::Key { fingerprint, path } => {
            verify_key(root.command("gpg"), work, first, fingerprint)?;
            place(run, path, read(first)?, 0o644)?;
        }
        Method::Build { commands, products } => {
            let source = format!("{work}/{SOURCE}");
            let unpack = ["-xf", first, "-C", &source, "--strip-components=1", "--no-same-owner"];
            process::run(root.command("tar").args(unpack))?;
            let jobs = std::thread::available_parallelism().map_or(1, usize::from).min(16);
            for words in commands {
                let mut command = root.command("env");
                command.args(["-C", &source]).args(words).env("MAKEFLAGS", format!("-j{jobs}"));
                process::run(&mut command)?;
            }
            for (built, path) in products {
                place(run, path, read(&format!("{source}/{built}"))?, 0o755)?;
            }
        }
        Method::Packages { patches, patched_folder, .. } => {
            patches::undo(run, patched_folder)?;
            run.install(family, &files)?;
            patches::apply(run, patches, patched_folder, work)?;
        }
    }
    let (path, text) = download.receipt();
    place(run, &path, text.into(), 0o644)
}

fn place(run: &mut Run, path: &str, content: Vec<u8>, mode: u32) -> Result<()> {
    let path = run.root.canonical(path).with_context(|| format!("{path} is in a loop of links"))?;
    let file = Entry::File { content, mode, owner: Owner::current() };
    run.journal.change(&path, &file, Lifetime::UntilRollback)
}

fn fetch(root: &Root, Source { url, sha256: expected }: &Source, work: &str) -> Result<String> {
    // Package managers go by the ending.
    let file = format!("{work}/got-{}", url.rsplit('/').next().unwrap_or_default());
    let mut curl = root.command("curl");
    curl.args(["--fail", "--silent", "--show-error", "--location", "--proto-redir", "=https"]);
    curl.args(["--retry", "3", "--connect-timeout", "30", "--speed-time", "60"]);
    process::run(curl.args(["--output", &file, url]))?;
    let actual = sha256(&fs::read(root.resolve(&file))?);
    match expected {
        Some(expected) => ensure!(
            actual.eq_ignore_ascii_case(expected),
            "{url} has SHA-256 {actual}, not {expected}"
        ),
        None => log(&format!("{url} has SHA-256 {actual}")),
    }
    Ok(file)
}

/// Every key in the file would be trusted, so each must be the expected one.
fn verify_key(mut gpg: Command, work: &str, file: &str, expected: &str) -> Result<()> {
    gpg.args([
        "--homedir",
        work,
        "--batch",
        "--no-autostart",
        "--with-colons",
        "--show-keys",
        file,
    ]);
    let listing = process::read(&mut gpg, Duration::from_secs(60))?;
    let lines: Vec<_> = listing.lines().collect();
    let primaries = lines.windows(2).filter(|pair| pair[0].starts_with("pub:"));
    let found: Vec<_> =
        primaries.map(|pair| pair[1].split(':').nth(9).unwrap_or_default()).collect();
    ensure!(
        !found.is_empty() && found.iter().all(|actual| actual.eq_ignore_ascii_case(expected)),
        "its fingerprint is {}, not {expected}. If its owner has announced a new key, give that \
         fingerprint under [repositories]",
        found.join(" and ")
    );
    Ok(())
}
