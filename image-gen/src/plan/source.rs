//! Where a component's files come from, and what pins them.

use anyhow::{Result, bail};
use serde::Serialize;

use super::select::Selected;
use crate::component::Part;
use crate::diagnostic::{Findings, Problem};
use crate::lock::Lock;
use crate::pattern::{group, regex};

#[derive(Clone, Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Source {
    File {
        url: String,
        /// Its name in the build folder and in a mirror.
        name: String,
        sha256: Option<String>,
        #[serde(skip)]
        is_archive: bool,
    },
    Git {
        url: String,
        tag: String,
        commit: Option<String>,
    },
}

impl Source {
    pub fn is_pinned(&self) -> bool {
        matches!(self, Self::File { sha256: Some(_), .. } | Self::Git { commit: Some(_), .. })
    }

    /// Its key in a lock file.
    pub fn address(&self) -> String {
        match self {
            Self::File { url, .. } => url.clone(),
            Self::Git { url, tag, .. } => format!("{url}#{tag}"),
        }
    }
}

pub fn sources(selected: &Selected, lock: &Lock, findings: &mut Findings) -> Result<Vec<Source>> {
    let (scope, settings) = (&selected.scope, &selected.request.settings);
    let mut urls = Vec::new();
    for part in selected.parts() {
        let usual_git = part.git.as_ref().filter(|_| settings.get("url").is_none());
        if part.has_source_tree()
            && let Some(url) = settings.text_of("git").or(usual_git.map(String::as_str))
        {
            return Ok(vec![checkout(selected, url, &scope.text(&part.tag)?, lock)?]);
        }
        if part.has_source_tree() {
            urls.push((scope.text(part.archive.as_deref().unwrap_or_default())?, true));
        }
        urls.extend(scope.words(&part.downloads)?.into_iter().map(|url| (url, false)));
    }
    let given = settings.items("sha256");
    if !given.is_empty() && !urls.is_empty() && given.len() != urls.len() {
        let names: Vec<_> = urls.iter().map(|(url, _)| file_name(url)).collect();
        let message =
            format!("`{}` has {}", selected.name, sumcast_console::count(urls.len(), "download"));
        let remedy = format!("give one checksum for each, in this order: {}", names.join(", "));
        bail!(settings.place_of("sha256").error("bad-value", message, remedy));
    }
    let is_alone = urls.len() == 1;
    let file = |(index, (usual, is_archive)): (usize, (String, bool))| {
        let chosen = settings.text_of("url");
        let name = file_name(if usual.is_empty() { chosen.unwrap_or_default() } else { &usual });
        let recorded = selected.request.definition.record().sha256(&usual);
        let url = match chosen {
            Some(url) if is_alone => url.to_owned(),
            Some(folder) => format!("{}/{name}", folder.trim_end_matches('/')),
            None => usual,
        };
        let given = given.get(index).map(|node| (node, node.text().to_lowercase()));
        if let (Some((node, given)), Some(recorded), None) = (&given, recorded, chosen)
            && given != recorded
        {
            let message = format!("the checksum on record for {name} is {recorded}");
            let remedy = "drop `sha256`, unless you know that upstream replaced the file";
            findings.add(node.place.report(Problem::warning("checksum-differs", message, remedy)));
        }
        // A stored lock file outranks a checksum that came on record later.
        let known = lock.sha256.get(&url).map(String::as_str).or(recorded);
        let sha256 = given.map(|(_, sum)| sum).or(known.map(str::to_owned));
        Source::File { url, name, sha256, is_archive }
    };
    Ok(urls.into_iter().enumerate().map(file).collect())
}

fn checkout(selected: &Selected, url: &str, usual_tag: &str, lock: &Lock) -> Result<Source> {
    let settings = &selected.request.settings;
    let tag = settings.text_of("tag").unwrap_or(usual_tag).to_owned();
    let recorded = selected.request.definition.record().pins.get(&tag);
    let known = recorded.filter(|_| settings.get("git").is_none());
    let known = known.or(lock.commits.get(&format!("{url}#{tag}"))).cloned();
    let commit = settings.text_of("commit").map(str::to_lowercase).or(known);
    if tag.is_empty() && commit.is_none() {
        let message = format!("nothing says what to check out from {url}");
        bail!(settings.place_of("git").error("moving-branch", message, "give `commit` or `tag`"));
    }
    Ok(Source::Git { url: url.into(), tag, commit })
}

fn file_name(url: &str) -> String {
    let last = url.split('?').next().and_then(|path| path.rsplit('/').next()).unwrap_or_default();
    let is_plain = |c: &char| c.is_ascii_alphanumeric() || "._+-".contains(*c);
    let name: String = last.chars().filter(is_plain).collect();
    if name.starts_with(|c: char| c.is_ascii_alphanumeric()) { name } else { "source.tar".into() }
}

/// An option that would be ignored is a mistake.
pub fn check_options(selected: &Selected, sources: &[Source], findings: &mut Findings) {
    let (definition, settings) = (&selected.request.definition, &selected.request.settings);
    let any = |has: fn(&Part) -> bool| selected.parts().any(has);
    let is_git = matches!(sources, [Source::Git { .. }]);
    let has_files = !is_git && !sources.is_empty();
    for (key, has_effect) in [
        ("version", selected.version.is_some()),
        ("sha256", has_files || any(Part::takes_checksum)),
        ("url", has_files),
        ("git", is_git),
        ("tag", is_git),
        ("commit", is_git),
        ("patches", any(|part| part.has_source_tree() || !part.copy.is_empty())),
        ("args", any(|part| part.system.is_some())),
        ("autogen", any(|part| !part.autogen.is_empty())),
    ] {
        let has_effect = has_effect || key != "version" && definition.has_own_option(key);
        if let Some(node) = settings.get(key).filter(|_| !has_effect) {
            let message =
                format!("`{key}` has no effect on `{}` with these options", selected.name);
            let remedy = format!("drop it, or see `image-gen explain {}`", definition.name);
            findings.add(node.place.error("no-effect", message, remedy));
        }
    }
    let is_vouched_for = settings.is_set("trust-version")
        || ["sha256", "commit"].iter().any(|key| settings.get(key).is_some());
    if let Some(version) = selected.version.as_ref().filter(|_| !is_vouched_for)
        && !definition.versions.is_empty()
        && !definition.versions.contains(version)
    {
        let proof = match (is_git, has_files || any(Part::takes_checksum)) {
            (true, _) => "give its `commit`",
            (_, true) => "give its `sha256`",
            _ => "set trust-version = true",
        };
        let message = format!("{} {version} is not on record", definition.title);
        let remedy = format!("{proof}, or use one of {}", definition.versions.join(", "));
        findings.add(settings.place_of("version").error("unknown-version", message, remedy));
    }
}

/// Flags, rules and the checksum on record follow `version`, whatever `url` or `tag` fetches.
pub fn check_release(selected: &Selected, findings: &mut Findings) {
    let settings = &selected.request.settings;
    let Some(default) = selected.version.as_ref().filter(|_| settings.get("version").is_none())
    else {
        return;
    };
    for node in ["url", "tag"].iter().filter_map(|key| settings.get(key)) {
        // In a URL, only the file's name counts.
        let release = regex!(r"^(?:https?://.+/)?[^/]*?(\d+\.\d+(?:\.\d+)?)[^/]*$");
        if let Some(named) = group(release, node.text())
            && !default.starts_with(named)
        {
            let message = format!("this names {named}, and would be built as if it were {default}");
            let problem = Problem::warning("unknown-version", message, "give `version` too");
            findings.add(node.place.report(problem));
        }
    }
}
