use serde_json::Value;

use crate::support::{Run, assert_has, program};

fn rows(flags: &str) -> Vec<Value> {
    program(&format!("plan --format json {flags}")).json()["rows"].as_array().unwrap().clone()
}

#[test]
fn gains_follow_the_formula_up_to_one_server_per_worker() {
    let rows = rows("--workers 8 --link 100G");
    assert_eq!(rows.len(), 9);
    for (servers, row) in rows.iter().enumerate() {
        let (n, k) = (8.0, servers as f64);
        let expected = (n * n + k * n - 2.0 * k) / (n * n);
        assert!((row["gain"].as_f64().unwrap() - expected).abs() < 1e-9, "{row}");
        let window = row["window_bytes"].as_u64().unwrap();
        assert!(row["channels"].as_u64().unwrap() * (2 << 20) >= window, "{row}");
    }
    let text = program("plan --workers 8 --link 12.5GB/s").exits(0).stdout;
    assert_has(&text, &["100 Gbit/s", "1.375 x", "1.750 x", "NCCL channels", "add nothing"]);
}

#[test]
fn faster_servers_reach_the_limit_sooner() {
    let rows = rows("--workers 8 --link 100G --server-link 400G");
    assert_eq!(rows.len(), 3);
    assert!((rows[2]["gain"].as_f64().unwrap() - 1.75).abs() < 1e-9);
}

#[test]
fn the_table_ends_at_the_limit_on_servers() {
    assert_eq!(rows("--workers 1024 --link 1G").len(), 257);
    let text = program("plan --workers 1024 --link 1G").exits(0).stdout;
    assert_has(&text, &["at most 256 servers"]);
    assert!(text.lines().count() < 50, "{text}");
}

#[test]
fn nics_add_up_and_share_the_servers() {
    let (two, fast) = (
        rows("--workers 4 --link 100G --nics 2"),
        rows("--workers 4 --link 200G --server-link 100G"),
    );
    assert_eq!([two.len(), fast.len()], [9; 2]);
    let rate = |row: &Value| (row["bits_per_second"].as_f64().unwrap() / 1e6).round();
    assert!(two.iter().zip(&fast).all(|(two, fast)| rate(two) == rate(fast)));
}

#[test]
fn compression_gains_only_where_the_codec_keeps_up() {
    let gain = |flags: &str| rows(flags)[0]["compressed_gain"].as_f64().unwrap();
    assert!((2.3..2.7).contains(&gain("--workers 4 --link 1G")));
    assert!((1.1..1.3).contains(&gain("--workers 4 --link 1G --gradients f32")));
    assert!((gain("--workers 4 --link 400G") - 1.0).abs() < 1e-6);
}

#[test]
fn a_step_is_as_long_as_its_transfers_or_its_computing() {
    let plan = |flags: &str| {
        let report = program(&format!("plan --format json --workers 4 --link 1G {flags}")).json();
        let steps = report["rows"]
            .as_array()
            .unwrap()
            .iter()
            .map(|row| row["step_seconds"].as_f64().unwrap());
        (report["step"]["nccl_alone_seconds"].as_f64().unwrap(), Vec::from_iter(steps))
    };
    // 1.5 times 400 MB at 125 MB/s, after the forward pass.
    let (alone, ours) = plan("--parameters 100M --compute 300ms");
    assert!(
        (alone - 4.9).abs() < 1e-6 && ours.len() == 5 && ours[4] < ours[0] && ours[0] < 0.5 * alone
    );
    let (alone, ours) = plan("--parameters 0.1b --compute 300ms --job fsdp");
    assert!((alone - 4.8).abs() < 1e-6 && ours.len() == 1 && ours[0] < 0.5 * alone);
    assert_eq!(plan("--parameters 1e6 --compute 1s --job lora"), (1.0, vec![1.0]));
    assert_has(
        &program("plan --workers 4 --link 1G --parameters 7 --compute 1s").exits(2).stderr,
        &["7B"],
    );
    assert_has(
        &program("plan --workers 4 --link 1G --parameters 7B").exits(2).stderr,
        &["--compute"],
    );
}
