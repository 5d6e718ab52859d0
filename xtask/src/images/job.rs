//! One recipe on its way to an image: its settings, its build context and its Dockerfile.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::engine::Engine;
use super::host;
use crate::artefacts::Artefacts;
use crate::command::CommandExt;
use crate::workspace::Workspace;

pub struct Job<'a> {
    workspace: &'a Workspace,
    image_gen: &'a Path,
    recipe: PathBuf,
    settings: Vec<String>,
    scratch: TempDir,
    is_local: bool,
    /// For stand-ins that are made anew for each build.
    pub allows_unpinned: bool,
}

impl<'a> Job<'a> {
    /// The context starts as a copy of the source tree.
    pub fn new(workspace: &'a Workspace, image_gen: &'a Path, recipe: PathBuf) -> Result<Self> {
        let scratch = tempfile::Builder::new().prefix("sumcast-image-").tempdir()?;
        let job = Self {
            workspace,
            image_gen,
            recipe,
            settings: Vec::new(),
            scratch,
            is_local: false,
            allows_unpinned: false,
        };
        copy_tree(&workspace.root, &job.context(), &workspace.target)?;
        Ok(job)
    }

    pub fn context(&self) -> PathBuf {
        self.scratch.path().join("context")
    }

    pub fn set(&mut self, setting: impl Into<String>) {
        self.settings.push(setting.into());
    }

    /// Takes Sumcast's programs from `folder`, and so compiles none.
    pub fn use_prebuilt(&mut self, folder: &Path) -> Result<()> {
        if !self.has_component("sumcast")? {
            return Ok(());
        }
        let from = Artefacts::in_folder(folder)?;
        let to = Artefacts { folder: self.context().join(".host/programs") };
        fs::create_dir_all(&to.folder)?;
        let plugin = from.newest_plugin();
        let programs = ["reduce-server", "p2p-bench", "node-setup", "image-gen"];
        let programs = programs.map(|name| (from.folder.join(name), to.folder.join(name)));
        // One that is missing matters only if the recipe asks for it, and then the build says so.
        for (from, to) in
            programs.into_iter().chain([(plugin, to.plugin())]).filter(|it| it.0.is_file())
        {
            Command::new("strip").arg("-o").arg(to).arg(from).read()?;
        }
        self.set(r#"components.sumcast={ from = "prebuilt", path = ".host/programs" }"#);
        Ok(())
    }

    /// Makes the build need no registry and no rustup.
    pub fn use_host(&mut self, engine: &Engine) -> Result<()> {
        let image = self.describe()?;
        let text = |key: &str| image[key].as_str().unwrap_or_default();
        ensure!(
            text("distribution").starts_with("debian"),
            "--local can make only Debian, and {} needs {}",
            self.recipe.display(),
            text("build_base")
        );
        self.is_local = true;
        self.set(format!("base={}", host::debian_base(engine, text("codename"))?));
        self.set(format!("arch={}", std::env::consts::ARCH));
        self.set(format!("mirrors.apt-options={}", json!(host::apt_options())));
        fs::create_dir_all(self.context().join(".host"))?;
        if let Some(bundle) = host::authorities() {
            fs::copy(bundle, self.context().join(".host/authorities.pem"))?;
            self.set("mirrors.ca-certificates=.host/authorities.pem");
        }
        if self.has_component("rust")? {
            host::copy_rust(&self.context().join(".host/rust"))?;
            self.set("components.rust.path=.host/rust");
            if self.has_component("sumcast")? {
                // A copy of the whole context would hold the toolchain once more.
                copy_tree(
                    &self.workspace.root,
                    &self.context().join(".host/source"),
                    &self.workspace.target,
                )?;
                self.set("components.sumcast.path=.host/source");
            }
        }
        Ok(())
    }

    /// Returns the file, which lies outside the context.
    pub fn render(&self, format: &str) -> Result<PathBuf> {
        let file = self.scratch.path().join(format);
        self.image_gen("render").args(["--format", format, "--output"]).arg(&file).run()?;
        Ok(file)
    }

    pub fn build(&self, engine: &Engine, tag: &str) -> Result<Command> {
        let image = self.describe()?;
        let platform = image["platform"].as_str().unwrap_or_default();
        Ok(engine.build(&self.render("docker")?, &self.context(), tag, platform, self.is_local))
    }

    fn has_component(&self, name: &str) -> Result<bool> {
        let image = self.describe()?;
        Ok(image["components"].as_array().into_iter().flatten().any(|it| it["name"] == name))
    }

    fn describe(&self) -> Result<Value> {
        let output = self.image_gen("check").args(["--format", "json"]).output()?;
        if !output.status.success() {
            self.image_gen("check").run()?;
            bail!("{} is wrong", self.recipe.display());
        }
        Ok(serde_json::from_slice::<Value>(&output.stdout)?["image"].take())
    }

    fn image_gen(&self, verb: &str) -> Command {
        let mut command = Command::new(self.image_gen);
        command
            .arg(verb)
            .arg(&self.recipe)
            .args(self.allows_unpinned.then_some("--allow-unpinned"));
        command.args(self.settings.iter().flat_map(|setting| ["--set", setting]));
        command
    }
}

/// All but hidden files and what cargo built.
fn copy_tree(from: &Path, to: &Path, target: &Path) -> Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from).with_context(|| format!("cannot read {}", from.display()))? {
        let entry = entry?;
        let (path, name) = (entry.path(), entry.file_name());
        if name.as_encoded_bytes().starts_with(b".") || name == "target" || path == target {
            continue;
        }
        match entry.file_type()? {
            kind if kind.is_dir() => copy_tree(&path, &to.join(name), target)?,
            kind if kind.is_file() => drop(fs::copy(&path, to.join(name))?),
            _ => {}
        }
    }
    Ok(())
}
