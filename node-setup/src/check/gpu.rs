//! What the driver says of each GPU.

use sumcast_catalogue::cuda;

use super::verdict::{Findings, Verdict};
use super::{Context, Status, amd, xid};
use crate::gpu::{Gpu, Slowdown, Unavailable};
use crate::node::Node;
use crate::text::join;

pub const POWER_CYCLE: &str = "power-cycle the node, and have the GPU reseated if it stays away";
const RESET: &str = "reset the GPU with `nvidia-smi -r`, or reboot";

type Judge = fn(&Context) -> Verdict;

/// The verdict on the GPUs that the node has. With both vendors', the graver one.
fn by_vendor(context: &Context, nvidia: Judge, amd: Judge) -> Verdict {
    match (context.node.nvidia_gpus(), context.node.amd_gpus()) {
        (_, []) => nvidia(context),
        ([], _) => amd(context),
        _ => {
            let (nvidia, amd) = (nvidia(context), amd(context));
            let both = format!("{}; {}", nvidia.detail, amd.detail);
            let faults = [nvidia, amd].into_iter().filter(|it| it.status != Status::Pass);
            Findings::from_iter(faults).or_pass(both)
        }
    }
}

pub fn count(context: &Context) -> Verdict {
    by_vendor(context, nvidia_count, amd::count)
}

pub fn driver(context: &Context) -> Verdict {
    by_vendor(context, nvidia_driver, amd::driver)
}

pub fn ecc(context: &Context) -> Verdict {
    by_vendor(context, nvidia_ecc, amd::errors)
}

pub fn remap(context: &Context) -> Verdict {
    by_vendor(context, nvidia_remap, amd::bad_pages)
}

/// Skips weigh nothing, so without this a node with unseen GPUs would pass for healthy.
pub fn coverage(context @ Context { node, .. }: &Context) -> Verdict {
    const FIX: &str = "run as root on the node, with the GPUs' driver and its libraries; under \
                       --root, give --gpu-report and --kernel-log";
    let (others, mut findings) = (node.other_accelerators(), Findings::default());
    let has_nvidia = !node.nvidia_gpus().is_empty() || node.driver_version().is_some();
    if !has_nvidia && node.amd_gpus().is_empty() && others.is_empty() {
        return Verdict::skip("no GPU");
    }
    for device in &others {
        let evidence = format!("accelerator {} is neither NVIDIA's nor AMD's", device.address());
        findings.warn(evidence, "check it with its vendor's tools, and skip gpu.coverage");
    }
    let vital = [
        (has_nvidia || !node.amd_gpus().is_empty(), "memory errors", ecc as Judge),
        (has_nvidia, "Xids", xid::check),
    ];
    for (_, what, judge) in vital.into_iter().filter(|(applies, ..)| *applies) {
        if let Verdict { status: Status::Skip, detail, .. } = judge(context) {
            findings.warn(format!("{what} were not judged: {detail}"), FIX);
        }
    }
    findings.or_pass("every GPU's errors could be read")
}

fn nvidia_count(Context { node, spec, .. }: &Context) -> Verdict {
    let (on_bus, mut findings) = (node.nvidia_gpus().len(), Findings::default());
    let must_have_driver = node.root.is_live() && spec.gpu.count.unwrap_or(0) > 0;
    let seen = match node.driver() {
        Ok(driver) => {
            driver.lost.iter().for_each(|cause| findings.fail(cause, POWER_CYCLE));
            driver.gpus.len()
        }
        Err(Unavailable::Absent(why)) if must_have_driver && node.driver_version().is_none() => {
            return Verdict::fail(*why, "install NVIDIA's driver and load it");
        }
        Err(_) if on_bus > 0 => on_bus,
        Err(_) if spec.gpu.count.is_some() && node.root.exists("/sys/bus/pci/devices") => 0,
        Err(_) => return Verdict::skip("no GPU on the PCI bus, and no driver to ask"),
    };
    let gpus = sumcast_console::count(seen, "GPU");
    // A GPU that leaves the bus logs no Xid, but the driver keeps its entry.
    let known = node.root.list("/proc/driver/nvidia/gpus");
    for address in known.iter().filter(|_| on_bus > 0) {
        if !node.nvidia_gpus().iter().any(|gpu| gpu.address().eq_ignore_ascii_case(address)) {
            findings.fail(format!("GPU {address} has left the PCI bus"), POWER_CYCLE);
        }
    }
    match spec.gpu.count.map(|all| usize::from(all).saturating_sub(node.amd_gpus().len())) {
        _ if seen < on_bus && node.root.variable("SLURM_JOB_ID").is_some() => {
            findings.unseen(format!("this job was given {seen} of the {on_bus} GPUs"));
        }
        Some(expected) if expected != seen => {
            let fix = if seen < expected { POWER_CYCLE } else { "correct gpu.count in the spec" };
            findings.fail(format!("{gpus}, and the spec says {expected}"), fix);
        }
        None if seen < on_bus => findings.warn(
            format!("the driver shows {gpus} of the {on_bus} on the PCI bus"),
            "in a container or a job that is normal: set gpu.count. Else see the kernel log",
        ),
        None if seen == 0 => findings.unseen("the driver shows no GPU"),
        _ => {}
    }
    findings.or_pass(match node.driver() {
        Ok(_) => gpus,
        Err(_) => format!("{gpus} on the PCI bus; the driver could not be asked"),
    })
}

