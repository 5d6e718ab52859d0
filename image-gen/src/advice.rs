//! What recipes and hand-written Dockerfiles are both told.

use std::time::{Duration, SystemTime};

use sumcast_catalogue::{Distribution, Support, Version, cuda, nccl};

use crate::base::{self, Base};
use crate::diagnostic::Problem;
use crate::pattern::{group, regex};
use crate::secrets;

/// For a variable that every container of the image would start with.
pub fn variable(name: &str, value: &str) -> Option<Problem> {
    const AT_RUN_TIME: &str = "set it for the job or on the host";
    let (rule, message, remedy) = match name {
        _ if value.is_empty() => return None,
        nccl::GID_INDEX | "UCX_IB_GID_INDEX" if !["-1", "auto"].contains(&value) => (
            "gid-index",
            "fixes a GID index, which differs between hosts",
            "leave it unset: NCCL from 2.21 on and UCX find the RoCE v2 entry themselves",
        ),
        _ if nccl::TUNING.contains(&name) || name == "NCCL_MAX_NCHANNELS" => {
            ("nccl-tuning", "overrides NCCL's tuning on every fabric", AT_RUN_TIME)
        }
        "UCX_NET_DEVICES" | "NCCL_IB_HCA" | "NCCL_SOCKET_IFNAME"
            if value != "all" && !value.starts_with('^') =>
        {
            ("nic-names", "ties the image to one site's NICs", AT_RUN_TIME)
        }
        "PIP_INDEX_URL" | "PIP_EXTRA_INDEX_URL" | "UV_INDEX_URL" => (
            "index-in-image",
            "leaves the build's package index, and any password in it, in the image",
            "name the index for the build alone: with ARG, or in a recipe's [mirrors]",
        ),
        "SUMCAST_TOKEN" => (
            secrets::RULE,
            "gives the token to everyone who can pull the image",
            "mount a file, and name it in SUMCAST_TOKEN_FILE",
        ),
        _ => return secrets::value(name, value),
    };
    Some(Problem::warning(rule, format!("{name} {message}"), remedy))
}

/// For a package of the final image.
pub fn package(name: &str) -> Option<Problem> {
    let drivers = regex!(
        r"^(nvidia-(driver|open|dkms|headless|utils|kernel)(-[\w-]+)?|libnvidia-(compute|gl)-\d+[\w-]*|cuda(-drivers(-\d+)?|(-runtime)?-\d+-\d+)?|kmod-nvidia.*)(=|:|$)"
    );
    drivers.is_match(name).then(|| {
        let message = format!("{name} brings NVIDIA's driver, whose libraries must be the host's");
        let remedy =
            "drop it: the container runtime mounts them. For CUDA alone, install cuda-toolkit-X-Y";
        Problem::warning("driver-in-image", message, remedy)
    })
}

/// For folders that the final image's loader searches.
pub fn library_path(folders: &str) -> Option<Problem> {
    regex!(r"(?i)cuda[^:]*/stubs/?(:|$)").is_match(folders).then(|| {
        let message =
            "a libcuda.so.1 among the stubs hides the host's driver, and CUDA then finds no GPU";
        Problem::warning("cuda-stubs", message, "name the stubs only in the steps that link")
    })
}

