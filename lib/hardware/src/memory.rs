//! How much memory the host and its cgroups let this process have.

use std::path::{Path, PathBuf};

use crate::sysfs::read;

/// Of the host, and never more than the limit of this process's cgroup or of one above it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Memory {
    pub total: Option<u64>,
    /// What can be had without swapping. A cgroup's present use is not taken off its limit.
    pub available: Option<u64>,
}

impl Memory {
    pub fn here() -> Self {
        Self::under(Path::new("/"))
    }

    /// What this process could still take now: like `available`, but less its cgroups' present use.
    pub fn unused() -> Option<u64> {
        unused_under(Path::new("/"))
    }

    fn under(root: &Path) -> Self {
        let meminfo = root.join("proc/meminfo");
        let limit = groups(root).iter().filter_map(Group::limit).min();
        let least = |name| meminfo_bytes(&meminfo, name).into_iter().chain(limit).min();
        Self { total: least("MemTotal:"), available: least("MemAvailable:") }
    }
}

pub(crate) fn meminfo_bytes(file: &Path, name: &str) -> Option<u64> {
    let text = read::<String>(file)?;
    let kibibytes: u64 = text.split_once(name)?.1.split_whitespace().next()?.parse().ok()?;
    kibibytes.checked_mul(1024)
}

fn unused_under(root: &Path) -> Option<u64> {
    let on_host = meminfo_bytes(&root.join("proc/meminfo"), "MemAvailable:");
    groups(root).iter().filter_map(Group::unused).chain(on_host).min()
}

/// A memory cgroup.
struct Group {
    folder: PathBuf,
    names: &'static Names,
}

struct Names {
    mount: &'static str,
    limits: &'static [&'static str],
    usage: &'static str,
    /// In memory.stat. The usage includes these, which the kernel frees when it must.
    page_cache: [&'static str; 2],
}

const VERSION_1: Names = Names {
    mount: "sys/fs/cgroup/memory",
    limits: &["memory.limit_in_bytes"],
    usage: "memory.usage_in_bytes",
    page_cache: ["total_active_file", "total_inactive_file"],
};
const VERSION_2: Names = Names {
    mount: "sys/fs/cgroup",
    limits: &["memory.max", "memory.high"],
    usage: "memory.current",
    page_cache: ["active_file", "inactive_file"],
};

/// This process's, and all above them.
fn groups(root: &Path) -> Vec<Group> {
    let mut groups = Vec::new();
    for line in read::<String>(&root.join("proc/self/cgroup")).unwrap_or_default().lines() {
        let mut fields = line.splitn(3, ':').skip(1);
        let names = match fields.next() {
            Some("") => &VERSION_2,
            Some("memory") => &VERSION_1,
            _ => continue,
        };
        // A container may have its own group mounted as the root, which is the last ancestor.
        for group in Path::new(fields.next().unwrap_or("").trim_start_matches('/')).ancestors() {
            groups.push(Group { folder: root.join(names.mount).join(group), names });
        }
    }
    groups
}

impl Group {
    fn limit(&self) -> Option<u64> {
        self.names.limits.iter().filter_map(|file| read(&self.folder.join(file))).min()
    }

    fn unused(&self) -> Option<u64> {
        let limit = self.limit()?;
        let usage = read::<u64>(&self.folder.join(self.names.usage)).unwrap_or(0);
        let stat = read::<String>(&self.folder.join("memory.stat")).unwrap_or_default();
        let fields = stat.lines().filter_map(|line| line.split_once(' '));
        let page_cache = fields.filter(|(name, _)| self.names.page_cache.contains(name));
        let sizes = page_cache.filter_map(|(_, bytes)| bytes.parse().ok());
        Some(limit.saturating_sub(sizes.fold(usage, u64::saturating_sub)))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn memory_with(files: &[(&str, &str)]) -> [u64; 3] {
        let root = tempfile::tempdir().unwrap();
        let meminfo = ("proc/meminfo", "MemTotal:     8 kB\nMemAvailable:  4 kB\n");
        for (name, text) in [meminfo].iter().chain(files) {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let Memory { total, available } = Memory::under(root.path());
        [total.unwrap(), available.unwrap(), unused_under(root.path()).unwrap()]
    }

    #[test]
    fn the_tightest_limit_counts() {
        assert_eq!(memory_with(&[]), [8192, 4096, 4096]);
        let limited_parent = [
            ("proc/self/cgroup", "0::/job/step\n"),
            ("sys/fs/cgroup/job/step/memory.max", "max\n"),
            ("sys/fs/cgroup/job/memory.max", "5000\n"),
            ("sys/fs/cgroup/job/memory.current", "4000\n"),
            ("sys/fs/cgroup/job/memory.stat", "file 900\nactive_file 100\ninactive_file 200\n"),
        ];
        assert_eq!(memory_with(&limited_parent), [5000, 4096, 1300]);
        let version_1_container = [
            ("proc/self/cgroup", "5:cpu:/other\n4:memory:/docker/abc\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "3000\n"),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", "1000\n"),
            ("sys/fs/cgroup/memory/memory.stat", "inactive_file 7\ntotal_inactive_file 500\n"),
        ];
        assert_eq!(memory_with(&version_1_container), [3000, 3000, 2500]);
    }
}
