//! The definitions in components/. docs/image-gen-components.md describes their format.

mod part;
pub mod template;

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow};
use serde::Deserialize;
use sumcast_catalogue::releases::Project;

pub use self::part::{Packages, Part, PublishedFor};
use self::template::Scope;
use crate::diagnostic::{Problem, suggest};
use crate::recipe::Field;

const FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/components.rs"));

/// What an image has at most one of, and the component that fills each role by default.
pub const ROLES: [(&str, &str); 2] = [("mpi", "openmpi"), ("verbs", "rdma-core")];

pub fn names() -> impl Iterator<Item = &'static str> {
    FILES.iter().map(|(name, _)| *name)
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Definition {
    #[serde(skip)]
    pub name: &'static str,
    pub title: String,
    pub summary: String,
    pub upstream: String,
    pub role: Option<String>,
    /// Serves builds, and is in the final image only with `develop`.
    pub tool: bool,
    /// Components that its templates read, although it does not depend on them.
    reads: Vec<String>,
    /// The ways in which `cargo xtask components` builds it.
    pub built: Vec<String>,

    /// From the catalogue.
    #[serde(skip)]
    pub versions: Vec<String>,
    /// A template; the first of `versions` if absent.
    pub default_version: Option<String>,
    /// An expression: whether the recipe chooses the version. It does if this is absent.
    pub versioned: Option<String>,
    /// Whether a signature, not a checksum, vouches for what a version installs.
    pub signed: bool,

    options: BTreeMap<String, Field>,
    #[serde(rename = "rule")]
    pub rules: Vec<Rule>,
    #[serde(rename = "part")]
    pub parts: Vec<Part>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    pub name: String,
    pub when: String,
    pub message: String,
    pub remedy: String,
    /// The option whose line is shown.
    #[serde(default)]
    pub key: String,
    #[serde(default)]
    pub warning: bool,
    /// Whether `lint` applies it too, knowing only versions and `args`.
    #[serde(default)]
    pub lint: bool,
}

impl Rule {
    pub fn judge(&self, scope: &Scope) -> Result<Option<Problem>> {
        if !scope.holds(&self.when)? {
            return Ok(None);
        }
        let (message, remedy) = (scope.text(&self.message)?, scope.text(&self.remedy)?);
        let new = if self.warning { Problem::warning } else { Problem::error };
        Ok(Some(new(&self.name, message, remedy)))
    }
}

impl Definition {
    pub fn named(name: &str) -> Result<Self> {
        let file = FILES.iter().find(|(known, _)| *known == name);
        let unknown = || anyhow!("there is no component `{name}`; {}", suggest(name, names()));
        file.ok_or_else(unknown).and_then(|(name, text)| Self::parse(name, text))
    }

    pub fn all() -> Result<Vec<Self>> {
        names().map(Self::named).collect()
    }

    /// What each entry of a recipe's `[builds]` is an instance of.
    pub fn own_build() -> Result<Self> {
        Self::parse("builds", include_str!("own-build.toml"))
    }

    fn parse(name: &'static str, text: &str) -> Result<Self> {
        let definition = toml::from_str(text).with_context(|| format!("{name}.toml is wrong"))?;
        Ok(Self { name, versions: Project::named(name).versions.clone(), ..definition })
    }

    pub fn record(&self) -> &'static Project {
        Project::named(self.name)
    }

    /// Its own options, and those of common-options.toml that apply to it.
    pub fn keys(&self) -> Result<Field> {
        let any = |has: fn(&Part) -> bool| self.parts.iter().any(has);
        let has_tree = any(Part::has_source_tree);
        let applies = |name: &str| match name {
            "version" => !self.versions.is_empty() || self.default_version.is_some(),
            "trust-version" => self.signed,
            "sha256" => has_tree || any(Part::takes_checksum),
            "url" => has_tree || any(|part| !part.downloads.is_empty()),
            "git" | "tag" | "commit" | "patches" => has_tree,
            "args" => any(|part| part.system.is_some()),
            "autogen" => any(|part| !part.autogen.is_empty()),
            _ => self.tool || any(|part| part.develop_packages.is_some()),
        };
        let mut fields = common_options()?;
        fields.retain(|name, _| applies(name));
        fields.extend(self.options.clone());
        Ok(Field { help: self.summary.clone(), ..Field::table(fields) })
    }

    pub fn has_own_option(&self, name: &str) -> bool {
        self.options.contains_key(name)
    }

    /// Every component or role that any part may depend on.
    pub fn related(&self) -> impl Iterator<Item = &str> {
        let lists = self
            .parts
            .iter()
            .flat_map(|part| [&part.needs, &part.uses, &part.tools, &part.companions]);
        lists.flatten().chain(&self.reads).map(String::as_str)
    }
}

fn common_options() -> Result<BTreeMap<String, Field>> {
    type Parsed = Result<BTreeMap<String, Field>, toml::de::Error>;
    static OPTIONS: std::sync::LazyLock<Parsed> =
        std::sync::LazyLock::new(|| toml::from_str(include_str!("common-options.toml")));
    Ok(OPTIONS.clone()?)
}
