//! docker/monitoring, under a real Prometheus from the folder in `SUMCAST_TEST_PROMETHEUS`.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

const FILES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docker/monitoring");

fn tool(name: &str) -> Command {
    Command::new(Path::new(&std::env::var_os("SUMCAST_TEST_PROMETHEUS").unwrap()).join(name))
}

#[test]
#[ignore = "needs Prometheus"]
fn each_alert_fires_for_its_fault_alone() {
    let cases = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/loopback/alerts.test.yaml");
    let output = tool("promtool").args(["test", "rules", cases]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

#[test]
#[ignore = "needs Prometheus"]
fn every_query_has_an_answer_for_a_real_job() {
    let host = own_loopback().ip();
    let [web, of_server, of_ranks] = [9090, 9918, 9920].map(|port| format!("{host}:{port}"));
    let servers = [Server::with_flags(&["--metrics", &of_server, "--link-rate", "10G"])];
    let name = "a \"job\" \\ {}";
    let job = Job::start(3, &servers, &[("SUMCAST_METRICS", &of_ranks), ("SUMCAST_JOB", name)]);
    job.connect_ring();

    let folder = tempfile::tempdir().unwrap();
    let targets = [9918, 9920, 9921, 9922].map(|port| format!("{host}:{port}"));
    let config = json!({
        "global": {"scrape_interval": "1s"},
        "rule_files": [format!("{FILES}/alerts.yaml")],
        "scrape_configs": [{"job_name": "sumcast", "static_configs": [{"targets": targets}]}],
    });
    fs::write(folder.path().join("prometheus.yml"), config.to_string()).unwrap();
    let mut prometheus = tool("prometheus");
    prometheus.arg(format!("--web.listen-address={web}")).current_dir(&folder);
    prometheus.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
    let _prometheus = Process::spawn(&mut prometheus);
    let answer = |query: &str| {
        until(query, || {
            job.reduce([Work::f32_sum(300_000)]);
            job.run(&Order::Exchange);
            let url = format!("http://{web}");
            let output =
                tool("promtool").args(["query", "-o", "json", "instant", &url, query]).output();
            let samples: Vec<Value> = serde_json::from_slice(&output.unwrap().stdout).ok()?;
            let value = samples.first()?["value"][1].as_str()?.parse::<f64>().ok()?;
            value.is_finite().then(|| (value, samples[0]["metric"].clone()))
        })
    };

    let (_, labels) = answer("count by (job_name) (rate(sumcast_plugin_failovers_total[1m])) == 3");
    assert_eq!(labels["job_name"], name);
    let dashboard = fs::read_to_string(format!("{FILES}/dashboard.json")).unwrap();
    let dashboard: Value = serde_json::from_str(&dashboard).unwrap();
    for panel in dashboard["panels"].as_array().unwrap() {
        for target in panel["targets"].as_array().unwrap() {
            let query = target["expr"].as_str().unwrap();
            let (value, _) =
                answer(&query.replace("$__rate_interval", "1m").replace("$job_name", ".*"));
            eprintln!("{value} = {query}");
        }
    }
    // The rules' own cases are made up, and so would pass with a name that nothing exports.
    let text = fs::read_to_string(format!("{FILES}/alerts.yaml")).unwrap()
        + &dashboard["templating"].to_string();
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with("sumcast_")).for_each(|metric| _ = answer(metric));
}
