//! All that is shipped, laid out as under a prefix such as /usr/local.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};

use super::needs::{Needs, Version};
use super::notices;
use super::tree::Tree;
use crate::artefacts::Artefacts;
use crate::command::CommandExt;
use crate::workspace::Workspace;

pub const PROGRAMS: [&str; 4] = ["reduce-server", "p2p-bench", "image-gen", "node-setup"];
pub const SERVER: &str = "bin/reduce-server";
pub const PLUGIN: &str = "lib/libnccl-net-sumcast.so";
pub const UNIT: &str = "lib/systemd/system/reduce-server.service";
pub const CONFIG: &str = "etc/sumcast/reduce-server.toml";
pub const DOCS: &str = "share/doc/sumcast";
/// Under [`DOCS`] they keep their paths, and so their links to one another.
const DOCUMENTS: [&str; 8] = [
    "LICENSE",
    "README.md",
    "docs",
    "docker/kubernetes/kustomization.yaml",
    "docker/kubernetes/servers.yaml",
    "docker/kubernetes/training.yaml",
    "docker/monitoring",
    "docker/slurm/sumcast.sbatch",
];

pub struct Payload {
    pub tree: Tree,
    /// Of all the programs and the plugin.
    pub needs: Needs,
    /// The time of every file, in seconds since 1970.
    pub epoch: u64,
    /// Where packages are put together and left.
    pub scratch: PathBuf,
}

impl Payload {
    pub fn gather(
        workspace: &Workspace,
        artefacts: &Artefacts,
        scratch: &Path,
        max_glibc: Version,
    ) -> Result<Self> {
        let tree = Tree { root: scratch.join("payload") };
        let (needs, epoch) = (Needs::default(), epoch(workspace)?);
        let mut payload = Self { tree, needs, epoch, scratch: scratch.into() };
        payload.add_binary(PLUGIN, &artefacts.newest_plugin(), max_glibc)?;
        for program in PROGRAMS {
            let name = format!("bin/{program}");
            payload.add_binary(&name, &artefacts.folder.join(program), max_glibc)?;
            payload.add_help(program)?;
        }
        let tree = &payload.tree;
        tree.write(UNIT, include_str!("files/reduce-server.service"))?;
        tree.write(CONFIG, include_str!("files/reduce-server.toml"))?;
        tree.write(&format!("{DOCS}/{}", notices::FILE), notices::text(workspace)?)?;
        for name in DOCUMENTS {
            tree.copy(&format!("{DOCS}/{name}"), &workspace.root.join(name))?;
        }
        Ok(payload)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.tree.root.join(name)
    }

    pub fn time(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(self.epoch)
    }

    fn add_binary(&mut self, name: &str, built: &Path, max_glibc: Version) -> Result<()> {
        let shown = built.display();
        ensure!(built.is_file(), "{shown} is missing: build it with `cargo xtask build`");
        let needs = Needs::of(built, name == "bin/p2p-bench");
        let needs = needs.with_context(|| format!("cannot ship {shown}"))?;
        ensure!(
            needs.glibc <= max_glibc,
            "{shown} needs glibc {0}, so it would not run on {max_glibc}. Let `dist` build it with \
             micromamba on PATH, or build on an older system, or accept it with --max-glibc {0}",
            needs.glibc
        );
        self.needs = self.needs.and(needs);

        let stripped = self.scratch.join("stripped");
        let mut strip = Command::new("strip");
        strip.args(["--remove-section=.comment", "-o"]).arg(&stripped).arg(built).read()?;
        match name {
            PLUGIN => self.tree.write(name, fs::read(stripped)?),
            _ => self.tree.write_executable(name, fs::read(stripped)?),
        }
    }

    /// The program itself writes its manual pages and completions.
    fn add_help(&self, program: &str) -> Result<()> {
        let command = || Command::new(self.path("bin").join(program));
        command().arg("man-pages").arg(self.path("share/man/man1")).read()?;
        for (shell, name) in [
            ("bash", format!("share/bash-completion/completions/{program}")),
            ("fish", format!("share/fish/vendor_completions.d/{program}.fish")),
            ("zsh", format!("share/zsh/site-functions/_{program}")),
        ] {
            self.tree.write(&name, command().args(["completions", shell]).read()?)?;
        }
        Ok(())
    }
}

/// `SOURCE_DATE_EPOCH`, or else the last commit's time, so that packing again gives the same bytes.
fn epoch(workspace: &Workspace) -> Result<u64> {
    match std::env::var("SOURCE_DATE_EPOCH").or_else(|_| workspace.last_commit("%ct")) {
        Ok(text) => text.trim().parse::<u32>().map(u64::from).with_context(|| {
            format!("SOURCE_DATE_EPOCH is {text:?}, and must be the seconds since 1970")
        }),
        Err(_) => Ok(SystemTime::UNIX_EPOCH.elapsed()?.as_secs()),
    }
}
