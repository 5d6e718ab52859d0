//! The lock file beside a recipe: the checksums and commits that `image-gen lock` found.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use serde::Serialize;

use crate::diagnostic::{File, Findings};
use crate::recipe::{self, Field, Kind, Node};

const HEADER: &str = "# Written by `image-gen lock`. Keep it with the recipe.\n";

#[derive(Default, Serialize)]
pub struct Lock {
    /// By URL.
    pub sha256: BTreeMap<String, String>,
    /// By `URL#TAG`.
    pub commits: BTreeMap<String, String>,
    /// The lines of a requirements file, by what was resolved.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub wheels: BTreeMap<String, Vec<String>>,
    /// The files of an environment, each as `PATH#SHA256`, by what was resolved.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub conda: BTreeMap<String, Vec<String>>,
}

impl Lock {
    pub fn path(recipe: &Path) -> PathBuf {
        recipe.with_extension("lock")
    }

    /// Adds the lock file of `recipe`, if it has one.
    pub fn read(&mut self, recipe: &Path) -> Result<()> {
        let path = Self::path(recipe);
        if !path.exists() || path == recipe {
            return Ok(());
        }
        let mut root = Node::parse(&File::read(&path)?)?;
        recipe::check_format_version(&root)?;
        let map_of = |each| Field { each: Some(Box::new(each)), ..Field::of(Kind::Table) };
        let fields = [
            ("format-version".into(), Field { required: true, ..Field::of(Kind::Version) }),
            ("sha256".into(), map_of(Field::of(Kind::Sha256))),
            ("commits".into(), map_of(Field::of(Kind::Commit))),
            ("wheels".into(), map_of(Field { list: true, ..Field::of(Kind::HashedRequirement) })),
            ("conda".into(), map_of(Field { list: true, ..Field::of(Kind::CondaPackage) })),
        ];
        let mut findings = Findings::default();
        Field::table(fields.into()).check("the lock file", &mut root, &mut findings);
        if let Some(first) = findings.iter().next() {
            bail!(first.clone());
        }
        for (name, map) in [("sha256", &mut self.sha256), ("commits", &mut self.commits)] {
            map.extend(
                root.entries(name).map(|(key, node)| (key.into(), node.text().to_lowercase())),
            );
        }
        for (name, map) in [("wheels", &mut self.wheels), ("conda", &mut self.conda)] {
            let Some(table) = root.get(name) else { continue };
            let lines = |key| table.texts(key).map(str::to_owned).collect();
            map.extend(root.entries(name).map(|(key, _)| (key.into(), lines(key))));
        }
        Ok(())
    }

    pub fn to_text(&self) -> Result<String> {
        let version = recipe::FORMAT_VERSION;
        Ok(format!("{HEADER}format-version = {version}\n\n{}", toml::to_string_pretty(self)?))
    }
}
