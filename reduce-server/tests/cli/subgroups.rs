//! The Python start-up hook, on a stand-in for the few parts of PyTorch that it touches.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::forwarding::install_stand_in;
use crate::run::{dry_run, run};
use crate::support::{Run, assert_has};

const C10D: &str = "
from types import SimpleNamespace
world = None
is_initialized = lambda: world is not None
_get_default_group = lambda: world
get_rank = lambda: 0
_get_split_source = None
def _new_process_group_helper(group_size, group_rank, global_ranks_in_group, backend, store, device_id=None):
    return 'split' if world and world.bound_device_id else 'new'
def init_process_group(store, device_id):
    global world
    _new_process_group_helper(store.ranks, 0, [], 'nccl', store, device_id=device_id)
    world = SimpleNamespace(bound_device_id=device_id)
def new_group(ranks, **_):
    return _new_process_group_helper(
        group_size=len(ranks), group_rank=0, global_ranks_in_group=ranks, backend='nccl', store=None)
";
const TORCH: &str = "
from types import SimpleNamespace
cuda = SimpleNamespace(nccl=SimpleNamespace(version=lambda: NCCL))
";
/// The store starts with what the other rank has written.
const JOB: &str = "
import sys, torch, torch.distributed as dist
class Store(dict):
    set = lambda self, key, value: self.update({key: value.encode()})
    multi_get = lambda self, keys: [self[key] for key in keys]
    check = lambda self, keys: all(key in self for key in keys)
    compare_set = lambda self, key, _, value: self.setdefault(key, value.encode())
store, Store.ranks, torch.NCCL = eval(sys.argv[1])
ranks = list(range(min(Store.ranks, 3)))
c10d = dist.distributed_c10d
c10d.init_process_group(Store(store), 'gpu')
print(c10d.new_group(ranks), dist.device_mesh.split_group(parent_pg=c10d.world, split_ranks=[ranks]), c10d.world.bound_device_id)
";

/// Its home has the files, and is on Python's path.
fn python(flags: &str, files: &[(&str, &str)]) -> (Command, TempDir) {
    let home = TempDir::new().unwrap();
    fs::create_dir_all(home.path().join("torch/distributed")).unwrap();
    files.iter().for_each(|(name, text)| fs::write(home.path().join(name), text).unwrap());
    let mut command = run(&format!("--no-check {flags} -- python3 -c"));
    command.env("HOME", home.path()).env("PYTHONPATH", home.path()).env("NCCL_HOSTID", "here");
    (command, home)
}

#[test]
fn subgroups_are_not_split_where_all_ranks_agree_and_it_matters() {
    let files = [
        ("torch/__init__.py", TORCH),
        ("torch/distributed/__init__.py", "from . import distributed_c10d, device_mesh"),
        ("torch/distributed/distributed_c10d.py", C10D),
        ("torch/distributed/device_mesh.py", "split_group = lambda **_: 'split'"),
    ];
    let other = "'sumcast/2/1': b'there'";
    for (flags, store, ranks, release, expected) in [
        ("--servers a", other, 2, "2, 28, 9", "new"),
        ("", other, 2, "2, 28, 9", "split"),
        ("--servers a", other, 2, "2, 32, 7", "split"),
        // The other rank lacks the hook, is on this host, or has judged before this one had voted.
        ("--servers a", "", 2, "2, 28, 9", "split"),
        ("--servers a", "'sumcast/2/1': b'here'", 2, "2, 28, 9", "split"),
        ("--servers a", &format!("{other}, 'sumcast/2': b'False'"), 2, "2, 28, 9", "split"),
        // The group has three nodes of one, nodes of one and two, or three nodes of four.
        ("--servers a", "'sumcast/3/1': b'b', 'sumcast/3/2': b'c'", 3, "2, 28, 9", "new"),
        ("--servers a", "'sumcast/3/1': b'b', 'sumcast/3/2': b'b'", 3, "2, 28, 9", "split"),
        (
            "--servers a",
            "f'sumcast/4/{it}': b'%d' % it for it in (1, 2, 3)",
            4,
            "2, 28, 9",
            "split",
        ),
    ] {
        let (mut job, _home) = python(flags, &files);
        let printed = job.arg(JOB).arg(format!("{{{store}}}, {ranks}, ({release})")).exits(0);
        assert_eq!(printed.stdout, format!("{expected} {expected} gpu\n"), "{flags} {store}");
    }
}

