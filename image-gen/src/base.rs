//! What the name of a base image tells about its contents.

use sumcast_catalogue::{Distribution, Family, Support, Version, ngc};

use crate::pattern::{group, regex};

#[derive(Clone, Debug, Default)]
pub struct Base {
    pub name: String,
    /// Its `id` is `ubi` for Red Hat's Universal Base Images.
    pub distribution: Option<Distribution>,
    /// Of a toolkit in /usr/local/cuda.
    pub cuda: Option<Version>,
    /// `base`, `runtime` or `devel`, for one of NVIDIA's CUDA images.
    pub flavour: Option<String>,
    pub rocm: Option<Version>,
    pub slurm: Option<Version>,
    /// One of NGC's PyTorch images, which have the whole toolkit, NCCL, HPC-X and Python.
    pub is_ngc: bool,
}

impl Base {
    pub fn parse(name: &str) -> Self {
        let lower = name.to_lowercase();
        let text = lower.split('@').next().unwrap_or_default();
        let version = |regex| group(regex, text).and_then(Version::parse);
        let flavour =
            group(regex!(r"(?:^|/)cuda:[\d.]+(?:-cudnn\d*)?-(base|runtime|devel)\b"), text);
        let cuda = match flavour {
            Some(_) => version(regex!(r"cuda:([\d.]+)-")),
            None => version(regex!(r"cuda-?(\d+\.\d+(?:\.\d+)?).*devel")),
        };
        let ngc = version(regex!(r"(?:^|/)nvidia/pytorch:(\d\d\.\d\d)-py3$"));
        let contents = ngc.as_ref().and_then(ngc::pytorch);
        Self {
            name: name.into(),
            distribution: distribution(contents.map_or(text, |(system, _)| system)),
            cuda: cuda.or(contents.and_then(|(_, cuda)| Version::parse(cuda))),
            is_ngc: ngc.is_some(),
            flavour: flavour.map(str::to_owned),
            rocm: version(regex!(r"rocm(?:/dev-[^:]+:|-?)(\d\.\d+(?:\.\d+)?)")),
            slurm: version(regex!(r"slurm[a-z-]*[:-]?(\d\d\.\d\d(?:\.\d+)?)")),
        }
    }

    /// NVIDIA's image of the same CUDA and distribution. A digest names one image only.
    pub fn in_flavour(&self, flavour: &str) -> Option<String> {
        let own = self.flavour.as_ref()?;
        let (head, tail) = self.name.rsplit_once(&format!("-{own}"))?;
        (own == flavour || !self.name.contains('@')).then(|| format!("{head}-{flavour}{tail}"))
    }

    /// Whether it may date from before NVIDIA replaced its signing key, in April 2022.
    pub fn may_have_retired_key(&self) -> bool {
        self.flavour.is_some() && self.cuda.as_ref().is_some_and(|cuda| cuda.series() < (11, 7))
    }

    pub fn is_pinned(&self) -> bool {
        let last = self.name.rsplit('/').next().unwrap_or_default();
        self.local_file().is_some() || last.contains(':') && !last.ends_with(":latest")
    }

    /// Apptainer's name for the kind of file, and its path.
    pub fn local_file(&self) -> Option<(&str, &str)> {
        let archive = self.name.split_once(':');
        let archive = archive.filter(|(kind, _)| ["docker-archive", "oci-archive"].contains(kind));
        archive.or(self.name.ends_with(".sif").then_some(("localimage", &self.name)))
    }
}

/// Finds such as `ubuntu24.04`, `debian:12`, `trixie` or `ubi9` in lower-case text.
pub fn distribution(text: &str) -> Option<Distribution> {
    let numbered = regex!(
        r"(?:^|[^a-z])(ubuntu|debian|rocky|alma|centos|ubi|rhel|amazon|amzn)(?:linux)?[:_ -]?(?:stream)?(\d\d\.?(?:04|10)|\d+)"
    );
    let (id, version) = match numbered.captures(text) {
        Some(found) => (found.get(1)?.as_str(), found.get(2)?.as_str()),
        None => {
            let is_named = |release: &&Support| {
                let mut words = text.split(|c: char| !c.is_ascii_alphabetic());
                words.any(|word| !word.is_empty() && word == release.codename)
            };
            Support::ALL.iter().find(is_named).map(|release| (release.id, release.version))?
        }
    };
    let id = if id == "amazon" { "amzn" } else { id };
    let family = if ["ubuntu", "debian"].contains(&id) { Family::Debian } else { Family::RedHat };
    let version = match version.split_at_checked(2) {
        Some((year, month @ ("04" | "10"))) => format!("{year}.{month}"),
        _ => version.into(),
    };
    Some(Distribution { id: id.into(), version: Version::parse(&version), family })
}

/// Such as `ubuntu24.04`, which [`distribution`] reads.
pub fn label(distribution: &Distribution) -> String {
    let version = distribution.version.as_ref().map(Version::to_string).unwrap_or_default();
    format!("{}{version}", distribution.id)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_tell_the_distribution_and_the_toolkits() {
        for (name, expected) in [
            ("nvcr.io/nvidia/cuda:13.1.2-devel-ubuntu24.04", "ubuntu24.04 cuda 13.1.2"),
            ("nvidia/cuda:11.2.2-cudnn8-runtime-centos7", "centos7 cuda 11.2.2"),
            ("rocm/dev-ubuntu-22.04:6.4.2-complete", "ubuntu22.04 rocm 6.4.2"),
            ("ghcr.io/slinkyproject/slurmd:25.11.5-ubuntu24.04", "ubuntu24.04 slurm 25.11.5"),
            ("registry.access.redhat.com/ubi9/ubi:9.4", "ubi9"),
            ("rockylinux/rockylinux:8.10", "rocky8"),
            ("python:3.12-slim-bookworm", "debian12"),
            ("site:5000/ml:ubuntu2204", "ubuntu22.04"),
            ("pytorch/pytorch:2.5.1-cuda12.4-cudnn9-runtime", ""),
            ("rocm/primus:v26.2", ""),
            ("nvcr.io/nvidia/pytorch:24.10-py3", "ubuntu22.04 cuda 12.6"),
            ("nvcr.io/nvidia/pytorch:25.10-py3", "ubuntu24.04 cuda 13.0"),
            ("nvcr.io/nvidia/pytorch:99.01-py3", ""),
            ("public.ecr.aws/amazonlinux/amazonlinux:2023", "amzn2023"),
            ("nvidia/cuda:13.0.2-devel-rockylinux10", "rocky10 cuda 13.0.2"),
        ] {
            let base = Base::parse(name);
            let mut found = base.distribution.as_ref().map(label).unwrap_or_default();
            for (what, version) in [("cuda", base.cuda), ("rocm", base.rocm), ("slurm", base.slurm)]
            {
                found.extend(version.map(|version| format!(" {what} {version}")));
            }
            assert_eq!(found, expected);
        }
    }
}
