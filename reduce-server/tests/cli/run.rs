use std::fs;
use std::net::TcpListener;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::support::{PROGRAM, Run, Server, assert_has, clean, program};

pub const PLUGIN_FOLDER: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/stand-in");

/// `run` only reads the plugin's symbols, so a library with one of them can stand in.
pub static PLUGIN: LazyLock<String> = LazyLock::new(|| {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    fs::write(folder.path().join("table.c"), "int ncclCollNetPlugin_v11 = 1;\n").unwrap();
    clean("cc")
        .args(["-shared", "-Wl,-soname,libnccl-net-sumcast.so", "-o", "table.so", "table.c"])
        .current_dir(&folder)
        .exits(0);
    fs::create_dir_all(PLUGIN_FOLDER).unwrap();
    let path = format!("{PLUGIN_FOLDER}/libnccl-net-sumcast.so");
    fs::rename(folder.path().join("table.so"), &path).unwrap();
    path
});

pub fn run(words: &str) -> Command {
    let mut command = program(&format!("run {words}"));
    command.env("SUMCAST_PLUGIN", &*PLUGIN);
    command
}

pub fn dry_run(words: &str) -> Command {
    run(&format!("--no-check --dry-run --format json {words}"))
}

#[test]
fn the_job_gets_the_variables() {
    let server = Server::start("");
    let printed = run(&format!("--timeout 60 --servers {} -- env", server.address)).exits(0);
    assert_has(&printed.stderr, &["1 of 1 server ready"]);
    assert_has(
        &printed.stdout,
        &[
            &format!("SUMCAST_SERVERS={}\n", server.address),
            "NCCL_NET_PLUGIN=sumcast\n",
            &format!("LD_LIBRARY_PATH={PLUGIN_FOLDER}\n"),
            "NCCL_COLLNET_ENABLE=1\n",
            "NCCL_MIN_NCHANNELS=24\n",
            "NCCL_SUMCAST_CHANNELS=24\n",
            "NCCL_DEBUG=WARN\n",
        ],
    );
}

#[test]
fn a_server_counts_once_under_two_names() {
    let server = Server::start("");
    let list = format!("{},{}", server.address, server.address.replace("127.0.0.1", "localhost"));
    let printed = run(&format!("--timeout 60 --servers {list} -- true")).exits(0);
    assert_has(&printed.stderr, &["1 of 1 server ready"]);
}

#[test]
fn with_no_servers_it_runs_on_worker_shards() {
    let printed = run("-- env").exits(0);
    assert_has(&printed.stderr, &["among themselves"]);
    assert!(!printed.stdout.contains("SUMCAST_SERVERS"));
    let refused = run("-- env").env("SUMCAST_WORKER_SHARDS", "off").exits(1);
    assert_has(&refused.stderr, &["--servers", "SUMCAST_WORKER_SHARDS"]);
}

#[test]
fn the_users_values_stand_wherever_they_were_set() {
    let conf = tempfile::NamedTempFile::new().unwrap();
    fs::write(&conf, "NCCL_MIN_NCHANNELS=4\nNCCL_DEBUG=TRACE\n").unwrap();
    let mut command = dry_run("-- srun --export=ALL,NCCL_COLLNET_ENABLE=0 app");
    command.env("NCCL_CONF_FILE", conf.path()).env("NCCL_DEBUG", "INFO");
    let printed = command.env_remove("SUMCAST_PLUGIN").env("NCCL_NET_PLUGIN", &*PLUGIN).exits(0);
    let expected = json!({
        "NCCL_COLLNET_ENABLE": "0",
        "NCCL_DEBUG": "INFO",
        "NCCL_IGNORE_COLLNET_MISMATCH": "1",
        "NCCL_MIN_NCHANNELS": "4",
        "NCCL_NET_GDR_READ": "1",
        "NCCL_NET_PLUGIN": *PLUGIN,
        "NCCL_NET_PLUGIN_REF_COUNT": "1",
    });
    assert_eq!(serde_json::from_str::<Value>(&printed.stdout).unwrap()["variables"], expected);
    assert_has(&printed.stderr, &["NCCL_COLLNET_ENABLE=0 keeps"]);
}

#[test]
fn another_plugin_is_replaced_unless_the_network_needs_it() {
    let printed = run("-- printenv NCCL_NET_PLUGIN").env("NCCL_NET_PLUGIN", "spcx").exits(0);
    assert_eq!(printed.stdout, "sumcast\n");
    assert_has(&printed.stderr, &["takes the place of NCCL_NET_PLUGIN=spcx"]);

    let on_efa = |words: &str, code| {
        program(words).env("NCCL_NET_PLUGIN", "ofi").env("FI_PROVIDER", "efa").exits(code)
    };
    let printed = on_efa("run --servers a -- env", 0);
    assert_has(&printed.stderr, &["EFA needs its own NCCL plugin"]);
    let set = printed.stdout.lines().filter_map(|line| line.split('=').next());
    assert_eq!(Vec::from_iter(set), ["FI_PROVIDER", "NCCL_CONF_FILE", "NCCL_NET_PLUGIN", "PATH"]);
    assert_has(&on_efa("run --strict -- env", 1).stderr, &["EFA", "--strict"]);
    let forced = on_efa(&format!("run --plugin {PLUGIN_FOLDER} -- env"), 0);
    assert_has(&forced.stdout, &["NCCL_NET_PLUGIN=sumcast"]);
}

