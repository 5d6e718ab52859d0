//! Finds and checks the plugin library. NCCL passes over one that it cannot load without a warning.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use object::{Object, ObjectSymbol, ReadCache};
use tracing::{info, warn};

use super::job::Job;
use super::loader::{self, LIBRARY_PATH, libraries_under};

const NAMES: [&str; 2] = ["libnccl-net-sumcast.so", "libnccl_net_sumcast.so"];
/// NCCL copies the name into 255 bytes, with its terminator.
const MAX_PATH_LEN: usize = 254;

pub fn is_ours(name: &str) -> bool {
    name.to_lowercase().contains("sumcast")
}

/// The file to load, or none where the user's own `NCCL_NET_PLUGIN` stands.
pub fn choose(job: &mut Job, flag: Option<&Path>) -> Result<Option<PathBuf>> {
    const NAME: &str = "NCCL_NET_PLUGIN";
    let given = flag.map(PathBuf::from).or_else(|| job.get("SUMCAST_PLUGIN").map(PathBuf::from));
    match job.get(NAME) {
        // The command has the last word, whatever `run` exports.
        Some(chosen) if job.assigned.contains_key(NAME) || given.is_none() && is_ours(&chosen) => {
            check_chosen(&chosen, &job.get(LIBRARY_PATH).unwrap_or_default())?;
            job.set(NAME, chosen);
            Ok(None)
        }
        inherited => {
            let path = find(given.as_deref())?;
            if let Some(other) = inherited.filter(|name| !is_ours(name)) {
                info!("Sumcast's plugin takes the place of {NAME}={other}");
            }
            job.set(NAME, "sumcast");
            Ok(Some(path))
        }
    }
}

/// An absolute path, since ranks may run in other folders.
fn find(given: Option<&Path>) -> Result<PathBuf> {
    let path = match given {
        Some(folder) if folder.is_dir() => search(&[folder.into()])?,
        Some(file) => {
            file.metadata().with_context(|| {
                format!("cannot use the plugin {} from --plugin or SUMCAST_PLUGIN", file.display())
            })?;
            file.into()
        }
        None => search(&usual_folders())?,
    };
    let path = std::path::absolute(path)?;
    ensure!(
        path.to_str().is_some_and(|text| text.len() <= MAX_PATH_LEN && !text.contains(',')),
        "NCCL cannot load the plugin from {}: the path must be UTF-8, with no comma, and at most \
         {MAX_PATH_LEN} bytes; move the file or link to it",
        path.display()
    );
    check_exports(&path)?;
    Ok(path)
}

/// Judges the user's own `NCCL_NET_PLUGIN`, which may be a list.
fn check_chosen(chosen: &str, library_path: &str) -> Result<()> {
    for name in chosen.split(',').map(str::trim) {
        let path = Path::new(name);
        if !name.contains('/') {
            let files = [name.into(), format!("libnccl-net-{name}.so")];
            if is_ours(name) && files.iter().all(|it| loader::find(it, library_path).is_none()) {
                warn!(
                    "NCCL_NET_PLUGIN={name} is in none of this host's library folders. Unless the \
                     job's hosts have it, set LD_LIBRARY_PATH or pass --plugin"
                );
            }
        } else if is_ours(name) || !path.exists() {
            match check_exports(path).context("NCCL_NET_PLUGIN") {
                // NCCL goes on to the list's other entries.
                Err(error) if chosen.contains(',') => warn!("{error:#}"),
                outcome => outcome?,
            }
        }
    }
    Ok(())
}

fn search(folders: &[PathBuf]) -> Result<PathBuf> {
    let mut candidates = folders.iter().flat_map(|folder| NAMES.map(|name| folder.join(name)));
    candidates.find(|path| path.is_file()).with_context(|| {
        let folders: Vec<_> = folders.iter().map(|folder| folder.display().to_string()).collect();
        let ([installed, built], folders) = (NAMES, folders.join(", "));
        let own = own_folder().unwrap_or_else(|| "/usr/local/lib".into());
        format!(
            "cannot find the plugin {installed} in {folders}.\n\
             The wheel, the .deb and the tarball bring it; `cargo install` installs no libraries. \
             To build it, run this in Sumcast's source tree:\n  \
             cargo build --release -p nccl-net{features} && install target/release/{built} {}\n\
             If it lies elsewhere, name it with --plugin",
            shlex::try_quote(&own.to_string_lossy()).unwrap_or_default(),
            features = if cfg!(feature = "verbs") { " --features verbs" } else { "" },
        )
    })
}

/// The plugin that was built or installed with this program comes first.
fn usual_folders() -> Vec<PathBuf> {
    let mut folders = Vec::new();
    if let Some(own) = own_folder() {
        folders.push(own.clone());
        // The wheel's.
        folders.push(own.with_file_name("libexec").join("sumcast"));
        folders.extend(own.parent().into_iter().flat_map(libraries_under));
    }
    folders.extend(std::env::var_os("LD_LIBRARY_PATH").iter().flat_map(std::env::split_paths));
    // Where `node-setup apply` puts it.
    folders.push("/usr/local/lib/sumcast".into());
    folders.extend(["/usr/local", "/usr"].map(Path::new).into_iter().flat_map(libraries_under));
    folders.retain(|folder| folder.is_absolute() && folder.is_dir());
    folders
}

fn own_folder() -> Option<PathBuf> {
    Some(std::env::current_exe().ok()?.parent()?.into())
}

/// Reads the file and does not load it, since it may be built for the job's hosts alone.
fn check_exports(path: &Path) -> Result<()> {
    let shown = path.display();
    let unreadable = || format!("cannot read the plugin {shown}");
    ensure!(
        path.metadata().with_context(unreadable)?.is_file(),
        "the plugin {shown} is not a file"
    );
    let file = ReadCache::new(File::open(path).with_context(unreadable)?);
    let library = object::File::parse(&file)
        .with_context(|| format!("the plugin {shown} is not a shared library"))?;
    let mut exports = library.dynamic_symbols().filter(|symbol| !symbol.is_undefined());
    ensure!(
        exports
            .any(|symbol| symbol.name().is_ok_and(|name| name.starts_with("ncclCollNetPlugin_v"))),
        "the plugin {shown} exports no ncclCollNetPlugin_v* table: give the path of {}",
        NAMES[0]
    );
    Ok(())
}
