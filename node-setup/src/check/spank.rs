//! Slurm's SPANK plugins, and whether Pyxis was built for this Slurm.

use std::fs;
use std::path::Path;

use object::{Object, ObjectSection, ObjectSymbol};
use sumcast_catalogue::Version;
use sumcast_console::count;

use super::verdict::{Findings, Verdict};
use super::{Context, slurm};
use crate::node::Node;
use crate::slurm_conf::field;
use crate::text;

const PYXIS: &str = "spank_pyxis.so";

struct Plugin {
    required: bool,
    name: String,
    /// Where it was found.
    file: Option<String>,
}

pub fn plugstack(context: &Context) -> Verdict {
    let (root, folder) = (&context.node.root, slurm::config_dir(context));
    let (lines, mut findings) = (stack(context), Findings::default());
    let drop_ins = root.list(format!("{folder}/plugstack.conf.d"));
    if lines.is_none() && drop_ins.is_empty() {
        return Verdict::skip("no plugstack.conf");
    }
    for name in drop_ins.iter().filter(|name| name.ends_with(".conf")) {
        let content = root.read(format!("{folder}/plugstack.conf.d/{name}")).unwrap_or_default();
        if !text::settings(&content).all(|line| lines.iter().flatten().any(|read| read == line)) {
            let fix = format!("add `include {folder}/plugstack.conf.d/*.conf` to plugstack.conf");
            findings.fail(format!("Slurm never reads plugstack.conf.d/{name}"), fix);
        }
    }
    let plugins = plugins(context);
    if plugins.iter().filter(|plugin| plugin.name.ends_with(PYXIS)).count() > 1 {
        findings.warn("Pyxis is loaded more than once", "keep one of its lines");
    }
    for Plugin { required, name, .. } in plugins.iter().filter(|plugin| plugin.file.is_none()) {
        let (evidence, fix) =
            (format!("the plugin {name} is missing"), "install it, or drop its line");
        match (name.starts_with('/'), required) {
            (false, _) => findings.unseen(format!("{name} is not in the usual plugin folders")),
            (true, true) => findings.fail(evidence, fix),
            (true, false) => findings.warn(evidence, fix),
        }
    }
    findings.or_pass(format!("{}, all present", count(plugins.len(), "SPANK plugin")))
}

fn plugins(context: &Context) -> Vec<Plugin> {
    let plugin = |line: &String| {
        let mut words = line.split_whitespace();
        let (required, name) = (words.next()? == "required", words.next()?);
        let places = plugin_folders().map(|folder| Path::new(&folder).join(name));
        let file = places.into_iter().find(|file| context.node.root.exists(file));
        Some(Plugin { required, name: name.into(), file: file.map(|f| f.display().to_string()) })
    };
    stack(context).iter().flatten().filter_map(plugin).collect()
}

/// The lines of plugstack.conf, or of the file that slurm.conf names in its place.
fn stack(context: &Context) -> Option<Vec<String>> {
    let conf = slurm::lines(context, "slurm.conf").unwrap_or_default();
    let named = conf.iter().rev().find_map(|line| field(line, "PlugStackConfig"));
    slurm::lines(context, named.unwrap_or("plugstack.conf"))
}

pub fn plugin_folders() -> [String; 5] {
    let multiarch = format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
    let (wlm, plain) = (format!("{multiarch}/slurm-wlm"), format!("{multiarch}/slurm"));
    [
        wlm,
        plain,
        "/usr/lib64/slurm".into(),
        "/usr/local/lib/slurm".into(),
        "/opt/slurm/lib/slurm".into(),
    ]
}

pub fn pyxis_abi(context: &Context) -> Verdict {
    let node = &context.node;
    let listed = plugins(context).into_iter().filter_map(|plugin| plugin.file);
    let usual = plugin_folders().map(|folder| format!("{folder}/{PYXIS}"));
    let Some(file) =
        listed.chain(usual).find(|file| file.ends_with(PYXIS) && node.root.exists(file))
    else {
        return Verdict::skip("Pyxis is not installed");
    };
    let fix = "rebuild Pyxis against this Slurm's headers";
    let Some((major, minor)) = plugin_series(node, &file) else {
        return Verdict::fail(format!("{file} is not a Slurm plugin with a version"), fix);
    };
    let built_for = format!("{file} is built for Slurm {major}.{minor:02}");
    match slurm_series(node) {
        None => Verdict::skip(format!("{built_for}, and there is no Slurm to hold it against")),
        Some(series) if series == (major, minor) => Verdict::pass(built_for),
        Some((major, minor)) => Verdict::fail(format!("{built_for}, not {major}.{minor:02}"), fix),
    }
}

/// Slurm's own plugins carry its version, however it was installed.
pub fn slurm_series(node: &Node) -> Option<(u32, u32)> {
    let own = |folder: &String| {
        let mut names = ["auth_munge.so", "auth_slurm.so", "select_cons_tres.so"].into_iter();
        names.find_map(|name| plugin_series(node, &format!("{folder}/{name}")))
    };
    let packaged = || {
        let mut names = ["slurmd", "slurm-smd", "slurm", "slurm-wlm"].into_iter();
        Some(Version::of_package(names.find_map(|name| node.packages().get(name))?)?.series())
    };
    plugin_folders().iter().find_map(own).or_else(packaged)
}

/// `plugin_version` has a byte each for major, minor and patch. Slurm ignores the patch.
fn plugin_series(node: &Node, file: &str) -> Option<(u32, u32)> {
    let bytes = fs::read(node.root.resolve(file)).ok()?;
    let elf = object::File::parse(&*bytes).ok()?;
    let symbol = elf.dynamic_symbols().find(|symbol| symbol.name() == Ok("plugin_version"))?;
    let section = elf.section_by_index(symbol.section_index()?).ok()?;
    let &[_patch, minor, major, _] = section.data_range(symbol.address(), 4).ok()?? else {
        return None;
    };
    Some((major.into(), minor.into()))
}
