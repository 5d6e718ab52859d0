//! The installed NCCL, and its build against CUDA.

use sumcast_catalogue::Version;

use super::Context;
use super::nccl_gid::SCANS_GIDS;
use super::verdict::{Findings, Verdict};
use crate::node::Node;

pub fn version(Context { node, spec, .. }: &Context) -> Verdict {
    let Some((nccl, built_for)) = installed(node) else {
        return Verdict::skip("no system-wide NCCL; a copy inside a wheel or an image is not seen");
    };
    let mut findings = Findings::default();
    let package = |names: [&str; 2]| names.into_iter().find_map(|name| node.packages().get(name));
    let (library, headers) =
        (package(["libnccl2", "libnccl"]), package(["libnccl-dev", "libnccl-devel"]));
    if let Some((library, headers)) = library.zip(headers).filter(|(a, b)| a != b) {
        let evidence = format!("the library is {library}, and its headers are {headers}");
        findings.warn(evidence, "install both in one version");
    }
    if let Some((built_for, cuda)) = built_for.as_ref().zip(node.cuda().or(spec.cuda().cloned())) {
        let evidence =
            format!("NCCL {nccl} is built for CUDA {built_for}, and the toolkit is {cuda}");
        let fix = format!("install the +cuda{}.{} build of NCCL", cuda.major(), cuda.minor());
        if built_for.major() != cuda.major() {
            findings.fail(evidence, fix);
        } else if built_for.minor() != cuda.minor() {
            findings.warn(evidence, fix);
        }
    }
    if nccl.series() < SCANS_GIDS {
        findings.warn(format!("NCCL {nccl} cannot pick a GID itself"), "upgrade to 2.21 or later");
    }
    let cuda = built_for.map(|cuda| format!(" for CUDA {cuda}")).unwrap_or_default();
    findings.or_pass(format!("NCCL {nccl}{cuda}"))
}

/// NCCL's version and, if its package says so, the CUDA that it was built for.
pub fn installed(node: &Node) -> Option<(Version, Option<Version>)> {
    if let Some(package) =
        ["libnccl2", "libnccl"].iter().find_map(|&name| node.packages().get(name))
    {
        let cuda = package.split_once("+cuda").and_then(|(_, cuda)| Version::of_package(cuda));
        return Some((Version::of_package(package)?, cuda));
    }
    let multiarch = format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
    let folders = ["/usr/local/lib", "/usr/local/cuda/lib64", &multiarch, "/usr/lib64"];
    let names = folders.into_iter().flat_map(|folder| node.root.list(folder));
    let versions = names.filter_map(|name| Version::parse(name.strip_prefix("libnccl.so.")?));
    Some((versions.filter(|version| version.minor() > 0).max()?, None))
}
