//! `plan`, `apply` and `rollback`.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::process::Command;

use serde_json::json;

use crate::support::{Tree, run};

pub const APPLY: [&str; 4] = ["apply", "--spec", "node.toml", "--no-packages"];

const SPEC: &str = r#"version = 1
[gpu]
count = 4
[nccl]
gid_index = 3
settings = { NCCL_SOCKET_IFNAME = "^docker,lo" }
[environment.variables]
UCX_TLS = "tcp,self"
[system]
unlimited_memlock = true
modules = ["nvidia_peermem"]
sysctl = { "net.ipv4.tcp_rmem" = "4096 131072 67108864" }
[enroot]
[pyxis]
[slurm]
health_check = false
[nss]
uri = "ldaps://ldap.example.com"
user_base = "ou=people,dc=example,dc=com"
group_base = "ou=groups,dc=example,dc=com"
bind_dn = "cn=reader"
bind_password_file = "/etc/secret"
files_dir = "/etc/nsscache"
"#;

/// A node whose files others have had a hand in.
pub fn lived_in(spec: &str) -> Tree {
    let tree = Tree::empty();
    tree.write("node.toml", spec);
    tree.write("etc/secret", "s3cret\n");
    tree.write("etc/nccl.conf", b"# caf\xe9\r\nNCCL_DEBUG=WARN");
    fs::set_permissions(tree.path("etc/nccl.conf"), PermissionsExt::from_mode(0o664)).unwrap();
    // Only root can give a file away.
    let _ = chown(tree.path("etc/nccl.conf"), Some(12), Some(34));
    tree.write("etc/authselect/nsswitch.conf", "passwd: files sss\ngroup: files\nhosts: dns\n");
    tree.link("etc/nsswitch.conf", "/etc/authselect/nsswitch.conf");
    tree.write("etc/passwd.cache", "old:x:1:1:::\n");
    tree.write("etc/slurm/cgroup.conf", "ConstrainRAMSpace=no");
    fs::create_dir_all(tree.path("var/lib")).unwrap();
    tree
}

#[test]
fn apply_does_what_plan_shows_once_and_rollback_undoes_it() {
    let tree = lived_in(SPEC);
    let before = tree.snapshot();
    let plan = tree.run(&["plan", "--spec", "node.toml", "--no-packages", "--format", "json"]);
    assert!(plan.stdout.contains("+NCCL_IB_GID_INDEX=3") && !plan.stdout.contains("s3cret"));
    assert_eq!(tree.snapshot(), before);
    assert!(!tree.path("var/lib/node-setup").exists());

    let applied = tree.run(&[&APPLY[..], &["--format", "json"]].concat()).json();
    assert_eq!(applied["files"], plan.json()["files"]);
    let nccl = fs::read(tree.path("etc/nccl.conf")).unwrap();
    assert!(nccl.ends_with(b"=^docker,lo\n# END node-setup\n# caf\xe9\r\nNCCL_DEBUG=WARN"));
    for (path, line) in [
        ("etc/authselect/nsswitch.conf", "passwd: files cache sss"),
        ("etc/enroot/enroot.conf", "ENROOT_DATA_PATH /var/lib/enroot/user-$(id -u)"),
        ("etc/modules-load.d/node-setup.conf", "nvidia_peermem"),
        ("etc/nsscache.conf", "ldap_bind_password = \"s3cret\""),
        ("etc/profile.d/node-setup.sh", "export UCX_TLS='tcp,self'"),
        ("etc/slurm/cgroup.conf", "ConstrainDevices=yes"),
        ("etc/slurm/cgroup.conf", "ConstrainRAMSpace=no"),
        ("etc/slurm/gres.conf", "Name=gpu File=/dev/nvidia[0-3]"),
        ("etc/slurm/plugstack.conf", "include /etc/slurm/plugstack.conf.d/*.conf"),
        ("etc/sysctl.d/90-node-setup.conf", "net.ipv4.tcp_rmem = 4096 131072 67108864"),
        ("etc/systemd/system/slurmd.service.d/90-node-setup.conf", "LimitMEMLOCK=infinity"),
    ] {
        assert!(tree.read(path).lines().any(|other| other == line), "{path} lacks {line}");
    }
    let after = tree.snapshot();
    let at = |path: &str| after[std::path::Path::new(path)].clone();
    assert_eq!((at("etc/nccl.conf").0, at("etc/nsscache.conf").0), (0o100664, 0o100600));
    assert_eq!(at("etc/group.cache.ixgid").3, "/etc/nsscache/group.cache.ixgid");

    assert!(tree.run(&APPLY).ok().contains("no changes"));
    assert_eq!(tree.snapshot(), after);
    tree.run(&["rollback"]).ok();
    assert_eq!(tree.snapshot(), before);
    assert_eq!(tree.run(&["rollback"]).ok(), "nothing to restore\n");
}

