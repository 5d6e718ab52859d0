//! The output folder, `report` and `compare`.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::{Job, Outcome, assert_keeps, local, read_json};

const NIXLBENCH: &str =
    "Block Size (B)  Batch Size  B/W (GB/Sec)  Avg Lat. (us)\n4096  1  0.5  8.0\n";
/// A p2p_run.json with one row of round figures.
const ONE_ROW: &str = include_str!("one_row.json");

fn text(folder: &Path, name: &str) -> String {
    fs::read_to_string(folder.join(name)).unwrap()
}

fn report(folder: &Path, flags: &[&str]) -> Outcome {
    local(&[&["report", "--output-dir", folder.to_str().unwrap()], flags].concat())
}

fn assert_has_every_report(folder: &Path, rows: usize) {
    let sheet = text(folder, "p2p_results.csv");
    assert!(sheet.starts_with(
        "backend,size_bytes,size,batch_size,message_bytes,message_size,gbps,gb_per_s,latency_us,role,source,"
    ));
    assert_eq!(sheet.lines().count(), 1 + rows);
    assert!(text(folder, "p2p_summary.csv").starts_with(
        "backend,best_bandwidth_gb_s,best_bandwidth_size,best_bandwidth_batch,best_bandwidth_message_size,\
         best_latency_us,best_latency_size,best_latency_batch,best_latency_message_size,points,"
    ));
    let metrics = text(folder, "p2p_metrics.json");
    let names: Vec<_> =
        metrics.lines().skip(2).take(10).map(|line| line.split('"').nth(1).unwrap()).collect();
    assert_eq!(
        names.join(","),
        "backend,size_bytes,gbps,gb_s,latency_us,role,batch_size,operation,source,raw_line"
    );
    assert!(text(folder, "p2p_results.md").contains("## Every point"));
    let page = text(folder, "p2p_report.html");
    assert_eq!(page.matches("<circle").count(), 2 * rows);
    assert!(!page.contains("src=") && !page.contains("href=\"http") && !page.contains("<script"));
    assert!(fs::read(folder.join("p2p_comparison.png")).unwrap().starts_with(b"\x89PNG"));
}

#[test]
fn a_run_fills_its_folder_and_never_replaces_one_unasked() {
    let out = tempfile::tempdir().unwrap();
    let folder = &out.path().join("new/folder");
    let run = |flags: &str| Job::quick(flags).output_dir(folder).run();
    assert!(run("--backends tcp,shm --sizes 8,4K --batch-size 2").succeeded);
    assert_has_every_report(folder, 4);
    assert!(text(folder, "p2p_results.csv").contains("\ntcp,4096,4 KiB,2,8192,8 KiB,"));
    assert!(text(folder, "logs/tcp_rank1.log").contains("write of 2 x 4 KiB"));
    let saved = read_json(&folder.join("p2p_run.json"));
    assert!(
        saved["machines"][1]["mpi"].as_str().unwrap().contains("MPI")
            && saved["is_complete"] == true
    );

    run("--backends shm --sizes 8").assert_fails_with("holds earlier results");
    assert_eq!(read_json(&folder.join("p2p_run.json")), saved);
    let mine = ["notes.txt", "logs/train_rank0.log"];
    mine.iter().for_each(|name| fs::write(folder.join(name), "mine").unwrap());
    assert!(run("--backends shm --sizes 8 --overwrite").succeeded);
    assert!(!folder.join("logs/tcp_rank1.log").exists());
    assert_eq!(mine.map(|name| text(folder, name)), ["mine"; 2]);
}

#[test]
fn allreduce_gets_the_same_reports() {
    let out = tempfile::tempdir().unwrap();
    let run = || Job::new(2, "--backend mpi -b 8 -e 32 -n 3").output_dir(out.path()).run();
    assert!(run().succeeded);
    assert_has_every_report(out.path(), 3);
    assert_eq!(
        read_json(&out.path().join("p2p_metrics.json"))[0]["operation"],
        "float sum out-of-place"
    );
    run().assert_fails_with("holds earlier results");
}