/// For a tag of nvidia/cuda that NVIDIA never published, or has deleted.
pub fn cuda_tag(image: &Base) -> Option<Problem> {
    const FORM: &str =
        "give three numbers, a flavour and a system, as in 12.9.1-runtime-ubuntu24.04";
    /// Of CUDA 11, only the last updates are kept.
    const KEPT: [&str; 10] = [
        "11.0.3", "11.1.1", "11.2.2", "11.3.1", "11.4.3", "11.5.2", "11.6.1", "11.6.2", "11.7.1",
        "11.8.0",
    ];
    let names = regex!(r"^(?:docker\.io/|nvcr\.io/)?nvidia/cuda:([^@$]+)$");
    let tag = group(names, &image.name)?;
    let number = tag.split('-').next().unwrap_or_default();
    let missing = |remedy| {
        Some(Problem::error("no-such-tag", format!("nvidia/cuda has no tag {tag}"), remedy))
    };
    let Some(version) = Version::parse(number) else { return missing(FORM) };
    let is_whole =
        number.matches('.').count() == 2 && regex!(r"-(base|runtime|devel)-\w").is_match(tag);
    // NGC may still have the short tags of old releases.
    let was_published = version.series() < (11, 2) && image.name.starts_with("nvcr.io");
    if !is_whole && !was_published {
        missing(FORM)
    } else if cuda::series().all(|it| it != version.series()) && (11..13).contains(&version.major())
    {
        missing("choose a CUDA that was released")
    } else if version.major() < 12 && !KEPT.contains(&number) {
        let message = format!(
            "NVIDIA deletes the images of old releases, and {number} is not among those kept"
        );
        Some(Problem::warning(
            "no-such-tag",
            message,
            format!("use CUDA 12, or one of {}", KEPT.join(", ")),
        ))
    } else {
        None
    }
}

pub fn end_of_life(distribution: &Distribution) -> Option<Problem> {
    let last_day = Support::of(distribution)?.end_of_life;
    let message = format!("{} had its last updates on {last_day}", base::label(distribution));
    (*last_day < *today()).then(|| Problem::warning("end-of-life", message, "use a newer base"))
}

fn today() -> String {
    const LAST_PRINTABLE_SECOND: u64 = 253_402_300_799;
    let fixed = std::env::var("SOURCE_DATE_EPOCH").ok().and_then(|text| text.parse::<u64>().ok());
    let fixed = fixed.map(|seconds| Duration::from_secs(seconds.min(LAST_PRINTABLE_SECOND)));
    let now = fixed.map_or_else(SystemTime::now, |time| SystemTime::UNIX_EPOCH + time);
    humantime::format_rfc3339_seconds(now).to_string().chars().take("YYYY-MM-DD".len()).collect()
}

pub fn gpu_architecture(name: &str, toolkit: &Version) -> Option<Problem> {
    let cause = cuda::check_architecture(name, toolkit).err()?;
    let is_usable = |name: &&str| {
        cuda::portable(name) == *name && cuda::check_architecture(name, toolkit).is_ok()
    };
    let usable: Vec<_> = cuda::architectures().filter(is_usable).collect();
    let remedy = match name.strip_prefix("sm_101") {
        Some(suffix) if toolkit.major() >= 13 => format!("CUDA 13 calls it sm_110{suffix}"),
        _ => format!("change CUDA, or choose among {}", usable.join(", ")),
    };
    Some(Problem::error("cuda-arch", cause, remedy))
}

pub fn compiler(gcc: u32, toolkit: &Version) -> Option<Problem> {
    let highest = cuda::highest_gcc(toolkit).filter(|&highest| gcc > highest)?;
    let message = format!("nvcc of CUDA {toolkit} refuses gcc {gcc}");
    Some(Problem::error(
        "cuda-gcc",
        message,
        format!("use gcc {highest} or older, or a newer CUDA"),
    ))
}

/// Whether nobody on the way can change what comes from `url`.
pub fn is_protected(url: &str) -> bool {
    regex!(r"^https:|^http://(localhost|127\.[\d.]+|\[::1\])(:|/|$)").is_match(url)
}

/// For a flag of a compiler or a build system.
pub fn portability(flag: &str) -> Option<Problem> {
    let marks = ["-march=native", "-mcpu=native", "target-cpu=native"];
    let mark = marks.into_iter().find(|mark| flag.contains(mark))?;
    Some(Problem::warning(
        "not-portable",
        format!("{mark} ties the binaries to the build host's CPU"),
        "name the oldest CPU that will run them, such as x86-64-v3",
    ))
}
