//! What each suite needs and runs.

use std::fmt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, anyhow};
use clap::ValueEnum;

use super::executables::{self, Executable, Tally};
use super::selection::Selection;
use super::{lints, neon, python, rdma, valgrind};
use crate::command::{CommandExt, is_root};
use crate::images::containers::{self, Sandbox};
use crate::images::generated;
use crate::workspace::Workspace;
use crate::{deploy, dist, packages};

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Suite {
    /// rustfmt
    Fmt,
    /// ruff and mypy
    Python,
    /// cargo-deny on the dependencies' licences and sources
    Dependencies,
    /// actionlint on the GitHub workflow
    Workflow,
    /// clippy on all targets, warnings denied
    Clippy,
    /// `cargo doc`, warnings denied
    Rustdoc,
    /// The crates in lib/ and xtask, and all documentation examples
    Libs,
    /// The NEON kernels, under qemu unless this is an Arm machine
    Neon,
    /// The state machines under seeded delays and failures
    Simulation,
    /// reduce-server
    Server,
    /// nccl-net, through its C tables
    Plugin,
    /// The transports and the C tables under valgrind's Memcheck
    Valgrind,
    /// p2p-bench, under mpirun
    P2pBench,
    /// node-setup, on scratch roots
    NodeSetup,
    /// node-setup in a Debian chroot, with Slurm and LDAP
    Provision,
    /// The transports, the plugin and the server over verbs, in a Soft-RoCE guest if need be
    Rdma,
    /// image-gen
    ImageGen,
    /// The manual's blocks, command lines, links and messages, and the programs' conventions
    Docs,
    /// The files in docker/ are current; hadolint and shellcheck on what image-gen writes
    Dockerfiles,
    /// Builds images with podman, and all-reduces between containers
    Containers,
    /// Makes the .deb, the tarball and the wheel, and installs each as a user would
    Packages,
    /// The Kubernetes manifests on a real API server, and the compose file
    Deploy,
    /// Every other test that makes network namespaces, and those that need Prometheus
    Root,
    /// `cargo xtask gpu`
    Gpu,
}

impl Suite {
    /// Why the suite cannot run on this machine.
    pub fn obstacle(self) -> Option<&'static str> {
        match self {
            Self::Gpu if !has_gpu() => Some("needs an NVIDIA GPU"),
            Self::Docs if !is_root() && !has_user_namespaces() => {
                Some("needs root or user namespaces")
            }
            Self::Provision
            | Self::Containers
            | Self::Packages
            | Self::Deploy
            | Self::Root
            | Self::Gpu
                if !is_root() =>
            {
                Some("needs root")
            }
            _ => None,
        }
    }

    /// Every test executable has exactly one suite, so that a new one cannot be forgotten.
    fn of(executable: &Executable) -> Self {
        match executable.package.name.as_str() {
            _ if executable.name == rdma::ONLY_RDMA => Self::Rdma,
            "sumcast-allreduce" if executable.name == "simulation" => Self::Simulation,
            "xtask" if executable.name == "docs" => Self::Docs,
            "node-setup" if executable.name == "chroot" => Self::Provision,
            package => Self::of_package(package),
        }
    }

    pub fn of_package(name: &str) -> Self {
        match name {
            "reduce-server" => Self::Server,
            "nccl-net" => Self::Plugin,
            "p2p-bench" => Self::P2pBench,
            "node-setup" => Self::NodeSetup,
            "image-gen" => Self::ImageGen,
            _ => Self::Libs,
        }
    }
}

impl fmt::Display for Suite {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

pub struct Runner<'a> {
    workspace: &'a Workspace,
    selection: Selection<'a>,
    built: Option<Result<Vec<Executable>>>,
    sandbox: Option<Result<Sandbox>>,
}

impl<'a> Runner<'a> {
    /// `suites` are all that it will run.
    pub fn new(workspace: &'a Workspace, suites: &[Suite]) -> Self {
        let selection = Selection::for_suites(suites, &workspace.packages);
        Self { workspace, selection, built: None, sandbox: None }
    }

