//! The components' own rules, for the builds of them that a Dockerfile holds.

use std::collections::BTreeMap;

use anyhow::Result;
use minijinja::Value;
use sumcast_catalogue::Version;

use crate::component::template::{Scope, Variables, variable_name};
use crate::component::{Definition, Rule};
use crate::diagnostic::Problem;
use crate::lint::Found;
use crate::lint::dockerfile::Dockerfile;
use crate::lint::words::{Command, Word};
use crate::pattern::{group, regex};

const MAX_ARGUMENTS: usize = 200;

/// The project and version in such as `ucx-1.8.1.tar.gz` or `gdrcopy/archive/v2.1.tar.gz`.
fn release(word: &Word) -> Option<(String, &str)> {
    let pattern = regex!(
        r"([A-Za-z]+)(?:-|/archive/(?:refs/tags/)?v)(\d+\.\d+(?:\.\d+)?)(?:\.tar|\.tgz|/|$)"
    );
    let found = pattern.captures_iter(&word.text).last()?;
    Some((found.get(1)?.as_str().to_lowercase(), found.get(2)?.as_str()))
}

/// The project and version in `git clone -b v2.5 https://github.com/NVIDIA/gdrcopy.git`.
fn cloned_release(clone: &Command) -> Option<(String, &str)> {
    let url = clone.words.iter().find(|word| word.text.contains("://"))?;
    let name = url.text.trim_end_matches(".git").rsplit('/').next()?;
    let version = clone.branches().find_map(|it| group(regex!(r"^v?(\d+(?:\.\d+)+)$"), it))?;
    Some((name.to_lowercase(), version))
}

pub fn check(file: &Dockerfile, definitions: &[Definition], found: &mut Found) -> Result<()> {
    let commands = || file.stages.iter().flat_map(|stage| stage.commands());
    let versions: BTreeMap<_, _> =
        commands().flat_map(|it| &it.words).filter_map(release).collect();
    // The release that was named last is the one that `configure` and `make` work on.
    let mut current = None;
    let defined = |name: &str| definitions.iter().find(|it| it.name == name);
    let stages = file.stages.iter().enumerate();
    for (index, command) in stages.flat_map(|(index, it)| it.commands().map(move |it| (index, it)))
    {
        if command.is("git", "clone") {
            current = cloned_release(command).and_then(|(name, version)| {
                Some((defined(&name)?, version, command.words[0].line))
            });
        }
        for (word, (name, version)) in
            command.words.iter().filter_map(|it| Some((it, release(it)?)))
        {
            let is_same = current.is_some_and(|(it, _, _): (&Definition, _, _)| it.name == name);
            if !is_same && !word.text.starts_with('-') {
                current = defined(&name).map(|it| (it, version, word.line));
            }
        }
        let is_build = command.program() == "make" || command.program().starts_with("configure");
        let Some((definition, version, line)) = current.filter(|_| is_build) else { continue };
        let mut variables =
            Variables::from([("version".into(), version.into()), ("linting".into(), true.into())]);
        for other in definition.related() {
            let known = versions.get(other).map(|&it| Value::from_pairs([("version", it)]));
            variables.insert(variable_name(other), known.into());
        }
        if let Some(toolkit) = &file.stages[index].base.cuda {
            variables.insert("cuda".into(), toolkit.to_string().into());
        }
        for rule in definition.rules.iter().filter(|rule| rule.lint) {
            if let Some(problem) = judge(rule, &mut variables, &[])? {
                found.add(line, problem);
                continue;
            }
            for word in command.words.iter().take(MAX_ARGUMENTS) {
                found.add(word.line, judge(rule, &mut variables, &[&word.text])?);
            }
        }
    }
    Ok(())
}

fn judge(rule: &Rule, variables: &mut Variables, args: &[&str]) -> Result<Option<Problem>> {
    variables.insert("args".into(), args.iter().copied().collect());
    rule.judge(&Scope::new(variables))
}

pub fn check_pyxis(file: &Dockerfile, found: &mut Found) {
    let words = || file.stages.iter().flat_map(|stage| stage.words());
    let Some(loader) = file.shipped().first().and_then(|stage| stage.base.slurm.as_ref()) else {
        return;
    };
    if !words().any(|word| word.text.contains("pyxis")) {
        return;
    }
    let images =
        file.stages.iter().filter_map(|stage| Some((stage.base.slurm.clone()?, stage.line())));
    let sources = words().filter_map(|word| {
        let (_, version) = release(word).filter(|(name, _)| name == "slurm")?;
        Some((Version::parse(version)?, word.line))
    });
    if let Some((other, line)) =
        images.chain(sources).find(|(it, _)| it.series() != loader.series())
    {
        let message = format!("Slurm {loader} will refuse a Pyxis that is built against {other}");
        found.error(line, "pyxis-slurm", message, "take the headers from the final image's base");
    }
}
