//! What ends up in the image, and what is missing from it.

use sumcast_console::text::closest;

use super::packages::installed;
use crate::advice;
use crate::lint::Found;
use crate::lint::dockerfile::{Dockerfile, Instruction, Stage};
use crate::lint::words::{Command, Word};
use crate::pattern::regex;

pub fn check_stages(file: &Dockerfile, found: &mut Found) {
    for stage in file.stages.iter().filter(|stage| stage.parent.is_none()) {
        found.add(stage.line(), stage.base.distribution.as_ref().and_then(advice::end_of_life));
        let name = &stage.base.name;
        if !stage.base.is_pinned() && name != "scratch" && !name.contains('$') {
            let message = format!("{name} names a different image from month to month");
            found.warning(
                stage.line(),
                "moving-base",
                message,
                "give a tag with a version, or a digest",
            );
        }
        found.add(stage.line(), advice::cuda_tag(&stage.base));
        check_processor(stage, found);
    }
    if let Some(root) =
        file.shipped().first().filter(|it| it.base.flavour.as_deref() == Some("devel"))
    {
        let remedy = "build in this image, and copy the results into the runtime flavour";
        found.warning(
            root.line(),
            "devel-base",
            "the image ships gigabytes of compilers and headers",
            remedy,
        );
    }

    let mut is_needed = vec![false; file.stages.len()];
    for (index, stage) in file.stages.iter().enumerate().rev() {
        if is_needed[index] || index + 1 == file.stages.len() {
            let named = stage.words().filter_map(Word::source).flat_map(|it| file.stages_named(it));
            let sources = stage.words().filter_map(|word| file.source_of(word)).chain(named);
            sources
                .chain(stage.possible_parents.clone())
                .for_each(|source| is_needed[source] = true);
        } else if regex!(r"(?i)(^|[-_]|unit)test").is_match(&stage.name)
            || stage.commands().any(is_test)
        {
            let message =
                "these tests never run: BuildKit skips a stage that the last one does not need";
            found.warning(
                stage.line(),
                "skipped-stage",
                message,
                "COPY a file from it into the last stage",
            );
        }
    }
}

/// A builder takes a name that is no stage's for an image, and tries to pull it.
pub fn check_stage_names(file: &Dockerfile, found: &mut Found) {
    let names = || file.stages.iter().map(|stage| stage.name.as_str()).filter(|it| !it.is_empty());
    for stage in &file.stages {
        let own = stage.parent.is_none().then(|| (stage.base.name.as_str(), stage.line()));
        let copies = stage.words().filter_map(|word| Some((word.source()?, word.line)));
        for (name, line) in copies.chain(own).filter(|(name, _)| !name.contains([':', '/', '$'])) {
            let others = names().filter(|other| *other != stage.name);
            if let Some(meant) =
                closest(name, others).filter(|_| file.stages_named(name).is_empty())
            {
                let message =
                    format!("there is no stage `{name}`, so the builder would pull such an image");
                found.error(line, "unknown-stage", message, format!("did you mean `{meant}`?"));
            }
        }
    }
}

/// What would hide the host's driver.
pub fn check_driver(file: &Dockerfile, found: &mut Found) {
    let shipped = file.shipped();
    for word in shipped.iter().flat_map(|stage| installed(stage)) {
        found.add(word.line, advice::package(&word.text));
    }
    // Only the last value stays, and an earlier one is often set for one step.
    let instructions = shipped.iter().flat_map(|stage| &stage.instructions);
    let variables = instructions.filter(|it| it.keyword == "ENV").flat_map(Instruction::pairs);
    let paths: Vec<_> = variables.filter(|(name, ..)| *name == "LD_LIBRARY_PATH").collect();
    let judged = paths
        .iter()
        .rev()
        .map_while(|(_, value, line)| Some((*line, advice::library_path(value.as_ref()?)?)));
    if let Some((line, problem)) = judged.last() {
        found.add(line, problem);
    }
}

fn is_test(command: &Command) -> bool {
    let verbs = [("cargo", "test"), ("go", "test"), ("make", "check"), ("make", "test")];
    ["ctest", "pytest"].contains(&command.program())
        || verbs.iter().any(|(it, verb)| command.is(it, verb))
}

