//! Works out what an image holds, whatever format it will be written in.

mod conda;
mod judge;
mod pins;
mod pip;
mod platform;
mod repository;
mod select;
mod source;
mod unit;
mod wheels;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use sumcast_catalogue::Version;

pub use self::conda::Environment;
use self::pins::Pins;
pub use self::pins::{UNPINNED_PACKAGE, Unlocked, Unpinned};
pub use self::pip::{BUILD_ENV, BUILD_WHEELS, Requirements, hashed, name_of};
pub use self::platform::Platform;
pub use self::repository::Repository;
use self::select::Selected;
pub use self::source::Source;
pub use self::unit::Unit;
use crate::diagnostic::Findings;
use crate::recipe::{Node, Recipe};

/// Holds all that only the build needs. No image keeps it.
pub const SCRATCH: &str = "/opt/image-gen";

const RDMA_FLAGS: [&str; 4] =
    ["--cap-add IPC_LOCK", "--device /dev/infiniband", "--network host", "--ulimit memlock=-1:-1"];

/// Where a component's stage leaves the packages and wheels that other stages install.
pub fn staged(name: &str) -> String {
    format!("{SCRATCH}/staged/{name}")
}

pub struct Plan {
    pub recipe: Node,
    pub platform: Platform,
    pub build_image: String,
    pub runtime_image: String,
    pub cuda: Option<Version>,
    /// Dependencies come first.
    pub units: Vec<Unit>,
    pub repositories: BTreeMap<String, Repository>,
    pub unlocked: Unlocked,
}

impl Plan {
    /// Of use only if it adds no error to `findings`.
    pub fn new(recipe: Recipe, unpinned: Unpinned, findings: &mut Findings) -> Result<Self> {
        let Recipe { root: recipe, lock } = recipe;
        let platform = Platform::of(&recipe, findings)?;
        judge::recipe(&recipe, &platform, findings);
        let selection = select::select(&recipe, &platform)?;
        let find = |name: &str| selection.iter().find(|selected| selected.name == name);
        let cuda = find("cuda").and_then(|it| Version::of_package(it.version.as_ref()?));
        platform::check_gpu_architectures(&recipe, cuda.as_ref(), find("rocm").is_some(), findings);
        judge::verbs_stack(&selection, findings);
        judge::idle_tools(&selection, findings);

        let (mut units, mut repositories) = (Vec::new(), BTreeMap::new());
        let named = selection.iter().filter(|selected| selected.request.is_named);
        let shipped = closure(&selection, named.map(|selected| &selected.name), true);
        for selected in &selection {
            let settings = &selected.request.settings;
            judge::component(selected, cuda.as_ref(), &platform, findings);
            let context = || format!("the definition of {} is wrong", selected.name);
            for rule in &selected.request.definition.rules {
                let problem = rule.judge(&selected.scope).with_context(context)?;
                findings
                    .extend(problem.map(|problem| settings.place_of(&rule.key).report(problem)));
            }
            wheels::check(selected, find("python"), &platform, findings).with_context(context)?;
            // Templates may rely on the rules, their dependencies' too.
            if findings.has_errors() {
                continue;
            }
            let sources = source::sources(selected, &lock, findings)?;
            source::check_options(selected, &sources, findings);
            source::check_release(selected, findings);
            if findings.has_errors() {
                continue;
            }
            for source in sources.iter().filter(|source| !source.is_pinned()) {
                findings.extend(unpinned.judge(source).map(|it| settings.place.report(it)));
            }
            let mut unit = Unit::new(selected, sources, platform.family()).with_context(context)?;
            relate(&mut unit, selected, &selection, &shipped);
            for name in &unit.usage.repositories {
                let version = unit.version.as_deref().unwrap_or_default();
                let found =
                    repository::resolve(name, version, &recipe, &platform, &settings.place)?;
                repositories.insert(name.clone(), found);
            }
            units.push(unit);
        }
        for (name, node) in recipe.entries("repositories") {
            if !repositories.contains_key(name) && !findings.has_errors() {
                let is_versioned = repository::VENDORS.contains(&name) && node.get("url").is_none();
                let remedy = "add the component that uses it, or give `url`";
                anyhow::ensure!(
                    !is_versioned,
                    node.place.error("no-effect", "nothing uses it", remedy)
                );
                let found = repository::resolve(name, "", &recipe, &platform, &node.place)?;
                repositories.insert(name.into(), found);
            }
        }

        let mut pins = Pins { lock: &lock, unpinned, findings, unlocked: Unlocked::default() };
        if let Some(python) = find("python").filter(|_| !pins.findings.has_errors()) {
            let pip = pip::Pip::new(python, &platform)?;
            for (unit, selected) in units.iter_mut().zip(&selection) {
                let mut first = pip.prepare_build(selected, &mut pins)?;
                if unit.name == python.name {
                    first.extend(conda::package_list(python, &platform, cuda.as_ref(), &mut pins)?);
                    let shipped = selection.iter().filter(|it| shipped.contains(&it.name));
                    unit.usage.install.extend(pip.install(shipped, &mut pins)?);
                }
                unit.build.commands.splice(..0, first);
            }
        }
        let unlocked = pins.unlocked;

        let needs_nvcc =
            units.iter().any(|unit| unit.build.dependencies.iter().any(|it| it == "cuda"));
        let keeps_nvcc = find("cuda").is_some_and(|it| it.request.settings.is_set("develop"));
        Ok(Self {
            build_image: platform.build_image(&recipe, needs_nvcc)?,
            runtime_image: platform.runtime_image(&recipe, keeps_nvcc, findings)?,
            recipe,
            platform,
            cuda,
            units,
            repositories,
            unlocked,
        })
    }

