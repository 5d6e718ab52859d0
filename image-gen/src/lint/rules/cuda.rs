//! What does not go with a stage's CUDA.

use sumcast_catalogue::{Version, cuda};

use super::packages::{installed, installed_by};
use crate::advice;
use crate::lint::Found;
use crate::lint::dockerfile::{Dockerfile, Instruction};
use crate::lint::words::Word;
use crate::pattern::{group, regex};

pub fn check(file: &Dockerfile, index: usize, found: &mut Found) {
    let (stage, Some(toolkit)) = (&file.stages[index], toolkit(file, index)) else { return };
    let (major, minor) = toolkit.series();
    let mismatch = |found: &mut Found, word: &Word, other: &str| {
        let message = format!("this is for CUDA {other}, and the stage has {major}.{minor}");
        found.error(word.line, "cuda-mismatch", message, "take both from one ARG");
    };
    let certain = stage.instructions.iter().flat_map(Instruction::certain_commands);
    for word in installed_by(certain) {
        let build = group(regex!(r"\+cuda(\d+\.\d+)"), &word.text).and_then(Version::parse);
        match build.or(package_toolkit(word)) {
            Some(other) if other.series() != (major, minor) => {
                mismatch(found, word, &other.to_string())
            }
            None if regex!(r"^libnccl(2|-dev|-devel|-static)?$").is_match(&word.text) => found
                .error(
                    word.line,
                    "cuda-mismatch",
                    format!("{} alone means the build for the newest CUDA", word.text),
                    format!("pin both of NCCL's packages to +cuda{major}.{minor}"),
                ),
            _ => {}
        }
        let gcc =
            group(regex!(r"^(?:g\+\+|gcc|gcc-toolset|devtoolset)-(\d+)(?:-gcc.*)?$"), &word.text);
        found.add(word.line, gcc.and_then(|gcc| advice::compiler(gcc.parse().ok()?, &toolkit)));
    }
    let instructions = stage.instructions.iter().filter(|it| it.keyword != "LABEL");
    let commands =
        instructions.flat_map(Instruction::certain_commands).filter(|it| !it.has("uninstall"));
    let words: Vec<_> = commands.flat_map(|it| &it.words).collect();
    // NIXL's wheels for several CUDAs can stand side by side.
    let has_nixl = words.iter().any(|word| word.text.starts_with(&format!("nixl-cu{major}")));
    for word in words.into_iter().filter(|word| !(has_nixl && word.text.starts_with("nixl-cu"))) {
        let built_for = group(regex!(r"(?:^cupy-cuda|^nixl-cu|mofed[^-]*-cuda)(1\d)"), &word.text);
        if let Some(other) = built_for.filter(|other| *other != major.to_string()) {
            mismatch(found, word, other);
        }
        for name in
            architectures(&word.text).filter(|name| cuda::architectures().any(|it| it == name))
        {
            found.add(word.line, advice::gpu_architecture(&name, &toolkit));
        }
        // A program runs on a later runtime of its own major version, and on no other.
        let built_with = file.source_of(word).and_then(|source| self::toolkit(file, source));
        if let Some(other) = built_with.filter(|it| it.major() != major || it.minor() > minor) {
            mismatch(found, word, &other.to_string());
        }
    }
}

fn toolkit(file: &Dockerfile, index: usize) -> Option<Version> {
    let packaged = || file.lineage(index).into_iter().flat_map(installed).find_map(package_toolkit);
    file.stages[index].base.cuda.clone().or_else(packaged)
}

/// `cuda-compat` is meant to be newer than the toolkit.
fn package_toolkit(word: &Word) -> Option<Version> {
    let series = group(regex!(r"^cuda-(?:[a-z]+-)*(\d+-\d+)(?:=|$)"), &word.text)?;
    Version::parse(&series.replace('-', ".")).filter(|_| !word.text.contains("compat"))
}

fn architectures(word: &str) -> impl Iterator<Item = String> {
    let list = group(
        regex!(
            r"^(?:-D)?(?:TORCH_CUDA_ARCH_LIST|CMAKE_CUDA_ARCHITECTURES|CUDAARCHS)(?::\w+)?=(.*)"
        ),
        word,
    );
    let listed = regex!(r"(\d+\.?\d)").captures_iter(list.unwrap_or_default());
    // Such a variable lists what is not compiled.
    let is_left_out = regex!(r"^\w*(DISABLE|EXCLUDE|FILTER|SKIP)\w*=").is_match(word);
    let named =
        regex!(r"\b(?:sm|compute)_(\d+[af]?)").captures_iter(word).filter(move |_| !is_left_out);
    listed
        .chain(named)
        .filter_map(|found| Some(format!("sm_{}", found.get(1)?.as_str().replace('.', ""))))
}