#[test]
fn the_users_own_start_up_hook_still_runs_and_its_errors_show() {
    let show =
        "import sys, sitecustomize as it; print(it.own, [p for p in sys.path if 'sumcast' in p])";
    let (mut job, _home) = python("--servers a", &[("sitecustomize.py", "own = 7")]);
    assert_eq!(job.arg(show).exits(0).stdout, "7 []\n");

    let (mut job, _home) = python("--servers a", &[("sitecustomize.py", "import absent")]);
    assert_has(&job.arg("pass").exits(0).stderr, &["No module named 'absent'"]);
    let (mut job, _home) = python("--servers a", &[]);
    assert!(!job.arg("pass").exits(0).stderr.contains("sitecustomize"));
}

#[test]
fn containers_get_the_hook_before_the_images_own_search_path() {
    let home = TempDir::new().unwrap();
    let docker = r#"'''exec' 3>&1
case "$*" in
*--help) echo '      --rm   Remove';;
image*' train') echo '["PYTHONPATH=/image"]';;
image*) exit 1;;
*) echo "$*"; cat "$TMPDIR"/sumcast-hook-*/sitecustomize.py; rm -rf "$TMPDIR"/sumcast-hook-*;;
esac"#;
    install_stand_in(&home, "docker", docker);
    let apptainer = r#"'''exec' 3>&1; PYTHONPATH=/image; eval "echo \"$APPTAINERENV_PYTHONPATH\" $APPTAINER_BIND""#;
    install_stand_in(&home, "apptainer", apptainer);
    install_stand_in(&home, "srun", r#"echo "$* $PYTHONPATH""#);
    let start = |words: &str| {
        let mut job = run(&format!("--no-check --servers a -- ./{words}"));
        job.current_dir(&home).env("HOME", home.path()).env("TMPDIR", home.path());
        job.env("NCCL_SOCKET_IFNAME", "lo").exits(0)
    };
    for (words, parts) in [
        (
            "docker run --rm train app",
            &["PATH=/opt/sumcast-hook:/image train app", "class _Vote"][..],
        ),
        ("docker run -e PYTHONPATH=/own train", &["PATH=/opt/sumcast-hook:/own train"]),
        ("apptainer exec i.sif app", &["/.cache/sumcast/python-", ":/image "]),
        ("srun --container-image=i app", &["-hook:ro+nofail", " app /opt/sumcast-hook\n"]),
    ] {
        let printed = start(words);
        assert_has(&printed.stdout, parts);
        assert!(!printed.stdout.contains(",PYTHONPATH") && !printed.stderr.contains("may bypass"));
    }
    for words in ["docker run unpulled", "docker run --env-file f train"] {
        let printed = start(words);
        assert!(
            !printed.stdout.contains("hook") && printed.stderr.contains("may bypass"),
            "{words}"
        );
    }
}

#[test]
fn apptainer_still_gets_the_hosts_search_path() {
    for (words, own) in [("apptainer exec i", "/own"), ("env PYTHONPATH=/own apptainer exec i", "")]
    {
        let mut job = dry_run(&format!("--servers a -- {words}"));
        let report = job.env("HOME", "/home/a").env("PYTHONPATH", own).json();
        let variables = &report["variables"];
        assert!(variables["APPTAINERENV_PYTHONPATH"].is_null(), "{variables}");
        assert_has(variables["PYTHONPATH"].as_str().unwrap(), &["/home/a/.cache/sumcast/", own]);
    }
}
