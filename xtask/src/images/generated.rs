//! The files that image-gen writes: whether they are current, and what other linters make of them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::name_of;
use crate::command::CommandExt;
use crate::packages;
use crate::workspace::Workspace;

/// Writes the Dockerfile beside each recipe, or with `only_check` fails if it would change.
pub fn renew(image_gen: &Path, recipes: &[PathBuf], only_check: bool) -> Result<()> {
    let mut stale = Vec::new();
    for recipe in recipes {
        let file = recipe.with_extension("Dockerfile");
        let text = Command::new(image_gen).arg("render").arg(recipe).read()?;
        if fs::read_to_string(&file).is_ok_and(|old| old == text) {
            continue;
        }
        stale.push(name_of(recipe) + ".Dockerfile");
        if !only_check {
            fs::write(&file, text).with_context(|| format!("cannot write {}", file.display()))?;
            eprintln!("Wrote {}", file.display());
        }
    }
    ensure!(
        !only_check || stale.is_empty(),
        "stale in docker/: {}; run `cargo xtask images --render-only`",
        stale.join(", ")
    );
    Ok(())
}

/// The suite `dockerfiles`.
pub fn lint(workspace: &Workspace, image_gen: &Path, hadolint: &Path) -> Result<String> {
    packages::install(&["shellcheck"])?;
    let mut recipes = super::recipes(&workspace.root.join("docker"), &[])?;
    renew(image_gen, &recipes, true)?;
    for folder in ["image-gen/tests/builds", "image-gen/tests/recipes"] {
        recipes.extend(super::recipes(&workspace.root.join(folder), &[])?);
    }
    let scratch = tempfile::tempdir()?;
    let render = |format: &str| {
        let write = |(index, recipe): (usize, &PathBuf)| {
            let file = scratch.path().join(format!("{index}-{}.{format}", name_of(recipe)));
            let mut command = Command::new(image_gen);
            // Some recipes of the tests are for releases with no checksum on record.
            command.arg("render").arg(recipe).arg("--allow-unpinned");
            command.args(["--format", format, "-o"]).arg(&file).read()?;
            Ok(file)
        };
        recipes.iter().enumerate().map(write).collect::<Result<Vec<_>>>()
    };
    let mut hadolint = Command::new(hadolint);
    hadolint
        .args(["--failure-threshold=warning", "--ignore=DL3059"])
        .args(render("docker")?)
        .run()?;
    let own_script = workspace.root.join("image-gen/tests/builds/site.sh");
    Command::new("shellcheck")
        .arg("--severity=warning")
        .args(render("bash")?)
        .arg(own_script)
        .args(shipping_scripts(workspace)?)
        .run()?;
    Ok(format!("{} recipes", recipes.len()))
}

/// The shell scripts that are shipped, and those that test them.
fn shipping_scripts(workspace: &Workspace) -> Result<Vec<PathBuf>> {
    let mut scripts = vec![workspace.root.join("node-setup/tests/chroot/batch_script.sh")];
    for folder in
        ["docker/slurm", "xtask/src/deploy", "xtask/src/dist/check", "xtask/src/dist/files"]
    {
        let files = fs::read_dir(workspace.root.join(folder))?.flatten().map(|entry| entry.path());
        scripts.extend(
            files.filter(|it| it.extension().is_some_and(|it| it == "sh" || it == "sbatch")),
        );
    }
    Ok(scripts)
}