    pub fn shipped(&self) -> impl Iterator<Item = &Unit> + Clone {
        self.units.iter().filter(|unit| unit.in_image)
    }

    /// What `docker run` needs.
    pub fn run_flags(&self) -> Vec<String> {
        let mut flags: BTreeSet<_> =
            self.shipped().flat_map(|unit| unit.usage.run_flags.clone()).collect();
        if self.shipped().any(|unit| unit.usage.is_verbs_stack) {
            flags.extend(RDMA_FLAGS.map(String::from));
        }
        if !flags.contains("--network host") {
            let publish =
                |port: &str| format!("--publish {}:{port}", port.split('/').next().unwrap_or(port));
            flags.extend(self.recipe.texts("expose").map(publish));
        }
        flags.into_iter().collect()
    }

    pub fn mirror(&self, key: &str) -> Option<&str> {
        Some(self.recipe.get("mirrors")?.text_of(key)?.trim_end_matches('/'))
    }
}

fn relate(unit: &mut Unit, selected: &Selected, all: &[Selected], shipped: &BTreeSet<String>) {
    unit.in_image = shipped.contains(&unit.name);
    // With no tool it compiles nothing, and its stage only downloads.
    if !selected.tools.is_empty() {
        let direct = selected.dependencies.iter().chain(&selected.tools);
        unit.build.dependencies = closure(all, direct, false).into_iter().collect();
    }
    if !selected.request.is_named {
        let needs_it = |other: &&Selected| {
            [&other.dependencies, &other.tools, &other.companions]
                .iter()
                .any(|it| it.contains(&unit.name))
        };
        unit.needed_by = all.iter().filter(needs_it).map(|other| other.name.clone()).collect();
    }
}

/// `names` and all that they link against, or with `for_image` all that they need in order to run.
fn closure<'a>(
    all: &[Selected],
    names: impl Iterator<Item = &'a String>,
    for_image: bool,
) -> BTreeSet<String> {
    let mut found: BTreeSet<_> = names.cloned().collect();
    for selected in all.iter().rev() {
        if found.contains(&selected.name) {
            found.extend(selected.dependencies.iter().cloned());
            found.extend(selected.companions.iter().filter(|_| for_image).cloned());
        }
    }
    found
}
