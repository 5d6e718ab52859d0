//! Cards that NCCL reaches only through their vendor's plugin.

use crate::Sysfs;

pub const EFA: &str = "AWS's EFA";
pub const SLINGSHOT: &str = "Slingshot";

impl Sysfs {
    pub fn network_with_own_plugin(&self) -> Option<&'static str> {
        let ports = self.rdma_ports().into_iter();
        let mut drivers = ports.filter_map(|port| port.pci_path?.join("driver").read_link().ok());
        let slingshot = self.root.join("class/cxi/cxi0").exists().then_some(SLINGSHOT);
        drivers.any(|driver| driver.ends_with("efa")).then_some(EFA).or(slingshot)
    }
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
            assert_eq!(Sysfs::at(root.path()).network_with_own_plugin(), expected);
        }
    }
}
