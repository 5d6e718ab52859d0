use std::io::{Read, Write};
use std::net::TcpStream;

use crate::support::{HANG_TIMEOUT, Server, all_reduce, assert_has, connect, eventually};

#[test]
fn the_counters_prove_what_a_server_carried() {
    let mut server = Server::start("--metrics 127.0.0.1:0 --link-rate 8G");
    assert_eq!(server.metric(&["sumcast_slices_total"]), 0.0);
    let job = connect(3, &server.address, &[]);
    all_reduce(&job, 1 << 20, |_| ());

    for name in ["sumcast_received_bytes_total", "sumcast_sent_bytes_total", "group_sent_bytes"] {
        let mebibytes = eventually(name, || {
            Some(server.metric(&[name]) / 1_048_576.0).filter(|&mebibytes| mebibytes >= 3.0)
        });
        assert!(mebibytes < 3.1, "{name}: {mebibytes}");
    }
    assert_eq!(server.metric(&["sumcast_groups "]), 1.0);
    assert_eq!(server.metric(&["sumcast_group_ranks{group="]), 3.0);
    assert_eq!(server.metric(&["sumcast_link_bytes_per_second"]), 1e9);
    let page = server.get("/metrics?from=test");
    assert_has(&page, &["200 OK", "application/openmetrics-text"]);
    assert!(page.ends_with("# EOF\n"), "{page}");
}

#[test]
fn other_requests_get_their_http_status() {
    let mut server = Server::start("--metrics 0");
    assert!(server.get("/healthz").ends_with("\r\n\r\nok\n"));
    for (request, status) in [
        ("HEAD /healthz HTTP/1.0\r\n\r\n", "200"),
        ("GET / HTTP/1.1\n\n", "404"),
        ("POST /metrics HTTP/1.1\r\n\r\n", "405"),
        ("\x16\x03\x01", "400"),
        (&format!("GET /{}", "a".repeat((16 << 10) - 5)), "400"),
    ] {
        let response = server.request(request);
        assert!(response.starts_with(&format!("HTTP/1.1 {status} ")), "{response}");
    }
}

#[test]
fn silent_clients_are_dropped_and_hold_up_nobody() {
    let mut server = Server::start("--metrics 0");
    let address = server.metrics_address();
    let mut silent: Vec<_> = (0..100).map(|_| TcpStream::connect(&address).unwrap()).collect();
    silent[99].write_all(b"GET /met").unwrap();
    assert_has(&server.get("/healthz"), &["200 OK"]);

    silent[0].set_read_timeout(Some(HANG_TIMEOUT)).unwrap();
    assert_eq!(silent[0].read(&mut [0]).unwrap(), 0);
    server.stop();
}
