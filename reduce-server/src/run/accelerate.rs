//! Accelerate starts processes on its own host, unless it is given a hostfile for DeepSpeed.

use std::path::{Path, PathBuf};

use super::job::Job;
use super::script::{Script, read_start};

/// Whether it would hand its whole environment to DeepSpeed's launcher.
pub fn runs_deepspeed(job: &Job, script: &Script) -> bool {
    if !script.runs("accelerate", &["launch"]) {
        return false;
    }
    let command = script.text();
    // A script may keep the name of its configuration in a variable.
    let named = terms(&command)
        .filter(|term| [".yaml", ".yml", ".json"].iter().any(|it| term.ends_with(it)));
    let default =
        default_configuration(job).filter(|_| !keys(&command).any(|it| it == "config_file"));
    let files = named.map(PathBuf::from).chain(default).filter_map(|path| read_start(&path));
    let texts = Vec::from_iter([command.clone()].into_iter().chain(files));
    let keys = Vec::from_iter(texts.iter().flat_map(|text| keys(text)));
    let launcher = keys.windows(2).find(|pair| pair[0] == "deepspeed_multinode_launcher");
    keys.iter().any(|key| key == "deepspeed_hostfile")
        && launcher.is_none_or(|pair| pair[1] != "standard")
}

fn default_configuration(job: &Job) -> Option<PathBuf> {
    let under = |name, rest| Some(Path::new(&job.get(name)?).join(rest));
    let folder = under("HF_HOME", "")
        .or_else(|| under("XDG_CACHE_HOME", "huggingface"))
        .or_else(|| under("HOME", ".cache/huggingface"))?;
    Some(folder.join("accelerate/default_config.yaml"))
}

/// The names and values of flags, YAML and JSON alike.
fn terms(text: &str) -> impl Iterator<Item = &str> {
    let lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
    let is_separator = |c: char| c.is_whitespace() || "=:,;{}'\"\\".contains(c);
    lines.flat_map(move |line| line.split(is_separator)).filter(|term| !term.is_empty())
}

fn keys(text: &str) -> impl Iterator<Item = String> {
    terms(text).map(|term| term.trim_start_matches('-').replace('-', "_"))
}
