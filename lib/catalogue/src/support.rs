//! The releases of distributions that are on record: their names, compilers and last days.

use crate::{Distribution, Family, Version};

#[derive(Debug, PartialEq, Eq)]
pub struct Support {
    /// `rhel` stands for its rebuilds too.
    pub id: &'static str,
    pub version: &'static str,
    pub codename: &'static str,
    /// The last day of security updates without an extended contract, as YYYY-MM-DD.
    pub end_of_life: &'static str,
    pub glibc: &'static str,
    /// The release that `python3` is.
    pub python: &'static str,
    pub default_gcc: u32,
    /// The other major versions of gcc that it packages.
    pub other_gcc: &'static [u32],
}

const fn release(
    (id, version, codename): (&'static str, &'static str, &'static str),
    end_of_life: &'static str,
    (glibc, python): (&'static str, &'static str),
    default_gcc: u32,
    other_gcc: &'static [u32],
) -> Support {
    Support { id, version, codename, end_of_life, glibc, python, default_gcc, other_gcc }
}

impl Support {
    /// When the record was last brought up to date.
    pub const AS_OF: &str = "2026-12-25";

    pub const ALL: &[Self] = &[
        release(("debian", "11", "bullseye"), "2026-08-31", ("2.31", "3.9"), 10, &[9]),
        release(("debian", "12", "bookworm"), "2028-06-30", ("2.36", "3.11"), 12, &[11]),
        release(("debian", "13", "trixie"), "2030-06-30", ("2.41", "3.13"), 14, &[12, 13]),
        release(("ubuntu", "18.04", "bionic"), "2023-05-31", ("2.27", "3.6"), 7, &[5, 6, 8]),
        release(("ubuntu", "20.04", "focal"), "2025-05-29", ("2.31", "3.8"), 9, &[7, 8, 10]),
        release(("ubuntu", "22.04", "jammy"), "2027-06-01", ("2.35", "3.10"), 11, &[9, 10, 12]),
        release(
            ("ubuntu", "24.04", "noble"),
            "2029-05-31",
            ("2.39", "3.12"),
            13,
            &[9, 10, 11, 12, 14],
        ),
        release(("ubuntu", "26.04", "resolute"), "2031-05-29", ("2.43", "3.14"), 15, &[]),
        release(("centos", "7", ""), "2024-06-30", ("2.17", "3.6"), 4, &[]),
        release(("rhel", "8", ""), "2029-05-31", ("2.28", "3.6"), 8, &[9, 10, 11, 12, 13, 14]),
        release(("rhel", "9", ""), "2032-05-31", ("2.34", "3.9"), 11, &[12, 13, 14]),
        release(("rhel", "10", ""), "2035-05-31", ("2.39", "3.12"), 14, &[]),
        release(("amzn", "2023", ""), "2029-06-30", ("2.34", "3.9"), 11, &[]),
    ];

    pub fn of(distribution: &Distribution) -> Option<&'static Self> {
        let id = match distribution.id.as_str() {
            id if ["amzn", "centos"].contains(&id) || distribution.family == Family::Debian => id,
            _ => "rhel",
        };
        let (major, minor) = distribution.version.as_ref()?.series();
        let series = Some((major, if id == "ubuntu" { minor } else { 0 }));
        let series_of = |release: &Self| Version::parse(release.version).map(|it| it.series());
        Self::ALL.iter().find(|release| release.id == id && series_of(release) == series)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn point_releases_and_rebuilds_share_a_record() {
        let version = |text| Some(Support::of(&Distribution::from_os_release(text)?)?.version);
        assert_eq!(version("ID=rocky\nVERSION_ID=9.4"), Some("9"));
        assert_eq!(version("ID=ubuntu\nVERSION_ID=24.04"), Some("24.04"));
        assert_eq!(version("ID=ubuntu\nVERSION_ID=24.10"), None);
        assert_eq!(version("ID=centos\nVERSION_ID=8"), None);
    }
}
