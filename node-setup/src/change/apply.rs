//! `apply`: repositories, packages, downloads, files, and then the commands that they call for.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use sumcast_catalogue::Family;

use super::download;
use super::entry::{Entry, Owner};
use super::journal::{Journal, Lifetime};
use super::plan;
use super::services::{self, is_booted};
use super::summary::Summary;
use crate::node::Node;
use crate::packages::{self, Package};
use crate::process;
use crate::provision::software::Software;
use crate::provision::{self, Content, Needs, Wanted};
use crate::root::Root;
use crate::spec::Spec;
use crate::target::Target;

/// Debian's packages start their services unless this program forbids it.
const SERVICE_POLICY: &str = "/usr/sbin/policy-rc.d";

#[derive(clap::Args)]
#[group(id = "apply")]
pub struct Args {
    #[command(flatten)]
    common: super::Args,

    /// Change nothing, and show what would change, as `plan` does
    #[arg(long)]
    dry_run: bool,

    /// Install a download that has no checksum, on the word of TLS alone, and print its sum
    #[arg(long)]
    allow_unpinned: bool,
}

pub struct Run {
    pub root: Root,
    pub journal: Journal,
    summary: Summary,
    allows_unpinned: bool,
}

pub fn main(target: &Target, Args { common: args, dry_run, allow_unpinned }: &Args) -> Result<()> {
    if *dry_run {
        return plan::main(target, args);
    }
    let node = target.node()?;
    let spec = target.required_spec(&node.root)?;
    let foreseen = plan::foresee(&node, &spec, args.no_packages).context("nothing was changed")?;
    let software =
        if args.no_packages { Software::default() } else { Software::wanted(&node, &spec)? };
    if let Some(program) = software.family.map(packages::program) {
        ensure!(
            node.root.which(program).is_some()
                || foreseen.packages.len() + foreseen.downloads.len() == 0,
            "nothing was changed: the node has no {program}; --no-packages writes only the files"
        );
    }
    let unpinned = software.unpinned(&node);
    ensure!(*allow_unpinned || unpinned.is_empty(), "nothing was changed: {}", unpinned.join(". "));
    let summary = Summary { applied: true, notes: software.notes.clone(), ..Summary::default() };
    let mut run = Run {
        root: node.root.clone(),
        journal: Journal::open(&node.root)?,
        summary,
        allows_unpinned: *allow_unpinned,
    };
    let done =
        run.software(target, &spec, &software).and_then(|()| run.files(&target.node()?, &spec));
    done.context(
        "apply stopped part way; run it again to finish, or `node-setup rollback` to undo it",
    )?;
    Ok(args.format.print(&run.summary)?)
}

impl Run {
    fn software(&mut self, target: &Target, spec: &Spec, software: &Software) -> Result<()> {
        let Some(family) = software.family else { return Ok(()) };
        let node = target.node()?;
        self.install_missing(family, &software.prerequisites)?;
        for key in software.keys.iter().filter(|key| key.is_missing(&node)) {
            download::install(self, family, key)?;
            self.summary.downloads.push(key.to_string());
        }
        for repository in &software.repositories {
            self.write(repository, Lifetime::UntilRollback)?;
        }
        self.install_missing(family, &software.packages)?;
        // What is built against Slurm or CUDA depends on the packages that have just come.
        let node = target.node()?;
        for release in Software::releases(&node, spec, family) {
            if release.is_missing(&node) {
                if let Some(cause) = release.unpinned().filter(|_| !self.allows_unpinned) {
                    bail!(cause);
                }
                download::install(self, family, &release)?;
                self.summary.downloads.push(release.to_string());
            }
        }
        Ok(())
    }

