//! Which CUDA toolkits, drivers and GPU architectures work together.

use crate::Version;

/// Each architecture with the first CUDA that compiles for it, and the first major that does not.
/// The record begins with CUDA 8.
const ARCHITECTURES: &[(&str, (u32, u32), Option<u32>)] = &[
    ("sm_30", (8, 0), Some(11)),
    ("sm_32", (8, 0), Some(11)),
    ("sm_35", (8, 0), Some(12)),
    ("sm_37", (8, 0), Some(12)),
    ("sm_50", (8, 0), Some(13)),
    ("sm_52", (8, 0), Some(13)),
    ("sm_53", (8, 0), Some(13)),
    ("sm_60", (8, 0), Some(13)),
    ("sm_61", (8, 0), Some(13)),
    ("sm_62", (8, 0), Some(13)),
    ("sm_70", (9, 0), Some(13)),
    ("sm_72", (10, 0), Some(13)),
    ("sm_75", (10, 0), None),
    ("sm_80", (11, 0), None),
    ("sm_86", (11, 1), None),
    ("sm_87", (11, 4), None),
    ("sm_88", (13, 0), None),
    ("sm_89", (11, 8), None),
    ("sm_90", (11, 8), None),
    ("sm_90a", (12, 0), None),
    ("sm_100", (12, 8), None),
    ("sm_100a", (12, 8), None),
    ("sm_100f", (12, 9), None),
    ("sm_101", (12, 8), Some(13)),
    ("sm_101a", (12, 8), Some(13)),
    ("sm_101f", (12, 9), Some(13)),
    ("sm_103", (12, 9), None),
    ("sm_103a", (12, 9), None),
    ("sm_103f", (12, 9), None),
    ("sm_110", (13, 0), None),
    ("sm_110a", (13, 0), None),
    ("sm_110f", (13, 0), None),
    ("sm_120", (12, 8), None),
    ("sm_120a", (12, 8), None),
    ("sm_120f", (12, 9), None),
    ("sm_121", (12, 9), None),
    ("sm_121a", (12, 9), None),
    ("sm_121f", (12, 9), None),
];

/// The newest minor version on record of each major. There was no 12.7.
const SERIES: [(u32, u32); 3] = [(11, 8), (12, 9), (13, 5)];

/// Each `major.minor` on record, oldest first.
pub fn series() -> impl Iterator<Item = (u32, u32)> {
    let minors = |(major, last): (u32, u32)| (0..=last).map(move |minor| (major, minor));
    SERIES.into_iter().flat_map(minors).filter(|&series| series != (12, 7))
}

pub fn architectures() -> impl Iterator<Item = &'static str> {
    ARCHITECTURES.iter().map(|(name, ..)| *name)
}

/// `name` less the `a` that ties its code to one GPU, or the `f` that ties it to one family.
pub fn portable(name: &str) -> &str {
    name.trim_end_matches(['a', 'f'])
}

/// The error says why `cuda` cannot compile for `architecture`, such as `sm_90`.
pub fn check_architecture(architecture: &str, cuda: &Version) -> Result<(), String> {
    match ARCHITECTURES.iter().find(|(name, ..)| *name == architecture) {
        None => Err(format!("{architecture} is not a known GPU architecture")),
        Some(&(_, first @ (major, minor), _)) if cuda.series() < first => {
            Err(format!("{architecture} needs CUDA {major}.{minor} or later, not {cuda}"))
        }
        Some(&(_, _, Some(dropped))) if cuda.major() >= dropped => {
            Err(format!("CUDA {dropped} dropped {architecture}, so use CUDA {}", dropped - 1))
        }
        Some(_) => Ok(()),
    }
}

/// The oldest driver that runs programs built with `cuda`. `None` for a major not on record.
pub fn lowest_driver(cuda: &Version) -> Option<Version> {
    Version::parse(match cuda.major() {
        11 => "450.80.02",
        12 => "525",
        13 => "580",
        _ => return None,
    })
}

/// The newest major version of gcc that nvcc accepts. `None` for a CUDA major not on record.
pub fn highest_gcc(cuda: &Version) -> Option<u32> {
    Some(match cuda.series() {
        (11, 0) => 9,
        (11, 1..=3) => 10,
        (11, 4) if cuda.to_string() == "11.4.0" => 10,
        (11, _) => 11,
        (12, 0..=3) => 12,
        (12, 4..=7) => 13,
        (12, _) => 14,
        (13, _) => 15,
        _ => return None,
    })
}

/// nvcc's flags for each of `architectures`, and for the newest one's PTX, which the driver can
/// compile for later GPUs.
pub fn gencode<'a>(architectures: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let numbers: Vec<_> =
        architectures.into_iter().map(|name| name.trim_start_matches("sm_")).collect();
    let newest = numbers.iter().filter_map(|n| portable(n).parse::<u32>().ok()).max();
    // nvcc refuses sm_100 beside sm_100f, whose code runs on the same GPUs.
    let distinct = numbers.iter().filter(|n| !numbers.contains(&format!("{n}f").as_str()));
    let code = distinct.map(|n| format!("-gencode=arch=compute_{n},code=sm_{n}"));
    code.chain(newest.map(|n| format!("-gencode=arch=compute_{n},code=compute_{n}"))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn architectures_have_a_first_and_a_last_cuda() {
        let check = |sm, cuda| check_architecture(sm, &Version::parse(cuda).unwrap());
        assert_eq!(check("sm_103", "12.9"), Ok(()));
        assert!(check("sm_103", "12.8").unwrap_err().contains("needs CUDA 12.9"));
        assert!(check("sm_70", "13.0").unwrap_err().contains("dropped sm_70"));
        assert_eq!(check("sm_100a", "12.8"), Ok(()));
        assert!(check("sm_100f", "12.8").unwrap_err().contains("needs CUDA 12.9"));
        assert!(check("sm_1", "13.0").is_err());
    }

    #[test]
    fn each_toolkit_has_its_highest_gcc() {
        let toolkits = ["11.0", "11.4.0", "11.4.1", "12.3.2", "12.6", "12.8", "13.1"];
        let highest = toolkits.map(|cuda| highest_gcc(&Version::parse(cuda).unwrap()).unwrap());
        assert_eq!(highest, [9, 10, 11, 12, 13, 14, 15]);
    }

    #[test]
    fn only_the_newest_architecture_gets_ptx() {
        let flags = gencode(["sm_100", "sm_90a"]);
        assert_eq!(flags[1], "-gencode=arch=compute_90a,code=sm_90a");
        assert_eq!(flags[2..], ["-gencode=arch=compute_100,code=compute_100"]);
    }

    #[test]
    fn a_family_stands_in_for_its_plain_architecture() {
        assert_eq!(
            gencode(["sm_100", "sm_100f"]),
            [
                "-gencode=arch=compute_100f,code=sm_100f",
                "-gencode=arch=compute_100,code=compute_100"
            ]
        );
    }

    #[test]
    fn each_major_has_its_lowest_driver() {
        let lowest = |cuda| lowest_driver(&Version::parse(cuda).unwrap());
        assert_eq!(lowest("13.1"), Version::parse("580"));
        assert_eq!(lowest("99.0"), None);
    }
}
