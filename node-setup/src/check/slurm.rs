//! Slurm's configuration, as far as this node's hardware bears on it.

use sumcast_console::count;

use super::verdict::{Findings, Verdict};
use super::{Context, rdma, spank};
use crate::node::Node;
use crate::slurm_conf::{self, CONFIG_DIR, CONFIGLESS_DIR, expand, field, lists_gpus, setting};
use crate::spec::Gres;

/// The folder that the spec names, or else the first usual one with a slurm.conf.
pub fn config_dir(Context { node, spec, .. }: &Context) -> &str {
    let usual = [CONFIG_DIR, CONFIGLESS_DIR, "/etc/slurm-llnl", "/opt/slurm/etc"];
    let found = || usual.into_iter().find(|dir| node.root.exists(format!("{dir}/slurm.conf")));
    spec.slurm_dir().or_else(found).unwrap_or(CONFIG_DIR)
}

pub fn lines(context: &Context, name: &str) -> Option<Vec<String>> {
    slurm_conf::read(&context.node.root, config_dir(context), name)
}

pub fn gres(context: &Context) -> Verdict {
    let (node, mut findings) = (&context.node, Findings::default());
    let lines = lines(context, "gres.conf").unwrap_or_default();
    let host =
        node.root.variable("SLURMD_NODENAME").or_else(|| node.hostname()).unwrap_or_default();
    let is_us = |name: &String| *name == host || host.split('.').next() == Some(name);
    let is_ours = |line: &&String| {
        field(line, "NodeName")
            .is_none_or(|list| expand(list).is_some_and(|names| names.iter().any(is_us)))
    };
    let lines: Vec<_> = lines.iter().filter(is_ours).cloned().collect();
    let asks_for_nvml = context.spec.slurm.as_ref().is_some_and(|it| matches!(it.gres, Gres::Nvml));
    let method = setting(&lines, "AutoDetect").or(asks_for_nvml.then(|| "nvml".into()));
    let method =
        method.filter(|it| ["nvml", "rsmi"].contains(&it.as_str()) && !node.gpus().is_empty());
    let gpus = lines.iter().filter(|line| lists_gpus(line));
    let files: Vec<_> = gpus.filter_map(|line| expand(field(line, "File")?)).flatten().collect();
    if files.is_empty() {
        return match method {
            Some(method) => detection(node, &method),
            None => Verdict::skip("no gres.conf names a device file for this node"),
        };
    }
    let fix = "load the driver, or have the GPU repaired; if it is gone for good, set gpu.count";
    for file in files.iter().filter(|file| !node.root.exists(file)) {
        findings.fail(format!("gres.conf names {file}, which is not there"), fix);
    }
    let present = node.gpu_device_files().len();
    if present > files.len() {
        findings.warn(
            format!("gres.conf names {} of {present} GPUs", files.len()),
            "correct it with `node-setup apply`",
        );
    }
    findings.or_pass(format!("{} in gres.conf, all present", count(files.len(), "GPU")))
}

/// Slurm has the plugin only if the vendor's library was there when it was built.
fn detection(node: &Node, method: &str) -> Verdict {
    let (plugins, name) = (plugins(node), format!("gpu_{method}.so"));
    let fix = "install Slurm's plugin for it, or set slurm.gres to \"devices\"";
    let needs = format!("AutoDetect={method} needs Slurm's {name}");
    match plugins.iter().find(|path| path.ends_with(&name)) {
        Some(path) => Verdict::pass(format!("Slurm detects the GPUs with {path}")),
        None if plugins.is_empty() => {
            Verdict::warn(format!("{needs}, which is not in the usual folders"), fix)
        }
        None => Verdict::fail(format!("{needs}, which is missing"), fix),
    }
}

/// The files in Slurm's usual plugin folders, but for Pyxis, which may be in another than Slurm's.
fn plugins(node: &Node) -> Vec<String> {
    let files = |folder: String| {
        node.root.list(&folder).into_iter().map(move |it| format!("{folder}/{it}"))
    };
    spank::plugin_folders()
        .into_iter()
        .flat_map(files)
        .filter(|it| !it.contains("/spank_"))
        .collect()
}

