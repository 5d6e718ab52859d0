//! conda's environment, and the checksums that pin it.

use std::collections::BTreeSet;

use anyhow::Result;
use sumcast_catalogue::{Arch, Version};

use super::pins::Pins;
use super::pip::name_of;
use super::platform::Platform;
use super::select::Selected;
use super::wheels;
use crate::shell;

/// What Miniforge's own environment offers, beside Python.
const TOOLS: [&str; 3] = ["conda", "mamba", "pip"];
/// The oldest Miniforge on record whose conda verifies a list of packages by SHA-256.
const VERIFIES_SHA256: &str = "25.3";

/// What a solver must know.
#[derive(Clone)]
pub struct Environment {
    pub packages: BTreeSet<String>,
    pub arch: Arch,
    pub glibc: &'static str,
    /// Such as `12.9`. Empty in an image with no CUDA.
    pub cuda: String,
}

impl Environment {
    /// Such as `linux-64`.
    pub fn platform(&self) -> &'static str {
        if self.arch == Arch::Arm64 { "linux-aarch64" } else { "linux-64" }
    }

    /// Its key in a lock file, which changes with all that the result depends on.
    pub fn key(&self) -> String {
        let mut words = vec![self.platform().to_owned(), format!("__glibc={}", self.glibc)];
        words.extend((!self.cuda.is_empty()).then(|| format!("__cuda={}", self.cuda)));
        words.extend(self.packages.iter().cloned());
        words.join(" ")
    }
}

/// The command that writes packages.txt for python.toml's `conda create`, if that runs.
pub fn package_list(
    python: &Selected,
    platform: &Platform,
    cuda: Option<&Version>,
    pins: &mut Pins,
) -> Result<Option<String>> {
    let settings = &python.request.settings;
    let mut packages: BTreeSet<_> = settings.texts("conda").map(str::to_owned).collect();
    if packages.is_empty() {
        return Ok(None);
    }
    let release = wheels::release(python, platform)?;
    let own = release.map_or("python".into(), |release| format!("python={release}"));
    for package in TOOLS.into_iter().chain([own.as_str()]) {
        if packages.iter().all(|it| name_of(it) != name_of(package)) {
            packages.insert(package.into());
        }
    }
    let cuda = cuda.map(|it| format!("{}.{}", it.major(), it.minor())).unwrap_or_default();
    let wanted = Environment { packages, arch: platform.arch, glibc: platform.support.glibc, cuda };
    let place = settings.place_of("conda");
    let locked = if python.scope.holds(&format!("version is since('{VERIFIES_SHA256}')"))? {
        pins.conda(&wanted, place)
    } else {
        let remedy = format!("use Miniforge {VERIFIES_SHA256} or later, and run `image-gen lock`");
        pins.report("this Miniforge cannot verify conda's packages".into(), &remedy, place);
        None
    };
    let lines: Vec<_> = match locked {
        Some(files) => ["@EXPLICIT"].into_iter().chain(files.iter().map(String::as_str)).collect(),
        None => wanted.packages.iter().map(String::as_str).collect(),
    };
    Ok(Some(shell::write_file("packages.txt", lines)))
}