#[test]
fn flags_reach_the_ranks() {
    let report = dry_run("--servers red[8-9] --link 12345M --strict --job a;b -- app").json();
    for (name, value) in [
        ("SUMCAST_SERVERS", "red8:8918,red9:8918"),
        ("SUMCAST_LINK_RATE", "12345000000bit/s"),
        ("SUMCAST_STRICT", "on"),
        ("NCCL_NET", "Sumcast"),
        ("SUMCAST_JOB", "a;b"),
    ] {
        assert_eq!(report["variables"][name], value);
    }
    let report = dry_run("--link 100G -- app").env("SLURM_JOB_ID", "7").json();
    assert_eq!(report["variables"]["SUMCAST_LINK_RATE"], "100Gbit/s");
    assert_eq!(report["variables"]["SUMCAST_JOB"], "slurm-7");
}

#[test]
fn only_the_first_node_warns() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["torchrun", "srun"] {
        crate::forwarding::install_stand_in(&folder, name, "true");
    }
    // An address for documentation, which no host has. Nothing is sent to it.
    let elsewhere = "./torchrun --rdzv_backend=c10d --rdzv-endpoint 192.0.2.1:29400";
    for (words, mpi_rank, warns) in [
        ("true --node_rank=0", "", true),
        ("true --node_rank=3", "", false),
        ("true", "1", false),
        (elsewhere, "", false),
        (&format!("./srun {elsewhere}"), "", true),
        ("./torchrun --rdzv-backend c10d --rdzv-endpoint 127.0.0.1", "", true),
    ] {
        let mut command = run(&format!("-- {words}"));
        command.current_dir(&folder).env("OMPI_COMM_WORLD_RANK", mpi_rank);
        let stderr = command.env("NCCL_ALGO", "Ring").exits(0).stderr;
        assert_eq!((stderr.contains("NCCL_ALGO"), stderr.is_empty()), (warns, !warns), "{stderr}");
    }
}

#[test]
fn a_setting_that_defeats_the_servers_is_warned_of() {
    for (name, value, warns) in [
        ("NCCL_DEBUG", "INFO  # for now", true),
        ("NCCL_ALGO", "Ring,Tree", true),
        ("NCCL_ALGO", "^CollNetChain", true),
        ("NCCL_ALGO", "^NVLS", false),
        ("NCCL_ALGO", "allgather:ring", false),
        ("NCCL_ALGO", "ring;AllReduce:CollNetChain", false),
        ("NCCL_ALGO", "allreduce:ring;allgather:collnetdirect", true),
        ("NCCL_PROTO", "LL", true),
        ("NCCL_PROTO", "allreduce:^Simple", true),
        ("NCCL_PROTO", "^LL128;broadcast:LL", false),
        ("NCCL_NET", "IB", true),
        ("NCCL_COLLNET_NODE_THRESHOLD", "16", true),
        ("NCCL_MAX_NCHANNELS", "2", true),
        ("NCCL_MIN_NCHANNELS", "2", true),
        ("NCCL_MIN_NCHANNELS", "8", false),
        ("NCCL_TUNER_PLUGIN", "ofi", true),
        ("NCCL_NET_GDR_READ", "0", true),
        ("NCCL_CTA_POLICY", "1", true),
        ("NCCL_CTA_POLICY", "2", false),
        ("SUMCAST_SERVER", "red1", true),
        ("SUMCAST_WIRE", "BF16", false),
    ] {
        let stderr = dry_run("-- app").env(name, value).exits(0).stderr;
        assert_eq!(stderr.contains(name), warns, "{name}={value}: {stderr}");
    }
}

#[test]
fn the_channels_are_those_of_the_plan() {
    let planned = |flags: &str| {
        let plan = program(&format!("plan --format json {flags}")).json();
        plan["rows"][2]["channels"].as_u64().unwrap()
    };
    let channels = |words: &str, wire| -> u64 {
        let report = dry_run(&format!("--servers 127.0.0.1,127.0.0.2 {words}"))
            .env("SUMCAST_WIRE", wire)
            .json();
        report["variables"]["NCCL_MIN_NCHANNELS"].as_str().unwrap().parse().unwrap()
    };
    let fast = planned("--workers 4 --link 10G");
    assert!((9..=16).contains(&fast));
    assert_eq!(channels("--workers 4 --link 10G -- app", "exact"), 16);
    assert_eq!(channels("--workers 4 --link 10G -- app", "bf16"), 24);
    assert_eq!(channels("--link 1G -- torchrun --nnodes=2:64 app", "exact"), 24);
    assert_eq!(channels("--workers 2 --link 1G -- app", "exact"), 8);
    assert_eq!(channels("--workers 2 --link 1G -- app", "bf16"), 16);
}

