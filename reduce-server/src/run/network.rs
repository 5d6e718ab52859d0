//! Networks that NCCL reaches only through their own plugin. Ours would replace it with TCP.

use std::path::Path;

use sumcast_hardware::Sysfs;

use super::job::Job;
use super::plugin;

const EFA: &str = "AWS's EFA";
const SLINGSHOT: &str = "Slingshot";
/// Variables that a job on such a network sets, with a part of their value. They also show it on a
/// login node.
const SIGNS: [(&str, &str, &str); 4] = [
    ("FI_PROVIDER", "efa", EFA),
    ("FI_PROVIDER", "cxi", SLINGSHOT),
    ("NCCL_GPUDIRECTTCPX_SOCKET_IFNAME", "", "GPUDirect-TCPX"),
    ("NCCL_FASTRAK_IFNAME", "", "GPUDirect-TCPXO"),
];

/// None also where the user has asked for our plugin by name.
pub fn reason_to_stand_aside(job: &Job, plugin: Option<&Path>) -> Option<String> {
    let is_named = job.get("NCCL_NET_PLUGIN").is_some_and(|name| plugin::is_ours(&name));
    if plugin.is_some() || is_named || job.get("SUMCAST_PLUGIN").is_some() {
        return None;
    }
    let has =
        |name, part| job.get(name).is_some_and(|it| it.contains(part) && !it.starts_with('^'));
    let by_variable = SIGNS.iter().find(|(name, part, _)| has(name, part)).map(|sign| sign.2);
    let network = by_variable.or_else(|| by_hardware(Path::new("/sys")))?;
    Some(format!("{network} needs its own NCCL plugin, which Sumcast's would replace"))
}

fn by_hardware(sysfs: &Path) -> Option<&'static str> {
    let ports = Sysfs::at(sysfs).rdma_ports().into_iter();
    let mut drivers = ports.filter_map(|port| port.pci_path?.join("driver").read_link().ok());
    let slingshot = sysfs.join("class/cxi/cxi0").exists().then_some(SLINGSHOT);
    drivers.any(|driver| driver.ends_with("efa")).then_some(EFA).or(slingshot)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_card_is_known_by_its_driver_whatever_its_name() {
        for (driver, expected) in [("mlx5_core", None), ("efa", Some(EFA))] {
            let root = tempfile::tempdir().unwrap();
            let [card, function] = ["class/infiniband/rdmap16s27", "devices/0000:10:1b.0"]
                .map(|folder| root.path().join(folder));
            fs::create_dir_all(card.join("ports/1")).unwrap();
            fs::create_dir_all(&function).unwrap();
            symlink(&function, card.join("device")).unwrap();
            symlink(format!("../../bus/pci/drivers/{driver}"), function.join("driver")).unwrap();
            assert_eq!(by_hardware(root.path()), expected);
        }
    }
}
