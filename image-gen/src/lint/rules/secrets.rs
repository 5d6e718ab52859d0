//! Secrets in the layers and the history of the final image. Those in ENV are among its settings.

use crate::lint::Found;
use crate::lint::dockerfile::{Dockerfile, Instruction};
use crate::lint::words::{Command, Word, assignment};
use crate::pattern::regex;
use crate::secrets;

const LOGIN: &str = "the credentials of this login";

pub fn check(file: &Dockerfile, found: &mut Found) {
    let shipped = file.shipped();
    for instruction in shipped.iter().flat_map(|stage| &stage.instructions) {
        match instruction.keyword.as_str() {
            // The history of each later RUN has its value, also one that the builder gave.
            "ARG" | "LABEL" => {
                for (name, value, line) in instruction.pairs() {
                    let (name, value) = match name.split_once('=') {
                        Some(label) => label,
                        None => (name, value.as_deref().filter(|it| !it.is_empty()).unwrap_or("$")),
                    };
                    found.add(line, secrets::value(name, value));
                }
            }
            "ADD" | "COPY" => {
                let first =
                    instruction.words().find_map(|it| Some((it.line, secrets::file(&it.text)?)));
                // As a destination, the folder may get only public keys.
                let sources =
                    instruction.words().take(instruction.words().count().saturating_sub(1));
                let mut folders =
                    sources.filter(|it| regex!(r"(^|/)\.ssh/?\*?$").is_match(&it.text));
                let folder = folders.next().map(|it| (it.line, secrets::baked("the keys in .ssh")));
                found.0.extend(first.or(folder));
            }
            "RUN" | "CMD" | "ENTRYPOINT" => check_commands(instruction, found),
            _ => {}
        }
    }
}

fn check_commands(instruction: &Instruction, found: &mut Found) {
    for (index, command) in instruction.commands.iter().enumerate() {
        let literal = |text: &str| match assignment(text) {
            Some((name, value)) if !value.contains('$') => secrets::value(name, value),
            _ => secrets::text(text),
        };
        let first = command.words.iter().find_map(|word| Some((word.line, literal(&word.text)?)));
        let stays = |made: &Made| {
            instruction.keyword == "RUN"
                && !instruction.commands[index..].iter().any(|later| made.is_removed_by(later))
        };
        let made = made_secret(command).filter(stays).map(|made| secrets::baked(made.what));
        found.0.extend(first.or(made.map(|problem| (command.words[0].line, problem))));
    }
}

/// A secret that a command leaves on the disk.
struct Made<'a> {
    what: &'static str,
    /// Parts of the paths at which it is kept.
    places: Vec<&'a str>,
}

impl Made<'_> {
    fn is_removed_by(&self, command: &Command) -> bool {
        let names_it = |word: &Word| self.places.iter().any(|place| word.text.contains(place));
        self.what == LOGIN && command.has("logout")
            || command.program() == "rm" && command.words.iter().any(names_it)
    }
}

fn made_secret(command: &Command) -> Option<Made<'_>> {
    const KEYS: &[&str] = &["ssh", "key", "id_"];
    let reads_only = ["-R", "-F", "-H", "-l", "-y"].iter().any(|flag| command.has(flag));
    let logs_in = command.has("login");
    let (what, places): (_, &[&str]) = match command.program() {
        "ssh-keygen" if !reads_only => ("this private key", KEYS),
        "mungekey" | "create-munge-key" => ("this MUNGE key", &["munge"]),
        "openssl" if ["genrsa", "genpkey", "-keyout"].iter().any(|it| command.has(it)) => {
            ("this private key", KEYS)
        }
        "chpasswd" => ("this password", &[]),
        "useradd" | "usermod" if has_password(command) => ("this password", &[]),
        // They store it, even if it comes from a mounted secret.
        "az" if logs_in => (LOGIN, &[".azure"]),
        "docker" | "podman" if logs_in => (LOGIN, &[".docker", "auth.json"]),
        "gh" if logs_in => (LOGIN, &[".config"]),
        "hf" | "huggingface-cli" if logs_in => (LOGIN, &[".cache", "token"]),
        "npm" if logs_in => (LOGIN, &[".npmrc"]),
        "wandb" if logs_in => (LOGIN, &[".netrc"]),
        "aws" if command.has("aws_secret_access_key") => ("this access key", &[".aws"]),
        _ => {
            // Its folder may be removed in its place.
            let parts = written_secret_file(command)?.rsplit('/');
            let places = parts.enumerate().filter(|(at, it)| *at == 0 || it.starts_with('.'));
            let places = places.map(|(_, it)| it).filter(|it| it.len() > 2).collect();
            return Some(Made { what: "the secret in this file", places });
        }
    };
    Some(Made { what, places: places.into() })
}

/// `*` and `!` lock the account.
fn has_password(command: &Command) -> bool {
    let mut pairs = command.words.windows(2);
    pairs.any(|it| ["-p", "--password"].contains(&&*it[0].text) && it[1].text.len() > 2)
}

fn written_secret_file(command: &Command) -> Option<&str> {
    let target = command.words.iter().skip_while(|word| !word.text.starts_with('>')).take(2);
    target.map(|word| word.text.trim_start_matches('>')).find(|it| secrets::file(it).is_some())
}
