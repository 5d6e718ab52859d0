//! Package managers, their repositories, and the verbs stack.

use sumcast_catalogue::repository::RETIRED_CUDA_KEY;
use sumcast_catalogue::{Family, Support};

use crate::base;
use crate::lint::Found;
use crate::lint::dockerfile::{Dockerfile, Stage};
use crate::lint::words::{Command, Word};
use crate::pattern::{group, regex};

const MANAGERS: [(&str, Family); 5] = [
    ("apt", Family::Debian),
    ("apt-get", Family::Debian),
    ("dnf", Family::RedHat),
    ("microdnf", Family::RedHat),
    ("yum", Family::RedHat),
];

fn family(command: &Command) -> Option<Family> {
    MANAGERS.iter().find(|(name, _)| *name == command.program()).map(|(_, family)| *family)
}

/// The words of its commands that install packages.
pub fn installed(stage: &Stage) -> impl Iterator<Item = &Word> {
    installed_by(stage.commands())
}

pub fn installed_by<'a>(
    commands: impl Iterator<Item = &'a Command>,
) -> impl Iterator<Item = &'a Word> {
    commands.filter(|it| family(it).is_some() && it.has("install")).flat_map(Command::call)
}

pub fn check_manager(stage: &Stage, found: &mut Found) {
    let Some(distribution) = &stage.base.distribution else { return };
    // One in a branch may be there for another base.
    let asks = |it: &Command| {
        ["command", "which"].contains(&it.program())
            && MANAGERS.iter().any(|(name, _)| it.has(name))
    };
    let is_certain =
        |it: &&Command| !it.has("then") && !it.has("else") && it.program() != "case" && !asks(it);
    let commands = stage.commands().take_while(is_certain);
    for command in commands.filter(|it| family(it).is_some_and(|it| it != distribution.family)) {
        let message = format!("{} has no {}", base::label(distribution), command.program());
        let own = if distribution.family == Family::Debian { "apt-get" } else { "dnf" };
        found.error(command.words[0].line, "package-manager", message, format!("use {own}"));
    }
}

/// For the last stage of `lineage`: what makes the first use of its package manager fail.
pub fn check_base(lineage: &[&Stage], found: &mut Found) {
    let Some(stage) = lineage.last() else { return };
    let new_key = "install cuda-keyring, or the key 3bf863cc (D42D0685 for RPMs)";
    let is_retired =
        |word: &&Word| word.text.contains(RETIRED_CUDA_KEY) && word.text.contains("compute/cuda");
    for word in stage.words().filter(is_retired) {
        found.error(word.line, "retired-key", "NVIDIA retired this key in April 2022", new_key);
    }

    let commands = lineage.iter().flat_map(|stage| stage.commands());
    let Some(first_use) = commands.clone().find(|it| family(it).is_some()) else { return };
    let line = first_use.words[0].line;
    let words = lineage.iter().flat_map(|stage| stage.words());
    let before: Vec<_> =
        words.filter(|word| word.line <= line).map(|word| word.text.as_str()).collect();
    let has = |regex: &regex_lite::Regex| before.iter().any(|word| regex.is_match(word));
    let support = stage.base.distribution.as_ref().and_then(Support::of);
    if support.is_some_and(|it| it.id == "centos") && !has(regex!(r"vault|CentOS-.*repo")) {
        let message = "CentOS 7's mirrors are gone, so yum will fail";
        found.error(
            line,
            "centos-vault",
            message,
            "first point /etc/yum.repos.d at vault.centos.org",
        );
    }
    // NVIDIA rebuilt its images with the new key, but only under tags with a patch number.
    let is_unmaintained =
        stage.base.cuda.as_ref().is_some_and(|it| it.to_string().matches('.').count() < 2);
    let is_mended = has(regex!(r"(?i)3bf863cc|D42D0685|cuda-keyring|cuda.*\.(list|repo)"));
    if stage.base.may_have_retired_key() && is_unmaintained && !is_mended {
        let message =
            "this base knows only the key that NVIDIA retired in 2022, so the update will fail";
        found.error(line, "retired-key", message, format!("first {new_key}"));
    }
}

pub fn check_verbs(file: &Dockerfile, found: &mut Found) {
    let shipped = file.shipped();
    let stack =
        regex!(r"(?i)(mlnx_ofed|repo/doca|doca-ofed|doca-host|rdma-core(?:-\d+\.\d+.*tar|\.git))");
    let kind = |word: &Word| {
        let mark = group(stack, &word.text)?.to_lowercase();
        ["mlnx", "doca", "rdma-core"].into_iter().find(|kind| mark.contains(kind))
    };
    let mut stacks =
        shipped.iter().flat_map(|stage| stage.words()).filter_map(|it| Some((kind(it)?, it.line)));
    if let Some((first, first_line)) = stacks.next()
        && let Some((_, line)) = stacks.find(|(other, _)| *other != first)
    {
        let message = format!("this would overwrite the verbs libraries from line {first_line}");
        found.error(line, "verbs-stacks", message, "keep one: an image takes one verbs stack");
    }

    let providers = regex!(
        r"^(ibverbs-providers|libibverbs-dev|libmlx5-1|perftest|libopenmpi-dev|openmpi-bin)\b"
    );
    let commands = || shipped.iter().flat_map(|stage| stage.commands());
    if shipped.iter().flat_map(|stage| installed(stage)).any(|word| providers.is_match(&word.text))
    {
        return;
    }
    for command in commands().filter(|it| it.has("--no-install-recommends")) {
        if let Some(word) = command.words.iter().find(|word| word.text == "libibverbs1") {
            let message =
                "without its providers, libibverbs finds no device, and jobs fall back to TCP";
            found.error(word.line, "verbs-providers", message, "install ibverbs-providers too");
        }
    }
}

/// Slurm's plugin opens libpmix only when it starts, so the build succeeds without it.
pub fn check_pmix(file: &Dockerfile, found: &mut Found) {
    let shipped = file.shipped();
    let words = || shipped.iter().flat_map(|stage| stage.words());
    let has_it = shipped.iter().any(|stage| stage.base.slurm.is_some() || stage.base.is_ngc)
        || words().any(|word| regex!("(?i)pmix|openmpi|hpcx").is_match(&word.text));
    for source in words().filter(|_| !has_it).filter_map(|word| file.source_of(word)) {
        let built = || file.lineage(source).into_iter().flat_map(Stage::words);
        let is_packaged =
            built().any(|word| regex!(r"^(libpmix-dev|pmix-devel)\b").is_match(&word.text));
        for word in built()
            .filter(|word| is_packaged && regex!("^--with-pmix(=/usr|$)").is_match(&word.text))
        {
            let message = "this is built with PMIx, and the final image has no libpmix";
            found.error(word.line, "missing-pmix", message, "install PMIx's library there too");
        }
    }
}
