//! Whether a Python package has a wheel for the image. pip would say so only after all that compiles.

use anyhow::{Context, Result};
use sumcast_catalogue::{Version, releases};

use super::pip::name_of;
use super::platform::Platform;
use super::select::Selected;
use crate::base;
use crate::component::PublishedFor;
use crate::diagnostic::{Findings, Problem};
use crate::pattern::{group, regex};

/// Most packages on record have wheels for it.
const COMMON_PYTHON: &str = "3.12";

pub fn check(
    selected: &Selected,
    python: Option<&Selected>,
    platform: &Platform,
    findings: &mut Findings,
) -> Result<()> {
    let request = &selected.request;
    // Nothing is known of other releases.
    if selected.version.as_ref().is_some_and(|it| !request.definition.versions.contains(it)) {
        return Ok(());
    }
    let python = python.map(|python| release(python, platform)).transpose()?.flatten();
    for published in selected.parts().filter_map(|part| part.published_for.as_ref()) {
        let problem = judge(selected, published, python.as_ref(), platform)?;
        findings.extend(problem.map(|problem| request.settings.place.report(problem)));
    }
    Ok(())
}

/// Such as `3.12`. Unknown for the base's own Python, unless the recipe names it.
pub fn release(python: &Selected, platform: &Platform) -> Result<Option<Version>> {
    let settings = &python.request.settings;
    let release = match settings.texts("conda").find(|package| name_of(package) == "python") {
        Some(package) => group(regex!(r"^python[= ]+(\d+\.\d+)"), package),
        None if python.scope.holds("from == 'distribution'")? => Some(platform.support.python),
        None if python.scope.holds("from == 'base'")? => {
            settings.text_of("release").and_then(|it| group(regex!(r"^(\d+\.\d+)"), it))
        }
        None => python.version.as_deref().and_then(releases::miniforge_python),
    };
    Ok(release.and_then(Version::parse))
}

fn judge(
    selected: &Selected,
    published: &PublishedFor,
    python: Option<&Version>,
    platform: &Platform,
) -> Result<Option<Problem>> {
    let (scope, title) = (&selected.scope, &selected.request.definition.title);
    let (arch, glibc) = (scope.text(&published.arch)?, scope.text(&published.glibc)?);
    let releases = scope.text(&published.python)?;
    let (lack, remedy) = if !arch.is_empty() && arch != platform.arch.kernel() {
        (format!("only for {arch}"), format!("use arch = \"{arch}\", or drop it"))
    } else if Version::parse(&glibc) > Version::parse(platform.support.glibc) {
        let (label, own) = (base::label(&platform.distribution), platform.support.glibc);
        (format!("for glibc {glibc} or later, and {label} has {own}"), "use a newer base".into())
    } else if let Some(python) = python
        && !covers(&releases, python).with_context(|| format!("`{releases}` names no Pythons"))?
    {
        let is_common = Version::parse(COMMON_PYTHON).and_then(|it| covers(&releases, &it));
        let newest = releases.rsplit(' ').next().filter(|_| is_common == Some(false));
        let remedy = format!(
            "give python the option conda = [\"python={}\"]",
            newest.unwrap_or(COMMON_PYTHON)
        );
        (format!("for Python {releases}, and the image has {python}"), remedy)
    } else {
        return Ok(None);
    };
    Ok(Some(Problem::error("no-wheel", format!("{title} is published {lack}"), remedy)))
}

/// `releases` reads `A`, `A to B`, `A or later` or `A and B`.
fn covers(releases: &str, python: &Version) -> Option<bool> {
    let [first, word, last] = *releases.split(' ').collect::<Vec<_>>() else {
        return Some(Version::parse(releases)? == *python);
    };
    let first = &Version::parse(first)?;
    match (word, Version::parse(last)) {
        ("or", None) => Some(python >= first),
        ("to", Some(last)) => Some((first..=&last).contains(&python)),
        ("and", Some(last)) => Some([first, &last].contains(&python)),
        _ => None,
    }
}
