//! The distribution, processor and base images of a recipe.

use anyhow::{Result, bail};
use minijinja::Value;
use sumcast_catalogue::{Arch, Distribution, Family, Support, Version, cuda};

use crate::advice;
use crate::base::{self, Base};
use crate::component::template::Variables;
use crate::diagnostic::{Findings, Problem, suggest};
use crate::pattern::regex;
use crate::recipe::Node;

pub struct Platform {
    pub base: Base,
    pub distribution: Distribution,
    pub support: &'static Support,
    pub arch: Arch,
}

impl Platform {
    pub fn of(recipe: &Node, findings: &mut Findings) -> Result<Self> {
        let mut base = Base::parse(recipe.text_of("base").unwrap_or_default());
        let (distribution, support) = distribution(recipe, &base)?;
        let place = recipe.place_of("base");
        findings.extend(advice::end_of_life(&distribution).map(|problem| place.report(problem)));
        for key in ["base", "runtime-base"] {
            let problem = recipe.text_of(key).and_then(|name| judge_image(&Base::parse(name)));
            findings.extend(problem.map(|problem| recipe.place_of(key).report(problem)));
        }
        for (key, named) in [("base-cuda", &mut base.cuda), ("base-rocm", &mut base.rocm)] {
            let Some(node) = recipe.get(key) else { continue };
            let stated = Version::of_package(node.text());
            match (&*named, &stated) {
                (Some(named), Some(stated)) if named.series() != stated.series() => {
                    let message = format!("the base's name says {named}, not {stated}");
                    bail!(node.place.error("base-mismatch", message, format!("drop `{key}`")));
                }
                (Some(_), _) => {}
                (None, _) => *named = stated,
            }
        }
        let is_arm = matches!(recipe.text_of("arch"), Some("arm64" | "aarch64"));
        let arch = if is_arm { Arch::Arm64 } else { Arch::X86_64 };
        Ok(Self { base, distribution, support, arch })
    }

    pub fn family(&self) -> Family {
        self.distribution.family
    }

    pub fn is_centos_7(&self) -> bool {
        self.support.id == "centos"
    }

    /// What every component's templates can read.
    pub fn variables(&self, recipe: &Node) -> Variables {
        let text =
            |version: &Option<Version>| Value::from(version.as_ref().map(Version::to_string));
        let gpus =
            |start| Value::from_iter(recipe.texts("gpu-archs").filter(|it| it.starts_with(start)));
        let Support { default_gcc, other_gcc, version, glibc, .. } = self.support;
        let last = recipe.text_of("runtime-base").map_or_else(|| self.base.clone(), Base::parse);
        let variables = [
            ("os", Value::from(&self.distribution.id)),
            ("os_version", Value::from(*version)),
            ("apt", Value::from(self.family() == Family::Debian)),
            ("arch", Value::from(self.arch.kernel())),
            ("deb_arch", Value::from(self.arch.debian())),
            ("glibc", Value::from(*glibc)),
            ("default_gcc", Value::from(*default_gcc)),
            ("packaged_gcc", other_gcc.iter().chain([default_gcc]).copied().collect()),
            ("base_cuda", text(&self.base.cuda)),
            ("base_rocm", text(&self.base.rocm)),
            ("base_slurm", text(&self.base.slurm)),
            ("nvidia_base", Value::from(self.base.flavour.is_some())),
            ("ngc", Value::from(self.base.is_ngc)),
            ("bare_cuda", Value::from(last.flavour.as_deref() == Some("base"))),
            ("linting", Value::from(false)),
            ("sm_archs", gpus("sm_")),
            ("gfx_archs", gpus("gfx")),
        ];
        variables.into_iter().map(|(name, value)| (name.into(), value)).collect()
    }

    /// The base of the build stages.
    pub fn build_image(&self, recipe: &Node, needs_nvcc: bool) -> Result<String> {
        if !needs_nvcc || self.base.flavour.is_none() {
            return Ok(self.base.name.clone());
        }
        Ok(self.base.in_flavour("devel").ok_or_else(|| {
            let remedy = "make the devel image the `base`, and this one the `runtime-base`";
            recipe.place_of("base").error("base-mismatch", "this base has no nvcc", remedy)
        })?)
    }

    pub fn runtime_image(
        &self,
        recipe: &Node,
        keeps_nvcc: bool,
        findings: &mut Findings,
    ) -> Result<String> {
        if let Some(node) = recipe.get("runtime-base") {
            let problem = self.mismatch(&Base::parse(node.text()));
            findings.extend(problem.map(|problem| node.place.report(problem)));
            return Ok(node.text().into());
        }
        if keeps_nvcc || self.base.flavour.as_deref() != Some("devel") {
            return self.build_image(recipe, keeps_nvcc);
        }
        Ok(self.base.in_flavour("runtime").ok_or_else(|| {
            let message = "the digest of the matching runtime image is unknown";
            recipe.place_of("base").error("missing-key", message, "give `runtime-base` too")
        })?)
    }

