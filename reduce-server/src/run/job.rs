//! The command to run, and the variables that its ranks will see.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;

use sumcast_nccl_settings::Environment;

/// Whether NCCL or the plugin reads the variable.
pub fn is_setting(name: &str) -> bool {
    let known = ["NCCL_", "SUMCAST_", "OPTCAST_"].iter().any(|prefix| name.starts_with(prefix));
    known && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

#[derive(Default)]
pub struct Job {
    pub words: Vec<OsString>,
    /// What `run` adds to its own environment.
    pub added: BTreeMap<String, String>,
    /// The user's settings in the command, such as `-x NAME=value`.
    pub assigned: BTreeMap<String, String>,
    pub inherited: BTreeMap<String, String>,
    /// Has the user's settings in nccl.conf, which any variable would override.
    pub configured: Environment,
}

impl Job {
    pub fn new(words: Vec<OsString>) -> Self {
        let inherited = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .collect();
        Self { words, inherited, configured: Environment::load(), ..Self::default() }
    }

    /// An empty variable counts as unset, as it does for NCCL.
    pub fn get(&self, name: &str) -> Option<String> {
        let layers = [&self.added, &self.assigned, &self.inherited];
        let value = layers.iter().find_map(|layer| layer.get(name)).cloned();
        value.or_else(|| self.configured.get(name)).filter(|value| !value.is_empty())
    }

    pub fn set(&mut self, name: &str, value: impl Into<String>) {
        self.added.insert(name.into(), value.into());
    }

    /// The user's value is exported too: ranks must agree, and other hosts may lack this nccl.conf.
    pub fn set_default(&mut self, name: &str, default: impl Into<String>) {
        self.set(name, self.get(name).unwrap_or_else(|| default.into()));
    }

    /// The variables that must reach other hosts.
    pub fn names_to_forward(&self) -> Vec<String> {
        let names: BTreeSet<_> = self.added.keys().chain(self.inherited.keys()).collect();
        // With one host's identity, NCCL would take all ranks for neighbours.
        let shared = |name: &&String| is_setting(name) && *name != "NCCL_HOSTID";
        names.into_iter().filter(shared).cloned().collect()
    }
}

/// Reads `NAME=value`, if it is a setting.
pub fn parse_assignment(text: &str) -> Option<(String, String)> {
    let (name, value) = text.split_once('=').filter(|(name, _)| is_setting(name))?;
    Some((name.into(), value.into()))
}
