use std::fs;
use std::process::Command;

use crate::run::PLUGIN;
use crate::support::{Run, Server, assert_has, clean, program};

fn doctor(words: &str) -> Command {
    let mut command = program(&format!("doctor {words}"));
    command.env("SUMCAST_PLUGIN", &*PLUGIN).env("NCCL_SOCKET_IFNAME", "lo");
    command.env("SUMCAST_TRANSPORT", "tcp");
    command
}

#[test]
fn full_size_data_really_goes_through_the_server() {
    let mut server = Server::start("");
    let words = format!("--servers {} --timeout 60 --python false --format json", server.address);
    let report = doctor(&words).json();
    let path = &report["servers"][0];
    assert_eq!(path["interface"], "lo");
    assert_eq!(path["version"], env!("CARGO_PKG_VERSION"));
    for figure in ["bits_per_second", "round_trip_seconds", "mtu_bytes"] {
        assert!(path[figure].as_f64().unwrap() > 0.0, "{path}");
    }
    assert!(server.status()["totals"]["bytes_received"].as_u64().unwrap() >= 256 << 10);
    assert!(!server.stop().contains("WARN"));
}

#[test]
fn each_fault_has_its_fix() {
    let server = Server::spawn(program("serve --listen 0 --threads 1").env("SUMCAST_TOKEN", "x"));
    let locked = format!("--servers {} --timeout 60", server.address);
    for (flags, (name, value), parts) in [
        (&*locked, ("SUMCAST_TOKEN", "y"), ["wrong token", "fix: have `reduce-server serve"]),
        ("", ("NCCL_SOCKET_IFNAME", "none0"), ["lo (127.0.0.1)", "fix: name one"]),
        ("", ("NCCL_ALGO", "Ring"), ["NCCL_ALGO=Ring keeps", "unset it"]),
        ("", ("SUMCAST_PLUGIN", "/bin/ls"), ["exports no", "give the path"]),
    ] {
        let printed = doctor(&format!("--python false {flags}")).env(name, value).exits(1);
        assert_has(&printed.stdout, &parts);
        assert_eq!(printed.stdout.matches("FAULT").count(), 1, "{}", printed.stdout);
        assert_has(&printed.stderr, &["error: 1 fault on"]);
    }
}

#[test]
fn it_finds_the_nccl_that_the_loader_gives_pytorch() {
    let site = tempfile::tempdir().unwrap();
    for (name, text) in [
        ("torch/__init__.py", "raise SystemExit('too slow to import')"),
        (
            "torch/lib/torch.c",
            "int ncclGetVersion(int *); int f(int *v) { return ncclGetVersion(v); }",
        ),
        ("torch-2.8.0.dist-info/METADATA", "Name: torch\nVersion: 2.8.0\n"),
        ("own/nccl.c", "int ncclGetVersion(int *v) { *v = 22703; return 0; }"),
    ] {
        fs::create_dir_all(site.path().join(name).parent().unwrap()).unwrap();
        fs::write(site.path().join(name), text).unwrap();
    }
    let build = "cc -shared -fPIC -Wl,-soname,libnccl.so.2 -o own/libnccl.so.2 own/nccl.c && \
                 cc -shared -fPIC -o torch/lib/libtorch_cuda.so torch/lib/torch.c own/libnccl.so.2";
    clean("sh").args(["-c", build]).current_dir(&site).exits(0);
    let ask = || {
        let mut command = doctor("--timeout 60");
        command.env("PYTHONPATH", site.path()).env("LD_LIBRARY_PATH", site.path().join("own"));
        command
    };
    let found = format!("PyTorch 2.8.0 loads NCCL 2.27.3 from {}/own/", site.path().display());
    assert_has(&ask().exits(0).stdout, &[&found]);
    let by_path = ask().env_remove("SUMCAST_PLUGIN").env("NCCL_NET_PLUGIN", &*PLUGIN).exits(1);
    assert_has(&by_path.stdout, &["ignores a plugin's path"]);
}
