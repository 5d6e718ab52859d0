//! What comes from a URL and not from a package manager: signing keys, and releases.

use std::fmt;

use sumcast_catalogue::releases::{self, Project};
use sumcast_catalogue::{Arch, Family, cuda};

use crate::change::sha256;
use crate::check::slurm_series;
use crate::node::Node;
use crate::spec::{Enroot, Number, Pyxis, Release, Spec};
use crate::text::join;

pub const NSSCACHE: &str = "nsscache";
pub const LIBNSS_CACHE: &str = "libnss-cache";
const NCCL_TESTS: [&str; 5] =
    ["all_reduce", "all_gather", "reduce_scatter", "broadcast", "alltoall"];

pub struct Download {
    pub name: String,
    pub sources: Vec<Source>,
    pub method: Method,
    /// What else it must be made anew for.
    pub made_for: String,
}

pub struct Source {
    pub url: String,
    pub sha256: Option<String>,
}

pub enum Method {
    Key {
        fingerprint: String,
        path: String,
    },
    /// The commands run in the source tree. Each product is its path there and on the node.
    Build {
        commands: Vec<Vec<String>>,
        products: Vec<(String, String)>,
    },
    Packages {
        program: &'static str,
        patches: Vec<String>,
        patched_folder: &'static str,
    },
}

impl Download {
    /// The path and text of the file that says what was installed. It is written last.
    pub fn receipt(&self) -> (String, String) {
        let line = |source: &Source| {
            format!("{} {}\n", source.url, source.sha256.as_deref().unwrap_or("-"))
        };
        let sources: String = self.sources.iter().map(line).collect();
        (receipt_path(&self.name), format!("{sources}{}\n", self.made_for))
    }

    /// Why nothing vouches for it, and the remedy. A key has its fingerprint, and a file of the
    /// node's own is no download.
    pub fn unpinned(&self) -> Option<String> {
        let is_unpinned = |it: &&Source| it.sha256.is_none() && !it.url.starts_with("file:");
        let urls = join(self.sources.iter().filter(is_unpinned).map(|it| &it.url), " and ");
        let key = match self.name.as_str() {
            "enroot" => "enroot.sha256, a list of both".into(),
            NSSCACHE | LIBNSS_CACHE => format!("nss.{}.sha256", self.name.replace('-', "_")),
            name => format!("{}.sha256", name.replace('-', "_")),
        };
        (!urls.is_empty() && !matches!(self.method, Method::Key { .. })).then(|| {
            format!("no checksum is on record for {urls}; run sha256sum on a copy that you trust, and give it as {key}")
        })
    }

    pub fn is_missing(&self, node: &Node) -> bool {
        let is_there = match &self.method {
            Method::Key { path, .. } => node.root.exists(path),
            Method::Build { products, .. } => {
                products.iter().all(|(_, path)| node.root.exists(path))
            }
            Method::Packages { program, .. } => node.root.which(program).is_some(),
        };
        let (path, text) = self.receipt();
        !is_there || node.root.read(path) != Some(text)
    }
}

impl fmt::Display for Download {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let urls = join(self.sources.iter().map(|source| &source.url), " and ");
        write!(f, "{} from {urls}", self.name)?;
        match &self.method {
            Method::Key { path, .. } => write!(f, ", to {path}"),
            Method::Build { products, .. } => {
                write!(f, ", to build {}", join(products.iter().map(|(_, path)| path), " "))
            }
            Method::Packages { patches, .. } => {
                patches.iter().try_for_each(|patch| write!(f, ", patched by {patch}"))
            }
        }
    }
}

pub fn receipt_path(name: &str) -> String {
    format!("/etc/node-setup/installed/{name}")
}

fn version(chosen: &Option<Number>, project: &str) -> String {
    chosen
        .as_ref()
        .map_or(Project::named(project).default_version().into(), |number| number.0.to_string())
}

pub fn enroot(node: &Node, enroot: &Enroot, family: Family) -> Download {
    let version = version(&enroot.version, "enroot");
    let folder = enroot.url.as_deref().map_or(releases::enroot_folder(&version), str::to_owned);
    let files = releases::enroot_packages(&version, enroot.hardened, family, Arch::NATIVE);
    let source =
        |(index, file): (usize, &String)| Source {
            url: format!("{}/{file}", folder.trim_end_matches('/')),
            sha256: enroot.sha256.as_ref().map(|sums| sums[index].to_string()).or_else(|| {
                Project::named("enroot").sha256(&format!("/{file}")).map(str::to_owned)
            }),
        };
    let patches: Vec<_> = enroot.patches.iter().map(ToString::to_string).collect();
    let digest = |file: &String| sha256(node.root.read(file).unwrap_or_default().as_bytes());
    Download {
        name: "enroot".into(),
        sources: files.iter().enumerate().map(source).collect(),
        made_for: format!("patches: {}", join(patches.iter().map(digest), " ")),
        method: Method::Packages { program: "enroot", patches, patched_folder: "/usr/lib/enroot" },
    }
}