    fn install_missing(&mut self, family: Family, wanted: &[Package]) -> Result<()> {
        let installed = packages::installed(&self.root);
        let missing: Vec<_> = wanted.iter().filter(|package| !package.is_in(&installed)).collect();
        if missing.is_empty() {
            return Ok(());
        }
        self.journal.history.packages.extend(missing.iter().map(|package| package.name.clone()));
        self.journal.save()?;
        self.install(family, &missing.iter().map(|p| p.argument(family)).collect::<Vec<_>>())?;
        let installed = packages::installed(&self.root);
        for package in missing {
            let hint = "name the package itself, not one that it provides";
            ensure!(package.is_in(&installed), "{package} is still not installed; {hint}");
            self.summary.packages.push(package.to_string());
        }
        Ok(())
    }

    pub fn install(&mut self, family: Family, arguments: &[String]) -> Result<()> {
        let before = packages::installed(&self.root);
        let policy: Option<PathBuf> = self.root.canonical(SERVICE_POLICY).filter(|path| {
            family == Family::Debian && !self.root.is_live() && !self.root.exists(path)
        });
        if let Some(path) = &policy {
            let content = b"#!/bin/sh\nexit 101\n".to_vec();
            let refusal = Entry::File { content, mode: 0o755, owner: Owner::current() };
            self.journal.change(path, &refusal, Lifetime::WhileWanted)?;
        }
        let outcome = packages::install(&self.root, family, arguments);
        if let Some(path) = &policy {
            self.journal.restore(path, &Entry::Absent)?;
        }
        let new =
            packages::installed(&self.root).into_keys().filter(|name| !before.contains_key(name));
        self.journal.history.packages.extend(new);
        outcome.and(self.journal.save())
    }

    fn files(&mut self, node: &Node, spec: &Spec) -> Result<()> {
        let wants = provision::files(node, spec)?;
        self.summary.notes.extend(wants.notes);
        for wanted in &wants.files {
            // A folder may have filled with users' data since.
            let is_folder = matches!(wanted.content, Content::Folder { .. });
            self.write(
                wanted,
                if is_folder { Lifetime::UntilRollback } else { Lifetime::WhileWanted },
            )?;
        }
        let history = &self.journal.history;
        let unwanted = plan::unwanted(&self.root, history, &wants.files, &mut self.summary.notes)?;
        services::stop_units(&self.root, &unwanted);
        for change in &unwanted {
            self.journal.restore(&change.path, &change.after)?;
            self.journal.save()?;
            self.summary.files.push(change.row());
        }
        services::reload(&self.root, &unwanted)?;
        self.activate(&wants.files)
    }

    fn write(&mut self, wanted: &Wanted, lifetime: Lifetime) -> Result<()> {
        let Some(change) = plan::change_for(&self.root, wanted)? else { return Ok(()) };
        if !wanted.commands.is_empty() {
            self.journal.history.pending.insert(wanted.path.clone());
        }
        self.journal.change(&change.path, &change.after, lifetime)?;
        self.summary.files.push(change.row());
        Ok(())
    }

    /// Runs the commands of the files that this run changed, or that an interrupted one did.
    fn activate(&mut self, files: &[Wanted]) -> Result<()> {
        let pending = std::mem::take(&mut self.journal.history.pending);
        let changed = files.iter().filter(|file| pending.contains(&file.path));
        let commands: Vec<_> = changed.flat_map(|file| &file.commands).collect();
        for (index, command @ (needs, words)) in commands.iter().copied().enumerate() {
            // Several files may share a command.
            let (Some((program, args)), false) =
                (words.split_first(), commands[..index].contains(&command))
            else {
                continue;
            };
            let obstacle = match needs {
                Needs::Host if !is_booted(&self.root) => Some("this is not a booted host"),
                Needs::Network if !self.root.is_live() => Some("this is not the running system"),
                _ => self.root.which(program).is_none().then_some("it is not installed"),
            };
            match obstacle {
                Some(why) => {
                    self.summary.notes.push(format!("did not run `{}`: {why}", words.join(" ")))
                }
                None => process::run(self.root.command(program).args(args))?,
            }
        }
        if pending.is_empty() { Ok(()) } else { self.journal.save() }
    }
}