#[test]
fn rollback_refuses_to_lose_an_edit_even_one_that_a_later_apply_kept() {
    let tree = lived_in(SPEC);
    let before = tree.snapshot();
    tree.run(&APPLY).ok();
    tree.write("etc/slurm/gres.conf", tree.read("etc/slurm/gres.conf") + "Name=nic Count=2\n");
    for spec in [SPEC.to_owned(), SPEC.replace("count = 4", "count = 8")] {
        tree.write("node.toml", spec);
        tree.run(&APPLY).ok();
        let edited = tree.snapshot();
        tree.run(&["rollback"]).refused("later edits to /etc/slurm/gres.conf");
        assert_eq!(tree.snapshot(), edited);
    }
    tree.run(&["rollback", "--keep-edited"]).ok();
    assert!(tree.read("etc/slurm/gres.conf").contains("Name=nic"));
    fs::remove_file(tree.path("etc/slurm/gres.conf")).unwrap();
    tree.write("node.toml", SPEC);
    tree.run(&["rollback"]).ok();
    assert_eq!(tree.snapshot(), before);
}

#[test]
fn repaired_drift_and_dropped_sections_roll_back_too() {
    let tree = lived_in(SPEC);
    let before = tree.snapshot();
    tree.run(&APPLY).ok();
    tree.write("etc/modules-load.d/node-setup.conf", "broken\n");
    assert!(tree.run(&APPLY).ok().contains("change /etc/modules-load.d/node-setup.conf"));
    tree.write("node.toml", "version = 1\n");
    tree.run(&APPLY).ok();
    assert!(!tree.path("etc/modules-load.d/node-setup.conf").exists());
    assert_eq!(tree.read("etc/passwd.cache"), "old:x:1:1:::\n");
    tree.write("node.toml", SPEC);
    tree.run(&["rollback"]).ok();
    assert_eq!(tree.snapshot(), before);
}

#[test]
fn links_do_not_lead_out_of_the_root() {
    let (tree, outside) = (Tree::empty(), Tree::empty());
    tree.write("node.toml", "version = 1\nnccl.gid_index = 3\nsystem.modules = ['a']\n");
    let target = outside.folder.path().display().to_string();
    tree.link("etc/nccl.conf", &format!("{target}/nccl.conf"));
    tree.link("etc/modules-load.d", &format!("{}{target}", "../".repeat(20)));
    let untouched = outside.snapshot();
    tree.run(&APPLY).ok();
    assert_eq!(outside.snapshot(), untouched);
    assert!(tree.read(&format!(".{target}/nccl.conf")).contains("GID_INDEX=3"));
}

