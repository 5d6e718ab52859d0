//! gres.conf, cgroup.conf, plugstack.conf and the health check.

use std::collections::BTreeSet;

use anyhow::{Context, Result};

use super::download::pyxis_plugin;
use super::shared_file::{Winner, with_block, without_block};
use super::{Content, HEADER, Wants};
use crate::node::{Node, device_file};
use crate::slurm_conf::{CONFIG_DIR, CONFIGLESS_DIR, expand, field, lists_gpus, setting};
use crate::spec::{Gres, Slurm, Spec};
use crate::text::{self, join};

const PROGRAM: &str = "/usr/local/bin/node-setup";

pub fn add(node: &Node, spec: &Spec, wants: &mut Wants) -> Result<()> {
    let folder = spec.slurm_dir().unwrap_or(CONFIG_DIR).trim_end_matches('/');
    if let Some(pyxis) = spec.pyxis.as_ref().filter(|pyxis| pyxis.plugstack != Some(false)) {
        plugstack(node, folder, pyxis_plugin(pyxis), wants);
    }
    let Some(slurm) = &spec.slurm else { return Ok(()) };
    if spec.slurm_dir().is_none() && node.root.exists(format!("{CONFIGLESS_DIR}/slurm.conf")) {
        let note = format!(
            "this node takes Slurm's files from the controller: copy those of {folder} there"
        );
        wants.notes.push(note);
    }
    if let Some(line) = gres(node, spec, slurm, folder, &mut wants.notes) {
        // Slurm refuses a GPU that is listed twice, so a site's own list stands alone.
        append(wants, format!("{folder}/gres.conf"), move |others| {
            let has_own = others.iter().any(|line| lists_gpus(line))
                || setting(others, "AutoDetect").is_some_and(|method| method != "off");
            Vec::from_iter((!has_own).then(|| line.clone()))
        });
    }
    if slurm.cgroup != Some(false) {
        append(wants, format!("{folder}/cgroup.conf"), |others| {
            let keys = ["ConstrainCores", "ConstrainDevices", "ConstrainRAMSpace"].into_iter();
            keys.filter(|key| setting(others, key).is_none())
                .map(|key| format!("{key}=yes"))
                .collect()
        });
    }

    // slurm.conf must be the same on every node and the controller, so it is the operator's.
    let mut cluster_wide = String::new();
    if spec.system.unlimited_memlock {
        cluster_wide += "PropagateResourceLimitsExcept=MEMLOCK\n";
    }
    if slurm.health_check != Some(false) {
        let source = std::env::current_exe().context("cannot find this program's own file")?;
        wants.add(PROGRAM, Content::Copy { source });
        cluster_wide += &format!("HealthCheckProgram={PROGRAM}\nHealthCheckInterval=300\n");
    }
    if !cluster_wide.is_empty() {
        let path = format!("{folder}/node-setup.conf");
        wants.own(&path, &cluster_wide);
        let conf = node.root.read(format!("{folder}/slurm.conf")).unwrap_or_default();
        if !conf.contains("node-setup") {
            wants.notes.push(format!(
                "add the lines of {path} to the cluster's slurm.conf, and restart slurmd"
            ));
        }
    }
    Ok(())
}

