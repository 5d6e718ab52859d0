//! The samples have each program's layout, as its source prints it, and invented figures.

use super::parse;

const NIXLBENCH: &str = "\
Op type (--op_type=[READ,WRITE])                            : READ
Block Size (B)      Batch Size     B/W (GB/Sec)   Avg Lat. (us)  Avg Prep (us)  P99 Prep (us)  Avg Post (us)  P99 Post (us)  Avg Tx (us)    P99 Tx (us)
------------------------------------------------------------
4096                2              0.750000       5.5            9.0            9.0            1.0            2.0            9.9            12.0
";
const OLD_NIXLBENCH: &str = "\
Block Size (B)      Batch Size     Avg Lat. (us)  B/W (MiB/Sec)  B/W (GiB/Sec)  B/W (GB/Sec)
4096                1              8.25           476.8          0.4657         0.5
";
const TEBENCH: &str = "\
$ tebench --op_type write --start_block_size 65536
BlkSize (B)   Batch   BW (GB/S)     Avg Lat (us)  Avg Tx (us)   P99 Tx (us)   P999 Tx (us)
I0101 10:00:00.000001 77 engine.cpp:12] 1 2 3 4 5 6 7
65536         4       21.500000     12.2          11.9          15.0          19.0
";
const MORI: &str = "\
+-------------+-----------+----------------+---------------+---------------+--------------+--------------+
| MsgSize (B) | BatchSize | TotalSize (MB) | Max BW (GB/s) | Avg Bw (GB/s) | Min Lat (us) | Avg Lat (us) |
+-------------+-----------+----------------+---------------+---------------+--------------+--------------+
|    32768    |     64    |      2.10      |     40.00     |     38.50     |    52.43     |    54.50     |
";
const UCCL: &str = "\
[Client] Connected to 127.0.0.1:4000 id=0
[Client]   1.0 MB :  80.00 Gbps |  10.00 GB/s  | 0.000125 s
[Server] DUAL-WRITE    256 B :   0.08 Gbps |   0.01 GB/s | 0.000025 s
";
const MOONCAKE: &str = "\
I0101 10:00:00.1 9 transfer_engine_bench.cpp:500] Test completed: duration 3.00, batch count 90, throughput 2.50 GB/s
+ transfer_engine_bench --block_size=1048576 --batch_size 8 --operation=write --report_unit=Mb
I0101 10:00:09.1 9 transfer_engine_bench.cpp:500] Test completed: duration 3.00, batch count 90, throughput 4000.00 Mb/s
";
const NCCL_TESTS: &str = "\
# Collective test starting: sendrecv_perf
#       size         count      type   redop    root     time   algbw   busbw #wrong     time   algbw   busbw #wrong
#        (B)    (elements)                               (us)  (GB/s)  (GB/s)            (us)  (GB/s)  (GB/s)
           0             0     float     sum      -1     0.20    0.00    0.00      0     0.20    0.00    0.00    N/A
node:1:1 [0] NCCL INFO Launch mode Parallel
           8             2     float     sum      -1     8.00    0.00    0.00      0      N/A     N/A     N/A    N/A
     1048576        262144     float    none      -1    52.43   20.00   30.00      0    41.94   25.00   37.50    N/A
";
const PERFTEST: &str = "\
                    RDMA_Read Bidirectional BW Test
 Dual-port       : OFF\t\tDevice         : mlx5_0
 #bytes     #iterations    BW peak[MB/sec]    BW average[MB/sec]   MsgRate[Mpps]
 4096       1000             2100.00            2000.00\t\t     0.512000
                    RDMA_Write BW Test
 #bytes    #sl      #iterations    BW peak[Gb/sec]    BW average[Gb/sec]   MsgRate[Mpps]
 8192       3           1000           0.00               80.00                  1.220703
                    Send Latency Test
 #bytes #iterations    t_min[usec]    t_max[usec]  t_typical[usec]    t_avg[usec]    t_stdev[usec]   99% percentile[usec]
 2       1000          1.10           9.00         1.25     \t       1.50        \t0.30   \t\t2.00