#[test]
fn one_change_at_a_time_and_no_journal_of_an_unknown_format() {
    let tree = lived_in(SPEC);
    tree.write("var/lib/node-setup/journal.json", r#"{"format_version": 2}"#);
    let before = tree.snapshot();
    tree.run(&APPLY).refused("its format is 2");
    let lock = File::open(tree.path("var/lib/node-setup")).unwrap();
    lock.lock().unwrap();
    tree.run(&APPLY).refused("another node-setup");
    tree.run(&["rollback"]).refused("another node-setup");
    assert_eq!(tree.snapshot(), before);
}

#[test]
fn the_plugin_and_the_servers_unit_are_installed() {
    let tree = Tree::empty();
    let (plugin, program) = (tree.path("plugin.so"), tree.path("server"));
    let server = "listen = '0.0.0.0:8918'\ntoken_file = '/etc/token'";
    tree.write("node.toml", format!("version = 1\n[sumcast]\nplugin = {plugin:?}\n[sumcast.server]\nprogram = {program:?}\n{server}"));
    tree.run(&APPLY).refused("nothing was changed: cannot copy");
    tree.write("plugin.so", "a\0");
    tree.write("server", "b\0");
    tree.run(&APPLY).ok();
    assert_eq!(tree.read("usr/local/lib/sumcast/libnccl-net-sumcast.so"), "a\0");
    fs::remove_file(program).unwrap();
    assert!(tree.run(&APPLY).ok().contains("/usr/local/bin/reduce-server stays as it is"));
    assert_eq!(tree.read("usr/local/bin/reduce-server"), "b\0");
    let unit = tree.read("etc/systemd/system/reduce-server.service");
    assert!(
        unit.contains("serve --listen 0.0.0.0:8918 --token-file")
            && unit.contains("token:/etc/token")
    );
    assert!(
        tree.path("etc/systemd/system/multi-user.target.wants/reduce-server.service").is_symlink()
    );
}

#[test]
fn an_installed_node_setup_finds_the_plugin_of_its_prefix() {
    let (tree, prefix) = (Tree::empty(), Tree::empty());
    tree.write("node.toml", "version = 1\n[sumcast]\n");
    prefix.write("lib/libnccl-net-sumcast.so", "a\0");
    // By another process, or a parallel test's child could hold the copy open for writing.
    let program = prefix.path("bin/node-setup");
    run(Command::new("install").args(["-D", env!("CARGO_BIN_EXE_node-setup")]).arg(&program)).ok();
    let apply = |flags: &[&str]| {
        let mut command = Command::new(&program);
        run(command.args(tree.command(&APPLY).get_args()).args(flags).current_dir(tree.path("")))
            .ok()
    };
    assert!(apply(&["--dry-run"]).contains("would make") && !tree.path("usr").exists());
    apply(&[]);
    assert_eq!(tree.read("usr/local/lib/sumcast/libnccl-net-sumcast.so"), "a\0");
}

#[test]
fn each_family_gets_its_own_packages_and_signed_repositories() {
    for (os, expected) in [
        (
            "ID=ubuntu\nVERSION_ID=24.04",
            ["libnccl2+cuda13.1", "cuda-cudart-dev-13-1", "[signed-by=", "/ubuntu2404/"],
        ),
        (
            "ID=rocky\nVERSION_ID=9.5",
            ["libnccl-devel+cuda13.1", "openmpi-devel", "+gpgcheck=1", "/rhel9/"],
        ),
    ] {
        let tree = Tree::empty();
        tree.write("etc/os-release", os);
        let plan = tree.run(&["plan", "--profile", "clustermax"]).ok();
        expected.iter().for_each(|text| assert!(plan.contains(text), "no {text} in {plan}"));
        tree.run(&["apply", "--profile", "b300"]).refused("nothing was changed: the node has no");
    }
    let tree = Tree::empty();
    tree.write("etc/os-release", "ID=ubuntu\nVERSION_ID=24.04");
    let theirs =
        "deb [signed-by=/k.gpg] https://nvidia.github.io/libnvidia-container/stable/deb/$(ARCH) /";
    tree.write("etc/apt/sources.list.d/toolkit.list", theirs);
    assert!(!tree.run(&["plan", "--profile", "h100"]).ok().contains("node-setup-nvidia-container"));
}

#[test]
fn a_journal_of_format_1_rolls_back() {
    const OF_OLD: &str = "cba06b5736faf67e54b07b561eae94395e774c517a7d910a54369e1263ccfbd4";
    let tree = Tree::empty();
    tree.link("etc/a", "new");
    let link = fs::symlink_metadata(tree.path("etc/a")).unwrap();
    let owner = json!({"uid": link.uid(), "gid": link.gid()});
    let step = json!({
        "path": "/etc/a",
        "before": {"kind": "file", "content": OF_OLD, "mode": 0o640, "owner": owner},
        "after": {"kind": "link", "target": "new", "owner": owner},
        "lifetime": "while_wanted",
    });
    let journal = json!({"format_version": 1, "steps": [step], "packages": [], "pending": []});
    tree.write("var/lib/node-setup/journal.json", journal.to_string());
    tree.write(&format!("var/lib/node-setup/{OF_OLD}"), "damaged");
    tree.run(&["rollback"]).refused("backup of /etc/a");
    tree.write(&format!("var/lib/node-setup/{OF_OLD}"), "old");
    tree.run(&["rollback"]).ok();
    assert_eq!(tree.read("etc/a"), "old");
}

#[test]
fn rollback_removes_only_its_own_from_the_journals_folder() {
    let tree = lived_in(SPEC);
    tree.write("data/work/results", "a week of training");
    tree.link("var/lib/node-setup", "/data");
    let before = tree.snapshot();
    tree.run(&APPLY).ok();
    tree.run(&["rollback"]).ok();
    assert_eq!(tree.snapshot(), before);
}

#[test]
fn a_shared_file_keeps_its_extended_attributes() {
    // The build folder's file system has them more often than /tmp's.
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let tree = Tree { folder };
    tree.write("node.toml", "version = 1\nnccl.gid_index = 3");
    tree.write("etc/nccl.conf", "");
    let (file, name) = (tree.path("etc/nccl.conf"), "user.origin");
    xattr::set(&file, name, b"site").unwrap();
    for command in [&APPLY[..], &["rollback"]] {
        assert!(tree.run(command).ok().contains("/etc/nccl.conf"));
        assert_eq!(xattr::get(&file, name).unwrap().unwrap(), b"site");
    }
}

#[test]
fn a_password_that_nsscache_would_misread_is_refused() {
    let tree = lived_in(SPEC);
    tree.write("etc/secret", "0815\n");
    tree.run(&APPLY).refused("as a number");
}

#[test]
fn nsscache_comes_from_source_where_it_is_not_packaged() {
    let tree = lived_in(SPEC);
    for (os, sources) in [
        ("ID=debian\nVERSION_ID=13", [false, false]),
        ("ID=debian\nVERSION_ID=12", [true, false]),
        ("ID=rocky\nVERSION_ID=9.5", [true, true]),
    ] {
        tree.write("etc/os-release", os);
        let plan = tree.run(&["plan", "--spec", "node.toml"]).ok();
        let is_built = |name| plan.contains(&format!("download {name} "));
        assert_eq!(["nsscache", "libnss-cache"].map(is_built), sources, "{os}");
    }
}

#[test]
fn a_download_with_no_checksum_is_refused_before_any_change() {
    let tree = lived_in("");
    tree.write("etc/os-release", "ID=debian\nVERSION_ID=12");
    tree.program("usr/bin/apt-get", "exit 1");
    for (section, key) in [
        ("[enroot]", "enroot.sha256"),
        ("[pyxis]\nversion = '0.1.0'", "pyxis.sha256"),
        ("[pyxis]\nurl = 'https://example.invalid/fork.tar.gz'", "pyxis.sha256"),
    ] {
        tree.write("node.toml", format!("version = 1\n{section}"));
        let before = tree.snapshot();
        assert!(tree.run(&["plan", "--spec", "node.toml"]).ok().contains("apply will refuse"));
        tree.run(&["apply", "--spec", "node.toml"]).refused(key);
        assert_eq!(tree.snapshot(), before);
    }
    tree.write("etc/os-release", "ID=rocky\nVERSION_ID=9.5");
    tree.write("node.toml", SPEC.replace("[enroot]", "[nccl_tests]\n[packages]\ncuda = '12.9'"));
    let plan = tree.run(&["plan", "--spec", "node.toml"]).ok();
    assert!(plan.matches("\ndownload ").count() == 5 && !plan.contains("refuse"), "{plan}");
}

#[test]
fn a_password_leaves_the_node_only_under_tls() {
    let tree = lived_in("");
    let spec = |uri, more| SPEC.replace("ldaps://ldap.example.com", uri) + more;
    for (uri, more, starts_tls) in [
        ("ldap://ldap.example.com", "", true),
        ("ldap://127.0.0.1.example.com", "", true),
        ("ldaps://ldap.example.com", "", false),
        ("ldap://[::1]:389", "", false),
        ("ldap://localhost", "ca_file = '/etc/ca.pem'", true),
    ] {
        tree.write("node.toml", spec(uri, more));
        tree.run(&APPLY).ok();
        assert_eq!(tree.read("etc/nsscache.conf").contains("starttls = 1"), starts_tls, "{uri}");
    }
    tree.write("node.toml", spec("ldap://ldap.example.com", "start_tls = false"));
    tree.run(&APPLY).refused("in clear");
}
