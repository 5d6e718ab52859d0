//! `image-gen lock`. It downloads with the machine's curl and git, which know its proxies and
//! certificate authorities.

use std::fmt;
use std::fs::{self, File};
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use sha2::{Digest, Sha256};
use sumcast_console::{Format, count, log};

use super::RecipeArgs;
use super::resolve::{self, run};
use crate::lock::Lock;
use crate::plan::{Plan, Source, UNPINNED_PACKAGE, Unpinned};
use crate::recipe::Kind;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  image-gen lock slurmd.toml --set arch=arm64")]
pub struct Args {
    #[command(flatten)]
    input: RecipeArgs,

    /// Also download and verify every file into this folder, for use as `mirrors.sources`
    #[arg(long, value_name = "FOLDER")]
    fill_mirror: Option<PathBuf>,

    /// How to print the result
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Serialize)]
struct Report {
    file: String,
    added: Vec<Pin>,
}

#[derive(Serialize)]
struct Pin {
    source: String,
    pin: String,
}

impl Pin {
    fn of_package(line: &str) -> Option<Self> {
        let (source, sums) = line.split_once(" --hash=sha256:").or(line.split_once('#'))?;
        Some(Self { source: source.into(), pin: sums.replace("--hash=sha256:", "") })
    }
}

pub fn main(args: &Args) -> Result<ExitCode> {
    let (plan, findings) = args.input.plan(Unpinned::Accept)?;
    let Some(plan) = plan else {
        super::log(&findings);
        return Ok(ExitCode::FAILURE);
    };
    let path = Lock::path(&args.input.recipe);
    let mut report = Report { file: path.display().to_string(), added: Vec::new() };
    ensure!(path != args.input.recipe, "a recipe's name must not end in .lock; rename it");
    // Entries that this recipe does not use now may serve it under other --set values.
    let mut lock = Lock::default();
    lock.read(&args.input.recipe)?;
    let mut failures = 0;
    for (unit, source) in
        plan.units.iter().flat_map(|it| it.sources.iter().map(move |source| (it, source)))
    {
        match pin(args, &plan, &unit.name, source) {
            Ok(Some(pin)) if !source.is_pinned() => {
                let is_git = matches!(source, Source::Git { .. });
                let entries = if is_git { &mut lock.commits } else { &mut lock.sha256 };
                entries.insert(source.address(), pin.clone());
                super::write_file(&path, lock.to_text()?.as_bytes(), 0o666)?;
                report.added.push(Pin { source: source.address(), pin });
            }
            Ok(_) => {}
            Err(error) => {
                log(&format!("error: {}: {error:#}", unit.name));
                failures += 1;
            }
        }
    }
    let wheels = plan.unlocked.wheels.iter();
    let wheels = wheels.map(|it| ("pip", it.key(), resolve::wheels(it, plan.mirror("pip"))));
    let conda = plan.unlocked.conda.iter().map(|it| ("conda", it.key(), resolve::conda(it)));
    for (installer, key, lines) in wheels.chain(conda) {
        match lines {
            Ok(lines) => {
                report.added.extend(lines.iter().filter_map(|line| Pin::of_package(line)));
                let entries = if installer == "pip" { &mut lock.wheels } else { &mut lock.conda };
                entries.insert(key, lines);
                super::write_file(&path, lock.to_text()?.as_bytes(), 0o666)?;
            }
            Err(error) => {
                log(&format!("error: {installer}'s packages: {error:#}"));
                failures += 1;
            }
        }
    }
    for found in findings.iter().filter(|found| found.problem.rule == UNPINNED_PACKAGE) {
        log(&found.to_string());
        failures += 1;
    }
    ensure!(failures == 0, "{} failed; what the others gave is kept", count(failures, "pin"));
    args.format.print(&report)?;
    Ok(ExitCode::SUCCESS)
}

fn pin(args: &Args, plan: &Plan, component: &str, source: &Source) -> Result<Option<String>> {
    match source {
        Source::Git { url, tag, commit: None } => commit_of(url, tag).map(Some),
        Source::File { url, name, sha256, .. }
            if sha256.is_none() || args.fill_mirror.is_some() =>
        {
            let copy = args.fill_mirror.as_ref().map(|folder| folder.join(component).join(name));
            // The build will take the mirror's file, so that is the one to pin.
            let mirror = plan.mirror("sources").filter(|_| copy.is_none());
            let mut file = match mirror.map(|mirror| format!("{mirror}/{component}/{name}")) {
                Some(path) if !path.contains("://") => File::open(&path).with_context(|| {
                    format!("cannot read {path}; run this in the build context")
                })?,
                mirrored => download(mirrored.as_ref().unwrap_or(url))?,
            };
            let sum = checksum(&mut file)?;
            if let Some(expected) = sha256 {
                ensure!(sum == *expected, "{url} has SHA-256 {sum}, not {expected}");
            }
            if let Some(path) = copy {
                keep(&mut file, &path)?;
            }
            Ok(Some(sum))
        }
        _ => Ok(None),
    }
}

/// Into a file with no name, so that Ctrl-C leaves nothing.
fn download(url: &str) -> Result<File> {
    log(&format!("downloading {url}"));
    let file = tempfile::tempfile()?;
    let mut curl = Command::new("curl");
    curl.args(["--fail", "--silent", "--show-error", "--location", "--globoff"]);
    curl.args(["--connect-timeout", "30", "--speed-time", "60"]);
    if url.starts_with("https:") {
        curl.args(["--proto", "=https"]);
    }
    run(curl.arg(url).stdout(file.try_clone()?))
        .with_context(|| format!("cannot download {url}"))?;
    ensure!(file.metadata()?.len() > 0, "{url} is empty");
    Ok(file)
}

fn checksum(file: &mut File) -> Result<String> {
    file.rewind()?;
    let (mut hash, mut buffer) = (Sha256::new(), vec![0; 1 << 16]);
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(hash.finalize().iter().map(|byte| format!("{byte:02x}")).collect()),
            length => hash.update(&buffer[..length]),
        }
    }
}

/// A piece of a file must never stand in the mirror, where a later `lock` would pin it.
fn keep(file: &mut File, path: &Path) -> Result<()> {
    let folder = path.with_file_name("");
    fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
    file.rewind()?;
    super::write_file(path, file, 0o666)
}

fn commit_of(url: &str, tag: &str) -> Result<String> {
    log(&format!("asking {url} for {tag}"));
    let names = [format!("refs/tags/{tag}"), format!("refs/tags/{tag}^{{}}")];
    let mut git = Command::new("git");
    let listing = run(git.env("GIT_TERMINAL_PROMPT", "0").args(["ls-remote", url]).args(&names))?;
    // An annotated tag's commit is on the line with ^{}.
    let find =
        |name: &String| listing.lines().find_map(|it| it.strip_suffix(name)?.strip_suffix('\t'));
    let commit = names.iter().rev().find_map(find).filter(|commit| Kind::Commit.admits(commit));
    Ok(commit.with_context(|| format!("{url} has no tag {tag}"))?.into())
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.added.iter().try_for_each(|Pin { source, pin }| writeln!(f, "{pin}  {source}"))?;
        match self.added.len() {
            0 => writeln!(f, "Every download was pinned already."),
            added => writeln!(f, "Recorded {} in {}.", count(added, "pin"), self.file),
        }
    }
}
