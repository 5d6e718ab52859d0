//! What pip installs in the image and in build stages, and the hashes that pin it.

use std::collections::BTreeSet;

use anyhow::Result;
use sumcast_catalogue::{Arch, Version, releases};

use super::pins::Pins;
use super::platform::Platform;
use super::select::Selected;
use super::wheels;
use crate::shell::{self, quote};

/// Folders beside a component's source: the wheels of its build requirements, and where they are
/// installed. So they reach no Python that the image keeps.
pub const BUILD_WHEELS: &str = r#""$PWD-wheels""#;
const BUILD_PACKAGES: &str = r#""$PWD-python""#;
/// Before a command, lets it find them.
pub const BUILD_ENV: &str = r#"PATH="$PWD-python/bin:$PATH" PYTHONPATH="$PWD-python""#;

/// What a resolver must know.
#[derive(Clone, Default)]
pub struct Requirements {
    pub packages: BTreeSet<String>,
    /// Searched beside PyPI.
    pub indexes: BTreeSet<String>,
    /// The base has these, so they and their dependencies are left out.
    pub provided: BTreeSet<String>,
    pub no_dependencies: bool,
    /// Such as `3.12`. Empty if the recipe does not tell.
    pub python: String,
    /// Such as `x86_64-manylinux_2_39`.
    pub platform: String,
}

impl Requirements {
    /// Its key in a lock file, which changes with all that the result depends on.
    pub fn key(&self) -> String {
        let mut words = vec![self.python.clone(), self.platform.clone()];
        words.extend(self.indexes.iter().chain(&self.packages).cloned());
        words.extend(self.provided.iter().map(|name| format!("--provided={name}")));
        words.extend(self.no_dependencies.then(|| "--no-deps".into()));
        words.join(" ")
    }

    /// Runs pip's `verb` on the `locked` lines, or else on the packages as they were asked for.
    fn commands(&self, verb: &str, locked: Option<&[String]>) -> Vec<String> {
        let indexes = self.indexes.iter().map(|url| format!("\n--extra-index-url {}", quote(url)));
        let pip = format!("{verb} --no-cache-dir{}", indexes.collect::<String>());
        let Some(lines) = locked else {
            let flags = self.no_dependencies.then(|| "--no-deps".into());
            return vec![shell::command(&pip, flags.into_iter().chain(self.quoted()))];
        };
        vec![
            r#"requirements="$(mktemp)""#.into(),
            print_lines(lines.iter().map(|line| quote(line)), r#""$requirements""#),
            format!("{pip}\n--no-deps --require-hashes -r \"$requirements\""),
            r#"rm "$requirements""#.into(),
        ]
    }

    /// Puts a wheel of each package in `folder`. A base's constraints are for what it installs.
    fn download(&self, folder: &str, locked: Option<&[String]>) -> Vec<String> {
        self.commands(&format!("PIP_CONSTRAINT=/dev/null python3 -m pip wheel -w {folder}"), locked)
    }

    fn quoted(&self) -> impl Iterator<Item = String> {
        self.packages.iter().map(|package| quote(package))
    }
}

/// The image's Python, as far as pip cares.
pub struct Pip<'a> {
    python: &'a Selected,
    arch: Arch,
    /// With no packages.
    target: Requirements,
    is_in_base: bool,
}

impl<'a> Pip<'a> {
    pub fn new(python: &'a Selected, platform: &Platform) -> Result<Self> {
        let is_in_base = python.scope.holds("from == 'base'")?;
        let release = wheels::release(python, platform)?.map(|it| it.to_string());
        // A base is taken to have its distribution's, and the build verifies that.
        let release = release.or(is_in_base.then(|| platform.support.python.into()));
        let target = Requirements {
            python: release.unwrap_or_default(),
            platform: manylinux(platform),
            ..Requirements::default()
        };
        Ok(Self { python, arch: platform.arch, target, is_in_base })
    }