#[test]
fn a_log_joins_stored_results_once_and_its_name_stays_text() {
    let out = tempfile::tempdir().unwrap();
    let (folder, log) = (out.path(), out.path().join("bench.log"));
    fs::write(folder.join("p2p_run.json"), ONE_ROW).unwrap();
    fs::write(&log, [b"\xff\n", NIXLBENCH.as_bytes()].concat()).unwrap();
    for _ in 0..2 {
        let outcome = report(folder, &["--from-log", &format!("@<script>|x={}", log.display())]);
        assert!(outcome.succeeded && outcome.stdout.contains("(own log)"), "{outcome:#?}");
    }
    assert_has_every_report(folder, 2);
    let (stored, saved): (Value, _) =
        (serde_json::from_str(ONE_ROW).unwrap(), read_json(&folder.join("p2p_run.json")));
    assert_keeps(&saved["rows"][0], &stored["rows"][0]);
    assert_keeps(&saved["machines"], &stored["machines"]);
    assert!(text(folder, "p2p_results.csv").contains("\n'@<script>|x,4096,"));
    assert!(text(folder, "p2p_results.md").contains(r"| @\<script\>\|x (own log) |"));

    report(folder, &["--from-log", "nixl=/etc/passwd"])
        .assert_fails_with("has no results of nixlbench");
    report(folder, &["--from-log", "nixl=/nowhere"]).assert_fails_with("cannot read /nowhere");
    report(folder, &["--from-log", "nixl"]).assert_fails_with("BACKEND=PATH");
    assert_eq!(read_json(&folder.join("p2p_run.json")), saved);
}

#[test]
fn a_log_that_is_read_again_adds_nothing_though_stored_figures_lose_their_last_bit() {
    let out = tempfile::tempdir().unwrap();
    let log = out.path().join("nccl.log");
    let lines = (1..=100).map(|size| format!("{size} 1 234.56 0.00 0.00 0 345.67 0.00 0.00 0\n"));
    let heading = "# size count time algbw busbw #wrong time algbw busbw #wrong\n";
    fs::write(&log, heading.to_owned() + &String::from_iter(lines)).unwrap();
    for _ in 0..2 {
        assert!(report(out.path(), &["--from-log", &format!("nccl={}", log.display())]).succeeded);
        assert_eq!(text(out.path(), "p2p_results.csv").lines().count(), 1 + 200);
    }
}

/// Two sweeps, of which the second has `wrong` elements in place at its last size.
fn nccl_tests_log(wrong: u32) -> String {
    let heading = "# size count type redop time algbw busbw #wrong time algbw busbw #wrong\n";
    let line =
        |size: u32, wrong| format!("{size} 1 float sum 2.0 4.00 6.00 0 2.0 4.00 6.00 {wrong}\n");
    [heading, &line(8192, 0), heading, &line(4096, 0), &line(8192, wrong)].concat()
}

#[test]
fn wrong_elements_in_a_log_show_in_every_report_and_fail_a_comparison() {
    let out = tempfile::tempdir().unwrap();
    let [(good, good_text), (bad, bad_text)] = [0, 48].map(|wrong| {
        let [folder, log] = ["", ".log"].map(|end| out.path().join(format!("{wrong}{end}")));
        fs::write(&log, nccl_tests_log(wrong)).unwrap();
        let outcome = report(&folder, &["--from-log", &format!("nccl={}", log.display())]);
        assert!(outcome.succeeded, "{outcome:#?}");
        (folder, outcome.stdout)
    });
    let sentence = "Wrong data (48 elements): nccl (own log) float sum in-place, run 2, 8 KiB.";
    assert!(
        bad_text.contains(sentence) && !good_text.to_lowercase().contains("wrong"),
        "{bad_text}"
    );
    for name in ["p2p_results.md", "p2p_report.html"] {
        assert!(text(&bad, name).contains(sentence) && text(&bad, name).contains("48 WRONG"));
    }
    assert!(text(&bad, "p2p_results.csv").ends_with(",nccl-tests,2,true,48\n"));
    let rows = read_json(&bad.join("p2p_metrics.json"));
    assert_eq!(
        Value::from_iter((0..6).map(|row| rows[row]["run"].clone())),
        json!([1, 1, 2, 2, 2, 2])
    );

    let [good, bad] = [&good, &bad].map(|folder| folder.to_str().unwrap());
    for old in [good, bad] {
        local(&["compare", old, bad]).assert_fails_with("has wrong data at 1 point");
    }
    let mended = local(&["compare", bad, good]);
    assert!(mended.succeeded && mended.stdout.contains(sentence), "{mended:#?}");
}