    fn mismatch(&self, runtime: &Base) -> Option<Problem> {
        const REMEDY: &str = "give both bases the same distribution, CUDA, ROCm and Slurm";
        let series = |version: &Option<Version>| version.as_ref().map(Version::series);
        let differs = if runtime
            .distribution
            .as_ref()
            .is_some_and(|it| Support::of(it) != Some(self.support))
        {
            "distribution"
        } else if runtime.cuda.is_some() && series(&runtime.cuda) != series(&self.base.cuda) {
            "CUDA"
        } else if runtime.rocm.is_some() && series(&runtime.rocm) != series(&self.base.rocm) {
            "ROCm"
        } else if runtime.slurm.is_some() && series(&runtime.slurm) != series(&self.base.slurm) {
            "Slurm"
        } else {
            let message = "`base` has CUDA, and this name does not show that this image has";
            let lacks_cuda = self.base.cuda.is_some() && runtime.cuda.is_none();
            return lacks_cuda.then(|| Problem::warning("base-mismatch", message, REMEDY));
        };
        let message =
            format!("its {differs} is not that of `base`, in which the binaries are built");
        Some(Problem::error("base-mismatch", message, REMEDY))
    }
}

fn distribution(recipe: &Node, base: &Base) -> Result<(Distribution, &'static Support)> {
    const KNOWN: &str =
        "debian11 to 13, ubuntu18.04 to 26.04, rocky8 to 10, ubi8 to 10, amzn2023 or centos7";
    let stated = recipe.text_of("distribution");
    let place = recipe.place_of(if stated.is_some() { "distribution" } else { "base" });
    let found = match stated {
        Some(text) => base::distribution(&text.to_lowercase()),
        None => base.distribution.clone(),
    };
    let Some(distribution) = found else {
        let message = format!("`{}` does not name a distribution", stated.unwrap_or(&base.name));
        let remedy = format!("say which it is, as in distribution = \"ubuntu24.04\": {KNOWN}");
        bail!(place.error("distribution", message, remedy));
    };
    let label = base::label(&distribution);
    let Some(support) = Support::of(&distribution) else {
        bail!(place.error(
            "distribution",
            format!("{label} is not supported"),
            format!("use {KNOWN}")
        ));
    };
    if let Some(named) = base.distribution.as_ref().filter(|it| Support::of(it) != Some(support)) {
        let message = format!("the base's name says {}, not {label}", base::label(named));
        bail!(place.error("base-mismatch", message, "drop `distribution`"));
    }
    Ok((distribution, support))
}

fn judge_image(image: &Base) -> Option<Problem> {
    let is_red_hat = image.distribution.as_ref().is_some_and(|it| it.family == Family::RedHat);
    if !image.is_pinned() {
        let message = format!("{} names a different image from month to month", image.name);
        Some(Problem::error("moving-base", message, "give a tag with a version, or a digest"))
    } else if is_red_hat && ["-minimal", "-micro"].iter().any(|it| image.name.contains(it)) {
        Some(Problem::error("distribution", "this base has no dnf", "use the standard image"))
    } else {
        advice::cuda_tag(image)
    }
}

pub fn check_gpu_architectures(
    recipe: &Node,
    toolkit: Option<&Version>,
    has_rocm: bool,
    findings: &mut Findings,
) {
    for node in recipe.items("gpu-archs") {
        let name = node.text();
        let is_amd = regex!("^gfx[0-9]{2,3}[0-9a-f]$").is_match(name);
        let lacking = |what, key| {
            let remedy =
                format!("add {key} to [components], or give `base-{key}` if the base has it");
            Some(Problem::error("gpu-arch", format!("{name} needs {what}"), remedy))
        };
        let problem = match toolkit {
            _ if is_amd => lacking("ROCm", "rocm").filter(|_| !has_rocm),
            _ if cuda::architectures().all(|known| known != name) => Some(Problem::error(
                "gpu-arch",
                format!("`{name}` is not a known GPU architecture"),
                suggest(name, cuda::architectures().chain(["gfx90a", "gfx942", "gfx950"])),
            )),
            Some(toolkit) => advice::gpu_architecture(name, toolkit),
            None => lacking("CUDA", "cuda"),
        };
        findings.extend(problem.map(|problem| node.place.report(problem)));
    }
}
