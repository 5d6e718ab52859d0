//! Limits, sysctls, kernel modules, nccl.conf and the login environment.

use anyhow::Result;

use super::shared_file::{Winner, with_block, without_block};
use super::{Needs, Wants};
use crate::check::nccl_conf;
use crate::environment;
use crate::node::Node;
use crate::spec::Spec;

const SYSCTL: &str = "/etc/sysctl.d/90-node-setup.conf";

pub fn kernel(Spec { system, slurm, .. }: &Spec, wants: &mut Wants) {
    if system.unlimited_memlock {
        // The wildcard leaves root out.
        let limits = "* - memlock unlimited\nroot - memlock unlimited\n";
        wants.own("/etc/security/limits.d/90-node-setup.conf", limits);
    }
    if system.unlimited_memlock && slurm.is_some() {
        let path = "/etc/systemd/system/slurmd.service.d/90-node-setup.conf";
        let drop_in = wants.own(path, "[Service]\nLimitMEMLOCK=infinity\n");
        drop_in.then(Needs::Host, &["systemctl", "daemon-reload"]);
    }
    // Modules come first, since some sysctls exist only with theirs.
    if !system.modules.is_empty() {
        let names: String = system.modules.iter().map(|name| format!("{name}\n")).collect();
        let file = wants.own("/etc/modules-load.d/node-setup.conf", &names);
        for name in &system.modules {
            file.then(Needs::Host, &["modprobe", name]);
        }
    }
    if !system.sysctl.is_empty() {
        let lines = system.sysctl.iter().map(|(name, value)| format!("{name} = {}\n", value.0));
        wants.own(SYSCTL, &lines.collect::<String>()).then(Needs::Host, &["sysctl", "-p", SYSCTL]);
    }
}

pub fn nccl(node: &Node, spec: &Spec, wants: &mut Wants) -> Result<()> {
    let Some(nccl) = &spec.nccl else { return Ok(()) };
    let index = environment::gid_index(node, spec)?;
    let others = without_block(&node.root.read(nccl_conf::PATH).unwrap_or_default());
    if index.is_none() && nccl_conf::effective(&others).contains_key("NCCL_IB_GID_INDEX") {
        let path = nccl_conf::PATH;
        wants.notes.push(format!("NCCL cannot pick a GID until NCCL_IB_GID_INDEX leaves {path}"));
    }
    let index = index.map(|index| ("NCCL_IB_GID_INDEX".to_owned(), index.to_string()));
    let named = nccl.settings.iter().map(|(name, value)| (name.to_string(), value.0.clone()));
    let settings: Vec<_> = index.into_iter().chain(named).collect();
    wants.share(nccl_conf::PATH, move |text| {
        with_block(text, Winner::First, |others| {
            let set = nccl_conf::effective(others);
            let needed =
                settings.iter().filter(|(name, value)| set.get(&**name) != Some(&&**value));
            needed.map(|(name, value)| format!("{name}={value}")).collect()
        })
    });
    Ok(())
}

pub fn environment(node: &Node, spec: &Spec, wants: &mut Wants) {
    let mut script = String::new();
    if spec.cuda().is_some() {
        script += "export PATH=\"/usr/local/cuda/bin:$PATH\"\n";
    }
    if spec.packages.openmpi && node.root.exists("/usr/lib64/openmpi/bin") {
        script += "export PATH=\"/usr/lib64/openmpi/bin:$PATH\"\n";
    }
    if spec.environment.is_some() {
        script += &environment::settings(node, spec).to_string();
    }
    if !script.is_empty() {
        wants.own(environment::SCRIPT, &script);
    }
    if spec.cuda().is_some() {
        let file = wants.own("/etc/ld.so.conf.d/node-setup.conf", "/usr/local/cuda/lib64\n");
        file.then(Needs::Files, &["ldconfig"]);
    }
}