/// The plugin opens libpmix only when it starts, so no package manager need have brought that.
pub fn pmix(context @ Context { node, .. }: &Context) -> Verdict {
    let Some(slurm) = lines(context, "slurm.conf") else { return Verdict::skip("no slurm.conf") };
    let default = setting(&slurm, "MpiDefault").filter(|name| name.starts_with("pmix"));
    let (plugins, name) = (plugins(node), default.as_deref().unwrap_or("pmix"));
    let Some(plugin) = plugins.iter().find(|path| path.contains(&format!("/mpi_{name}"))) else {
        return match default.is_none() || plugins.is_empty() {
            true => Verdict::skip("no PMIx plugin in Slurm's usual folders"),
            false => Verdict::fail(
                format!("MpiDefault is {name}, and Slurm has no such plugin"),
                "install a Slurm that was built with PMIx",
            ),
        };
    };
    // The folder that Slurm was configured with is one of the plugin's strings.
    let content = node.root.read(plugin).unwrap_or_default();
    let configured = content.split(['\0', ':']).filter(|text| text.starts_with('/'));
    let lists = node.root.list("/etc/ld.so.conf.d").into_iter();
    let lists: Vec<_> =
        lists.filter_map(|it| node.root.read(format!("/etc/ld.so.conf.d/{it}"))).collect();
    let multiarch = format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
    let folders = configured.chain(lists.iter().flat_map(|list| list.lines()));
    let folders = folders.chain([&multiarch, "/usr/lib64", "/usr/lib"]);
    match folders.map(|it| format!("{it}/libpmix.so.2")).find(|path| node.root.exists(path)) {
        Some(library) => Verdict::pass(format!("{plugin} has {library}")),
        None => {
            let verdict = if default.is_some() { Verdict::fail } else { Verdict::warn };
            let evidence = format!("{plugin} needs libpmix.so.2, which is missing");
            verdict(evidence, "install the PMIx that Slurm was built with")
        }
    }
}

pub fn cgroup(context: &Context) -> Verdict {
    let Some(slurm) = lines(context, "slurm.conf") else { return Verdict::skip("no slurm.conf") };
    if !setting(&slurm, "GresTypes").is_some_and(|types| types.contains("gpu")) {
        return Verdict::skip("Slurm schedules no GPUs");
    }
    let (cgroup, mut findings) =
        (lines(context, "cgroup.conf").unwrap_or_default(), Findings::default());
    if !setting(&slurm, "TaskPlugin").is_some_and(|plugins| plugins.contains("cgroup")) {
        findings.warn("jobs can use GPUs that are not theirs", "add task/cgroup to TaskPlugin");
    }
    if !matches!(setting(&cgroup, "ConstrainDevices").as_deref(), Some("yes" | "true" | "1")) {
        findings.warn(
            "jobs can use GPUs that are not theirs",
            "set ConstrainDevices=yes in cgroup.conf",
        );
    }
    findings.or_pass("jobs are confined to their own GPUs")
}

pub fn memlock(context: &Context) -> Verdict {
    let Some(slurm) = lines(context, "slurm.conf") else { return Verdict::skip("no slurm.conf") };
    if context.node.ports().is_empty() {
        return Verdict::skip(rdma::NO_PORT);
    }
    let covers =
        |list: &str| list.split(',').any(|limit| matches!(limit.trim(), "all" | "memlock"));
    let is_inherited = match setting(&slurm, "PropagateResourceLimitsExcept") {
        Some(except) => !covers(&except),
        None => setting(&slurm, "PropagateResourceLimits").is_none_or(|list| covers(&list)),
    };
    if is_inherited {
        let fix = "set PropagateResourceLimitsExcept=MEMLOCK in slurm.conf";
        return Verdict::warn("jobs inherit the memlock limit of the shell that submits them", fix);
    }
    Verdict::pass("jobs get slurmd's memlock limit")
}
