use nix::sys::signal::Signal::{SIGHUP, SIGINT, SIGTERM, SIGUSR1};

use crate::support::{
    PROGRAM, Run, Server, all_reduce, assert_has, clean, connect, program, try_connect,
};

const BYTES: usize = 1 << 18;

#[test]
fn a_job_moves_off_a_draining_server_and_goes_on() {
    let (mut leaving, staying) = (Server::start("--drain-timeout 1h"), Server::start(""));
    let job = connect(3, &format!("{},{}", leaving.address, staying.address), &[]);
    all_reduce(&job, BYTES, |_| ());
    assert_has(&leaving.stop(), &["1 group to leave", "drained"]);

    let received = || staying.status()["totals"]["bytes_received"].as_u64().unwrap() as usize;
    let before = received();
    all_reduce(&job, BYTES, |_| ());
    assert!(received() - before >= 3 * BYTES);
}

#[test]
fn a_job_with_nowhere_to_go_is_served_to_its_end_and_no_new_one_is() {
    let mut server = Server::start("--metrics 0 --drain-timeout 1h");
    let job = connect(2, &server.address, &[]);
    server.signal(SIGTERM);
    server.wait_for_log("draining: waiting");

    assert_has(&server.get("/healthz"), &["503", "draining"]);
    assert_eq!(server.status()["draining"], true);
    for outcome in try_connect(2, &server.address, &[]) {
        assert_has(&outcome.err().unwrap().to_string(), &["shutting down"]);
    }
    let mut run =
        program(&format!("run --strict --timeout 60 --servers {} -- true", server.address));
    assert_has(&run.env("NCCL_NET_PLUGIN", "sumcast").exits(1).stderr, &["is draining"]);
    all_reduce(&job, BYTES, |_| ());

    drop(job);
    assert_eq!(server.wait().0, Some(0));
}

#[test]
fn the_timeout_ends_the_wait() {
    let mut server = Server::start("--drain-timeout 100ms");
    let _job = connect(2, &server.address, &[]);
    server.signal(SIGTERM);
    let (code, log) = server.wait();
    assert_eq!(code, Some(1));
    assert_has(&log, &["1 group still connected", "--drain-timeout"]);
}

#[test]
fn a_second_signal_ends_the_wait() {
    let mut server = Server::start("--drain-timeout 1h");
    let _job = connect(2, &server.address, &[]);
    server.signal(SIGINT);
    server.wait_for_log("draining: waiting");
    server.signal(SIGINT);
    let (code, log) = server.wait();
    assert_eq!(code, Some(1));
    assert_has(&log, &["stopped by a second signal, with 1 group"]);
}

fn start_behind(wrapper: &str, flags: &[&str]) -> Server {
    let serve = [PROGRAM, "serve", "--listen=127.0.0.1:0", "--threads=1", "--drain-timeout=1h"];
    Server::spawn(clean(wrapper).args(flags).args(serve))
}

#[test]
fn a_hangup_drains_and_another_does_not_end_the_wait() {
    let mut server = start_behind("env", &["--default-signal=HUP"]);
    let job = connect(2, &server.address, &[]);
    server.signal(SIGHUP);
    server.wait_for_log("draining: waiting");
    server.signal(SIGHUP);
    server.signal(SIGUSR1);
    server.wait_for_log("ignoring SIGUSR1");
    drop(job);
    assert_eq!(server.wait().0, Some(0));
}

#[test]
fn under_nohup_a_hangup_does_nothing() {
    let mut server = start_behind("nohup", &[]);
    server.signal(SIGHUP);
    server.signal(SIGUSR1);
    server.wait_for_log("ignoring SIGUSR1");
    assert_eq!(server.status()["draining"], false);
}
