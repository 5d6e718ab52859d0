//! AMD's GPUs, from what the amdgpu module shows in sysfs.

use sumcast_hardware::PciDevice;

use super::Context;
use super::gpu::POWER_CYCLE;
use super::verdict::{Findings, Verdict};
use crate::node::{Node, device_file};

const REBOOT: &str = "reboot; if it comes back, have the GPU replaced";

pub fn count(Context { node, spec, .. }: &Context) -> Verdict {
    let seen = node.gpus().len();
    match spec.gpu.count.map(usize::from) {
        Some(expected) if expected != seen => {
            let fix = if seen < expected { POWER_CYCLE } else { "correct gpu.count in the spec" };
            let gpus = sumcast_console::count(seen, "GPU");
            Verdict::fail(format!("{gpus}, and the spec says {expected}"), fix)
        }
        _ => Verdict::pass(sumcast_console::count(node.amd_gpus().len(), "AMD GPU")),
    }
}

pub fn driver(Context { node, .. }: &Context) -> Verdict {
    each(node, "amdgpu and /dev/kfd", |gpu, findings| {
        let driver = node.root.canonical(device_file(gpu, "driver"));
        if !driver.is_some_and(|path| path.ends_with("amdgpu")) {
            let fix = "run `modprobe amdgpu`, and see the kernel log";
            findings.fail(format!("amdgpu does not drive GPU {}", gpu.address()), fix);
        } else if !node.root.exists("/dev/kfd") {
            let fix = "see the kernel log; give a container --device /dev/kfd";
            findings.fail("/dev/kfd is missing, so ROCm finds no GPU", fix);
        }
    })
}

/// Each block of the GPU, memory and XGMI links among them, has a file of counts such as `ue: 0`.
pub fn errors(Context { node, .. }: &Context) -> Verdict {
    each(node, "no uncorrected error", |gpu, findings| {
        let folder = device_file(gpu, "ras");
        let uncorrected = |name: &String| {
            let block = name.strip_suffix("_err_count")?.to_owned();
            let counts = node.root.read(format!("{folder}/{name}"))?;
            let errors = counts.lines().find_map(|line| line.strip_prefix("ue:"))?;
            Some((block, errors.trim().parse::<u64>().ok()?))
        };
        let blocks: Vec<_> = node.root.list(&folder).iter().filter_map(uncorrected).collect();
        if blocks.is_empty() {
            findings.unseen("not every AMD GPU shows its RAS counters");
        }
        for (block, errors) in blocks.iter().filter(|(_, errors)| *errors > 0) {
            let address = gpu.address();
            findings
                .fail(format!("GPU {address} has {errors} uncorrected errors in {block}"), REBOOT);
        }
    })
}

/// A line is `page : size : flag`. The flag is R for retired, P for pending or F for failed.
pub fn bad_pages(Context { node, .. }: &Context) -> Verdict {
    each(node, "no pending or failed page retirement", |gpu, findings| {
        let Some(pages) = node.root.read(device_file(gpu, "ras/gpu_vram_bad_pages")) else {
            return findings.unseen("not every AMD GPU shows its bad pages");
        };
        for (flag, what) in [(": P", "has a bad page pending"), (": F", "failed to retire a page")]
        {
            if pages.lines().any(|line| line.trim_end().ends_with(flag)) {
                findings.fail(format!("GPU {} {what}", gpu.address()), REBOOT);
            }
        }
    })
}

fn each(node: &Node, healthy: &str, judge: impl Fn(&PciDevice, &mut Findings)) -> Verdict {
    let mut findings = Findings::default();
    node.amd_gpus().iter().for_each(|gpu| judge(gpu, &mut findings));
    let gpus = sumcast_console::count(node.amd_gpus().len(), "AMD GPU");
    findings.or_pass(format!("{healthy} on {gpus}"))
}
