//! `plan`: how the node differs from its spec.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::Args;
use super::entry::{Entry, Owner};
use super::journal::{History, Lifetime};
use super::summary::Summary;
use crate::node::Node;
use crate::provision::software::Software;
use crate::provision::{self, Content, Wanted};
use crate::root::Root;
use crate::spec::Spec;
use crate::target::Target;
use crate::text::join;

pub struct Change {
    /// As the node sees it, with links resolved.
    pub path: PathBuf,
    pub before: Entry,
    pub after: Entry,
}

pub fn main(target: &Target, args: &Args) -> Result<()> {
    let node = target.node()?;
    let spec = target.required_spec(&node.root)?;
    Ok(args.format.print(&foresee(&node, &spec, args.no_packages)?)?)
}

/// Finds every error that can be found before a change is made.
pub fn foresee(node: &Node, spec: &Spec, no_packages: bool) -> Result<Summary> {
    let software = if no_packages { Software::default() } else { Software::wanted(node, spec)? };
    let wants = provision::files(node, spec)?;
    let mut summary = Summary {
        packages: software
            .missing_packages(node.packages())
            .iter()
            .map(|p| p.to_string())
            .collect(),
        downloads: software.missing_downloads(node).map(|download| download.to_string()).collect(),
        notes: [&software.notes[..], &wants.notes].concat(),
        ..Summary::default()
    };
    let unpinned = software.unpinned(node).into_iter();
    summary.notes.extend(unpinned.map(|cause| format!("apply will refuse: {cause}")));
    let mut changes = Vec::new();
    for wanted in software.repositories.iter().chain(&wants.files) {
        changes.extend(change_for(&node.root, wanted)?);
    }
    match History::read(&node.root) {
        Ok(history) => {
            changes.extend(unwanted(&node.root, &history, &wants.files, &mut summary.notes)?)
        }
        Err(error) => {
            summary.notes.push(format!("files that apply would undo are not shown: {error:#}"))
        }
    }
    summary.files = changes.iter().map(Change::row).collect();
    Ok(summary)
}

/// For `check`, which must be quick and must not need the files that programs were copied from.
pub fn drift(node: &Node, spec: &Spec) -> Result<Vec<String>> {
    let software = Software::wanted(node, spec)?;
    let packages = software.missing_packages(node.packages());
    let mut found = Vec::new();
    if !packages.is_empty() {
        found.push(format!("not installed: {}", join(packages, ", ")));
    }
    found.extend(software.missing_downloads(node).map(|d| format!("{} is not installed", d.name)));
    for wanted in software.repositories.iter().chain(&provision::files(node, spec)?.files) {
        let differs = match wanted.content {
            _ if wanted.path == crate::spec::APPLIED => false,
            Content::Copy { .. } => !node.root.exists(&wanted.path),
            _ => change_for(&node.root, wanted)?.is_some(),
        };
        found.extend(differs.then(|| format!("{} differs", wanted.path)));
    }
    Ok(found)
}

/// A file is written through a link that stands at its path; a link replaces it.
fn place(root: &Root, wanted: &Wanted) -> Option<PathBuf> {
    let path = Path::new(&wanted.path);
    match wanted.content {
        Content::Link(_) => Some(root.canonical(path.parent()?)?.join(path.file_name()?)),
        _ => root.canonical(path),
    }
}

pub fn change_for(root: &Root, wanted: &Wanted) -> Result<Option<Change>> {
    let name = &wanted.path;
    let path = place(root, wanted).with_context(|| format!("{name} is in a loop of links"))?;
    let before = Entry::read(&root.join(&path)).with_context(|| format!("cannot read {name}"))?;
    let (old, old_mode, owner) = match (&before, &wanted.content) {
        (Entry::Folder { .. }, Content::Folder { .. }) => return Ok(None),
        (Entry::Folder { .. }, _) => bail!("{name} is a folder; move it away"),
        (Entry::File { .. }, Content::Folder { .. }) => {
            bail!("{name} is not a folder; move it away")
        }
        (Entry::File { content, mode, owner }, _) => (&content[..], *mode, *owner),
        (Entry::Link { owner, .. }, _) => (&[][..], 0o644, *owner),
        (Entry::Absent, _) => (&[][..], 0o644, Owner::current()),
    };
    let after = match &wanted.content {
        Content::Own { text, mode } => {
            Entry::File { content: text.clone().into(), mode: *mode, owner }
        }
        Content::Shared(edit) => {
            // One character for each byte, so that others' lines survive in any encoding.
            let edited = edit(&old.iter().copied().map(char::from).collect::<String>());
            let content: Vec<u8> = edited.chars().map(|c| c as u8).collect();
            if content == old {
                return Ok(None);
            }
            Entry::File { content, mode: old_mode, owner }
        }
        Content::Copy { source } => match fs::read(source) {
            Ok(content) => Entry::File { content, mode: 0o755, owner },
            Err(_) if before != Entry::Absent && !source.exists() => return Ok(None),
            Err(error) => bail!(
                "cannot copy {} to {name}: {error}; give its path under [sumcast]",
                source.display()
            ),
        },
        Content::Link(target) => Entry::Link { target: target.into(), owner },
        Content::Folder { mode } => Entry::Folder { mode: *mode },
    };
    Ok((before != after).then_some(Change { path, before, after }))
}

/// The undoing of what an earlier spec asked for and this one does not.
pub fn unwanted(
    root: &Root,
    history: &History,
    wanted: &[Wanted],
    notes: &mut Vec<String>,
) -> Result<Vec<Change>> {
    let places: Vec<_> = wanted.iter().filter_map(|wanted| place(root, wanted)).collect();
    let mut changes = Vec::new();
    for path in
        history.paths(Some(Lifetime::WhileWanted)).into_iter().filter(|p| !places.contains(p))
    {
        let before = Entry::read(&root.join(&path))?;
        match history.original(root, &path, &before)? {
            Some(after) if after == before => {}
            Some(after) => changes.push(Change { path, before, after }),
            None => notes.push(format!(
                "{} has left the spec, but was edited: take our part out by hand",
                path.display()
            )),
        }
    }
    Ok(changes)
}