    /// Returns a few words on what passed.
    pub fn run(&mut self, suite: Suite) -> Result<String> {
        match suite {
            Suite::Fmt => self.workspace.cargo().args(["fmt", "--all", "--check"]).run()?,
            Suite::Python => python::lint(self.workspace)?,
            Suite::Neon => return neon::run(self.workspace),
            Suite::Dependencies => lints::dependencies(self.workspace)?,
            Suite::Workflow => lints::workflow(self.workspace)?,
            Suite::Clippy => lints::clippy(self.workspace)?,
            Suite::Rustdoc => lints::rustdoc(self.workspace)?,
            Suite::Gpu => self.workspace.cargo().args(["xtask", "gpu"]).run()?,
            Suite::Rdma => return rdma::run(self.workspace, self.executables()?),
            Suite::Dockerfiles => {
                let (programs, python) = (self.programs()?, python::environment(self.workspace)?);
                let hadolint = python.with_file_name("hadolint");
                return generated::lint(self.workspace, &programs.join("image-gen"), &hadolint);
            }
            Suite::Containers => return self.in_sandbox(containers::run),
            Suite::Packages => return self.in_sandbox(dist::check::run),
            Suite::Deploy => {
                return self.in_sandbox(|sandbox, workspace, _| deploy::run(sandbox, workspace));
            }
            Suite::Valgrind => return valgrind::run(self.workspace, self.executables()?),
            Suite::Provision | Suite::Root => {
                let provisions = suite == Suite::Provision;
                packages::install(if provisions {
                    packages::CHROOT
                } else {
                    packages::NAMESPACES
                })?;
                let prometheus = self.workspace.target.join("prometheus");
                if !provisions {
                    packages::unpack_prometheus(&prometheus)?;
                }
                let mut tally = Tally::default();
                for executable in self.executables()? {
                    if (Suite::of(executable) == Suite::Provision) == provisions
                        && Suite::of(executable) != Suite::Rdma
                        && executable.has_ignored_tests()?
                    {
                        let mut command = executable.command();
                        command.env("SUMCAST_TEST_PROMETHEUS", prometheus.join("usr/bin"));
                        tally.run(command.arg("--ignored"))?;
                    }
                }
                return tally.verdict();
            }
            Suite::Libs
            | Suite::Simulation
            | Suite::Server
            | Suite::Plugin
            | Suite::P2pBench
            | Suite::ImageGen
            | Suite::Docs
            | Suite::NodeSetup => {
                packages::install(match suite {
                    Suite::P2pBench => packages::ENGINES,
                    Suite::Docs => packages::NAMESPACES,
                    _ => &[],
                })?;
                let mut tally = Tally::default();
                for executable in self.executables()?.iter().filter(|e| Suite::of(e) == suite) {
                    tally.run(&mut executable.command())?;
                }
                if suite == Suite::Libs {
                    let mut examples = self.workspace.cargo();
                    examples.args(["test", "--all-features", "--doc"]);
                    tally.run(examples.args(self.selection.package_flags()))?;
                }
                return tally.verdict();
            }
        }
        Ok(String::new())
    }

    /// The suites that need images share them, since a base takes a minute to make.
    fn in_sandbox(
        &mut self,
        suite: fn(&Sandbox, &Workspace, &Path) -> Result<String>,
    ) -> Result<String> {
        let programs = self.programs()?;
        let sandbox = self.sandbox.get_or_insert_with(|| Sandbox::build(self.workspace, &programs));
        suite(sandbox.as_ref().map_err(|error| anyhow!("{error:#}"))?, self.workspace, &programs)
    }

    /// The folder of the products that are built along with the tests.
    fn programs(&mut self) -> Result<PathBuf> {
        self.executables()?;
        Ok(self.workspace.target.join("debug"))
    }

    fn executables(&mut self) -> Result<&[Executable]> {
        let built =
            self.built.get_or_insert_with(|| executables::build(self.workspace, &self.selection));
        built.as_deref().map_err(|error| anyhow!("{error:#}"))
    }
}

fn has_user_namespaces() -> bool {
    Command::new("unshare")
        .args(["--map-root-user", "--pid", "--fork", "--mount-proc", "true"])
        .read()
        .is_ok()
}

fn has_gpu() -> bool {
    Command::new("nvidia-smi").arg("--list-gpus").read().is_ok_and(|list| list.contains("GPU"))
}
