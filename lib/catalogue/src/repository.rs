//! Vendors' package repositories and the keys that sign them.

use crate::{Arch, Distribution, Family, Support};

/// The name of the key that signed the CUDA repositories until April 2022.
pub const RETIRED_CUDA_KEY: &str = "7fa2af80";
/// For a flat apt repository, which has no suites.
const FLAT: &str = "/";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Repository {
    pub name: &'static str,
    /// apt's URI, or dnf's `baseurl`.
    pub url: String,
    /// For apt: what follows the URI, such as `noble main`.
    pub suite: String,
    /// An OpenPGP key. Those of [`cuda`] and [`container_toolkit`] are ASCII-armoured.
    pub key_url: String,
    /// Of the primary key, in upper case.
    pub fingerprint: String,
    /// For dnf: whether the signature is on the repository's metadata, not on each package.
    pub signs_metadata: bool,
}

/// CUDA and NCCL. `None` where the repository's key is not on record.
pub fn cuda(distribution: &Distribution, arch: Arch) -> Option<Repository> {
    const DEB_KEY: (&str, &str) = ("3bf863cc", "EB693B3035CD5710E231E123A4B469963BF863CC");
    const RPM_KEY: (&str, &str) = ("D42D0685", "610C7B14E068A878070DA4E99CD0A493D42D0685");
    const DEBIAN_13_KEY: (&str, &str) = ("8793F200", "02182E60104FCDC26EAE1B8597A5D4CB8793F200");
    let (major, minor) = distribution.version.as_ref()?.series();
    let (folder, (key, fingerprint)) = match (distribution.id.as_str(), major, minor) {
        ("ubuntu", 18 | 20 | 22 | 24, 4) => (format!("ubuntu{major}04"), DEB_KEY),
        ("debian", 11 | 12, _) => (format!("debian{major}"), DEB_KEY),
        ("debian", 13, _) => ("debian13".into(), DEBIAN_13_KEY),
        ("amzn", 2023, _) => ("amzn2023".into(), RPM_KEY),
        (_, 7..=9, _) if distribution.family == Family::RedHat => (format!("rhel{major}"), RPM_KEY),
        _ => return None,
    };
    let arch = if arch == Arch::Arm64 { "sbsa" } else { arch.kernel() };
    let url = format!("https://developer.download.nvidia.com/compute/cuda/repos/{folder}/{arch}");
    Some(Repository {
        name: "cuda",
        key_url: format!("{url}/{key}.pub"),
        url,
        suite: FLAT.into(),
        fingerprint: fingerprint.into(),
        signs_metadata: false,
    })
}

pub fn container_toolkit(family: Family, arch: Arch) -> Repository {
    const SITE: &str = "https://nvidia.github.io/libnvidia-container";
    Repository {
        name: "nvidia-container-toolkit",
        url: match family {
            Family::Debian => format!("{SITE}/stable/deb/{}", arch.debian()),
            Family::RedHat => format!("{SITE}/stable/rpm/{}", arch.kernel()),
        },
        suite: FLAT.into(),
        key_url: format!("{SITE}/gpgkey"),
        fingerprint: "C95B321B61E88C1809C4F759DDCAE044F796ECB0".into(),
        signs_metadata: true,
    }
}

/// AMD builds for x86-64 only.
pub fn rocm(distribution: &Distribution, arch: Arch, version: &str) -> Option<Repository> {
    const SITE: &str = "https://repo.radeon.com/rocm";
    let support = Support::of(distribution).filter(|_| arch == Arch::X86_64)?;
    let (url, suite) = match (distribution.family, support.version) {
        (Family::Debian, "22.04" | "24.04") => {
            (format!("{SITE}/apt/{version}"), format!("{} main", support.codename))
        }
        (Family::RedHat, "9") => (format!("{SITE}/el9/{version}/main"), String::new()),
        _ => return None,
    };
    Some(Repository {
        name: "rocm",
        url,
        suite,
        key_url: format!("{SITE}/rocm.gpg.key"),
        fingerprint: "CA8BB4727A47B4D09B4EE8969386B48A1A693C5C".into(),
        signs_metadata: false,
    })
}

pub fn mlnx_ofed(distribution: &Distribution, arch: Arch, version: &str) -> Option<Repository> {
    let folder = match (distribution.family, Support::of(distribution)?.version) {
        (Family::Debian, name @ ("18.04" | "20.04" | "22.04" | "24.04")) => format!("ubuntu{name}"),
        (Family::RedHat, "7") if arch == Arch::X86_64 => "rhel7.2".into(),
        (Family::RedHat, "8") => "rhel8.0".into(),
        (Family::RedHat, "9") if version.starts_with("24.10") => "rhel9.5".into(),
        _ => return None,
    };
    // Its own source lists name the folder by apt's $(ARCH).
    let arch = if distribution.family == Family::Debian { arch.debian() } else { arch.kernel() };
    Some(Repository {
        name: "mlnx-ofed",
        url: format!("https://linux.mellanox.com/public/repo/mlnx_ofed/{version}/{folder}/{arch}"),
        suite: "./".into(),
        key_url: "https://www.mellanox.com/downloads/ofed/RPM-GPG-KEY-Mellanox".into(),
        fingerprint: "CAE649B3B3929F8470D4D33BA024F6F0E6D6A281".into(),
        signs_metadata: false,
    })
}

pub fn doca(distribution: &Distribution, arch: Arch, version: &str) -> Option<Repository> {
    const SITE: &str = "https://linux.mellanox.com/public/repo/doca";
    let folder = match (distribution.family, Support::of(distribution)?.version) {
        (Family::Debian, name @ ("22.04" | "24.04")) => format!("ubuntu{name}"),
        (Family::RedHat, name @ ("8" | "9" | "10")) => format!("rhel{name}"),
        _ => return None,
    };
    let arch = if arch == Arch::Arm64 { "arm64-sbsa" } else { arch.kernel() };
    Some(Repository {
        name: "doca",
        url: format!("{SITE}/{version}/{folder}/{arch}"),
        suite: "./".into(),
        // Since January 2026 this key signs the apt repositories too. The GPG-KEY-Mellanox.pub
        // that lies in them holds only retired keys.
        key_url: format!("{SITE}/public_keys/nvidia-doca-rpm-gpg-public-key.asc"),
        fingerprint: "70454E6BF5D9C2D3B78709E8DC726C5E41B9CC50".into(),
        signs_metadata: false,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cuda_repository_follows_os_release() {
        let key = |text, arch| Some(cuda(&Distribution::from_os_release(text)?, arch)?.key_url);
        let ubuntu = key("ID=ubuntu\nVERSION_ID=\"24.04\"\n", Arch::X86_64).unwrap();
        assert!(ubuntu.ends_with("/ubuntu2404/x86_64/3bf863cc.pub"), "{ubuntu}");
        let clone = key("ID=\"ol\"\nID_LIKE=\"fedora\"\nVERSION_ID=\"9.4\"", Arch::Arm64).unwrap();
        assert!(clone.ends_with("/rhel9/sbsa/D42D0685.pub"), "{clone}");
        assert_eq!(key("ID=ubuntu\nVERSION_ID=23.10", Arch::X86_64), None);
        assert_eq!(key("ID=alpine\nVERSION_ID=3.20", Arch::X86_64), None);
    }
}