";
const OSU: &str = "\
# OSU MPI-CUDA Bi-Directional Bandwidth Test v7.4
# Datatype: MPI_CHAR.
# Size      Bandwidth (MB/s)          Validation
512                  1500.00                Pass
1024                 2500.00                Fail
# OSU MPI Allreduce Latency Test v5.9
# Size       Avg Latency(us)     Min Latency(us)     Max Latency(us)  Iterations
4000                    8.00                7.00                9.00        1000
";
const IPERF3: &str = "\
[ ID] Interval           Transfer     Bitrate         Retr  Cwnd
[  5]   0.00-1.00   sec  1.10 GBytes  9.45 Gbits/sec    0   1.20 MBytes
[ ID] Interval           Transfer     Bitrate         Retr
[  5]   0.00-2.00   sec   120 MBytes   500 Mbits/sec    7             sender
[  5]   0.00-2.04   sec  95.4 MBytes   400 Mbits/sec                  receiver
iperf Done.
Starting Test: protocol: TCP, 2 streams, 65536 byte blocks, omitting 0 seconds, 2 second test, tos 0
[ ID][Role] Interval           Transfer     Bitrate         Retr
[  5][TX-C]   0.00-2.00   sec  1.00 GBytes  4.10 Gbits/sec    0             sender
[  5][TX-C]   0.00-2.00   sec  1.00 GBytes  4.00 Gbits/sec                  receiver
[  7][TX-C]   0.00-2.00   sec  1.00 GBytes  4.10 Gbits/sec    0             sender
[  7][TX-C]   0.00-2.00   sec  1.00 GBytes  4.00 Gbits/sec                  receiver
[SUM][TX-C]   0.00-2.00   sec  2.00 GBytes  8.20 Gbits/sec    0             sender
[SUM][TX-C]   0.00-2.00   sec  2.00 GBytes  8.00 Gbits/sec                  receiver
[  9][RX-C]   0.00-2.00   sec  1.00 GBytes   500 MBytes/sec    0             sender
[ 11][RX-C]   0.00-2.00   sec  1.00 GBytes   500 MBytes/sec    0             sender
[SUM][RX-C]   0.00-2.00   sec  2.00 GBytes  1000 MBytes/sec    0             sender
";
const NCCL_HEADINGS: &str = "\
#       size         count      type   redop    root     time   algbw   busbw  #wrong     time   algbw   busbw  #wrong
";
/// A row, in the pieces that nccl-tests prints one by one.
const NCCL_ROW: [&str; 3] = [
    "     2097152        524288     float     sum      -1",
    "   100.00   20.97   31.46       0",
    "    50.00   41.94   62.91      16\n",
];
const NCCL_ROW_READ: [&str; 2] = [
    "float sum out-of-place 1x2097152 20.97 100.00",
    "float sum in-place 1x2097152 41.94 50.00 16 WRONG",
];

/// What launchers and log collectors put before line `n` of the process on `host`.
const PREFIXES: [fn(usize, usize) -> String; 11] = [
    |host, _| format!("{:>2}: ", 9 + host),
    |host, _| format!("[1,{host}]<stdout>:"),
    |host, _| format!("[prterun-login-77@1,{host}]<stdout>: "),
    |host, _| format!("gpu-{host}.cluster: "),
    |host, _| format!("10.0.0.{host}: "),
    |host, _| format!("[rank{host}]:"),
    |host, _| format!("worker-{host}  | "),
    |host, _| format!("node{host} "),
    |host, _| {
        ["(head, rank=0, pid=7) ", "\x1b[36m(worker1, rank=1, pid=8, ip=10.0.0.2)\x1b[0m "][host]
            .into()
    },
    |host, n| format!("[pod/job-{host}/main] 2026-03-01T10:00:{:02}.{}Z ", n / 3, 17 * n),
    |host, n| format!("Mar 01 10:00:{n:02} host{host} bench[42]: "),
];

