//! Real Open MPI, and a second "host" that inherits nothing.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::run::{PLUGIN, PLUGIN_FOLDER, run};
use crate::support::{Run, assert_has, clean};

const TOKEN: &str = "correct-horse";

/// Stands in for ssh, and keeps what any user of that host could read.
const AGENT: &str = r#"
while [ "${1#-}" != "$1" ]; do shift; done
shift
echo "$*" >> remote-command
exec env -i PATH="$PATH" HOME="$PWD" TMPDIR="$PWD" LD_LIBRARY_PATH=/there PYTHONPATH=/there sh -c "$*"
"#;
const RANK: &str = r#"echo "$SUMCAST_SERVERS $SUMCAST_TOKEN $NCCL_COLLNET_ENABLE $NCCL_NET_PLUGIN $LD_LIBRARY_PATH $PYTHONPATH $NCCL_DEBUG $OWN""#;

/// What each rank prints. `RANK` in `words` stands for one rank on the other host.
fn ranks_see(mut mpirun: Command, words: &str, variables: &[(&str, &str)]) -> Vec<String> {
    let folder = TempDir::new().unwrap();
    let expand = |text: &str| text.replace("RANK", "--host 127.0.0.2:2 -n 1 sh rank");
    for (name, text) in [("agent", AGENT), ("rank", RANK), ("app", &expand("RANK\nRANK\n"))] {
        fs::write(folder.path().join(name), text).unwrap();
    }
    mpirun.args(["--allow-run-as-root", "--oversubscribe", "--mca", "plm_rsh_agent", "sh agent"]);
    mpirun.args(["--mca", "oob_tcp_if_include", "lo"]).args(expand(words).split(' '));
    mpirun.current_dir(&folder).env("HOME", folder.path()).env("TMPDIR", folder.path());
    mpirun.env("SUMCAST_TOKEN", TOKEN).env("OWN", "own").envs(variables.iter().copied());
    let arguments = format!("{:?}", mpirun.get_args());

    let printed = mpirun.exits(0).stdout;
    let remote = fs::read_to_string(folder.path().join("remote-command")).unwrap();
    assert!(!remote.contains(TOKEN), "{arguments}: {remote}");
    printed.lines().map(|line| line.trim().into()).collect()
}

#[test]
fn mpirun_alone_forwards_nothing() {
    assert_eq!(ranks_see(clean("mpirun"), "RANK", &[]), ["/there /there"]);
}

#[test]
fn every_rank_gets_the_variables_however_the_user_forwards_theirs() {
    let list = [("OMPI_MCA_mca_base_env_list", "OWN")];
    for (launcher, words, variables, rest) in [
        ("mpirun", "RANK : RANK", &[][..], "WARN"),
        ("timeout 100 mpiexec", "-x OWN RANK : -x OWN RANK", &[], "WARN own"),
        ("mpirun", "-x NCCL_DEBUG=INFO RANK : RANK", &[], "INFO"),
        ("mpirun", "--mca mca_base_env_list OWN RANK : RANK", &[], "WARN own"),
        ("mpirun", "RANK : RANK", &list, "WARN own"),
        ("mpirun", "--app app", &[], "WARN"),
    ] {
        let command = run(&format!("--no-check --servers a,b:7 -- {launcher}"));
        let expected = format!("a:8918,b:7 {TOKEN} 1 {} /there /there {rest}", *PLUGIN);
        assert_eq!(ranks_see(command, words, variables), [&*expected; 2], "{words}");
    }
}

#[test]
fn search_paths_that_the_user_forwards_are_extended() {
    let here = [("LD_LIBRARY_PATH", "/here"), ("PYTHONPATH", "/here")];
    let command = run("--no-check --servers a -- mpirun -x LD_LIBRARY_PATH -x PYTHONPATH");
    let seen = ranks_see(command, "RANK", &here).concat();
    let library = format!(" sumcast {PLUGIN_FOLDER}:/here ");
    assert_has(&seen, &[&library, "/.cache/sumcast/python-", ":/here WARN"]);
}
