//! What release 0.1.0 wrote or ran with, in tests/v1: two configs, a status and a timeline.

use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::support::{Run, Server, all_reduce, connect, program};

const V1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/v1");

fn read_json(path: impl AsRef<Path>) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

fn has_fields(today: &Value, stored: &Value) -> bool {
    stored.as_object().unwrap().iter().all(|(name, field)| {
        today.get(name).is_some_and(|today| !field.is_object() || has_fields(today, field))
    })
}

#[test]
fn old_configs_start_a_server_whose_status_has_the_old_fields() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("token"), "secret\n").unwrap();
    let status_with = |name: &str| {
        let config = folder.path().join(name);
        fs::copy(format!("{V1}/{name}"), &config).unwrap();
        let mut serve = program("serve --listen 127.0.0.1:0 --config");
        let server = Server::spawn(serve.arg(config).env("SUMCAST_TOKEN", "secret"));
        server.status_command().arg("--format=json").env("SUMCAST_TOKEN", "secret").json()
    };
    let stored = read_json(format!("{V1}/status.json"));
    assert_eq!(status_with("packaged.toml")["format_version"], stored["format_version"]);
    let (today, stored) = (&status_with("server.toml")["servers"][0], &stored["servers"][0]);
    assert!(has_fields(today, stored), "{today}");
    for setting in ["threads", "max_memory_bytes", "link_bits_per_second"] {
        assert_eq!(today[setting], stored[setting]);
    }
}

#[test]
fn a_timeline_has_the_old_fields() {
    let trace = tempfile::NamedTempFile::new().unwrap();
    let mut server = Server::start(&format!("--trace {}", trace.path().display()));
    all_reduce(&connect(2, &server.address, &[]), 1 << 20, |_| ());
    server.stop();
    let (today, stored) = (read_json(trace.path()), read_json(format!("{V1}/trace.json")));
    assert_eq!(today["otherData"]["format_version"], stored["otherData"]["format_version"]);
    for old in stored["traceEvents"].as_array().unwrap() {
        let mut events = today["traceEvents"].as_array().unwrap().iter();
        assert!(events.any(|event| event["ph"] == old["ph"] && has_fields(event, old)), "{old}");
    }
}
