//! Lost hardware stays a failure, whatever is applied or checked later.

use std::fs;

use crate::apply::APPLY;
use crate::checks::check;
use crate::support::tree::port;
use crate::support::{PATIENT, Tree, node_setup, run};

#[test]
fn apply_keeps_a_lost_gpu_in_gres_conf_until_the_spec_drops_it() {
    let (tree, spec) = (Tree::with_hardware(4), "version = 1\nslurm.health_check = false\n");
    tree.write("node.toml", spec);
    tree.run(&APPLY).ok();
    fs::remove_file(tree.path("dev/nvidia3")).unwrap();
    assert!(tree.run(&APPLY).ok().contains("it keeps all 8"));
    check(&tree, &["--only", "slurm.gres"]).finds("fail", "/dev/nvidia3");
    tree.write("node.toml", format!("{spec}gpu.count = 7"));
    tree.run(&APPLY).ok();
    assert!(tree.read("etc/slurm/gres.conf").contains("nvidia[0,1,2,4,5,6,7]"));
}

#[test]
fn apply_keeps_a_rail_that_is_down_or_gone() {
    for was_applied in [false, true] {
        let tree = Tree::with_hardware(4);
        tree.write("node.toml", "version = 1\n[environment]");
        if was_applied {
            tree.run(&APPLY).ok();
            fs::remove_dir_all(tree.path("sys/class/infiniband/mlx5_4")).unwrap();
        } else {
            tree.write(&format!("{}/state", port(4)), "1: DOWN");
        }
        tree.run(&APPLY).ok();
        check(&tree, &["--only", "ucx.devices"]).finds("fail", "mlx5_4:1");
    }
}

#[test]
fn an_xid_that_has_left_the_log_keeps_the_node_drained() {
    let tree = Tree::empty();
    tree.write("node.toml", "version = 1");
    tree.write("state", "State=IDLE");
    tree.program(
        "scontrol",
        r#"case $1$3 in
showtest) cat state;;
updateState=DRAIN) printf 'State=IDLE+DRAIN\n%s [root@t]\n' "$4" >state;;
*) echo State=IDLE >state;;
esac"#,
    );
    let health = |log: &str| {
        tree.write("log", log);
        let mut command = node_setup();
        command.args(["health", "--only", "gpu.xid", "--kernel-log", "log", "--spec", "node.toml"]);
        command.args(PATIENT).current_dir(tree.path(""));
        run(command.env("PATH", tree.path("")).env("SLURMD_NODENAME", "test")).stdout
    };
    assert!(health("NVRM: Xid (PCI:0000:1b:00): 119, pid=1").contains("drained: "));
    assert!(health("a later line").contains("stays drained"));
    tree.write("state", tree.read("state").replace("(boot ", "(boot 0"));
    assert!(health("a line of the next boot").contains("lifted"));
}