fn rows(log: &str) -> Vec<String> {
    let describe = |row: crate::results::Row| {
        assert!(row.is_imported() && !row.verified && row.gbps == 8.0 * row.gb_s);
        let latency = row.latency_us.map(|time| format!(" {time:.2}")).unwrap_or_default();
        let (operation, batch, size, rate) =
            (&row.operation, row.batch_size, row.size_bytes, row.gb_s);
        let figures = format!("{batch}x{size} {rate}{latency}");
        let parts = [operation, &row.direction, &figures, &row.wrong_data().unwrap_or_default()];
        Vec::from_iter(parts.map(String::as_str).into_iter().filter(|it| !it.is_empty())).join(" ")
    };
    parse("name", "file", log).into_iter().map(describe).collect()
}

const SAMPLES: [(&str, &[&str]); 10] = [
    (NIXLBENCH, &["read 2x4096 0.75 5.50"]),
    (OLD_NIXLBENCH, &["1x4096 0.5 8.25"]),
    (TEBENCH, &["write 4x65536 21.5 12.20"]),
    (MORI, &["64x32768 38.5 54.50"]),
    (UCCL, &["1x1048576 10 125.00", "1x256 0.01 25.00"]),
    (MOONCAKE, &["128x65536 2.5", "write 8x1048576 0.5"]),
    (
        NCCL_TESTS,
        &[
            "sendrecv float sum out-of-place 1x8 0.001 8.00",
            "sendrecv float out-of-place 1x1048576 20 52.43",
            "sendrecv float in-place 1x1048576 25 41.94",
        ],
    ),
    (
        PERFTEST,
        &["read both-ways 1x4096 2.097152", "write 1x8192 10", "send latency 1x2 0.0016 1.25"],
    ),
    (
        OSU,
        &[
            "mpi-cuda bandwidth both-ways 1x512 1.5",
            "mpi-cuda bandwidth both-ways 1x1024 2.5 WRONG",
            "mpi allreduce latency 1x4000 0.5 8.00",
        ],
    ),
    (
        IPERF3,
        &[
            "tcp 1x131072 0.05",
            "tcp out on 2 streams 1x65536 1",
            "tcp in on 2 streams 1x65536 1.048576",
        ],
    ),
];

fn prefixed(log: &str, prefix: impl Fn(usize) -> String) -> String {
    log.lines().enumerate().map(|(n, line)| format!("{}{line} \r\n", prefix(n))).collect()
}

#[test]
fn each_programs_figures_are_read_whatever_stands_before_the_lines() {
    for (log, expected) in SAMPLES {
        assert_eq!(rows(log), expected);
        assert_eq!(rows(&log.replace(' ', "\u{a0}")), expected, "{log}");
        assert_eq!(rows(&prefixed(log, |n| format!("{n}\t"))), expected, "{log}");
        for prefix in PREFIXES {
            let kept = prefixed(log, |n| prefix(0, n));
            assert_eq!(rows(&kept), expected, "{kept}");
        }
    }
}

#[test]
fn the_mingled_lines_of_two_processes_are_told_apart() {
    for prefix in PREFIXES {
        for (first, second) in [(PERFTEST, OSU), (IPERF3, IPERF3), (NCCL_TESTS, NIXLBENCH)] {
            let logs =
                [(0, first), (1, second)].map(|(host, log)| prefixed(log, |n| prefix(host, n)));
            let lines = (0..20).flat_map(|n| logs.iter().filter_map(move |log| log.lines().nth(n)));
            let mingled = Vec::from_iter(lines).join("\n");
            let [mut found, mut expected] = [rows(&mingled), [rows(first), rows(second)].concat()];
            found.sort();
            expected.sort();
            assert_eq!(found, expected, "{mingled}");
        }
    }
}

