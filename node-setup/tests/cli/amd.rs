//! A node with AMD's GPUs.

use std::fs;

use crate::apply::APPLY;
use crate::support::tree::card;
use crate::support::{PATIENT, Tree};

#[test]
fn amd_gpus_are_counted_checked_and_given_to_slurm() {
    let tree = Tree::with_hardware(4);
    fs::remove_dir_all(tree.path("proc/driver")).unwrap();
    let file = |gpu, name: &str| format!("{}/{name}", card(gpu, 0));
    for gpu in 0..8 {
        tree.write(&file(gpu, "vendor"), "0x1002\n");
        tree.write(&file(gpu, "class"), "0x120000\n");
    }
    let finds = |id, status, evidence| {
        let args = ["check", "--format", "json", "--only", id, PATIENT[0], PATIENT[1]];
        tree.run(&args).finds(status, evidence);
    };
    finds("gpu.count", "pass", "8 AMD GPUs");
    finds("gpu.driver", "fail", "amdgpu does not drive");
    finds("gpu.coverage", "warn", "RAS counters");
    for gpu in 0..8 {
        tree.link(&file(gpu, "driver"), "/sys/bus/pci/drivers/amdgpu");
        tree.write(&file(gpu, "ras/umc_err_count"), "ue: 0\nce: 7\n");
        tree.write(&file(gpu, "ras/gpu_vram_bad_pages"), "0x00000001 : 0x00001000 : R\n");
        tree.write(&file(gpu, &format!("drm/renderD{}/dev", 128 + 8 * gpu)), "");
    }
    finds("gpu.driver", "fail", "/dev/kfd");
    tree.write("dev/kfd", "");
    for id in ["gpu.driver", "gpu.ecc", "gpu.remap"] {
        finds(id, "pass", "8 AMD GPUs");
    }
    tree.write(&file(2, "ras/xgmi_wafl_err_count"), "ue: 3\nce: 0\n");
    finds("gpu.ecc", "fail", "0000:23:00.0 has 3 uncorrected errors in xgmi_wafl");
    tree.write(&file(2, "ras/gpu_vram_bad_pages"), "0x00000002 : 0x00001000 : P\n");
    finds("gpu.remap", "fail", "pending");
    tree.write(&file(2, "current_link_width"), "8\n");
    finds("pci.link", "fail", "GPU 0000:23:00.0 has x8");

    tree.write("node.toml", "version = 1\ngpu.count = 8\nslurm.health_check = false");
    tree.run(&APPLY).ok();
    assert!(tree.read("etc/slurm/gres.conf").contains("File=/dev/dri/renderD[128,136,144,"));
    assert!(tree.run(&["env"]).ok().contains("rocm_ipc"));
    tree.write(&file(2, "vendor"), "0xffff\n");
    finds("gpu.count", "fail", "7 GPUs, and the spec says 8");
}
