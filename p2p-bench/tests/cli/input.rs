//! Flags and plans, good and bad.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::support::{BENCH, Job, Outcome, QUICK};

#[test]
fn bad_input_gets_one_message_before_anything_is_measured() {
    for (ranks, flags, cause) in [
        (2, "--sizes 0", "at least 1 byte"),
        (2, "--sizes 4X", "not a size"),
        (2, "--sizes 100000G", "do not fit"),
        (2, "--sizes 15E --batch-size 9", "does not fit"),
        (2, "--size-min 4K", "needs both"),
        (2, "-g 8", "start one rank for each GPU"),
        (1, "", "takes two ranks"),
        (3, "run", "not 3"),
        (2, "--backends tcp,gloo", "gloo"),
        (2, "--backends tcp --device gpu", "tcp: it cannot use --device gpu"),
        (2, "--interface nic9", "\"nic9\" is not up"),
        (2, "--ib-hca mlx9_9", "\"mlx9_9\", which is no RDMA device"),
        (2, "--output-dir /dev/null/out", "cannot write to the output folder"),
        (2, "--output-dir /proc/out", "cannot write to the output folder"),
        (2, "run /nowhere.toml", "/nowhere.toml"),
        (1, "matrix", "two ranks or more"),
        (3, "matrix --backend nixl", "nixl: it is not installed"),
        (2, "matrix --backend mpi --interface lo", "mpi: only the launcher's options"),
    ] {
        let outcome = Job::of(ranks, flags).run();
        outcome.assert_fails_with(cause);
        assert_eq!(outcome.stdout, "", "{flags}");
    }
}

#[test]
fn ranks_with_other_flags_do_not_hang() {
    let mut job = Job::of(1, "--sizes 8");
    job.command.args([":", "-np", "1", BENCH, "--sizes", "16"]);
    job.run().assert_fails_with("other flags than rank 0");
}

#[test]
fn a_rank_that_starts_mpi_and_never_answers_is_not_awaited_for_ever() {
    let silent = "import ctypes, signal\n\
                  ctypes.CDLL('libmpi.so', ctypes.RTLD_GLOBAL).MPI_Init(None, None)\n\
                  signal.pause()";
    let mut job = Job::of(1, "--timeout 500ms");
    job.command.args([":", "-np", "1", "python3", "-c", silent]);
    job.run().assert_fails_with("the other ranks do not answer within 500ms");
}

#[test]
#[ignore = "needs root"]
fn it_runs_under_srun_and_says_once_what_srun_lacks() {
    let folder = tempfile::tempdir().unwrap();
    let run = format!("{BENCH} --backends tcp,shm,mpi --sizes 8 --format json {QUICK}");
    let mut slurm = Command::new("sh");
    slurm.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/slurm.sh")).arg(folder.path());
    slurm.arg(format!("srun -n 2 --mpi=pmix {run} && srun -n 2 --mpi=none {run}"));
    let outcome = Outcome::from(slurm.output().unwrap());
    outcome.assert_fails_with("add --mpi=pmix");
    assert_eq!(outcome.json()["rows"].as_array().unwrap().len(), 3);
}

#[test]
fn benchp2ps_flags_and_a_plan_mean_the_same_and_a_dry_run_writes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let (plan, out) = (folder.path().join("plan.toml"), folder.path().join("out"));
    let text = "\u{feff}version = 1\r\nbackends = [\"SHM\"]\r\nsize_min = \"1K\"\r\nsize_max = \"20k\"\r\n\
                size_step_factor = 4\r\niters = 9\r\nbatch_size = 2\r\nop_type = \"read\"\r\nasync_api = true\r\n";
    fs::write(&plan, text).unwrap();
    let dry_run = |flags: &str| {
        let outcome =
            Job::of(2, &format!("run {flags} --dry-run --format json")).output_dir(&out).run();
        assert!(outcome.succeeded && !out.exists(), "{outcome:#?}");
        outcome.json()
    };
    let mut flags = Job::of(
        2,
        "run --backends shm --sizes 1 --size-min 1K --size-max 20K --size-step-factor 4",
    );
    flags.command.args(
        "--iters 3 --num-blocks 2 --op-type read --device cpu --async-api --dry-run".split(' '),
    );
    flags.command.args(["--ib-hca", "", "--skip-wheel-install", "--format", "json"]);
    let planned = dry_run(&format!("{} --iters 3", plan.display()));
    assert_eq!(planned, flags.run().json());
    let sizes: Vec<_> =
        planned["points"].as_array().unwrap().iter().map(|it| &it["size_bytes"]).collect();
    assert_eq!(
        json!([sizes, planned["settings"]["method"]["iters"]]),
        json!([[1024, 4096, 16384], 3])
    );
}

#[test]
fn the_command_lines_of_nccl_tests_run_as_they_are() {
    let flags = "-b 8 -e 128 -f 4 -g 1 -t 1 -c 0 -n 3 -w 0 -z 1 -G 0 -T 300 --format json";
    let run = Job::of(2, &format!("{flags} --backends shm --duration 1ms")).run();
    assert_eq!(run.counts("size_bytes"), ["shm 128 1", "shm 32 1", "shm 8 1"]);
    assert_eq!(Job::new(2, &format!("{flags} --backend mpi")).run().rows().len(), 3);
}

#[test]
fn a_tilde_that_no_shell_has_seen_is_the_home_folder() {
    let home = tempfile::tempdir().unwrap();
    fs::write(home.path().join("plan.toml"), "output_dir = \"~/out\"").unwrap();
    let mut job = Job::quick("plan.toml --backends shm --sizes 8");
    job.command.current_dir(home.path()).env("HOME", home.path());
    assert!(job.run().succeeded && home.path().join("out/p2p_run.json").exists());
}