#[test]
fn a_table_ends_at_another_programs_headings() {
    for (first, second) in [(OSU, PERFTEST), (PERFTEST, OLD_NIXLBENCH), (MORI, PERFTEST)] {
        assert_eq!(rows(&[first, second].concat()).len(), rows(first).len() + rows(second).len());
    }
}

#[test]
fn a_row_of_nccl_tests_survives_any_message_between_its_pieces() {
    for message in [
        "gpu0:11:12 [0] NCCL INFO Connected all rings\n",
        "42f7e1:11:12 [0] NCCL INFO Connected all rings\nother:1:1 [3] NCCL INFO 8 channels\n",
        "\ngpu0:11:12 [0] net.cc:10 NCCL WARN slow\n",
        "[1700000000.1] [gpu0:11] UCX WARN unused variable\n",
    ] {
        for cuts in [[message, ""], ["", message], [message, message]] {
            let [a, b, c] = NCCL_ROW;
            let log = [NCCL_HEADINGS, a, cuts[0], b, cuts[1], c].concat();
            assert_eq!(rows(&log), NCCL_ROW_READ, "{log}");
            assert_eq!(rows(&prefixed(&log, |_| "gpu0: ".into())), NCCL_ROW_READ, "{log}");
        }
    }
    let tagged =
        [NCCL_HEADINGS].iter().chain(&NCCL_ROW).map(|piece| format!("[1,0]<stdout>:{piece}"));
    assert_eq!(rows(&String::from_iter(tagged)), NCCL_ROW_READ);
    assert_eq!(rows(&[NCCL_HEADINGS, NCCL_ROW[0], NCCL_ROW[1]].concat()), NCCL_ROW_READ[..1]);
}

#[test]
fn nccl_tests_other_layouts_give_only_what_they_say() {
    let old = "# size count type redop time algbw busbw error time algbw busbw error\n\
               4096 1024 float sum 2.0 2.05 3.07 2e-07 2.0 2.05 3.07 3e-01\n";
    let wrong = |verdict| {
        rows(&format!("{old}# Out of bounds values : {verdict}")).concat().matches("WRONG").count()
    };
    assert_eq!([wrong("0 OK"), wrong("3 FAILED")], [0, 2]);

    let cpu_time = "# size count cputime algbw busbw #wrong timestamp\n\
                    4096 1024 2.0 0.25 0.50 1.04858e+06 2026-03-01 10:00:00\n";
    assert_eq!(rows(cpu_time), ["out-of-place 1x4096 0.25 1048580 WRONG"]);
}

#[test]
fn iperf3s_json_gives_what_was_received() {
    let test = serde_json::json!({
        "start": { "test_start": { "protocol": "UDP", "num_streams": 1, "blksize": 1448 } },
        "end": { "sum_sent": { "bits_per_second": 9e9 }, "sum_received": { "bits_per_second": 2e9 } },
    });
    assert_eq!(rows(&format!("$ iperf3 -J\n{test:#}\n{test:#}\n")), ["udp 1x1448 0.25"; 2]);
}

#[test]
fn damaged_logs_give_only_finite_figures() {
    let whole = SAMPLES.map(|(log, _)| log).concat();
    let whole = [whole.clone(), prefixed(&whole, |n| PREFIXES[9](0, n))]
        .map(|it| Vec::from_iter(it.chars()));
    let mut random = fastrand::Rng::with_seed(11);
    for case in 0..100 {
        let mut log = whole[case % 2].clone();
        for _ in 0..150 {
            let at = random.usize(..log.len());
            log[at] = random.choice("é\n |:#09e-.]\x1b".chars().collect::<Vec<_>>()).unwrap();
        }
        for row in parse("name", "file", &log.iter().collect::<String>()) {
            assert!(row.gb_s.is_finite() && row.gb_s >= 0.0 && row.size_bytes > 0, "{row:?}");
        }
    }
}
