//! What a component contributes to an image, if a condition holds. All text is templates.

use std::collections::BTreeMap;

use serde::Deserialize;
use sumcast_catalogue::Family;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Part {
    pub when: Option<String>,

    /// Components that are added for it.
    pub needs: Vec<String>,
    /// Components that it builds against if the image has them.
    pub uses: Vec<String>,
    /// Components that only its build needs.
    pub tools: Vec<String>,
    /// Components that only the final image needs.
    pub companions: Vec<String>,
    /// Where others find it, if not in /opt/NAME.
    pub prefix: Option<String>,

    pub repository: String,
    /// Installed before all others, because they bring repositories.
    pub early_packages: Option<Packages>,
    pub build_packages: Option<Packages>,
    /// For whatever is built against it.
    pub develop_packages: Option<Packages>,
    pub runtime_packages: Option<Packages>,
    pub package_flags: String,
    /// Its packages pull in the packaged libibverbs.
    pub links_verbs: bool,

    /// The URL of the source, which is unpacked in the build folder.
    pub archive: Option<String>,
    pub git: Option<String>,
    pub tag: String,
    /// URLs of files that are put in the build folder as they are.
    pub downloads: String,
    /// Lines of `FROM TO`: from the build context into the build folder.
    pub copy: String,
    /// Lines of `FROM TO`: from the build context into the image.
    pub files: String,
    /// The names of wheels of its version, which pip installs by their hashes on record.
    pub wheel: String,
    /// Their local version, such as `cu126`. They come from the folder of that name in `index`.
    pub wheel_variant: String,
    pub index: String,
    /// The wheels come without their dependencies.
    pub no_dependencies: bool,
    /// Further packages for pip, one on each line.
    pub requirements: String,
    /// The packages that build its wheel. A command finds them if it starts with `{{ build_env }}`.
    pub build_requirements: String,
    pub published_for: Option<PublishedFor>,
    /// Its own commands verify `sha256`.
    pub checks_sum: bool,

    /// Commands. An indented line continues the one before.
    pub autogen: String,
    pub prepare: String,
    pub system: Option<System>,
    /// For `system`, one on each line.
    pub flags: String,
    pub build: String,
    /// Commands for each stage that it is put in.
    pub setup: String,
    /// Commands for the final image alone.
    pub install: String,
    pub test: String,

    pub path: String,
    pub libraries: String,
    /// It has plugins for libraries that the image may lack, so the tests do not look for those.
    pub optional_libraries: bool,
    pub env: BTreeMap<String, String>,
    /// For builds and tests, which have no GPU driver. A name that ends in PATH keeps its folders.
    pub driverless_env: BTreeMap<String, String>,
    /// For `docker run`, one on each line.
    pub run_flags: String,
}

impl Part {
    pub fn has_source_tree(&self) -> bool {
        self.archive.is_some() || self.git.is_some()
    }

    pub fn takes_checksum(&self) -> bool {
        !self.downloads.is_empty() || !self.wheel.is_empty() || self.checks_sum
    }
}

/// What a Python package's releases on record can be installed on.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PublishedFor {
    /// Such as `3.10`, `3.10 to 3.14`, `3.12 or later` or `3.10 and 3.12`.
    pub python: String,
    /// The oldest.
    #[serde(default)]
    pub glibc: String,
    /// If there is only one.
    #[serde(default)]
    pub arch: String,
}

#[derive(Debug, Deserialize)]
#[serde(untagged, deny_unknown_fields)]
pub enum Packages {
    Everywhere(String),
    ByFamily {
        #[serde(default)]
        apt: String,
        #[serde(default)]
        rpm: String,
    },
}

impl Packages {
    pub fn for_family(&self, family: Family) -> &str {
        match (self, family) {
            (Self::Everywhere(names), _)
            | (Self::ByFamily { apt: names, .. }, Family::Debian)
            | (Self::ByFamily { rpm: names, .. }, Family::RedHat) => names,
        }
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum System {
    Autotools,
    /// Autotools that are known to have the target `install-strip`, and no use for libtool's archives.
    Automake,
    Cmake,
    Meson,
    Cargo,
}

impl System {
    /// Configures, builds and installs. `prefix` and `flags` are shell words.
    pub fn commands(self, prefix: &str, flags: Vec<String>) -> Vec<String> {
        // libtool's archives would make a dependent link all that the library uses, such as UCX's
        // libnuma, whose development package its stage lacks.
        let tidy =
            matches!(self, Self::Automake).then(|| format!("find {prefix} -name '*.la' -delete"));
        let (head, prefix, rest): (_, _, &[&str]) = match self {
            Self::Autotools => (
                "./configure",
                format!("--prefix={prefix}"),
                &[r#"make -j"$(nproc)""#, "make install"],
            ),
            Self::Automake => (
                "./configure",
                format!("--prefix={prefix}"),
                &[r#"make -j"$(nproc)""#, "make install-strip"],
            ),
            Self::Cmake => (
                "cmake -S . -B _build -DCMAKE_BUILD_TYPE=Release -DCMAKE_INSTALL_LIBDIR=lib",
                format!("-DCMAKE_INSTALL_PREFIX={prefix}"),
                &[
                    r#"cmake --build _build --parallel "$(nproc)""#,
                    "cmake --install _build --strip",
                ],
            ),
            Self::Meson => (
                "meson setup _build --buildtype=release --strip --libdir=lib",
                format!("--prefix={prefix}"),
                &["ninja -C _build install"],
            ),
            Self::Cargo => {
                ("cargo install --locked --no-track --path .", format!("--root={prefix}"), &[])
            }
        };
        let configure = crate::shell::command(head, [prefix].into_iter().chain(flags));
        [configure]
            .into_iter()
            .chain(rest.iter().map(|&command| command.into()))
            .chain(tidy)
            .collect()
    }
}
