//! The steps that build components, put them in a stage, and test them.

use std::collections::BTreeSet;

use sumcast_catalogue::Family;

use super::packages::{self, Install};
use super::{Step, Value, fetch};
use crate::plan::{Plan, SCRATCH, Source, Unit};
use crate::shell;

/// It is in the toolchain stage, which all others start from.
pub const COMPILER: &str = "gcc";

/// Which components a stage gets, and how much of each.
pub struct Contents<'a> {
    pub units: Vec<&'a Unit>,
    /// Whether something will be built against them. If not, this is the final image.
    pub is_for_building: bool,
    pub packages: Vec<&'a str>,
    /// Names the linker's configuration file.
    pub name: &'a str,
}

impl<'a> Contents<'a> {
    pub fn for_building(name: &'a str, units: impl IntoIterator<Item = &'a Unit>) -> Self {
        Self {
            units: units.into_iter().collect(),
            is_for_building: true,
            packages: Vec::new(),
            name,
        }
    }

    pub fn of_image(plan: &'a Plan) -> Self {
        let packages = plan.recipe.texts("packages").collect();
        Self {
            units: plan.shipped().collect(),
            is_for_building: false,
            packages,
            name: "image-gen",
        }
    }

    fn has_tools(&self, unit: &Unit) -> bool {
        self.is_for_building || unit.usage.keeps_tools
    }

    /// Without its tools, a compiler is only its libraries' packages.
    pub fn whole(&self) -> impl Iterator<Item = &'a Unit> + Clone {
        self.units.iter().copied().filter(|unit| !unit.usage.is_tool || self.has_tools(unit))
    }

    /// Takes the repositories and the components from their stages.
    pub fn import(&self, plan: &Plan) -> Vec<Step> {
        let is_ours =
            |name: &String| plan.units.iter().any(|it| it.usage.repositories.contains(name));
        let is_wanted = |name: &String| {
            self.units.iter().any(|unit| unit.usage.repositories.contains(name)) || !is_ours(name)
        };
        let wanted: Vec<_> = plan.repositories.values().filter(|it| is_wanted(&it.name)).collect();
        let family = plan.platform.family();
        let mut early = self.early_packages();
        if family == Family::Debian && !self.is_for_building && !wanted.is_empty() {
            early.names.insert("ca-certificates");
        }
        let mut steps = Vec::from_iter(early.step(&plan.platform));
        steps.extend(wanted.into_iter().flat_map(|it| packages::import_repository(it, family)));
        steps.extend(self.packages().step(&plan.platform));
        for unit in self.whole() {
            let import =
                |path: &String| Step::Import { stage: unit.name.clone(), path: path.clone() };
            steps.extend(unit.build.prefix.iter().map(import));
        }
        steps.extend(self.set_up(plan));
        steps
    }

    /// For components that were built where they stay.
    pub fn adopt(&self, plan: &Plan) -> Vec<Step> {
        let installs = [self.early_packages(), self.packages()];
        installs.iter().filter_map(|it| it.step(&plan.platform)).chain(self.set_up(plan)).collect()
    }

    fn early_packages(&self) -> Install<'a> {
        Install::of(
            self.units.iter().flat_map(|unit| &unit.usage.early_packages).map(String::as_str),
        )
    }

    fn packages(&self) -> Install<'a> {
        let mut install = Install::of(self.packages.iter().copied());
        install.has_headers = self.is_for_building;
        for unit in &self.units {
            let usage = &unit.usage;
            let headers = usage.develop_packages.iter().filter(|_| self.has_tools(unit));
            install.names.extend(usage.runtime_packages.iter().chain(headers).map(String::as_str));
            install.flags.extend(usage.package_flags.iter().map(String::as_str));
            install.has_headers |= usage.keeps_tools;
        }
        install
    }

    fn set_up(&self, plan: &Plan) -> Vec<Step> {
        let files = self.whole().flat_map(|unit| unit.usage.files.iter().cloned());
        let mut steps: Vec<_> = files.map(|(from, to)| Step::Copy { from, to }).collect();
        steps.extend(Some(self.env(plan)).filter(|env| !env.is_empty()).map(Step::Env));
        steps.extend(self.driverless_env().filter(|_| self.is_for_building));
        let own = plan.recipe.texts("library-path").filter(|_| !self.is_for_building);
        let folders = self.whole().flat_map(|unit| &unit.usage.libraries).map(String::as_str);
        let folders: Vec<_> = own.chain(folders).collect();
        let mut commands = Vec::new();
        if !folders.is_empty() {
            commands.push(shell::write_file(
                &format!("/etc/ld.so.conf.d/00-{}.conf", self.name),
                folders,
            ));
            commands.push("ldconfig".into());
        }
        commands.extend(self.whole().flat_map(|unit| unit.usage.setup.clone()));
        steps.extend((!commands.is_empty()).then_some(Step::Run(commands)));
        steps
    }

    fn driverless_env(&self) -> Option<Step> {
        let variable = |(name, text): (String, String)| match name.ends_with("PATH") {
            true => (name, Value::Prepend(vec![text])),
            false => (name, Value::Text(text)),
        };
        let env: Vec<_> =
            self.whole().flat_map(|unit| unit.usage.driverless_env.clone()).map(variable).collect();
        (!env.is_empty()).then_some(Step::Env(env))
    }

    pub fn env(&self, plan: &Plan) -> Vec<(String, Value)> {
        let own = plan.recipe.texts("path").filter(|_| !self.is_for_building).map(str::to_owned);
        let mut path: Vec<_> = own.collect();
        let (mut prefixes, mut libraries) = (Vec::new(), Vec::new());
        // Dependents come first, so that they win.
        for unit in self.whole().collect::<Vec<_>>().into_iter().rev() {
            path.extend(unit.usage.path.clone());
            if let Some(prefix) = unit.build.prefix.as_ref().filter(|_| self.has_tools(unit))
                && !unit.usage.libraries.is_empty()
            {
                prefixes.push(prefix.clone());
                libraries.extend(unit.usage.libraries.clone());
            }
        }
        let modules = libraries.iter().map(|folder| format!("{folder}/pkgconfig")).collect();
        let lists = [
            ("PATH", path),
            ("CPATH", prefixes.iter().map(|prefix| format!("{prefix}/include")).collect()),
            ("CMAKE_PREFIX_PATH", prefixes),
            ("LIBRARY_PATH", libraries),
            ("PKG_CONFIG_PATH", modules),
        ];
        let lists = lists.into_iter().filter(|(_, folders)| !folders.is_empty());
        let lists = lists.map(|(name, folders)| (name.into(), Value::Prepend(folders)));
        let texts = self.whole().flat_map(|unit| unit.usage.env.clone());
        lists.chain(texts.map(|(name, text)| (name, Value::Text(text)))).collect()
    }
}