#[test]
fn a_name_gets_the_channels_for_any_number_of_hosts_behind_it() {
    let channels = |servers: &str, flags: &str| -> u64 {
        let report = dry_run(&format!("--servers {servers} {flags} -- app")).json();
        report["variables"]["NCCL_MIN_NCHANNELS"].as_str().unwrap().parse().unwrap()
    };
    let mut gained = false;
    for (workers, link) in [(4, "1G"), (5, "8G"), (16, "10G")] {
        let flags = format!("--workers {workers} --link {link}");
        let addresses: Vec<_> = (1..=workers).map(|host| format!("127.0.0.{host}")).collect();
        let each: Vec<_> =
            (1..=workers).map(|count| channels(&addresses[..count].join(","), &flags)).collect();
        let named = channels("localhost", &flags);
        assert_eq!(Some(&named), each.iter().max(), "{flags}");
        gained |= named > each[0];
    }
    assert!(gained);
}

#[test]
fn failed_servers_are_a_warning_unless_it_is_strict() {
    let mut command = program("serve --listen 0 --threads 1");
    let (open, locked) = (Server::start(""), Server::spawn(command.env("SUMCAST_TOKEN", "x")));
    let both = format!("--timeout 60 --servers {},{} -- echo ran", open.address, locked.address);
    let printed = run(&both).exits(0);
    assert_has(&printed.stderr, &[&locked.address, "token is needed", "1 of 2 servers ready"]);
    assert_eq!(printed.stdout, "ran\n");

    let holder = TcpListener::bind("127.0.0.1:0").unwrap();
    let silent = holder.local_addr().unwrap().to_string();
    let down = format!("--servers {silent} --timeout 100ms -- echo ran");
    let printed = run(&down).exits(0);
    assert_has(&printed.stderr, &["no server is ready", &silent]);
    assert_eq!(printed.stdout, "ran\n");

    for (words, cause) in [
        (&*both, "token is needed"),
        (&down, &silent),
        ("-- env NCCL_ALGO=Ring echo ran", "NCCL_ALGO"),
        ("-- ssh -V", "ssh does not pass"),
    ] {
        let printed = run(&format!("--strict {words}")).exits(1);
        assert_has(&printed.stderr, &["--strict allows no fallback", cause]);
        assert_eq!(printed.stdout, "");
    }
}

#[test]
fn bad_settings_stop_it_before_the_job_starts() {
    for (words, part) in [
        ("--servers a:port -- app", "\"a:port\""),
        ("--servers , -- app", "--servers is empty"),
        ("--token-file /absent -- app", "/absent"),
        ("--token-file /dev/stdin -- app", "the ranks could not read it"),
        ("--plugin /absent.so -- app", "/absent.so"),
        ("--plugin /proc/version -- app", "not a shared library"),
        ("--plugin /bin/ls -- app", "exports no ncclCollNetPlugin_v"),
        ("--servers a -- env SUMCAST_SERVERS=b app", "both a flag and the command"),
        ("--plugin a -- env NCCL_NET_PLUGIN=b app", "both a flag and the command"),
        ("-- env SUMCAST_WIRE=fp4 app", "SUMCAST_WIRE"),
        ("-- env SUMCAST_METRICS=yes app", "SUMCAST_METRICS"),
        ("-- env SUMCAST_SUMMARY=0 app", "SUMCAST_SUMMARY"),
    ] {
        assert_has(&dry_run(words).exits(1).stderr, &[part]);
    }
}

#[test]
fn the_users_own_choice_of_plugin_is_checked() {
    let folder = tempfile::tempdir().unwrap();
    let choose = |name: &str, code| {
        let mut command = dry_run("-- app");
        command.env("SUMCAST_PLUGIN", "").env("LD_LIBRARY_PATH", folder.path());
        command.env("NCCL_NET_PLUGIN", name).exits(code).stderr
    };
    let absent = "/absent/libnccl-net-sumcast.so";
    assert_has(&choose(absent, 1), &["NCCL_NET_PLUGIN", absent]);
    assert_has(&choose(&format!("{absent},{}", *PLUGIN), 0), &[absent]);
    assert!(!choose(&PLUGIN, 0).contains("NCCL_NET_PLUGIN"));
    let in_command = dry_run("-- env NCCL_NET_PLUGIN=ofi app").exits(0).stderr;
    assert_has(&in_command, &["=ofi keeps all-reduce away"]);

    assert_has(&choose("sumcast-test", 0), &["none of this host's library folders"]);
    fs::copy(&*PLUGIN, folder.path().join("libnccl-net-sumcast-test.so")).unwrap();
    for name in ["sumcast-test", "libnccl-net-sumcast-test.so"] {
        assert!(!choose(name, 0).contains("NCCL_NET_PLUGIN"));
    }
}

