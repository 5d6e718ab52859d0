//! A selected component with its templates filled in.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;
use sumcast_catalogue::Family;

use super::select::Selected;
use super::source::Source;
use crate::component::{Packages, Part};
use crate::shell::quote;

#[derive(Default, Serialize)]
pub struct Unit {
    pub name: String,
    pub version: Option<String>,
    /// Which way it comes, if it has several.
    pub from: Option<String>,
    /// Whether the final image has it, and not only a build stage.
    pub in_image: bool,
    /// The components that brought it in; none if the recipe or the base did.
    pub needed_by: Vec<String>,
    pub sources: Vec<Source>,
    #[serde(skip)]
    pub title: String,
    #[serde(skip)]
    pub build: Build,
    #[serde(skip)]
    pub usage: Usage,
}

/// What happens in its own stage.
#[derive(Default)]
pub struct Build {
    /// All that it is built against and with.
    pub dependencies: Vec<String>,
    pub packages: Vec<String>,
    /// From the build context into the build folder.
    pub copies: Vec<(String, String)>,
    pub commands: Vec<String>,
    /// The folder in which it installs itself.
    pub prefix: Option<String>,
}

/// What happens in the stages that it is put in.
#[derive(Default)]
pub struct Usage {
    pub keeps_tools: bool,
    pub is_tool: bool,
    pub is_verbs_stack: bool,
    pub has_optional_libraries: bool,
    pub repositories: Vec<String>,
    pub early_packages: Vec<String>,
    pub develop_packages: Vec<String>,
    pub runtime_packages: Vec<String>,
    pub package_flags: Vec<String>,
    /// From the build context into the image.
    pub files: Vec<(String, String)>,
    pub setup: Vec<String>,
    pub install: Vec<String>,
    pub tests: Vec<String>,
    pub path: Vec<String>,
    pub libraries: Vec<String>,
    pub env: Vec<(String, String)>,
    pub driverless_env: Vec<(String, String)>,
    pub run_flags: Vec<String>,
}

impl Unit {
    pub fn new(selected: &Selected, sources: Vec<Source>, family: Family) -> Result<Self> {
        let filler = Filler { selected, family };
        let title = &selected.request.definition.title;
        let title = if title.is_empty() { &selected.name } else { title };
        Ok(Self {
            name: selected.name.clone(),
            title: selected.version.iter().fold(title.clone(), |title, it| format!("{title} {it}")),
            version: selected.version.clone(),
            from: selected.scope.words("{{ from | default(none) }}")?.pop(),
            build: filler.build(&sources)?,
            usage: filler.usage()?,
            sources,
            ..Self::default()
        })
    }

    pub fn has_stage(&self) -> bool {
        !self.build.commands.is_empty() || !self.build.copies.is_empty()
    }
}

struct Filler<'a> {
    selected: &'a Selected,
    family: Family,
}

impl Filler<'_> {
    fn build(&self, sources: &[Source]) -> Result<Build> {
        let Selected { request, scope, prefix, .. } = self.selected;
        let mut build = Build {
            packages: self.packages(|part| &part.build_packages)?,
            copies: self.pairs(|part| &part.copy)?,
            ..Build::default()
        };
        if sources.iter().any(|source| matches!(source, Source::Git { .. })) {
            build.packages.push("git".into());
        }
        let patches = request.settings.texts("patches");
        let patches = patches.filter(|_| !request.definition.has_own_option("patches"));
        for (index, patch) in patches.enumerate() {
            let name = format!("image-gen-{}.patch", index + 1);
            build.packages.push("patch".into());
            build.commands.push(format!("patch --force -p1 -i {name}"));
            build.copies.push((patch.into(), name));
        }
        let autogen = self.commands(|part| &part.autogen)?;
        if !autogen.is_empty() && scope.holds("autogen")? {
            build.packages.extend(["autoconf", "automake", "flex", "libtool"].map(String::from));
            build.commands.extend(autogen);
        }
        build.commands.extend(self.commands(|part| &part.prepare)?);
        if let Some(system) = self.selected.parts().find_map(|part| part.system) {
            let mut flags = self.commands(|part| &part.flags)?;
            flags.extend(request.settings.texts("args").map(quote));
            build.commands.extend(system.commands(prefix, flags));
        }
        build.commands.extend(self.commands(|part| &part.build)?);
        let has_own_prefix = self.selected.parts().all(|part| part.prefix.is_none());
        let installs = build.commands.iter().any(|command| command.contains(prefix))
            || build.copies.iter().any(|(_, to)| to.starts_with(prefix));
        build.prefix = (has_own_prefix && installs).then(|| prefix.clone());
        Ok(build)
    }

    fn usage(&self) -> Result<Usage> {
        let Selected { request, scope, .. } = self.selected;
        let run_flags = self
            .each(|part| Ok(scope.text(&part.run_flags)?.lines().map(str::to_owned).collect()))?;
        Ok(Usage {
            keeps_tools: request.settings.is_set("develop"),
            is_tool: request.definition.tool,
            is_verbs_stack: request.definition.role.as_deref() == Some("verbs"),
            has_optional_libraries: self.selected.parts().any(|part| part.optional_libraries),
            repositories: self.words(|part| &part.repository)?,
            early_packages: self.packages(|part| &part.early_packages)?,
            develop_packages: self.packages(|part| &part.develop_packages)?,
            runtime_packages: self.packages(|part| &part.runtime_packages)?,
            package_flags: self.words(|part| &part.package_flags)?,
            files: self.pairs(|part| &part.files)?,
            setup: self.commands(|part| &part.setup)?,
            install: self.commands(|part| &part.install)?,
            tests: self.commands(|part| &part.test)?,
            path: self.words(|part| &part.path)?,
            libraries: self.words(|part| &part.libraries)?,
            env: self.variables(|part| &part.env)?,
            driverless_env: self.variables(|part| &part.driverless_env)?,
            run_flags,
        })
    }

    fn each(&self, fill: impl Fn(&Part) -> Result<Vec<String>>) -> Result<Vec<String>> {
        Ok(self.selected.parts().map(fill).collect::<Result<Vec<_>>>()?.concat())
    }

    fn words(&self, field: fn(&Part) -> &String) -> Result<Vec<String>> {
        self.each(|part| self.selected.scope.words(field(part)))
    }

    fn pairs(&self, field: fn(&Part) -> &String) -> Result<Vec<(String, String)>> {
        Ok(self.words(field)?.as_chunks().0.iter().cloned().map(<(_, _)>::from).collect())
    }

    fn variables(
        &self,
        field: fn(&Part) -> &BTreeMap<String, String>,
    ) -> Result<Vec<(String, String)>> {
        let variables = self.selected.parts().flat_map(field);
        variables.map(|(name, it)| Ok((name.clone(), self.selected.scope.text(it)?))).collect()
    }

    fn commands(&self, field: fn(&Part) -> &String) -> Result<Vec<String>> {
        self.each(|part| self.selected.scope.commands(field(part)))
    }

    fn packages(&self, field: fn(&Part) -> &Option<Packages>) -> Result<Vec<String>> {
        let names = |part| field(part).as_ref().map_or("", |it| it.for_family(self.family));
        let lists = self.selected.parts().map(|part| self.selected.scope.words(names(part)));
        Ok(lists.collect::<Result<Vec<_>>>()?.concat())
    }
}