fn nvidia_driver(Context { node, spec, .. }: &Context) -> Verdict {
    if let Err(Unavailable::Broken(cause)) = node.driver() {
        return Verdict::fail(cause, "reboot, so that the kernel module matches the libraries");
    }
    let modules = node.root.read("/proc/modules");
    let lacks = |name| {
        modules.as_ref().is_some_and(|all| all.lines().all(|it| it.split(' ').next() != Some(name)))
    };
    let Some(driver) = node.driver_version() else {
        if node.nvidia_gpus().is_empty() || !lacks("nvidia") {
            return Verdict::skip("no NVIDIA driver in sight");
        }
        let gpus = sumcast_console::count(node.nvidia_gpus().len(), "GPU");
        let fix = "install NVIDIA's driver for this kernel, and run `modprobe nvidia`";
        return Verdict::fail(format!("{gpus} on the PCI bus, and the driver is not loaded"), fix);
    };
    let mut findings = Findings::default();
    if !lacks("nvidia") && lacks("nvidia_uvm") {
        let fix = "run `modprobe nvidia_uvm`, and add it to system.modules";
        // CUDA loads it through this program, but not from inside a container.
        match node.root.which("nvidia-modprobe") {
            Some(_) => findings.warn("nvidia_uvm is not loaded, so CUDA fails in containers", fix),
            None => findings.fail("nvidia_uvm is not loaded, so CUDA cannot start", fix),
        }
    }
    let Some(toolkit) = node.cuda().or_else(|| spec.cuda().cloned()) else {
        findings.unseen(format!("driver {driver}, and no /usr/local/cuda to hold it against"));
        return findings.or_pass("");
    };
    match cuda::lowest_driver(&toolkit) {
        None => findings.unseen(format!("CUDA {toolkit} is not on record")),
        Some(lowest) if driver < lowest => findings.fail(
            format!("CUDA {toolkit} needs driver {lowest}, and this is {driver}"),
            "upgrade the driver, or install an older CUDA",
        ),
        Some(_) => {}
    }
    let gpus = node.driver().into_iter().flat_map(|driver| &driver.gpus);
    let architectures = gpus.filter_map(|gpu| gpu.architecture.as_deref());
    for name in architectures.filter(|&name| cuda::architectures().any(|known| known == name)) {
        if let Err(why) = cuda::check_architecture(name, &toolkit) {
            findings.warn(why, "install a CUDA that compiles for these GPUs");
        }
    }
    findings.or_pass(format!("driver {driver} runs CUDA {toolkit}"))
}

pub fn recovery(context: &Context) -> Verdict {
    each(
        &context.node,
        "a recovery action",
        "no reset or reboot asked for",
        |gpu, name, findings| {
            if let actions @ [_, ..] = gpu.recovery.as_deref()? {
                findings.fail(format!("{name} asks for recovery: {}", join(actions, ", ")), RESET);
            }
            Some(())
        },
    )
}

fn nvidia_ecc(context: &Context) -> Verdict {
    each(&context.node, "ECC", "no uncorrected error", |gpu, name, findings| {
        if gpu.sram_threshold_exceeded {
            findings.fail(format!("{name} is past its SRAM error threshold"), "have it replaced");
        }
        if gpu.ecc_enabled == Some(false) {
            findings.warn(format!("{name} has ECC off"), "run `nvidia-smi -e 1`, and reboot");
        } else if let errors @ 1.. = gpu.uncorrected_errors? {
            findings.fail(format!("{name} has {errors} uncorrected ECC errors"), RESET);
        }
        Some(())
    })
}

fn nvidia_remap(context: &Context) -> Verdict {
    each(&context.node, "row remapping", "no pending or failed remap", |gpu, name, findings| {
        if gpu.remap_failed == Some(true) {
            findings.fail(format!("{name} failed to remap a row"), "have the GPU replaced");
        } else if gpu.remap_pending? {
            findings.fail(format!("{name} has a row remap pending"), RESET);
        }
        Some(())
    })
}

pub fn throttle(context: &Context) -> Verdict {
    each(&context.node, "clock events", "no slowdown", |gpu, name, findings| {
        let slowdowns = gpu.slowdowns.as_deref()?;
        let evidence = format!("{name}: {}", join(slowdowns.iter().map(|s| s.name()), ", "));
        let fix = "check the power supplies and the cooling";
        match slowdowns {
            [] => {}
            // The one that halves the clocks. The other hardware flags only give its cause.
            _ if slowdowns.contains(&Slowdown::Hardware) => findings.fail(evidence, fix),
            _ => findings.warn(evidence, fix),
        }
        Some(())
    })
}

/// Judges every GPU. `judge` gives `None` for one that does not report `subject`.
pub fn each(
    node: &Node,
    subject: &str,
    healthy: &str,
    judge: impl Fn(&Gpu, &str, &mut Findings) -> Option<()>,
) -> Verdict {
    let gpus = match node.driver() {
        Ok(driver) if driver.gpus.is_empty() => return Verdict::skip("the driver shows no GPU"),
        Ok(driver) => &driver.gpus,
        Err(Unavailable::Absent(why)) => return Verdict::skip(*why),
        Err(Unavailable::Broken(why)) => return Verdict::skip(why),
    };
    let mut findings = Findings::default();
    if node.driver().is_ok_and(|driver| !driver.lost.is_empty()) {
        findings.unseen("a GPU is lost; see gpu.count");
    }
    for gpu in gpus {
        let name = format!("GPU {}", gpu.address);
        if judge(gpu, &name, &mut findings).is_none() {
            findings.unseen(format!("not every GPU reports {subject}"));
        }
    }
    findings.or_pass(format!("{healthy} on {}", sumcast_console::count(gpus.len(), "GPU")))
}
