//! Tells NCCL which library to load.
//!
//! Every release takes a name, which the dynamic loader must then find. A path needs no library
//! path, but NCCL 2.27.3 ignores one, and so do 2.20 and older.

use std::env;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use tracing::info;

use super::job::Job;

pub const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";

/// `reaches_ranks` says whether the ranks would get this value of the library path.
pub fn name_plugin(job: &mut Job, plugin: &Path, reaches_ranks: impl Fn(&str) -> bool) {
    let path = plugin.to_string_lossy();
    // For a `run` or `env` within the job.
    job.set("SUMCAST_PLUGIN", &*path);
    let name = name_of(plugin).filter(|_| make_findable(job, plugin, reaches_ranks));
    if name.is_none() {
        info!("NCCL gets the plugin's path and not its name, which NCCL 2.27.3 alone would need");
    }
    job.set("NCCL_NET_PLUGIN", name.unwrap_or(&path));
}

/// NCCL adds `libnccl-net-` and `.so` to a name, and from 2.21.5 also takes a library's whole name.
fn name_of(plugin: &Path) -> Option<&str> {
    let file = plugin.file_name()?.to_str()?;
    let stem = file.strip_prefix("lib")?.strip_suffix(".so")?;
    Some(stem.strip_prefix("nccl-net-").unwrap_or(file))
}

fn make_findable(job: &mut Job, plugin: &Path, reaches_ranks: impl Fn(&str) -> bool) -> bool {
    let (Some(folder), Some(file)) = (plugin.parent(), plugin.file_name()) else { return false };
    let identity = |path: &Path| path.metadata().ok().map(|data| (data.dev(), data.ino()));
    let is_found = |library_path: &str| {
        find(&file.to_string_lossy(), library_path)
            .is_some_and(|it| identity(&it) == identity(plugin))
    };
    let before = job.get(LIBRARY_PATH).unwrap_or_default();
    if is_found("") && is_found(&before) {
        return true;
    }
    let text = folder.to_string_lossy();
    // The loader reads these characters as separators and variables.
    let is_addable = !text.contains([':', ';', '$']) && !has_other_libraries(folder);
    let extend = |list: &str| match list {
        _ if is_found(list) => Some(list.to_owned()),
        "" => is_addable.then(|| text.to_string()),
        _ => is_addable.then(|| format!("{text}:{list}")),
    };
    let Some(after) = extend(&before).filter(|after| reaches_ranks(after)) else { return false };
    let mut words = job.words.clone();
    for word in &mut words {
        let assigned =
            word.to_str().and_then(|it| it.strip_prefix(LIBRARY_PATH)?.strip_prefix('='));
        match assigned.map(extend) {
            Some(Some(list)) => *word = format!("{LIBRARY_PATH}={list}").into(),
            Some(None) => return false,
            None => {}
        }
    }
    job.words = words;
    job.carry(LIBRARY_PATH, after);
    true
}

/// In the library path they would take the place of the job's own, NCCL among them.
fn has_other_libraries(folder: &Path) -> bool {
    let names = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names = names.map(|entry| entry.file_name().to_string_lossy().into_owned());
    names.any(|name| name.contains(".so") && !name.contains("sumcast"))
}

/// The library that this host's dynamic loader would open under this name.
pub fn find(file: &str, library_path: &str) -> Option<PathBuf> {
    let listed = env::split_paths(library_path).filter(|folder| folder.is_absolute());
    // The cache holds its paths as C strings.
    let (cache, end) = (fs::read("/etc/ld.so.cache").unwrap_or_default(), format!("/{file}"));
    let cached = cache.split(|&byte| byte == 0).filter(|path| path.ends_with(end.as_bytes()));
    let cached = cached.filter_map(|path| str::from_utf8(path).ok()).map(PathBuf::from);
    let system = ["/", "/usr"].map(Path::new).into_iter().flat_map(libraries_under);
    let within = |folder: PathBuf| folder.join(file);
    listed.map(within).chain(cached).chain(system.map(within)).find(|path| path.is_file())
}

pub fn libraries_under(prefix: &Path) -> [PathBuf; 3] {
    let multiarch = format!("lib/{}-linux-gnu", env::consts::ARCH);
    ["lib", "lib64", &multiarch].map(|folder| prefix.join(folder))
}