#[test]
fn the_plugin_is_found_beside_the_program_and_under_its_prefix() {
    let prefix = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let root = prefix.path().canonicalize().unwrap();
    for name in ["bin", "lib", "libexec/sumcast", "a,b"] {
        fs::create_dir_all(root.join(name)).unwrap();
    }
    // A copy could still be open for writing in another test's child, and then would not start.
    fs::hard_link(PROGRAM, root.join("bin/reduce-server")).unwrap();
    for name in [
        "lib/libnccl-net-sumcast.so",
        "libexec/sumcast/libnccl-net-sumcast.so",
        "bin/libnccl_net_sumcast.so",
    ] {
        fs::copy(&*PLUGIN, root.join(name)).unwrap();
        let mut installed = clean(root.join("bin/reduce-server"));
        let report = installed.args(["run", "--dry-run", "--format=json", "app"]).json();
        assert_eq!(report["variables"]["SUMCAST_PLUGIN"], root.join(name).to_str().unwrap());
    }

    let in_folder = || dry_run("--plugin a,b -- app").current_dir(&root).exits(1).stderr;
    assert_has(&in_folder(), &["cannot find the plugin", "cargo install", "cargo build"]);
    fs::copy(&*PLUGIN, root.join("a,b/libnccl-net-sumcast.so")).unwrap();
    assert_has(&in_folder(), &["no comma"]);
}

#[test]
fn the_status_and_signals_are_the_jobs_own() {
    run("-- sh -c").arg("exit 42").exits(42);
    assert_eq!(run("-- sh -c").arg("kill -TERM $$").finish().status.signal(), Some(15));
    let job =
        run("-q -- sh -c").arg("echo $$").stdout(std::process::Stdio::piped()).spawn().unwrap();
    let id = job.id();
    assert_eq!(job.wait_with_output().unwrap().stdout, format!("{id}\n").as_bytes());
    assert_has(&run("-- no-such-launcher").exits(127).stderr, &["no-such-launcher", "PATH"]);
    assert_has(&run("-- A=1 app").exits(127).stderr, &["set variables with `env`"]);
    run("-- /").exits(126);
}

#[test]
fn a_dry_run_prints_what_a_shell_can_run_and_no_token() {
    let odd = "it's $HOME; `x` *";
    let mut command = run("--dry-run -- sh -c");
    command.args(["echo \"$NCCL_DEBUG $0\"", odd]).env("SUMCAST_TOKEN", "hunter2");
    let script = command.exits(0).stdout;
    assert!(!script.contains("hunter2"));
    assert_eq!(clean("sh").args(["-c", &script]).exits(0).stdout, format!("WARN {odd}\n"));
}

#[test]
fn a_token_in_the_command_is_warned_of_and_never_printed() {
    let folder = tempfile::tempdir().unwrap();
    let hydra = folder.path().join("mpiexec");
    // Written here, it could still be open in another test's child, and then would not start.
    let write = r"printf '#!/bin/sh\necho HYDRA\n' >$0 && chmod +x $0";
    clean("sh").args(["-c", write]).arg(&hydra).exits(0);
    for (words, code) in [
        ("--dry-run -- srun --export=SUMCAST_TOKEN=hunter2 app", 0),
        (&format!("--dry-run -- {} -genv SUMCAST_TOKEN hunter2 app", hydra.display()), 0),
        ("-- SUMCAST_TOKEN=hunter2 app", 127),
    ] {
        let printed = run(words).exits(code);
        assert_has(&printed.stderr, &["any user can read the token"]);
        assert!(!(printed.stdout + &printed.stderr).contains("hunter2"), "{words}");
    }
}

#[test]
fn the_token_file_is_found_from_any_folder_and_its_flag_wins() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("token"), "right").unwrap();
    let server = Server::start(&format!("--token-file {}", folder.path().join("token").display()));
    for (flag, name, value) in
        [("", "SUMCAST_TOKEN_FILE", "token"), ("--token-file token", "SUMCAST_TOKEN", "wrong")]
    {
        let mut job = run(&format!("--timeout 60 --servers {} {flag} -- env -C /", server.address));
        job.args([PROGRAM, "status", "--timeout=60"])
            .env(name, value)
            .current_dir(&folder)
            .exits(0);
    }
}
