//! The packages that a spec asks for, and all that must be downloaded.

use anyhow::{Result, bail, ensure};
use sumcast_catalogue::Family;

use super::download::{self, Download};
use super::{Wanted, nss, repositories};
use crate::node::Node;
use crate::packages::{Installed, Package};
use crate::spec::Spec;

/// A group's packages for apt and for dnf.
type Group = [&'static str; 2];

const RDMA: Group = [
    "rdma-core ibverbs-providers ibverbs-utils libibverbs-dev infiniband-diags perftest iproute2",
    "rdma-core libibverbs-utils rdma-core-devel infiniband-diags perftest iproute",
];
const OPEN_MPI: Group = ["openmpi-bin libopenmpi-dev", "openmpi openmpi-devel"];
const TOOLS: Group = [
    "curl git jq nano nfs-common numactl openssh-client pciutils python3 rsync s3cmd screen sysstat \
     tmux unzip vim wget xz-utils",
    "git jq nano nfs-utils numactl openssh-clients pciutils python3 rsync sysstat tmux unzip \
     vim-enhanced wget xz",
];
const CONTAINER_TOOLKIT: Group = ["nvidia-container-toolkit libnvidia-container-tools"; 2];
const COMPILERS: Group = ["gcc g++ make tar gzip", "gcc gcc-c++ make tar gzip"];
const ENROOT_HELPERS: Group =
    ["jq parallel patch pigz squashfs-tools zstd", "jq patch pigz squashfs-tools zstd"];
const NSSCACHE_NEEDS: Group = ["python3 python3-ldap python3-packaging python3-pycurl tar gzip"; 2];

/// In the order in which they are installed.
#[derive(Default)]
pub struct Software {
    /// `None` if the spec asks for no software.
    pub family: Option<Family>,
    pub prerequisites: Vec<Package>,
    pub keys: Vec<Download>,
    pub repositories: Vec<Wanted>,
    pub packages: Vec<Package>,
    releases: Vec<Download>,
    pub notes: Vec<String>,
}

impl Software {
    pub fn wanted(node: &Node, spec: &Spec) -> Result<Self> {
        let Some(distribution) = node.root.distribution() else {
            if packages(node, spec, Family::Debian).is_empty() {
                return Ok(Self::default());
            }
            bail!(
                "the spec asks for packages, but /etc/os-release names no distribution with apt or \
                 dnf; --no-packages leaves them out"
            );
        };
        let family = distribution.family;
        let has_cuda = spec.cuda().is_some() || node.root.exists("/usr/local/cuda/bin/nvcc");
        ensure!(
            has_cuda || spec.nccl_tests.is_none(),
            "[nccl_tests] needs nvcc; set packages.cuda"
        );
        let (packages, releases) =
            (packages(node, spec, family), Self::releases(node, spec, family));
        let mut software = Self { family: Some(family), packages, releases, ..Self::default() };
        repositories::add_all(&mut software, node, spec, &distribution)?;
        let patches = spec.enroot.iter().flat_map(|enroot| &enroot.patches);
        if let Some(file) = patches.into_iter().find(|file| !node.root.exists(&***file)) {
            bail!("enroot.patches names {file}, which is not on the node");
        }
        if !software.keys.is_empty() || !software.releases.is_empty() {
            let gpg = if family == Family::Debian { "gpg" } else { "gnupg2" };
            // By program, because curl-minimal and curl exclude each other.
            let tools = [("curl", "curl"), ("gpg", gpg)].into_iter();
            let absent = tools.filter(|(program, _)| node.root.which(program).is_none());
            let names = absent.map(|(_, package)| package).chain(["ca-certificates"]);
            software.prerequisites = names.map(Package::named).collect();
        }
        let has_headers = software.packages.contains(&Package::named("libslurm-dev"))
            || ["/usr", "/usr/local"]
                .iter()
                .any(|prefix| node.root.exists(format!("{prefix}/include/slurm/spank.h")));
        if !has_headers && software.missing_downloads(node).any(|download| download.name == "pyxis")
        {
            software.notes.push("Pyxis cannot be built until Slurm's headers are installed".into());
        }
        Ok(software)
    }

    pub fn releases(node: &Node, spec: &Spec, family: Family) -> Vec<Download> {
        let enroot = spec.enroot.iter().filter(|enroot| enroot.install != Some(false));
        let pyxis = spec.pyxis.iter().filter(|pyxis| pyxis.install != Some(false));
        (enroot.map(|enroot| download::enroot(node, enroot, family)))
            .chain(pyxis.map(|pyxis| download::pyxis(node, pyxis)))
            .chain(
                spec.nccl_tests.iter().map(|release| download::nccl_tests(spec, release, family)),
            )
            .chain(nss::software(node, spec, family).1)
            .collect()
    }

    pub fn missing_packages(&self, installed: &Installed) -> Vec<&Package> {
        let only_first =
            self.prerequisites.iter().filter(|package| !self.packages.contains(package));
        only_first.chain(&self.packages).filter(|package| !package.is_in(installed)).collect()
    }

    /// What `apply` refuses to install unless it is told to.
    pub fn unpinned(&self, node: &Node) -> Vec<String> {
        self.missing_downloads(node).filter_map(Download::unpinned).collect()
    }

    pub fn missing_downloads(&self, node: &Node) -> impl Iterator<Item = &Download> {
        self.keys.iter().chain(&self.releases).filter(|download| download.is_missing(node))
    }
}

fn packages(node: &Node, spec: &Spec, family: Family) -> Vec<Package> {
    let installs_enroot = spec.enroot.as_ref().is_some_and(|enroot| enroot.install != Some(false));
    let builds_pyxis = spec.pyxis.as_ref().is_some_and(|pyxis| pyxis.install != Some(false));
    // Any other headers might be those of another Slurm than the one that will load the plugin.
    let is_debians_slurm = node.packages().contains_key("slurmd")
        || spec.packages.extra.iter().any(|name| &**name == "slurmd");
    let (nss_packages, nss_sources) = nss::software(node, spec, family);
    let builds = |name: &str| nss_sources.iter().any(|source| source.name == name);
    let groups = [
        (RDMA, spec.packages.rdma),
        (OPEN_MPI, spec.packages.openmpi || spec.nccl_tests.is_some()),
        (TOOLS, spec.packages.tools),
        (CONTAINER_TOOLKIT, spec.packages.container_toolkit),
        (COMPILERS, builds_pyxis || spec.nccl_tests.is_some() || builds(download::LIBNSS_CACHE)),
        (["libslurm-dev", ""], builds_pyxis && is_debians_slurm),
        (ENROOT_HELPERS, installs_enroot),
        (NSSCACHE_NEEDS, builds(download::NSSCACHE)),
    ];
    let lists = groups
        .iter()
        .filter(|(_, wanted)| *wanted)
        .map(|(group, _)| group[usize::from(family == Family::RedHat)]);
    let names =
        lists.flat_map(str::split_whitespace).chain(spec.packages.extra.iter().map(|name| &**name));
    let mut packages: Vec<_> = names.chain(nss_packages).map(Package::named).collect();
    if let Some((major, minor)) = spec.cuda().map(|cuda| cuda.series()) {
        let (dev, nccl) =
            if family == Family::Debian { ("dev", "libnccl2") } else { ("devel", "libnccl") };
        let toolkit = ["nvcc".into(), "cudart".into(), format!("cudart-{dev}")];
        packages.extend(
            toolkit.map(|part: String| Package::named(&format!("cuda-{part}-{major}-{minor}"))),
        );
        let build = Some(format!("+cuda{major}.{minor}"));
        packages.extend(
            [nccl.into(), format!("libnccl-{dev}")]
                .map(|name| Package { name, build: build.clone() }),
        );
    }
    packages.sort();
    packages.dedup();
    packages
}
