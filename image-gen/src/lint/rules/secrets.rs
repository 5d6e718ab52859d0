//! Secrets in the layers and the history of the final image. Those in ENV are among its settings.

use crate::lint::Found;
use crate::lint::dockerfile::{Dockerfile, Instruction};
use crate::lint::words::{Command, assignment};
use crate::pattern::regex;
use crate::secrets;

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
                found.0.extend(first);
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
        let is_removed = || {
            instruction.commands[index..].iter().any(|it| {
                it.program() == "rm"
                    && it.words.iter().any(|it| regex!(r"ssh|key|id_").is_match(&it.text))
            })
        };
        let made = made_secret(command).filter(|_| instruction.keyword == "RUN" && !is_removed());
        found.0.extend(first.or(made.map(|what| (command.words[0].line, secrets::baked(what)))));
    }
}

fn made_secret(command: &Command) -> Option<&'static str> {
    let reads_only = ["-R", "-F", "-H", "-l", "-y"].iter().any(|flag| command.has(flag));
    match command.program() {
        "ssh-keygen" if !reads_only => Some("this private key"),
        "mungekey" | "create-munge-key" => Some("this MUNGE key"),
        "openssl" if ["genrsa", "genpkey", "-keyout"].iter().any(|it| command.has(it)) => {
            Some("this private key")
        }
        "chpasswd" => Some("this password"),
        _ => None,
    }
}