    /// The commands that install the packages of all of `selection`, as one resolution.
    pub fn install<'b>(
        &self,
        selection: impl Iterator<Item = &'b Selected>,
        pins: &mut Pins,
    ) -> Result<Vec<String>> {
        const INSTALL: &str = "python3 -m pip install";
        let mut wanted = Wanted {
            recorded: Vec::new(),
            bare: Requirements { no_dependencies: true, ..self.target.clone() },
            resolved: self.target.clone(),
        };
        for selected in selection {
            wanted.add(selected, self.arch)?;
        }
        let Wanted { recorded, bare, mut resolved } = wanted;
        let is_wanted = |name: &String| resolved.packages.iter().any(|it| name_of(it) == *name);
        let provided = "{{ provided or ('torch' if ngc and from == 'base' else '') }}";
        let provided = self.python.scope.words(provided)?;
        resolved.provided =
            provided.iter().map(|it| name_of(it)).filter(|it| !is_wanted(it)).collect();

        // These come first, so that what follows finds them installed.
        let mut commands = Vec::new();
        if !recorded.is_empty() {
            commands.extend(resolved.commands(INSTALL, Some(&recorded)));
        }
        let place = self.python.request.settings.place_of("pip");
        let has_packages = self.is_in_base || self.python.scope.holds("conda")?;
        for wanted in [bare, resolved].iter().filter(|it| !it.packages.is_empty()) {
            let locked = pins.wheels(wanted, place);
            commands.extend(self.check_release(locked));
            if locked.is_none() || wanted.no_dependencies || !has_packages {
                commands.extend(wanted.commands(INSTALL, locked));
                continue;
            }
            // The lock knows nothing of the packages that are there. So pip resolves once more,
            // keeps those that suit, and can take the others only from verified files.
            commands.push(r#"wheels="$(mktemp -d)""#.into());
            commands.extend(wanted.download(r#""$wheels""#, locked));
            let list = r#""$wheels/wanted.txt""#;
            commands.push(print_lines(wanted.quoted(), list));
            commands.push(format!(
                "{INSTALL} --no-cache-dir --no-index --find-links \"$wheels\"\n-r {list}"
            ));
            commands.push(r#"rm -r "$wheels""#.into());
        }
        Ok(commands)
    }

    /// The commands that provide what `selected` needs to build its wheel.
    pub fn prepare_build(&self, selected: &Selected, pins: &mut Pins) -> Result<Vec<String>> {
        let mut wanted = self.target.clone();
        for part in selected.parts() {
            wanted.packages.extend(selected.scope.words(&part.build_requirements)?);
        }
        if wanted.packages.is_empty() {
            return Ok(Vec::new());
        }
        let locked = pins.wheels(&wanted, &selected.request.settings.place);
        let mut commands = self.check_release(locked);
        commands.extend(wanted.download(BUILD_WHEELS, locked));
        commands.push(format!(
            "PIP_CONSTRAINT=/dev/null python3 -m pip install --no-cache-dir --no-deps --no-index\n\
             --target {BUILD_PACKAGES} {BUILD_WHEELS}/*.whl"
        ));
        Ok(commands)
    }

    /// With another Python, pip would say only that the hashes do not match.
    fn check_release(&self, locked: Option<&[String]>) -> Vec<String> {
        if !self.is_in_base || locked.is_none() {
            return Vec::new();
        }
        let ask = "import sysconfig; print(sysconfig.get_python_version())";
        let remedy = "Give python the option release = $release, and lock again.";
        let release = &self.target.python;
        vec![
            format!("release=\"$(python3 -c '{ask}')\""),
            format!("if [ \"$release\" != {release} ]; then\necho \"{remedy}\" >&2; exit 1; fi"),
        ]
    }
}

struct Wanted {
    /// The components' own wheels that have a checksum, as lines of a requirements file.
    recorded: Vec<String>,
    /// Wheels with no checksum that must come without their dependencies.
    bare: Requirements,
    resolved: Requirements,
}

impl Wanted {
    fn add(&mut self, selected: &Selected, arch: Arch) -> Result<()> {
        let (scope, resolved) = (&selected.scope, &mut self.resolved);
        for part in selected.parts() {
            let lines = scope.text(&part.requirements)?;
            resolved.packages.extend(lines.lines().map(|line| line.replace(' ', "")));
            let mut version = selected.version.clone().unwrap_or_default();
            if let Some(variant) = scope.words(&part.wheel_variant)?.pop() {
                version += &format!("+{variant}");
                let index = scope.text(&part.index)?;
                resolved.indexes.insert(format!("{}/{variant}", index.trim_end_matches('/')));
            }
            for (position, name) in scope.words(&part.wheel)?.iter().enumerate() {
                let given = selected.request.settings.texts("sha256").filter(|_| position == 0);
                let mut sums: Vec<_> = given.collect();
                if sums.is_empty() {
                    sums = releases::wheel_sums(name, &version, arch);
                }
                let wheel = format!("{name}=={version}");
                if !sums.is_empty() {
                    self.recorded.push(hashed(&wheel, sums));
                } else if part.no_dependencies {
                    self.bare.packages.insert(wheel.clone());
                }
                resolved.packages.extend((!part.no_dependencies).then_some(wheel));
            }
        }
        Ok(())
    }
}

/// Both are quoted already.
fn print_lines(lines: impl Iterator<Item = String>, file: &str) -> String {
    shell::command(r"printf '%s\n'", lines.chain([format!("> {file}")]))
}

/// The package that a requirement of pip or conda is for.
pub fn name_of(requirement: &str) -> String {
    let name = requirement.split(|c| "[=<>!~ ".contains(c)).next().unwrap_or_default();
    name.to_lowercase().replace('_', "-")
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
