//! An ARG that does not change what it promises to.

use std::collections::BTreeSet;

use crate::lint::Found;
use crate::lint::dockerfile::{Dockerfile, Instruction};
use crate::pattern::{group, regex};

pub fn check(file: &Dockerfile, found: &mut Found) {
    let texts: Vec<_> = file.instructions().map(|it| (it, it.written())).collect();
    let names = regex!(r"\$\{?(\w+)");
    let read =
        texts.iter().flat_map(|(_, text)| names.captures_iter(text).filter_map(|it| it.get(1)));
    let read: BTreeSet<_> = read.map(|name| name.as_str()).collect();
    let mut reported = BTreeSet::new();

    for (index, (instruction, _)) in
        texts.iter().enumerate().filter(|(_, it)| it.0.keyword == "ARG")
    {
        for (name, value, line) in instruction.pairs() {
            let Some(value) = value else { continue };
            let version = group(regex!(r"^v?(\d+(?:\.\d+)+)$"), &value);
            let later = texts[index + 1..]
                .iter()
                .filter(|(it, _)| !["ARG", "LABEL"].contains(&&*it.keyword));
            let mut repeats = later.filter_map(|(it, text)| line_of(version?, it, text));
            if let Some(repeat) = repeats.next() {
                if !reported.insert((repeat, version.map(str::to_owned))) {
                    continue;
                }
                let message =
                    format!("{} stands here whatever ARG {name} says", version.unwrap_or_default());
                found.warning(repeat, "ignored-arg", message, format!("write ${{{name}}}"));
            // Programs see an ARG as a variable, so others may well be read where we cannot see.
            } else if regex!("_(VER|VERSION|TAG|COMMIT)$").is_match(name)
                && !read.contains(name)
                && !runs_own_script(&texts[index + 1..])
            {
                found.warning(
                    line,
                    "ignored-arg",
                    format!("nothing reads {name}"),
                    "use it, or drop it",
                );
            }
        }
    }
}

/// A script from the build context may read any ARG.
fn runs_own_script(later: &[(&Instruction, String)]) -> bool {
    let is_own =
        |(it, text): &(&Instruction, String)| it.keyword == "COPY" && !text.contains("--from=");
    let mut after = later.iter().skip_while(|it| !is_own(it));
    after.any(|(it, text)| it.keyword == "RUN" && regex!(r"\.sh\b").is_match(text))
}

/// An ARG from before the first FROM is empty in a stage that does not name it again.
pub fn check_scope(file: &Dockerfile, index: usize, found: &mut Found) {
    let globals = file.preamble.iter().flat_map(Instruction::pairs);
    let mut hidden: BTreeSet<_> = globals.map(|(name, ..)| name).collect();
    let stage = &file.stages[index];
    // Many bases set these themselves.
    hidden.retain(|name| match *name {
        "CUDA_VERSION" | "NCCL_VERSION" | "CUDNN_VERSION" => {
            !regex!("cuda|nvidia|[$]").is_match(&stage.base.name)
        }
        "PYTHON_VERSION" | "GOLANG_VERSION" | "NODE_VERSION" | "RUST_VERSION"
        | "PYTORCH_VERSION" => {
            let project = name.trim_end_matches("_VERSION").to_lowercase();
            !stage.base.name.contains(&project)
        }
        _ => true,
    });
    for instruction in file.lineage(index).into_iter().flat_map(|it| &it.instructions) {
        let is_own = instruction.line > stage.line();
        if is_own && instruction.keyword != "ARG" {
            let text = instruction.written();
            for read in regex!(r"\$\{?(\w+)(:?[-+])?").captures_iter(&text) {
                let (name, has_default) =
                    (&read[1], read[0].contains('{') && read.get(2).is_some());
                let is_assigned =
                    instruction.keyword == "RUN" && text.contains(&format!("{name}="));
                if hidden.contains(name) && !has_default && !is_assigned {
                    let at = text[..read.get(0).map_or(0, |it| it.start())].chars().count();
                    let line = instruction.text.get(at).map_or(instruction.line, |it| it.1);
                    let message =
                        format!("{name} is empty here: an ARG before FROM reaches only FROM");
                    found.warning(
                        line,
                        "arg-scope",
                        message,
                        format!("add `ARG {name}` to this stage"),
                    );
                    hidden.remove(name);
                }
            }
        }
        if ["ARG", "ENV"].contains(&&*instruction.keyword) {
            instruction.pairs().iter().for_each(|(name, ..)| _ = hidden.remove(name));
        }
    }
}

/// Where `version` stands as a whole version, and not as a piece of a longer one.
fn line_of(version: &str, instruction: &Instruction, text: &str) -> Option<usize> {
    let is_whole = |&(at, _): &(usize, &str)| {
        let (before, after) = (&text[..at], &text[at + version.len()..]);
        let is_digit = |c: char| c.is_ascii_digit();
        !before.ends_with(|c| is_digit(c) || c == '.')
            && !after.trim_start_matches('.').starts_with(is_digit)
    };
    let (at, _) = text.match_indices(version).find(is_whole)?;
    Some(instruction.text.get(text[..at].chars().count())?.1)
}
