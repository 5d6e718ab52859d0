//! What a test run builds.
//!
//! All its suites share one call of cargo. A call for each would resolve features anew, and rebuild
//! the dependencies whose features differ.

use std::collections::BTreeSet;

use super::rdma;
use super::suites::Suite;
use super::valgrind;
use crate::workspace::Package;

const PLUGIN: &str = "nccl-net";
const SERVER: &str = "reduce-server";
const BENCH: &str = "p2p-bench";

/// The programs of some packages, and some or all of their tests.
#[derive(Default)]
pub struct Selection<'a> {
    packages: BTreeSet<&'a str>,
    tests: BTreeSet<&'static str>,
    has_all_tests: bool,
}

impl<'a> Selection<'a> {
    pub fn for_suites(suites: &[Suite], workspace: &'a [Package]) -> Self {
        let all = Vec::from_iter(workspace.iter().map(|package| package.name.as_str()));
        let mut libs = all.clone();
        libs.retain(|name| Suite::of_package(name) == Suite::Libs);
        let rdma_tests = [&[rdma::ONLY_RDMA][..], &rdma::ANY_TRANSPORT].concat();
        let valgrind_tests = valgrind::SELECTION.map(|(name, _)| name);

        let mut selection = Self::default();
        for suite in suites {
            let (packages, tests): (&[&str], Option<&[&str]>) = match suite {
                Suite::Libs => (&libs, None),
                Suite::Simulation => (&["sumcast-allreduce"], Some(&["simulation"])),
                Suite::Server => (&[SERVER], None),
                Suite::Plugin => (&[PLUGIN, SERVER], None),
                Suite::Valgrind => (&[PLUGIN, SERVER, "sumcast-fabric"], Some(&valgrind_tests)),
                Suite::P2pBench => (&[BENCH, PLUGIN, SERVER], None),
                Suite::NodeSetup => (&["node-setup"], None),
                Suite::Provision => (&["node-setup"], Some(&["chroot"])),
                Suite::ImageGen => (&["image-gen"], None),
                Suite::Dockerfiles => (&["image-gen"], Some(&[])),
                Suite::Rdma => (&all, Some(&rdma_tests)),
                Suite::Docs => (&all, Some(&["docs"])),
                Suite::Containers | Suite::Packages | Suite::Deploy => (&all, Some(&[])),
                Suite::Root => (&all, None),
                Suite::Fmt
                | Suite::Python
                | Suite::Dependencies
                | Suite::Workflow
                | Suite::Clippy
                | Suite::Rustdoc
                | Suite::Neon
                | Suite::Gpu => continue,
            };
            selection.packages.extend(packages);
            selection.tests.extend(tests.unwrap_or_default());
            selection.has_all_tests |= tests.is_none();
        }
        selection
    }

    pub fn with_all_tests(packages: &[&'a str]) -> Self {
        Self {
            packages: packages.iter().copied().collect(),
            has_all_tests: true,
            ..Self::default()
        }
    }

    pub fn needs_mpi(&self) -> bool {
        self.packages.contains(BENCH)
    }

    pub fn needs_verbs(&self, workspace: &[Package]) -> bool {
        let mut selected = workspace.iter().filter(|it| self.packages.contains(it.name.as_str()));
        selected.any(|package| package.depends_on("sumcast-fabric"))
    }

    pub fn package_flags(&self) -> Vec<&'a str> {
        self.packages.iter().flat_map(|&name| ["--package", name]).collect()
    }

    pub fn target_flags(&self) -> Vec<&'static str> {
        // With examples, cargo resolves features as it does for tests, and so reuses their builds.
        let mut flags = vec!["--bins", "--examples"];
        flags.extend(self.packages.contains(PLUGIN).then_some("--lib"));
        if self.has_all_tests {
            flags.push("--tests");
        } else {
            flags.extend(self.tests.iter().flat_map(|&name| ["--test", name]));
        }
        flags
    }
}

#[cfg(test)]
mod tests {
    use clap::ValueEnum;

    use super::*;
    use crate::workspace::Workspace;

    #[test]
    fn a_run_builds_what_its_suites_need_and_no_more() {
        let workspace = Workspace::find().unwrap().packages;
        let build = |suites: &[Suite]| {
            let selection = Selection::for_suites(suites, &workspace);
            let flags = [selection.package_flags(), selection.target_flags()].concat();
            let libraries = [selection.needs_verbs(&workspace), selection.needs_mpi()];
            (flags.join(" ").replace("--package ", "").replace("--bins --examples ", ""), libraries)
        };
        assert_eq!(
            build(&[Suite::Fmt, Suite::NodeSetup, Suite::Dockerfiles]),
            ("image-gen node-setup --tests".into(), [false, false])
        );
        assert_eq!(
            build(&[Suite::Simulation]),
            ("sumcast-allreduce --test simulation".into(), [true, false])
        );
        let (flags, libraries) = build(Suite::value_variants());
        let mut everything = Vec::from_iter(workspace.iter().map(|it| it.name.as_str()));
        everything.sort_unstable();
        assert_eq!((flags, libraries), (everything.join(" ") + " --lib --tests", [true, true]));
    }
}
