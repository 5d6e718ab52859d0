//! `init`: a spec that describes the node as it is.

use std::collections::BTreeSet;
use std::fmt;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Serialize;
use sumcast_catalogue::cuda;
use sumcast_console::file::Draft;
use sumcast_console::{Format, log, one_line};
use sumcast_nccl_settings::parse_integer;
use sumcast_units::format_rate;

use crate::check::nccl_conf;
use crate::node::Node;
use crate::spec::{self, Spec, is_word};
use crate::target::Target;
use crate::text::join;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  node-setup init -o node.toml\n  node-setup init --profile b300"
)]
pub struct Args {
    /// Write to this new file, not to stdout; --spec does the same
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// How to print the result
    #[arg(long, value_enum, default_value_t, conflicts_with = "output")]
    format: Format,
}

#[derive(Serialize)]
struct Printed {
    spec: String,
}

pub fn main(target: &Target, args: &Args) -> Result<()> {
    let spec = match target.profile {
        Some(profile) => profile.text().to_owned(),
        None => describe(&target.node()?),
    };
    let Some(path) = args.output.as_ref().or(target.spec.as_ref()) else {
        return Ok(args.format.print(&Printed { spec })?);
    };
    create(path, &spec).with_context(|| format!("cannot create {}", path.display()))?;
    log(&format!("wrote {0}; next, run `node-setup plan --spec {0}`", path.display()));
    Ok(())
}

fn create(path: &Path, text: &str) -> io::Result<()> {
    let draft = Draft::new(path, 0o666)?;
    draft.file().write_all(text.as_bytes())?;
    draft.create()
}

fn describe(node: &Node) -> String {
    let mut text = String::from("version = 1\n");
    let mut section = |name: &str, lines: Vec<String>| {
        if !lines.is_empty() {
            text += &format!("\n[{name}]\n{}\n", lines.join("\n"));
        }
    };
    section("gpu", gpu(node));
    section("rdma", rdma(node));
    section("packages", packages(node));
    section("system", system(node));
    let (nccl, settings) = nccl(node);
    section("nccl", nccl);
    section("nccl.settings", settings);
    // Their files hold a site's own choices, which a guessed section would override.
    for (name, program) in [("enroot", "enroot"), ("slurm", "slurmd"), ("nss", "nsscache")] {
        if node.root.which(program).is_some() {
            text += &format!("\n# {program} is installed. To manage its files, add:\n# [{name}]\n");
        }
    }
    text
}

fn gpu(node: &Node) -> Vec<String> {
    let known = node.driver().map_or(&[][..], |driver| &driver.gpus);
    let count = if known.is_empty() { node.gpus().len() } else { known.len() };
    let names = known.iter().filter_map(|gpu| gpu.architecture.as_deref());
    // A spec is refused if its CUDA cannot compile for its GPUs.
    let is_allowed = |name: &&str| match node.cuda() {
        Some(toolkit) => cuda::check_architecture(name, &toolkit).is_ok(),
        None => cuda::architectures().any(|known| known == *name),
    };
    let names: BTreeSet<_> = names.filter(is_allowed).collect();
    let count = (count > 0).then(|| format!("count = {count}"));
    count.into_iter().chain(list("architectures", names)).collect()
}

fn rdma(node: &Node) -> Vec<String> {
    let mut ports = node.active_ports(&Spec::default());
    let fastest = ports.iter().filter_map(|port| port.rdma.rate).max();
    ports.retain(|port| port.rdma.rate == fastest && is_word(&port.rdma.device));
    let rate = fastest.map(|rate| format!("rate = \"{}G\"", rate as f64 / 1e9));
    let names: Vec<_> = ports.iter().map(|port| port.name()).collect();
    // A broken port looks like an unused one, and `check` passes over those that are not named.
    let others =
        node.ports().iter().filter(|port| !names.is_empty() && !names.contains(&port.name()));
    let left_out = others.map(|port| {
        let rate = port.rdma.rate.filter(|_| port.rdma.is_active());
        let state =
            rate.map_or("not active".into(), |rate| format!("at {}", format_rate(rate as f64)));
        format!("# {} is {state}, and so is left out and not checked", one_line(&port.name()))
    });
    list("devices", &names).into_iter().chain(rate).chain(left_out).collect()
}

fn packages(node: &Node) -> Vec<String> {
    let groups =
        [("rdma", "ibstat"), ("openmpi", "ompi_info"), ("container_toolkit", "nvidia-ctk")];
    let line = |(name, program)| format!("{name} = {}", node.root.which(program).is_some());
    let toolkit = node.cuda().filter(|version| cuda::lowest_driver(version).is_some());
    let toolkit = toolkit.map(|cuda| format!("cuda = \"{}.{}\"", cuda.major(), cuda.minor()));
    groups.map(line).into_iter().chain(toolkit).collect()
}

fn system(node: &Node) -> Vec<String> {
    let is_loaded = |name: &&str| node.root.exists(format!("/sys/module/{name}"));
    let modules = ["ib_umad", "ib_uverbs", "rdma_ucm", "nvidia_peermem", "gdrdrv"];
    let memlock = (!node.ports().is_empty()).then(|| "unlimited_memlock = true".to_owned());
    memlock.into_iter().chain(list("modules", modules.into_iter().filter(is_loaded))).collect()
}

fn nccl(node: &Node) -> (Vec<String>, Vec<String>) {
    let text = node.root.read(nccl_conf::PATH).unwrap_or_default();
    let mut settings = nccl_conf::effective(&text);
    let index = settings.remove("NCCL_IB_GID_INDEX").and_then(parse_integer);
    let index = index.and_then(|index| u8::try_from(index).ok());
    let lines = settings.iter().map(|(name, value)| format!("{name} = {:?}", value.trim()));
    let is_valid =
        |line: &String| spec::parse(&format!("version = 1\n[nccl.settings]\n{line}")).is_ok();
    let lines: Vec<_> = lines.filter(is_valid).collect();
    (index.map(|index| format!("gid_index = {index}")).into_iter().collect(), lines)
}

fn list(key: &str, items: impl IntoIterator<Item = impl fmt::Display>) -> Option<String> {
    let items = join(items.into_iter().map(|item| format!("\"{item}\"")), ", ");
    (!items.is_empty()).then(|| format!("{key} = [{items}]"))
}

impl fmt::Display for Printed {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.spec)
    }
}
