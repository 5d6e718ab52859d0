use crate::support::{Run, Server, all_reduce, assert_has, connect, program, try_connect};

const TOKEN: &str = "correct-horse-battery";
/// Set aside for documentation, so no host has it and nothing gets to listen there.
const ELSEWHERE: &str = "192.0.2.77:0";

#[test]
fn an_address_past_loopback_needs_a_token_or_no_auth() {
    let serve = |flags| program(&format!("serve --listen {ELSEWHERE} {flags}"));
    assert_has(&serve("").exits(1).stderr, &["needs a token", "--token-file", "--no-auth"]);
    assert_has(&serve("").env("SUMCAST_TOKEN", " ").exits(1).stderr, &["needs a token"]);
    // With either, it gets as far as trying the address.
    assert_has(&serve("--no-auth").exits(1).stderr, &["cannot listen"]);
    assert_has(&serve("").env("SUMCAST_TOKEN", TOKEN).exits(1).stderr, &["cannot listen"]);
}

#[test]
fn only_the_token_opens_a_server_and_it_never_shows() {
    let folder = tempfile::tempdir().unwrap();
    let (file, trace) = (folder.path().join("token"), folder.path().join("trace"));
    std::fs::write(&file, format!("\u{feff}{TOKEN} \r\n")).unwrap();
    let mut server = Server::start(&format!(
        "--verbose --metrics 0 --token-file {} --trace {}",
        file.display(),
        trace.display()
    ));

    let job = connect(2, &server.address, &[("SUMCAST_TOKEN", TOKEN)]);
    let mut seen = String::new();
    for (token, cause) in [("", "token is needed"), ("correct-horse-staple", "wrong token")] {
        let stderr = server.status_command().env("SUMCAST_TOKEN", token).exits(1).stderr;
        assert_has(&stderr, &[cause, &server.address]);
        seen += &stderr;
        for outcome in try_connect(2, &server.address, &[("SUMCAST_TOKEN", token)]) {
            assert_has(&outcome.err().unwrap().to_string(), &[cause]);
        }
    }
    all_reduce(&job, 1 << 16, |_| ());
    assert!(server.metric(&["sumcast_auth_failures_total"]) >= 4.0);

    for format in ["--format=text", "--format=json"] {
        let mut status = server.status_command();
        let printed = status.args(["-v", format]).env("SUMCAST_TOKEN_FILE", &file).exits(0);
        seen += &(printed.stdout + &printed.stderr);
    }
    seen += &server.get("/metrics");
    drop(job);
    seen += &server.stop();
    seen += &std::fs::read_to_string(trace).unwrap();
    assert!(!seen.contains("correct-horse"), "{seen}");
}

#[test]
fn encryption_is_on_unless_both_sides_turn_it_off() {
    for (flags, own, other) in [("", "on", "off"), ("--encrypt OFF", "off", "on")] {
        let server = Server::start(flags);
        let stderr = server.status_command().env("SUMCAST_ENCRYPT", other).exits(1).stderr;
        assert_has(&stderr, &["set SUMCAST_ENCRYPT alike", &server.address]);
        server.status_command().env("SUMCAST_ENCRYPT", own).exits(0);
        all_reduce(&connect(2, &server.address, &[("SUMCAST_ENCRYPT", own)]), 1 << 20, |_| ());
    }
    assert_has(&program("serve --encrypt maybe").exits(2).stderr, &["--encrypt", "on", "off"]);
    let stderr = program("serve").env("SUMCAST_ENCRYPT", "maybe").exits(1).stderr;
    assert_has(&stderr, &["SUMCAST_ENCRYPT"]);
}

#[test]
fn a_bad_token_file_stops_the_server_from_starting() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("token");
    let error = || program("serve --listen 0 --token-file").arg(&file).exits(1).stderr;
    assert_has(&error(), &[file.to_str().unwrap(), "No such file"]);
    for (text, cause) in [("\n".into(), "empty"), (format!("{TOKEN}\nsecond"), "one line")] {
        std::fs::write(&file, text).unwrap();
        assert_has(&error(), &[cause]);
        assert!(!error().contains(TOKEN));
    }
}
