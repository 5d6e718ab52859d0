use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

pub const CUDA_13: &str = "base = 'nvidia/cuda:13.1.2-devel-ubuntu24.04'\n";
pub const DEBIAN: &str = "base = 'debian:13'\n";
pub const SUM: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";
/// 1 December 2026, so that no test begins to fail when a distribution's support ends.
const TODAY: &str = "1796083200";

pub struct Folder(tempfile::TempDir);

pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// With `text` as image.toml.
    pub fn with(text: &str) -> Self {
        let folder = Self::new();
        folder.write("image.toml", text);
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    /// A stand-in, which comes first on the PATH. Another process writes it, or a parallel test's
    /// child could hold it open for writing.
    pub fn program(&self, name: &str, body: &str) {
        self.write("program", format!("#!/bin/sh\n{body}\n"));
        let mut install = Command::new("install");
        install.args(["-D", "program", &format!("bin/{name}")]).current_dir(&self.0);
        assert!(install.status().unwrap().success());
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn run(&self, args: &[&str]) -> Outcome {
        let mut command = Command::new(env!("CARGO_BIN_EXE_image-gen"));
        command.args(args).current_dir(&self.0).env("SOURCE_DATE_EPOCH", TODAY);
        let path = std::env::var("PATH").unwrap();
        command.env("PATH", format!("{}:{path}", self.path("bin").display()));
        let output = command.env("no_proxy", "127.0.0.1").output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Outcome {
            code: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    #[track_caller]
    pub fn ok(&self, args: &[&str]) -> String {
        let outcome = self.run(args);
        assert_eq!(outcome.code, Some(0), "{args:?}: {}{}", outcome.stdout, outcome.stderr);
        outcome.stdout
    }

    /// Each as `LINE SEVERITY RULE: MESSAGE; REMEDY`. The exit status must agree with them.
    #[track_caller]
    pub fn findings(&self, args: &[&str]) -> Vec<String> {
        let outcome = self.run(&[args, &["--format", "json"]].concat());
        let report: Value = serde_json::from_str(&outcome.stdout).expect(&outcome.stderr);
        let findings = report["findings"].as_array().unwrap();
        let has_error = findings.iter().any(|found| found["severity"] == "error");
        assert_eq!(outcome.code, Some(has_error.into()));
        let line = |found: &Value| {
            let [severity, rule, message, remedy] =
                ["severity", "rule", "message", "remedy"].map(|key| found[key].as_str().unwrap());
            assert!(!message.is_empty() && !remedy.is_empty());
            format!("{} {severity} {rule}: {message}; {remedy}", found["line"])
        };
        findings.iter().map(line).collect()
    }
}

#[track_caller]
pub fn render(recipe: &str) -> String {
    Folder::with(recipe).ok(&["render", "image.toml"])
}

/// For a recipe with packages that would need a lock file.
#[track_caller]
pub fn render_unpinned(recipe: &str) -> String {
    Folder::with(recipe).ok(&["render", "image.toml", "--allow-unpinned"])
}

#[track_caller]
pub fn assert_has(text: &str, pieces: &[&str]) {
    for piece in pieces {
        assert!(text.contains(piece), "no {piece:?} in:\n{text}");
    }
}

#[track_caller]
pub fn assert_lacks(text: &str, pieces: &[&str]) {
    for piece in pieces {
        assert!(!text.contains(piece), "{piece:?} in:\n{text}");
    }
}

/// The text of one stage of a Dockerfile.
#[track_caller]
pub fn stage<'a>(dockerfile: &'a str, name: &str) -> &'a str {
    let is_named = |stage: &&str| stage.lines().next().unwrap().ends_with(&format!(" AS {name}"));
    dockerfile.split("\nFROM ").find(is_named).expect(name)
}

/// The recipes in a folder of the repository.
pub fn recipes_in(folder: &str) -> Vec<String> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(folder);
    let paths =
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path().display().to_string());
    let recipes: Vec<_> = paths.filter(|path| path.ends_with(".toml")).collect();
    assert!(!recipes.is_empty());
    recipes
}

/// `text` with a few characters of `alphabet` put in, and a few runs left out.
pub fn mutate(text: &str, alphabet: &str, random: &mut fastrand::Rng) -> String {
    let (mut text, alphabet): (Vec<_>, Vec<_>) =
        (text.chars().collect(), alphabet.chars().collect());
    for _ in 0..random.usize(1..4) {
        let at = random.usize(..text.len());
        let end = text.len().min(at + random.usize(..4));
        text.splice(at..end, random.choice(&alphabet).copied());
    }
    text.into_iter().collect()
}