#[test]
fn benchp2ps_folder_is_read_but_its_reports_are_not_replaced_unasked() {
    let out = tempfile::tempdir().unwrap();
    let folder = out.path();
    report(folder, &[]).assert_fails_with("holds no results");
    fs::create_dir(folder.join("logs")).unwrap();
    for (name, log) in [
        ("nixl_rank0.log", NIXLBENCH),
        ("uccl_rank0.log", "[Server] 1.0 KB : 1.00 Gbps | 0.12 GB/s | 0.000008 s"),
        ("uccl_rank1.log", "[Client] 1.0 KB : 2.00 Gbps | 0.25 GB/s | 0.000004 s"),
    ] {
        fs::write(folder.join("logs").join(name), log).unwrap();
    }
    fs::write(folder.join("p2p_results.csv"), "theirs").unwrap();
    report(folder, &[]).assert_fails_with("holds earlier results");
    let rows = report(folder, &["--overwrite", "--format", "json"]).json()["rows"].take();
    assert_eq!(
        rows.as_array().unwrap().iter().map(|row| &row["gbps"]).collect::<Vec<_>>(),
        [4.0, 2.0]
    );
}

#[test]
fn compare_fails_only_on_a_regression_beyond_the_noise() {
    let out = tempfile::tempdir().unwrap();
    let [old, new] = ["p2p_run.json", "new.json"].map(|name| out.path().join(name));
    fs::write(old, ONE_ROW).unwrap();
    let compare = |pointer: &str, change: fn(f64) -> Value| {
        let mut results: Value = serde_json::from_str(ONE_ROW).unwrap();
        let field = results.pointer_mut(pointer).unwrap();
        *field = change(field.as_f64().unwrap());
        fs::write(&new, results.to_string()).unwrap();
        local(&["compare", out.path().to_str().unwrap(), new.to_str().unwrap()])
    };
    assert!(compare("/rows/0/gb_s", |rate| json!(0.95 * rate)).succeeded);
    assert!(compare("/rows/0/gb_s", |rate| json!(3.0 * rate)).stdout.contains("1 better"));
    compare("/rows/0/gb_s", |rate| json!(0.5 * rate)).assert_fails_with("1 regression");
    compare("/rows/0/latency_us", |time| json!(2.0 * time)).assert_fails_with("1 regression");
    compare("/rows/0/size_bytes", |_| json!(1)).assert_fails_with("no point in common");
    compare("/format_version", |_| json!(2)).assert_fails_with("needs a newer p2p-bench");
}

#[test]
fn compare_refuses_files_that_hold_no_figures_of_ours() {
    let out = tempfile::tempdir().unwrap();
    let file = out.path().join("results");
    for (contents, cause) in [
        (r#"[{"backend": "tcp", "size_bytes": 8, "gb_per_s": 1}]"#, "row 1 has no gb_s"),
        ("backend,size_bytes\ntcp,8\n", "give the folder or its p2p_run.json"),
        ("[]", "holds no points"),
    ] {
        fs::write(&file, contents).unwrap();
        let file = file.to_str().unwrap();
        local(&["compare", file, file]).assert_fails_with(cause);
    }
}
