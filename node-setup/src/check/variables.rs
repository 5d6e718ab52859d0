//! Where jobs get their environment from.

use crate::root::Root;
use crate::text;

/// Each place that sets the variable `name`, with its value. `more` are further files to search.
pub fn settings(root: &Root, name: &str, more: &[&str]) -> Vec<(String, String)> {
    let mut found =
        Vec::from_iter(root.variable(name).map(|value| ("the environment".into(), value)));
    let mut files: Vec<String> =
        ["/etc/environment"].iter().chain(more).map(|&file| file.into()).collect();
    for (folder, ending) in [("/etc/profile.d", ".sh"), ("/etc/enroot/environ.d", ".env")] {
        let names = root.list(folder).into_iter().filter(|name| name.ends_with(ending));
        files.extend(names.map(|name| format!("{folder}/{name}")));
    }
    for file in files {
        let content = root.read(&file).unwrap_or_default();
        // A file's last assignment counts.
        let value = text::settings(&content).filter_map(|line| assigned(line, name)).last();
        found.extend(value.map(|value| (file, value.to_owned())));
    }
    found.retain(|(_, value)| !value.is_empty());
    found
}

pub fn assigned<'a>(line: &'a str, name: &str) -> Option<&'a str> {
    let (before, value) = line.split_once(&format!("{name}="))?;
    (before.is_empty() || before.ends_with([' ', '\t'])).then_some(())?;
    match value.strip_prefix(['"', '\'']) {
        Some(quoted) => quoted.split(['"', '\'']).next(),
        None => value.split([' ', '\t', ';']).next(),
    }
}
