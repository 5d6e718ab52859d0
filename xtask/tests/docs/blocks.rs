//! Runs the manual's blocks: each page's in order, in one shell, in a sandbox of its own.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use crate::page::{self, Block, Page, root};
use crate::{assert_none, programs};

/// Only a broken page takes this long.
const PATIENCE: &str = "600s";

/// The shell commands that try a block, if any do.
fn trial(block: &Block) -> Result<Option<&str>, String> {
    let comment = block.comment.as_deref().and_then(|comment| comment.split_once(": "));
    match (comment, block.language.as_str()) {
        (_, "") => Err("fence the block, and name its language"),
        (Some(("not run", _)), _) | (None, "text" | "mermaid") => Ok(None),
        (Some(("test", commands)), _) => Ok(Some(commands)),
        (None, "sh") => Ok(Some(r#". "$BLOCK""#)),
        _ => Err("put <!-- test: COMMANDS --> or <!-- not run: WHY --> above the block"),
    }
    .map_err(|remedy| format!("{}: {remedy}", block.code.place))
}

/// Returns how many blocks ran.
fn run(page: &Page) -> Result<usize, String> {
    let folder = tempfile::tempdir().unwrap();
    let (mut script, mut count) = (String::from(include_str!("prelude.sh")), 0);
    for block in &page.blocks {
        let Some(commands) = trial(block)? else { continue };
        count += 1;
        let file = folder.path().join(format!("block-{count}"));
        fs::write(&file, &block.code.text).unwrap();
        let place = &block.code.place;
        script += &format!("echo '== {place}'\nBLOCK='{}'\n{commands}\n", file.display());
    }
    if count == 0 {
        return Ok(0);
    }
    fs::write(folder.path().join("script"), script).unwrap();
    let log = folder.path().join("log");
    let status = sandbox(folder.path(), &File::create(&log).unwrap()).status().unwrap();
    let log = String::from_utf8_lossy(&fs::read(log).unwrap()).into_owned();
    let last_block = log.rsplit_once("\n== ").map_or(&*log, |(_, last)| last);
    status.success().then_some(count).ok_or(format!("{last_block}ended with {status}"))
}

/// With a network and processes of its own: the manual's ports are free, no packet leaves, and no
/// server outlives its page.
fn sandbox(folder: &Path, log: &File) -> Command {
    let mut command = Command::new("timeout");
    command.args(["--foreground", "--signal=KILL", PATIENCE, "unshare"]);
    command.args((!nix::unistd::geteuid().is_root()).then_some("--map-root-user"));
    command.args(["--net", "--pid", "--mount-proc", "--kill-child", "bash", "script"]);
    let path = format!(
        "{}:/usr/sbin:/sbin:{}",
        programs::folder().display(),
        std::env::var("PATH").unwrap()
    );
    command.current_dir(folder).env_clear().env("PATH", path).env("SOURCE", root());
    command.stdout(log.try_clone().unwrap()).stderr(log.try_clone().unwrap());
    command
}

#[test]
fn every_block_runs_or_says_why_not() {
    let (mut ran, mut faults, pages) = (0, Vec::new(), page::all());
    for page in &pages {
        run(page).map_or_else(|fault| faults.push(fault), |count| ran += count);
    }
    assert_none(faults);
    let blocks = pages
        .iter()
        .flat_map(|page| &page.blocks)
        .filter(|it| it.language != "text" || it.comment.is_some());
    println!("{ran} of {} blocks ran", blocks.count());
    assert!(ran > 0);
}

#[test]
fn a_block_that_fails_is_named_and_changes_nothing_outside() {
    let run = |markdown: &str| run(&Page::parse("a.md".as_ref(), markdown));
    assert_eq!(
        run("```sh\nA=1\n```\n<!-- test: grep \"$A\" \"$BLOCK\" -->\n```toml\n1\n```"),
        Ok(2)
    );
    assert_eq!(run("<!-- not run: it fails -->\n```sh\nfalse\n```"), Ok(0));
    for (markdown, fault) in [
        ("```sh\ntrue\n```\n```sh\nfalse | true\ntrue\n```", "a.md:4\n"),
        ("```sh\ntouch \"$SOURCE/stray\"\n```", "Read-only"),
        ("```toml\n```", "a.md:1: put <!--"),
        ("    indented\n", "a.md:1: fence"),
    ] {
        assert!(run(markdown).is_err_and(|found| found.contains(fault)), "{markdown}");
    }
}
