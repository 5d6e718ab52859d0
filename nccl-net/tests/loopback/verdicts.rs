//! `connect` ends alike on all ranks, and says why.

use nix::sys::signal::Signal;
use sumcast_nccl_abi::tables::Status;

use crate::support::*;

#[test]
fn settings_that_are_bad_or_differ_on_one_rank_fail_all() {
    let servers = Server::several(2);
    let one_server = servers[0].address.to_string();
    let oddities = [
        ("SUMCAST_WIRE", "bf16"),
        ("SUMCAST_WIRE", "bf17"),
        ("SUMCAST_SERVERS", &one_server),
        ("SUMCAST_SERVERS", ""),
        ("SUMCAST_SERVERS", "127.0.0.1:99999"),
        ("SUMCAST_WORKER_SHARDS", "off"),
        ("SUMCAST_PEER_TIMEOUT", "soon"),
        ("SUMCAST_LINK_RATE", "fast"),
        ("SUMCAST_TRANSPORT", "ib"),
        ("SUMCAST_ENCRYPT", "maybe"),
    ];
    for (index, oddity) in oddities.iter().enumerate() {
        let mut variables: [Variables; 3] = [&[]; 3];
        variables[index % 3] = std::slice::from_ref(oddity);
        let job = Job::spawn_each(&servers, &variables);
        for failure in job.refused() {
            assert_mentions(&failure.warning, &[oddity.0, "left to NCCL's own algorithms"]);
        }
        // NCCL goes on with its ring, over the net table.
        job.run(&Order::UseNet);
    }
}

#[test]
fn a_job_launched_on_unequal_nodes_gets_no_collnet() {
    let node_of =
        |own| [("LOCAL_WORLD_SIZE", own), ("WORLD_SIZE", "12"), ("GROUP_WORLD_SIZE", "2")];
    let servers = Server::several(1);
    Job::start(1, &servers, &node_of("6")).assert_no_warning();
    for version in [8, 11] {
        let job = Job::spawn_on(&[Host::LOCAL], &servers, &node_of("4"));
        job.order(&Order::Listen { version });
        assert_mentions(&job.failures()[0].warning, &["unequal numbers of ranks"]);
    }
}

#[test]
fn verbs_with_no_usable_port_is_an_error_in_both_tables() {
    let variables = [("SUMCAST_TRANSPORT", "verbs"), ("NCCL_IB_DISABLE", "1")];
    let job = Job::spawn_on(&[Host::LOCAL; 2], &Server::several(1), &variables);
    let refusals = job.refused();
    job.order(&Order::UseNet);
    for failure in refusals.into_iter().chain(job.failures()) {
        assert_mentions(&failure.warning, &["SUMCAST_TRANSPORT=verbs, but NCCL_IB_DISABLE is set"]);
    }
}

#[test]
fn a_server_with_another_token_or_encryption_is_left_out() {
    for odd in [("SUMCAST_TOKEN", "another token"), ("SUMCAST_ENCRYPT", "off")] {
        let servers = [Server::with(&[odd])];
        let job = Job::start(3, &servers, &[]);
        job.await_warning_of(&servers[0]);
        assert_mentions(&job.ranks[0].warnings().concat(), &[odd.0]);
        job.reduce([Work::f32_sum(1 << 20)]);

        for failure in Job::spawn_on(&[Host::LOCAL; 2], &servers, &[SERVERS_ONLY]).refused() {
            assert_mentions(&failure.warning, &[&servers[0].address.to_string(), odd.0]);
        }
    }
}

#[test]
fn a_rank_with_another_token_or_encryption_fails_all() {
    for odd in [("SUMCAST_TOKEN", "another token"), ("SUMCAST_ENCRYPT", "off")] {
        for failure in Job::spawn_each(&[], &[&[], &[odd]]).refused() {
            assert_mentions(&failure.warning, &[odd.0]);
        }
    }
}

#[test]
fn a_server_that_is_down_at_the_start_is_taken_in_later() {
    let mut servers = Server::several(2);
    servers[1].signal(Signal::SIGKILL);
    let job = Job::start(3, &servers, &[]);
    job.await_warning_of(&servers[1]);
    job.begin_load();
    servers[1].restart();
    servers[1].await_traffic();
    job.end_load();
}

#[test]
fn one_line_names_the_path_the_interface_and_the_servers() {
    let servers = Server::several(2);
    let addresses = [0, 1].map(|index| servers[index].address.to_string());
    let job = Job::start(2, &servers, &[]);
    for rank in &job.ranks {
        let lines: Vec<_> =
            rank.infos().into_iter().filter(|l| l.contains(&addresses[0])).collect();
        assert_eq!(lines.len(), 1, "{lines:?}");
        assert_mentions(&lines[0], &["over TCP on lo", &addresses[1]]);
    }
    job.assert_no_warning();
}

#[test]
fn settings_come_from_nccl_conf_and_optcasts_variable_too() {
    let servers = Server::several(1);
    let file = tempfile::NamedTempFile::new().unwrap();
    let text = format!(
        "\u{feff}OPTCAST_REDUCTION_SERVERS={}\r\n# a comment\r\nSUMCAST_WORKER_SHARDS = OFF \r\n",
        servers[0].address
    );
    std::fs::write(&file, text).unwrap();
    Job::start(2, &[], &[("NCCL_CONF_FILE", file.path().to_str().unwrap())])
        .reduce([Work::f32_sum(1002)]);
    assert_eq!(servers[0].total("bytes_received"), 2 * 4 * 1002);
}

#[test]
fn servers_that_nccl_would_ignore_get_a_warning() {
    let rank = Rank::spawn(Host::LOCAL, &Server::several(1), &[("NCCL_COLLNET_ENABLE", "")]);
    rank.order(&Order::Listen { version: 11 });
    rank.await_warning("NCCL_COLLNET_ENABLE=1");
}

#[test]
fn an_interface_that_does_not_exist_is_named() {
    let rank = Rank::spawn(Host::LOCAL, &[], &[("NCCL_SOCKET_IFNAME", "absent%s0")]);
    for version in [6, 11] {
        rank.order(&Order::Listen { version });
        let (failure, _) = rank.failure();
        assert_eq!(Status(failure.status), Status::INVALID_USAGE);
        assert_mentions(&failure.warning, &["NCCL_SOCKET_IFNAME=\"absent%s0\"", "lo (127.0.0.1)"]);
    }
}

#[test]
fn a_rank_that_could_not_listen_or_has_another_plugin_fails_the_others_at_once() {
    let collnet = plugin(11).collnet().unwrap();
    for (byte, cause) in [(0, "rank 1 cannot listen"), (7, "rank 1")] {
        let foreign = std::array::from_fn(|index| if index < 120 { byte } else { 9 });
        let listener = collnet.listen(0).unwrap();
        let handles = [listener.handle(), foreign];
        assert_mentions(&listener.connect(&handles, 0).err().unwrap().to_string(), &[cause]);
    }
}