pub fn pyxis_plugin(pyxis: &Pyxis) -> &str {
    pyxis.plugin.as_deref().unwrap_or("/usr/local/lib/slurm/spank_pyxis.so")
}

/// The tarball that the spec names, or else the `usual` one of its version or the default.
fn tarball(release: &Release, project: &str, usual: fn(&str) -> String) -> Vec<Source> {
    let usual = usual(&version(&release.version, project));
    let url = release.url.as_deref().map_or(usual, str::to_owned);
    // By the file's name, so a mirror's copy is held to the same sum.
    let recorded = Project::named(project).sha256(&url).filter(|_| !url.starts_with("file:"));
    vec![Source { sha256: release.sha256.as_deref().or(recorded).map(str::to_owned), url }]
}

fn build(commands: &[&str], built: &str, path: &str) -> Method {
    let words = |line: &&str| line.split(' ').map(str::to_owned).collect();
    let products = vec![(built.into(), path.into())];
    Method::Build { commands: commands.iter().map(words).collect(), products }
}

pub fn pyxis(node: &Node, pyxis: &Pyxis) -> Download {
    let (major, minor) = slurm_series(node).unwrap_or_default();
    Download {
        name: "pyxis".into(),
        sources: tarball(&pyxis.release(), "pyxis", releases::pyxis_source),
        method: build(&["make"], "spank_pyxis.so", pyxis_plugin(pyxis)),
        made_for: format!("Slurm {major}.{minor:02}"),
    }
}

/// As one file that Python runs, which pip could not give and a rollback can remove.
pub fn nsscache(release: &Release) -> Download {
    let commands = ["mv nsscache __main__.py", "python3 -m zipapp . -p /usr/bin/python3 -o ../app"];
    Download {
        name: NSSCACHE.into(),
        sources: tarball(release, NSSCACHE, releases::nsscache_source),
        method: build(&commands, "../app", "/usr/local/bin/nsscache"),
        made_for: String::new(),
    }
}

pub fn libnss_cache(release: &Release, family: Family) -> Download {
    let folder = if family == Family::Debian { "/usr/lib" } else { "/usr/lib64" };
    // Each release has another name for the library.
    let method =
        build(&["make LIBRARY=built.so"], "built.so", &format!("{folder}/libnss_cache.so.2"));
    Download {
        name: LIBNSS_CACHE.into(),
        sources: tarball(release, LIBNSS_CACHE, releases::libnss_cache_source),
        method,
        made_for: String::new(),
    }
}

pub fn nccl_tests(spec: &Spec, release: &Release, family: Family) -> Download {
    let mpi = match family {
        Family::Debian => format!("/usr/lib/{}-linux-gnu/openmpi", Arch::NATIVE.kernel()),
        Family::RedHat => "/usr/lib64/openmpi".into(),
    };
    // /usr/local/cuda leads to the newest toolkit, which need not be the spec's.
    let ending = spec.cuda().map(|cuda| format!("-{cuda}")).unwrap_or_default();
    let mut arguments = vec!["make".into(), "MPI=1".into(), format!("MPI_HOME={mpi}")];
    arguments.push(format!("CUDA_HOME=/usr/local/cuda{ending}"));
    if family == Family::RedHat {
        // There the headers are not under MPI_HOME. make hands this on to the compiler.
        arguments.push(format!("CPATH=/usr/include/openmpi-{}", Arch::NATIVE.kernel()));
    }
    let targets = cuda::gencode(spec.gpu.architectures.iter().map(|name| &**name.get_ref()));
    if !targets.is_empty() {
        arguments.push(format!("NVCC_GENCODE={}", targets.join(" ")));
    }
    let product = |name| (format!("build/{name}_perf"), format!("/usr/local/bin/{name}_perf"));
    Download {
        name: "nccl-tests".into(),
        sources: tarball(release, "nccl-tests", releases::nccl_tests_source),
        made_for: arguments.join(" "),
        method: Method::Build {
            commands: vec![arguments],
            products: NCCL_TESTS.map(product).into(),
        },
    }
}