fn plugstack(node: &Node, folder: &str, plugin: &str, wants: &mut Wants) {
    let (main, drop_ins) =
        (format!("{folder}/plugstack.conf"), format!("{folder}/plugstack.conf.d"));
    let names = node.root.list(&drop_ins).into_iter().filter(|name| name.ends_with(".conf"));
    let mut files =
        [main.clone()].into_iter().chain(names.map(|name| format!("{drop_ins}/{name}")));
    // Pyxis's own instructions make a pyxis.conf too, so only the header tells whose it is.
    let loads_pyxis = |file: &String| {
        let content = node.root.read(file).filter(|content| !content.starts_with(HEADER));
        text::settings(&content.unwrap_or_default())
            .any(|line| line.contains("pyxis") && !line.contains("plugstack.conf.d"))
    };
    // Loaded twice, Pyxis would register its options twice.
    if let Some(file) = files.find(loads_pyxis) {
        wants.notes.push(format!("{file} loads Pyxis already, so it is left as it is"));
        if file == main {
            return;
        }
    } else {
        if !node.root.exists(plugin) {
            wants.notes.push(format!("srun and slurmd will not start until {plugin} is there"));
        }
        wants.own(format!("{drop_ins}/pyxis.conf"), &format!("required {plugin}\n"));
    }
    append(wants, main, move |others| {
        let reads_ours = ["plugstack.conf.d/*", "plugstack.conf.d/pyxis.conf"];
        let is_included =
            others.iter().any(|line| reads_ours.iter().any(|ours| line.contains(ours)));
        Vec::from_iter((!is_included).then(|| format!("include {drop_ins}/*.conf")))
    });
}

/// Adds the lines that `ours` gives on seeing the others' settings.
fn append(wants: &mut Wants, path: String, ours: impl Fn(&[String]) -> Vec<String> + 'static) {
    wants.share(path, move |content| {
        let settings = |others: &str| text::settings(others).map(str::to_owned).collect::<Vec<_>>();
        with_block(content, Winner::Last, |others| ours(&settings(others)))
    });
}

fn gres(
    node: &Node,
    spec: &Spec,
    slurm: &Slurm,
    folder: &str,
    notes: &mut Vec<String>,
) -> Option<String> {
    match slurm.gres {
        Gres::Off => return None,
        Gres::Nvml => return Some("AutoDetect=nvml".into()),
        Gres::Devices => {}
    }
    // A container's GPUs need not start at 0.
    let (stem, first, present) = match node.nvidia_gpus().is_empty() && !node.amd_gpus().is_empty()
    {
        true => ("/dev/dri/renderD", 128, render_nodes(node)),
        false => ("/dev/nvidia", 0, node.gpu_device_files()),
    };
    let mut numbers = BTreeSet::from_iter(present.iter().copied());
    let count = spec.gpu.count.map(usize::from);
    // A GPU that has died must not shorten the list: only the spec can.
    let listed = applied_files(node, folder);
    let listed: Vec<_> =
        listed.iter().filter_map(|it| it.strip_prefix(stem)?.parse().ok()).collect();
    if count.map_or(listed.len() > numbers.len(), |it| it == listed.len() && it != numbers.len()) {
        notes.push(format!(
            "{} of the GPUs in gres.conf are here, and it keeps all {}; gpu.count sets another number",
            numbers.len(),
            listed.len()
        ));
        numbers = listed.into_iter().collect();
    }
    let count = count.unwrap_or(if numbers.is_empty() { node.gpus().len() } else { numbers.len() });
    if numbers.len() != count {
        numbers = (first..first + count).collect();
    }
    let files = match (numbers.first()?, numbers.last()?) {
        (first, last) if first == last => first.to_string(),
        (first, last) if last - first + 1 == count => format!("[{first}-{last}]"),
        _ => format!("[{}]", join(&numbers, ",")),
    };
    let kind = slurm.gpu_type.as_ref().map(|name| format!(" Type={name}")).unwrap_or_default();
    Some(format!("Name=gpu{kind} File={stem}{files}"))
}

/// The numbers N of /dev/dri/renderDN that are AMD's GPUs.
fn render_nodes(node: &Node) -> Vec<usize> {
    let names = node.amd_gpus().iter().flat_map(|gpu| node.root.list(device_file(gpu, "drm")));
    names.filter_map(|name| name.strip_prefix("renderD")?.parse().ok()).collect()
}

/// The device files that the last `apply` listed.
fn applied_files(node: &Node, folder: &str) -> Vec<String> {
    let text = node.root.read(format!("{folder}/gres.conf")).unwrap_or_default();
    let others = without_block(&text);
    let ours = text.lines().filter(|line| lists_gpus(line) && !others.contains(line));
    ours.filter_map(|line| expand(field(line, "File")?)).flatten().collect()
}
