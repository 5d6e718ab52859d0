//! Software that no repository packages: its releases, where they are, and their checksums.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

use crate::{Arch, Family};

#[expect(clippy::expect_used, reason = "the file is compiled in, and a test reads it")]
static RECORD: LazyLock<BTreeMap<String, Project>> = LazyLock::new(|| {
    toml::from_str(include_str!("../releases.toml")).expect("releases.toml is wrong")
});

/// An entry of releases.toml.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Project {
    pub versions: Vec<String>,
    /// SHA-256 by the end of the URL, and commits by tag.
    pub pins: BTreeMap<String, String>,
}

impl Project {
    /// Empty if nothing is on record.
    pub fn named(name: &str) -> &'static Self {
        static NONE: Project = Project { versions: Vec::new(), pins: BTreeMap::new() };
        RECORD.get(name).unwrap_or(&NONE)
    }

    pub fn default_version(&self) -> &str {
        self.versions.first().map_or("", String::as_str)
    }

    pub fn sha256(&self, url: &str) -> Option<&str> {
        let is_its = |end: &str| url.strip_suffix(end).is_some_and(|rest| rest.ends_with('/'));
        self.pins.iter().find(|(end, sum)| sum.len() == 64 && is_its(end)).map(|it| it.1.as_str())
    }
}

/// The SHA-256 of each wheel of a release that may suit `arch`, whatever its Python.
pub fn wheel_sums(name: &str, version: &str, arch: Arch) -> Vec<&'static str> {
    let start = format!("{}-{version}-", name.replace('-', "_"));
    let endings = [format!("{}.whl", arch.kernel()), "-any.whl".into()];
    let suits =
        |file: &str| file.starts_with(&start) && endings.iter().any(|it| file.ends_with(it));
    let lines = include_str!("../wheels.sha256").lines().filter_map(|line| line.split_once("  "));
    lines.filter(|(_, file)| suits(file)).map(|(sum, _)| sum).collect()
}

/// The Python that a release of Miniforge comes with.
pub fn miniforge_python(version: &str) -> Option<&'static str> {
    match version {
        "26.3.2-3" => Some("3.13"),
        "25.3.0-3" => Some("3.12"),
        "4.8.3-4" => Some("3.7"),
        _ => None,
    }
}

pub fn nsscache_source(version: &str) -> String {
    format!("https://github.com/google/nsscache/archive/refs/tags/version/{version}.tar.gz")
}

pub fn libnss_cache_source(version: &str) -> String {
    format!("https://github.com/google/libnss-cache/archive/refs/tags/version/{version}.tar.gz")
}

pub fn pyxis_source(version: &str) -> String {
    format!("https://github.com/NVIDIA/pyxis/archive/refs/tags/v{version}.tar.gz")
}

pub fn nccl_tests_source(version: &str) -> String {
    format!("https://github.com/NVIDIA/nccl-tests/archive/refs/tags/v{version}.tar.gz")
}

/// The folder that holds a release's [`enroot_packages`].
pub fn enroot_folder(version: &str) -> String {
    format!("https://github.com/NVIDIA/enroot/releases/download/v{version}")
}

/// The file names of Enroot and of the package that lets users import images.
pub fn enroot_packages(version: &str, hardened: bool, family: Family, arch: Arch) -> [String; 2] {
    let name = if hardened { "enroot-hardened" } else { "enroot" };
    ["", "+caps"].map(|caps| match family {
        Family::Debian => format!("{name}{caps}_{version}-1_{}.deb", arch.debian()),
        Family::RedHat => format!("{name}{caps}-{version}-1.el8.{}.rpm", arch.kernel()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_pin_is_a_checksum_or_a_commit_and_stands_once() {
        let wheels =
            include_str!("../wheels.sha256").lines().map(|it| it.split_once("  ").unwrap().0);
        let pins = RECORD.values().flat_map(|project| project.pins.values()).map(String::as_str);
        let mut seen = std::collections::BTreeSet::new();
        for pin in pins.chain(wheels) {
            let is_hexadecimal = pin.bytes().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'));
            assert!(is_hexadecimal && [40, 64].contains(&pin.len()) && seen.insert(pin), "{pin}");
        }
    }

    #[test]
    fn every_miniforge_has_its_python() {
        assert!(Project::named("python").versions.iter().all(|it| miniforge_python(it).is_some()));
    }

    #[test]
    fn a_checksum_goes_with_a_whole_file_name() {
        let pyxis = Project::named("pyxis");
        assert!(pyxis.sha256(&pyxis_source(pyxis.default_version())).is_some());
        assert_eq!(pyxis.sha256("https://example.com/fork-v0.24.0.tar.gz"), None);
        assert_eq!(Project::named("enroot").sha256("https://example.com/v4.0.1"), None);
    }
}
