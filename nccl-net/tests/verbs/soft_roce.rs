//! What needs the guest's two rails, rxe0 and rxe1, and its switch.

use std::process::Command;

use nix::sys::signal::Signal::{SIGKILL, SIGSTOP};
use sumcast_hardware::Sysfs;

use crate::choice::refusal;
use crate::support::*;
use crate::{AUTO, GPU, assert_all_say};

const ON_FIRST: (&str, &str) = ("NCCL_IB_HCA", "=rxe0:1");
const ON_SECOND: (&str, &str) = ("NCCL_IB_HCA", "^rxe0");
const MTU: u64 = 4096;
const MIB: usize = 1 << 20;

/// Changes the guest's network until it is dropped.
struct Fault(&'static str);

impl Fault {
    fn new(command: &str, undo: &'static str) -> Self {
        shell(command);
        Self(undo)
    }
}

impl Drop for Fault {
    fn drop(&mut self) {
        shell(self.0);
        let is_up = || Sysfs::default().rdma_ports().iter().all(|port| port.is_active());
        until("the rails", || is_up().then_some(()));
    }
}

fn shell(command: &str) {
    assert!(Command::new("sh").args(["-ec", command]).status().unwrap().success(), "{command}");
}

/// How far a counter of each device moves during `work`.
fn counted(counter: &str, work: impl FnOnce()) -> [u64; 2] {
    let read = || {
        // The kernel caches them for 10 ms unless told otherwise.
        shell(
            "for file in /sys/class/infiniband/*/ports/1/hw_counters/lifespan; do echo 0 >$file; done",
        );
        let ports = Sysfs::default().rdma_ports();
        [0, 1].map(|index| ports[index].counter(counter).unwrap())
    };
    let before = read();
    work();
    let after = read();
    [0, 1].map(|index| after[index] - before[index])
}

fn loopback_bytes() -> u64 {
    let text = std::fs::read_to_string("/sys/class/net/lo/statistics/tx_bytes").unwrap();
    text.trim().parse().unwrap()
}

#[test]
#[ignore = "needs RDMA"]
fn the_devices_counters_show_that_verbs_carried_the_data() {
    let servers = [Server::with(&[ON_SECOND])];
    let job = Job::start(2, &servers, &[ON_FIRST, SERVERS_ONLY]);
    let over_tcp = loopback_bytes();
    let packets = counted("sent_pkts", || job.reduce([Work::f32_sum(MIB)]));
    assert!(packets.iter().all(|packets| packets * MTU >= 8 * MIB as u64), "{packets:?}");
    let packets = counted("sent_pkts", || job.run(&Order::UseNet));
    assert!(packets[0] * MTU >= 2 * MIB as u64 && packets[1] == 0, "{packets:?}");
    assert!(loopback_bytes() - over_tcp < 100_000);
}

#[test]
#[ignore = "needs RDMA"]
fn gpu_memory_crosses_the_nic_once_and_is_replayed_from_where_it_lies() {
    let servers = [(); 2].map(|()| Server::with(&[ON_SECOND]));
    // Large slices keep the packets that carry no data few.
    let variables = [ON_FIRST, SERVERS_ONLY, GPU, ("SUMCAST_SLICE", "256KiB")];
    let (job, work) = (Job::start(2, &servers, &variables), Work::f32_sum(MIB / 2));
    // The ranks' device also counts what it sends to itself, which is the copy.
    let crossings = |work: Work| {
        let [packets, _] = counted("sent_pkts", || job.reduce([work]));
        (packets * MTU) as f64 / (2 * work.bytes()) as f64
    };
    let [direct, copied] = work.both_placements().map(crossings);
    println!("each byte crossed {direct:.2} times, and {copied:.2} times in place");
    assert!((1.0..1.3).contains(&direct) && copied >= 2.0, "{direct}, {copied}");

    // The other server reduces its slices, so the replay has both new results and known ones.
    servers[0].signal(SIGSTOP);
    let earlier = servers[1].total("bytes_received");
    job.order(&Order::Reduce(vec![work]));
    until("a result", || (servers[1].total("bytes_received") > earlier).then_some(()));
    servers[0].signal(SIGKILL);
    job.finish();
    job.await_warning_of(&servers[0]);
    assert!(crossings(work) < 1.3);
}

#[test]
#[ignore = "needs RDMA"]
fn a_server_answers_each_rail_on_its_own_and_spreads_a_single_one() {
    let (servers, work) = (Server::several(1), Work::f32_sum(MIB / 4));
    for (rail, device) in ["0", "1"].into_iter().enumerate() {
        let job = Job::start(2, &servers, &[SERVERS_ONLY, ("SUMCAST_TEST_DEVICE", device)]);
        assert_all_say(
            &job,
            &["rxe0:1 with GID 1", "rxe1:1 with GID 1", &format!("on rxe{rail}:1:")],
        );
        let packets = counted("sent_pkts", || job.reduce([work]));
        assert!(packets[rail] * MTU >= 4 * MIB as u64 && packets[1 - rail] == 0, "{packets:?}");
    }
    let job = Job::start(2, &servers, &[SERVERS_ONLY, ON_FIRST]);
    let packets = counted("sent_pkts", || job.reduce([work]));
    assert!(packets[1] * MTU >= 3 * MIB as u64 / 4, "{packets:?}");
}

#[test]
#[ignore = "needs RDMA"]
fn one_packet_in_a_hundred_may_be_lost() {
    // Soft-RoCE retries for ever, so a short timeout costs nothing.
    let quick = ("NCCL_IB_TIMEOUT", "14");
    let servers = [Server::with(&[ON_SECOND, quick])];
    let _loss = Fault::new(
        "for end in p0 p1; do tc qdisc add dev $end root netem loss 1%; done",
        "for end in p0 p1; do tc qdisc del dev $end root; done",
    );
    let job = Job::spawn_each(&servers, &[&[ON_FIRST, quick, GPU], &[ON_SECOND, quick]]);
    job.connect(11);
    let gaps = counted("out_of_seq_request", || {
        job.begin_load();
        job.end_load();
    });
    assert!(gaps.iter().all(|&gaps| gaps > 0), "{gaps:?}");
    job.assert_no_warning();
}

#[test]
#[ignore = "needs RDMA"]
fn a_server_cut_off_in_mid_transfer_stays_out_while_others_have_rdma() {
    let servers = [Server::with(&[ON_SECOND, AUTO])];
    let job = Job::start(2, &servers, &[ON_FIRST, AUTO, TIMED_TIMEOUT]);
    job.begin_load();
    let _cut = Fault::new("ip link set p1 down", "ip link set p1 up");
    job.ranks[0].await_warning("it has lost its RDMA: at the peer, rxe1:1 with GID 1");
    job.end_load();
    assert!(!job.ranks[0].warnings().concat().contains("using TCP"));
}

#[test]
#[ignore = "needs RDMA"]
fn the_only_server_goes_on_over_tcp_when_its_rdma_is_cut() {
    let servers = [Server::with(&[ON_SECOND, AUTO])];
    let job = Job::start(2, &servers, &[ON_FIRST, AUTO, TIMED_TIMEOUT, SERVERS_ONLY]);
    job.begin_load();
    let _cut = Fault::new("ip link set p1 nomaster", "ip link set p1 master br0");
    job.ranks[0].await_warning("using TCP in place of RDMA to server");
    let parts = [
        "rxe0:1 with GID 1 (::ffff:10.79.0.1)",
        "cannot reach GID ::ffff:10.79.0.2",
        "ib_write_bw",
    ];
    assert_mentions(&job.ranks[0].warnings().concat(), &parts);
    servers[0].await_traffic();
    job.end_load();
}

#[test]
#[ignore = "needs RDMA"]
fn a_port_that_is_down_and_an_empty_gid_are_named_with_the_remedy() {
    let message = refusal(&[], &[ON_FIRST, ("NCCL_IB_GID_INDEX", "7")]);
    let parts = ["rxe0:1: GID 7 is empty", "unset NCCL_IB_GID_INDEX", "1 (::ffff:10.79.0.1)"];
    assert_mentions(&message, &parts);

    let _down = Fault::new("ip link set p1 down", "ip link set p1 up");
    until("the port", || (!Sysfs::default().rdma_ports()[1].is_active()).then_some(()));
    let parts = ["rxe1:1 with GID 1 (::ffff:10.79.0.2) is DOWN", "interface up"];
    assert_mentions(&refusal(&[], &[ON_SECOND]), &parts);
    let job = Job::start(1, &[], &[ON_SECOND, AUTO]);
    assert_mentions(&job.ranks[0].warnings().concat(), &["using TCP in place of RDMA", parts[0]]);
}

#[test]
#[ignore = "needs RDMA"]
fn gpu_memory_is_offered_to_nccl_once_peermem_is_there() {
    let pointers = |variables: Variables| {
        let rank = Rank::spawn(Host::LOCAL, &[], variables);
        rank.order(&Order::ListDevices);
        rank.reply()
    };
    let devices = |kinds| Reply::Devices(vec![("rxe0".into(), kinds), ("rxe1".into(), kinds)]);
    assert_eq!(pointers(&[]), devices(1));
    let _module = Fault::new(
        "mount -t tmpfs none /sys/kernel/mm; cd /sys/kernel/mm; mkdir -p memory_peers/nv_mem; \
         touch memory_peers/nv_mem/version",
        "umount /sys/kernel/mm",
    );
    assert_eq!(pointers(&[]), devices(3));
    assert_eq!(pointers(&[("SUMCAST_WIRE", "bf16")]), devices(1));
}

#[test]
#[ignore = "needs RDMA"]
fn run_weighs_rdma_against_compression_and_servers() {
    let run = |words: &str| {
        let mut command = Command::new(&ARTIFACTS.server);
        command.args(["run", "--dry-run", "--workers=8"]).args(words.split(' '));
        command.envs([ON_FIRST, ("NCCL_SOCKET_IFNAME", "=v0"), ("SUMCAST_TOKEN", TOKEN)]);
        let output = command.env_remove("SUMCAST_TRANSPORT").output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    assert_mentions(&run("-- srun app"), &["SUMCAST_TRANSPORT=tcp"]);
    assert_mentions(&run("-- torchrun app"), &["runs without Sumcast"]);
    let [slow, fast] = ["--link-rate=100M", "--link-rate=100G"].map(|it| Server::with_flags(&[it]));
    for (server, launcher, expected) in [
        (&slow, "srun", "runs without Sumcast"),
        (&slow, "torchrun", "NCCL_COLLNET_ENABLE=0"),
        (&fast, "torchrun", "NCCL_COLLNET_ENABLE=1"),
    ] {
        assert_mentions(
            &run(&format!("--servers={} -- {launcher} app", server.address)),
            &[expected],
        );
    }
}

#[test]
#[ignore = "needs RDMA"]
fn ranks_stand_aside_where_run_could_not_see_their_ports() {
    let offer = |variables: Variables| {
        let rank = Rank::spawn(Host::LOCAL, &[], &[&[AUTO, ON_FIRST], variables].concat());
        rank.order(&Order::ListOffers);
        (rank.reply(), rank.warnings().concat())
    };
    let (servers, limit) = (("SUMCAST_SERVERS", "127.0.0.1:1"), "NCCL_SUMCAST_RDMA_LIMIT");
    for (variables, net, collnet) in [
        (&[(limit, "none")][..], false, false),
        (&[(limit, "1"), servers], true, false),
        (&[(limit, "1000"), servers], true, true),
        (&[], true, true),
    ] {
        let (reply, warnings) = offer(variables);
        assert_eq!(reply, Reply::Offers { net, collnet }, "{variables:?}");
        let warned = ["runs without Sumcast", "gain too little"].map(|it| warnings.contains(it));
        assert_eq!(warned, [!net, net && !collnet], "{variables:?}: {warnings}");
    }
}
