//! The description of a node. A section that is left out is left alone.

mod load;
mod values;

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::Deserialize;
use toml::Spanned;

pub use load::{load, parse};
pub use values::*;

/// Where `apply` keeps the spec, for `check` and Slurm's health check.
pub const APPLIED: &str = "/etc/node-setup/node.toml";

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Profile {
    H100,
    B300,
    Clustermax,
}

impl Profile {
    pub fn text(self) -> &'static str {
        match self {
            Self::H100 => include_str!("../../profiles/h100.toml"),
            Self::B300 => include_str!("../../profiles/b300.toml"),
            Self::Clustermax => include_str!("../../profiles/clustermax.toml"),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Spec {
    /// The file as it was written.
    #[serde(skip)]
    pub text: String,
    version: Option<i64>,
    pub gpu: Gpu,
    pub rdma: Rdma,
    pub packages: Packages,
    pub repositories: BTreeMap<RepositoryName, Repository>,
    pub nccl_tests: Option<Release>,
    pub nccl: Option<Nccl>,
    pub environment: Option<Environment>,
    pub system: System,
    pub enroot: Option<Enroot>,
    pub pyxis: Option<Pyxis>,
    pub slurm: Option<Slurm>,
    pub nss: Option<Nss>,
    pub sumcast: Option<Sumcast>,
    pub check: Check,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Gpu {
    pub count: Option<u8>,
    pub architectures: Vec<Spanned<Word>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rdma {
    pub devices: Vec<Word>,
    pub rate: Option<Rate>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Packages {
    pub rdma: bool,
    pub openmpi: bool,
    pub tools: bool,
    pub container_toolkit: bool,
    pub cuda: Option<Spanned<Number>>,
    pub extra: Vec<Word>,
}

/// A mirror of a repository, or its key on a distribution that is not on record.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Repository {
    pub url: Option<Url>,
    pub key_url: Option<Url>,
    pub fingerprint: Option<Fingerprint>,
}

/// Source code to download and build.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Release {
    pub version: Option<Number>,
    pub url: Option<Url>,
    pub sha256: Option<Sha256>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Nccl {
    pub gid_index: GidIndex,
    pub settings: BTreeMap<Spanned<Variable>, Scalar>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Environment {
    pub variables: BTreeMap<Spanned<Variable>, Scalar>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct System {
    pub unlimited_memlock: bool,
    pub modules: Vec<Word>,
    pub sysctl: BTreeMap<Word, Scalar>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Enroot {
    pub install: Option<bool>,
    pub version: Option<Number>,
    pub hardened: bool,
    pub url: Option<Url>,
    pub sha256: Option<[Sha256; 2]>,
    pub patches: Vec<AbsolutePath>,
    pub hooks: Option<Vec<Word>>,
    pub host_ldconfig: Option<bool>,
    pub runtime_path: Option<AbsolutePath>,
    pub cache_path: Option<AbsolutePath>,
    pub data_path: Option<AbsolutePath>,
    pub settings: BTreeMap<Spanned<Variable>, Scalar>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Pyxis {
    pub install: Option<bool>,
    pub version: Option<Number>,
    pub url: Option<Url>,
    pub sha256: Option<Sha256>,
    pub plugin: Option<AbsolutePath>,
    pub plugstack: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Slurm {
    pub config_dir: Option<AbsolutePath>,
    pub gres: Gres,
    pub gpu_type: Option<Word>,
    pub cgroup: Option<bool>,
    pub health_check: Option<bool>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Gres {
    #[default]
    Devices,
    Nvml,
    Off,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Nss {
    pub uri: LdapUri,
    pub user_base: Text,
    pub group_base: Text,
    pub bind_dn: Option<Text>,
    pub bind_password_file: Option<Spanned<AbsolutePath>>,
    pub ca_file: Option<AbsolutePath>,
    pub start_tls: Option<Spanned<bool>>,
    pub files_dir: Option<AbsolutePath>,
    #[serde(default)]
    pub shadow: bool,
    #[serde(default)]
    pub ssh_keys: bool,
    /// These two are built from source if given, or if the distribution lacks them.
    pub nsscache: Option<Release>,
    pub libnss_cache: Option<Release>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Sumcast {
    pub plugin: Option<AbsolutePath>,
    pub server: Option<Spanned<Server>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Server {
    pub program: Option<AbsolutePath>,
    pub listen: Option<std::net::SocketAddr>,
    pub token_file: Option<AbsolutePath>,
    #[serde(default)]
    pub no_auth: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Check {
    pub skip: Vec<Spanned<Word>>,
}

impl Nss {
    /// Whether nothing that is sent to the server leaves the node.
    pub fn is_local(&self) -> bool {
        let authority = self.uri.split('/').nth(2).unwrap_or_default();
        let host = match authority.strip_prefix('[') {
            Some(rest) => rest.split(']').next(),
            None => authority.split(':').next(),
        };
        host.is_some_and(|it| {
            it == "localhost" || it.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
        })
    }

    /// By default wherever there is a secret to protect, or an authority to verify against.
    pub fn uses_start_tls(&self) -> bool {
        let has_secret = (self.bind_password_file.is_some() || self.shadow) && !self.is_local();
        let chosen = self.start_tls.as_ref().map(|it| *it.get_ref());
        self.uri.starts_with("ldap://") && chosen.unwrap_or(has_secret || self.ca_file.is_some())
    }
}

impl Pyxis {
    pub fn release(&self) -> Release {
        Release {
            version: self.version.clone(),
            url: self.url.clone(),
            sha256: self.sha256.clone(),
        }
    }
}

impl Spec {
    pub fn cuda(&self) -> Option<&sumcast_catalogue::Version> {
        self.packages.cuda.as_ref().map(|number| &number.get_ref().0)
    }

    pub fn slurm_dir(&self) -> Option<&str> {
        self.slurm.as_ref()?.config_dir.as_deref()
    }
}
