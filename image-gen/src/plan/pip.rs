//! All that pip installs in the image, as one resolution, and the hashes that pin it.

use std::collections::BTreeSet;

use anyhow::Result;
use sumcast_catalogue::{Arch, Version, releases};

use super::platform::Platform;
use super::select::Selected;
use super::{Unpinned, wheels};
use crate::diagnostic::Problem;
use crate::lock::Lock;
use crate::shell::{self, quote};

const PIP: &str = "python3 -m pip install --no-cache-dir";

/// What a resolver must know.
#[derive(Default)]
pub struct Requirements {
    pub packages: BTreeSet<String>,
    /// Searched beside PyPI.
    pub indexes: BTreeSet<String>,
    /// Such as `3.12`. Empty if the recipe does not tell.
    pub python: String,
    /// Such as `x86_64-manylinux_2_39`.
    pub platform: String,
}

impl Requirements {
    /// Its key in a lock file, which changes with all that the result depends on.
    pub fn key(&self) -> String {
        let words =
            [&self.python, &self.platform].into_iter().chain(&self.indexes).chain(&self.packages);
        words.map(String::as_str).collect::<Vec<_>>().join(" ")
    }
}

#[derive(Default)]
pub struct Install {
    /// The components' own wheels that have a checksum, as lines of a requirements file.
    hashed: Vec<String>,
    /// Wheels with no checksum that must come without their dependencies.
    bare: Vec<String>,
    /// A component's wheel that has no checksum, and so needs the lock file.
    unverified: Option<String>,
    requirements: Requirements,
    locked: Option<Vec<String>>,
    /// A resolution knows nothing of the packages that a base has, and would replace them.
    is_in_base: bool,
}

impl Install {
    pub fn new<'a>(
        selection: impl Iterator<Item = &'a Selected>,
        python: &Selected,
        platform: &Platform,
    ) -> Result<Self> {
        let mut install =
            Self { is_in_base: python.scope.holds("from == 'base'")?, ..Self::default() };
        install.requirements.python =
            wheels::release(python, platform)?.map(|it| it.to_string()).unwrap_or_default();
        install.requirements.platform = manylinux(platform);
        for selected in selection {
            install.add(selected, platform.arch)?;
        }
        Ok(install)
    }

    fn add(&mut self, selected: &Selected, arch: Arch) -> Result<()> {
        let (scope, wanted) = (&selected.scope, &mut self.requirements);
        for part in selected.parts() {
            let lines = scope.text(&part.requirements)?;
            wanted.packages.extend(lines.lines().map(|line| line.replace(' ', "")));
            let mut version = selected.version.clone().unwrap_or_default();
            if let Some(variant) = scope.words(&part.wheel_variant)?.pop() {
                version += &format!("+{variant}");
                let index = scope.text(&part.index)?;
                wanted.indexes.insert(format!("{}/{variant}", index.trim_end_matches('/')));
            }
            for (position, name) in scope.words(&part.wheel)?.iter().enumerate() {
                let given = selected.request.settings.texts("sha256").filter(|_| position == 0);
                let mut sums: Vec<_> = given.collect();
                if sums.is_empty() {
                    sums = releases::wheel_sums(name, &version, arch);
                }
                let wheel = format!("{name}=={version}");
                match (sums.is_empty(), part.no_dependencies) {
                    (false, _) => self.hashed.push(hashed(&wheel, sums)),
                    (true, true) => self.bare.push(wheel.clone()),
                    (true, false) => self.unverified = Some(wheel.clone()),
                }
                wanted.packages.extend((!part.no_dependencies).then_some(wheel));
            }
        }
        Ok(())
    }

    /// Takes the hashes from `lock`, or says what is left without them.
    pub fn pin(&mut self, lock: &Lock, unpinned: Unpinned) -> Option<Problem> {
        self.locked = lock.wheels.get(&self.requirements.key()).cloned();
        let is_open = self.locked.is_none() && !self.requirements.packages.is_empty();
        if !is_open || unpinned == Unpinned::Accept {
            return None;
        }
        let remedy = match self.requirements.python.is_empty() {
            true if self.is_in_base => "give its `sha256`",
            true => {
                "name Python's release, as in conda = [\"python=3.12\"], and run `image-gen lock`"
            }
            false => "run `image-gen lock` on the recipe",
        };
        if let Some(wheel) = &self.unverified {
            let new = if unpinned == Unpinned::Warn { Problem::warning } else { Problem::error };
            return Some(new(
                "unpinned-download",
                format!("no sha256 is on record for {wheel}"),
                remedy,
            ));
        }
        let new = if unpinned == Unpinned::Locked { Problem::error } else { Problem::warning };
        let message =
            "no hash pins the packages that pip resolves, so they differ from month to month";
        (!self.is_in_base).then(|| new("unpinned-package", message, remedy))
    }

    pub fn commands(&self) -> Vec<String> {
        let Requirements { packages, indexes, .. } = &self.requirements;
        let pip: String = indexes
            .iter()
            .fold(PIP.into(), |pip, url| format!("{pip}\n--extra-index-url {}", quote(url)));
        let install_hashed = |lines: &[String]| {
            let words = lines.iter().map(|line| quote(line)).chain([r#"> "$requirements""#.into()]);
            [
                r#"requirements="$(mktemp)""#.into(),
                shell::command(r"printf '%s\n'", words),
                format!(r#"{pip} --no-deps --require-hashes -r "$requirements""#),
                r#"rm "$requirements""#.into(),
            ]
        };
        // These come first, so that what follows finds them installed.
        let lists =
            [&self.hashed].into_iter().chain(&self.locked).filter(|lines| !lines.is_empty());
        let mut commands: Vec<_> = lists.flat_map(|lines| install_hashed(lines)).collect();
        if !self.bare.is_empty() {
            commands.push(shell::command(
                &format!("{pip} --no-deps"),
                self.bare.iter().map(|it| quote(it)),
            ));
        }
        if self.locked.is_none() && !packages.is_empty() {
            commands.push(shell::command(&pip, packages.iter().map(|it| quote(it))));
        }
        commands
    }

    /// What `image-gen lock` has yet to resolve.
    pub fn lockable(self) -> Option<Requirements> {
        let is_open = self.locked.is_none() && !self.requirements.python.is_empty();
        Some(self.requirements).filter(|it| is_open && !it.packages.is_empty())
    }
}

/// A line of a requirements file.
pub fn hashed<'a>(requirement: &str, sums: impl IntoIterator<Item = &'a str>) -> String {
    let add = |line, sum: &str| format!("{line} --hash=sha256:{}", sum.to_lowercase());
    sums.into_iter().fold(requirement.into(), add)
}

/// The newest of the platforms that uv names whose wheels run on the image.
fn manylinux(platform: &Platform) -> String {
    let glibc = match Version::parse(platform.support.glibc).map_or(0, |it| it.minor()) {
        ..28 => 17,
        28..31 => 28,
        minor => minor.min(40),
    };
    format!("{}-manylinux_2_{glibc}", platform.arch.kernel())
}