fn check_processor(stage: &Stage, found: &mut Found) {
    let platform = stage.words().find_map(|word| word.text.strip_prefix("--platform=linux/"));
    let foreign = match platform {
        Some("amd64") => regex!("://.*(aarch64|arm64|sbsa)"),
        Some(platform) if platform.starts_with("arm64") => regex!("://.*(x86_64|amd64)"),
        _ => return,
    };
    for word in stage.words().filter(|word| foreign.is_match(&word.text)) {
        let message =
            format!("this is for another processor than {}", platform.unwrap_or_default());
        found.error(word.line, "cpu-arch", message, "choose the file by ${TARGETARCH}");
    }
}

pub fn check_portability(stage: &Stage, found: &mut Found) {
    stage.words().for_each(|word| found.add(word.line, advice::portability(&word.text)));
}

/// Variables, whether in ENV or written to a file such as nccl.conf, and the links to NSS caches.
pub fn check_settings(file: &Dockerfile, found: &mut Found) {
    let shipped = file.shipped();
    for instruction in shipped.iter().flat_map(|stage| &stage.instructions) {
        if instruction.keyword == "ENV" {
            for (name, value, line) in instruction.pairs() {
                // An empty value is usually an ARG's default, which the builder will replace.
                let value = value.filter(|value| !value.is_empty());
                let follows_argument =
                    instruction.text.iter().any(|&(c, at)| c == '$' && at == line);
                let value = value.or(follows_argument.then(|| "$".into())).unwrap_or_default();
                found.add(line, advice::variable(name, &value));
            }
        }
        let writes_file = instruction.words().any(|it| {
            regex!(r"nccl\.conf|ucx\.conf|/etc/environment|profile|bashrc").is_match(&it.text)
        });
        for word in instruction.words().filter(|_| writes_file && instruction.keyword != "ENV") {
            for setting in regex!(r"((?:NCCL|UCX|PIP)_\w+)=(\S+)").captures_iter(&word.text) {
                found.add(word.line, advice::variable(&setting[1], &setting[2]));
            }
        }
    }
    let words = || shipped.iter().flat_map(|stage| stage.words());
    let is_cache = regex!(r"/(passwd|group|shadow|\$\{\w+\})\.cache$");
    let links = shipped.iter().flat_map(|stage| stage.commands()).filter(|it| it.program() == "ln");
    if let Some(word) = links.flat_map(|it| &it.words).find(|word| is_cache.is_match(&word.text))
        && !words().any(|word| word.text.contains("ixname"))
    {
        let message = "libnss-cache looks for the indexes beside this link, and without them reads the whole cache";
        found.warning(
            word.line,
            "nss-index",
            message,
            "link the .ixname, .ixuid and .ixgid files too",
        );
    }
}

/// A product that is copied only if it was built.
pub fn check_copies(file: &Dockerfile, found: &mut Found) {
    let copies = |command: &Command| ["cp", "install", "mv"].contains(&command.program());
    for commands in file.instructions().filter(|it| it.keyword == "RUN").map(|it| &it.commands) {
        for (index, copy) in commands.iter().enumerate().filter(|(_, it)| copies(it)) {
            let (before, after) =
                (index.checked_sub(1).map(|it| &commands[it]), commands.get(index + 1));
            let test = before.filter(|it| {
                ["[", "[[", "test"].contains(&it.program())
                    && ["-e", "-f", "-d", "-x", "-r", "-s"].iter().any(|flag| it.has(flag))
            });
            let is_skipped = match (test, after) {
                (_, Some(next)) if copy.separator == "||" => {
                    ["true", ":"].contains(&next.program())
                }
                (Some(_), Some(next)) if copy.has("then") => next.has("fi"),
                (Some(test), Some(_)) => test.separator == "&&" && copy.separator != "&&",
                _ => false,
            };
            if is_skipped {
                let message = "if the file is missing, the build succeeds without it";
                found.warning(
                    copy.words[0].line,
                    "silent-skip",
                    message,
                    "copy it with no condition",
                );
            }
        }
    }
}
