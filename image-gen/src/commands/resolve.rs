//! Resolves pip's packages for `image-gen lock`. uv does it, because pip resolves only for the
//! Python and the platform that it runs on.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use sumcast_console::log;

use crate::plan::{Requirements, hashed};
use crate::recipe::Kind;

/// What is needed of a pylock.toml.
#[derive(Deserialize)]
struct Resolution {
    packages: Vec<Package>,
}

#[derive(Deserialize)]
struct Package {
    name: String,
    version: String,
    #[serde(default)]
    wheels: Vec<File>,
    sdist: Option<File>,
}

#[derive(Deserialize)]
struct File {
    hashes: Hashes,
}

#[derive(Deserialize)]
struct Hashes {
    sha256: Option<String>,
}

/// The lines of a requirements file that has every package, each with its hashes.
pub fn wheels(wanted: &Requirements, mirror: Option<&str>) -> Result<Vec<String>> {
    log(&format!("resolving {}", wanted.key()));
    let input = tempfile::NamedTempFile::new()?;
    fs::write(&input, wanted.packages.iter().map(|line| format!("{line}\n")).collect::<String>())?;
    let mut uv = Command::new("uv");
    uv.args(["pip", "compile", "--quiet", "--no-config", "--format", "pylock.toml"]);
    uv.args(["--python-version", &wanted.python, "--python-platform", &wanted.platform]);
    // As pip does, it takes the best release of any index.
    uv.args(["--index-strategy", "unsafe-best-match"]);
    uv.args(wanted.indexes.iter().flat_map(|url| ["--index", url]));
    uv.args(mirror.iter().flat_map(|url| ["--default-index", url]));
    let output = super::lock::run(uv.arg(input.path()))?;
    let resolution: Resolution =
        toml::from_str(&output).context("uv's answer is no pylock.toml")?;
    let line = |Package { name, version, wheels, sdist }: Package| {
        let files = if wheels.is_empty() { Vec::from_iter(sdist) } else { wheels };
        let sums = files.iter().filter_map(|file| file.hashes.sha256.as_deref());
        let line = hashed(&format!("{name}=={version}"), sums);
        ensure!(Kind::HashedRequirement.admits(&line), "the index has no SHA-256 for {name}");
        Ok(line)
    };
    resolution.packages.into_iter().map(line).collect()
}