pub fn has_build_stages(plan: &Plan) -> bool {
    !plan.repositories.is_empty() || plan.units.iter().any(Unit::has_stage)
}

/// The packages that download and unpack.
pub fn download_tools(plan: &Plan) -> Vec<&'static str> {
    let is_apt = plan.platform.family() == Family::Debian;
    // The RPM bases have curl or curl-minimal, which exclude each other.
    let mut tools =
        BTreeSet::from(if is_apt { ["ca-certificates", "curl"] } else { ["gzip", "tar"] });
    if !plan.repositories.is_empty() {
        tools.insert(if is_apt { "gpg" } else { "gnupg2" });
    }
    // `url` may name an archive of another kind than its usual name says.
    for source in plan.units.iter().flat_map(|unit| &unit.sources) {
        let Source::File { url, .. } = source else { continue };
        let xz = if is_apt { "xz-utils" } else { "xz" };
        let packers =
            [(".bz2", "bzip2"), (".tbz", "bzip2"), (".xz", xz), (".txz", xz), (".zst", "zstd")];
        tools.extend(packers.iter().filter(|(end, _)| url.contains(end)).map(|(_, name)| name));
    }
    tools.into_iter().collect()
}

pub fn check_processor(plan: &Plan) -> String {
    let arch = plan.platform.arch.kernel();
    format!(
        "if [ \"$(uname -m)\" != {arch} ]; then\necho \"The recipe's arch is {arch}.\" >&2; exit 1; fi"
    )
}

/// Downloads and builds, in a stage that has all that it needs.
pub fn build(plan: &Plan, unit: &Unit) -> Vec<Step> {
    let mut steps = vec![Step::Workdir(format!("{SCRATCH}/build/{}", unit.name))];
    steps.extend(fetch::steps(plan, unit));
    steps.extend(unit.build.copies.iter().cloned().map(|(from, to)| Step::Copy { from, to }));
    steps.extend(Some(unit.build.commands.clone()).filter(|it| !it.is_empty()).map(Step::Fetch));
    steps
}

/// What the final image gets once its components are there.
pub fn finish(plan: &Plan) -> Vec<Step> {
    let contents = Contents::of_image(plan);
    let installs = contents.whole().map(|unit| unit.usage.install.clone());
    let mut steps: Vec<_> = installs.filter(|it| !it.is_empty()).map(Step::Fetch).collect();
    let copy = |(to, from): (&str, &crate::recipe::Node)| Step::Copy {
        from: from.text().into(),
        to: to.into(),
    };
    steps.extend(plan.recipe.entries("files").map(copy));
    if plan.recipe.get("library-path").is_some() && plan.recipe.get("files").is_some() {
        steps.push(Step::Run(vec!["ldconfig".into()]));
    }
    steps.extend(Some(own_env(plan)).filter(|env| !env.is_empty()).map(Step::Env));
    steps.extend(plan.recipe.texts("run").map(|text| Step::Fetch(vec![shell::script(text)])));
    steps
}

pub fn own_env(plan: &Plan) -> Vec<(String, Value)> {
    let entries = plan.recipe.entries("env");
    entries.map(|(name, node)| (name.into(), Value::Text(node.text().into()))).collect()
}

/// They run in an empty folder.
pub fn tests(plan: &Plan) -> Vec<Step> {
    let contents = Contents::of_image(plan);
    let mut steps = Vec::from_iter(contents.driverless_env());
    let built = contents.whole().filter(|unit| !unit.usage.libraries.is_empty());
    let built = built.filter(|unit| !unit.usage.has_optional_libraries);
    let prefixes: Vec<_> = built.filter_map(|unit| unit.build.prefix.as_deref()).collect();
    if !prefixes.is_empty() {
        steps.push(Step::Comment(
            "Every library is there, but for those that the host's driver brings.".into(),
        ));
        steps.push(Step::Run(vec![
            format!(
                "{{ find {} -type f \\( -name '*.so*' -o -path '*/bin/*' \\)\n\
                 -exec ldd {{}} + > libraries 2> /dev/null || true; }}",
                prefixes.join(" ")
            ),
            "awk '/not found/ && !/libcuda[.]|libnvidia/ { print; missing = 1 } END { exit missing }'\nlibraries".into(),
        ]));
    }
    let tests = contents.whole().map(|unit| unit.usage.tests.clone());
    steps.extend(tests.filter(|commands| !commands.is_empty()).map(Step::Run));
    steps.extend(plan.recipe.texts("test").map(|text| Step::Run(vec![shell::script(text)])));
    steps
}
