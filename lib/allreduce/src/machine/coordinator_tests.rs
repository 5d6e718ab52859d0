use super::*;

const TIMEOUT_TICKS: u32 = 60;

/// One rank and its servers, with no worker shard, up to the first plan's go.
fn running(servers: u16) -> Coordinator {
    let policy = Policy { failover: true, tuning: Tuning::default(), timeout_ticks: TIMEOUT_TICKS };
    let mut coordinator = Coordinator::new(1, policy);
    let addresses: Vec<_> = (0..servers).map(|port| ([127, 0, 0, 1], port).into()).collect();
    coordinator.set_servers(&addresses);
    let (host_name, settings) = (String::new(), Ok(Vec::new()));
    coordinator.handle_message(
        0,
        Report::Hello(Hello {
            rank: 0,
            ranks: 1,
            host_name,
            link_rate: None,
            settings,
            worker: None,
        }),
    );
    assert_eq!(handle_order(&mut coordinator, 0, 0), Ok(Some(servers.into())));
    coordinator
}

/// Plays a rank that holds `completed_prefix` results and finds every server, each restarted `restarts` times.
/// Returns the number of hosts in the last plan, if one came.
fn handle_order(
    coordinator: &mut Coordinator,
    completed_prefix: u64,
    restarts: u64,
) -> Result<Option<usize>, String> {
    let info = |host| HostInfo {
        instance: 1 + u64::from(host) + 100 * restarts,
        link_rate: None,
        threads: 16,
        free_memory: 1 << 20,
    };
    let mut hosts = None;
    while let Some(order) = coordinator.next_order() {
        let report = match order {
            Order::Survey(hosts) => {
                Report::Surveyed(hosts.iter().map(|&(host, _)| (host, Ok(info(host)))).collect())
            }
            Order::Plan(plan) => {
                hosts = Some(plan.placements.len());
                Report::Ready { epoch: plan.epoch }
            }
            Order::Halt => Report::Halted { completed_prefix },
            Order::Fail { cause } => return Err(cause),
            _ => continue,
        };
        coordinator.handle_message(0, report);
    }
    Ok(hosts)
}

fn lose_first_server(
    coordinator: &mut Coordinator,
    completed_prefix: u64,
) -> Result<Option<usize>, String> {
    coordinator.handle_message(
        0,
        Report::Lost { epoch: coordinator.epoch, host: 0, cause: "stalled".to_owned() },
    );
    handle_order(coordinator, completed_prefix, 0)
}

/// Ticks until a new plan comes, or `most` times.
fn ticks_to_return(coordinator: &mut Coordinator, restarts: u64, most: u32) -> Option<u32> {
    (1..=most).find(|_| {
        coordinator.tick();
        handle_order(coordinator, 0, restarts) == Ok(Some(2))
    })
}

#[test]
fn a_server_that_keeps_stalling_is_barred_ever_longer_until_it_restarts() {
    let mut coordinator = running(2);
    for barred in [1, 4 * TIMEOUT_TICKS, 16 * TIMEOUT_TICKS] {
        assert_eq!(lose_first_server(&mut coordinator, 0), Ok(Some(1)));
        assert_eq!(ticks_to_return(&mut coordinator, 0, u32::MAX), Some(barred));
        // Noticing the next stall takes a peer timeout, which must not count as good behaviour.
        assert_eq!(ticks_to_return(&mut coordinator, 0, TIMEOUT_TICKS), None);
    }
    lose_first_server(&mut coordinator, 0).unwrap();
    assert_eq!(ticks_to_return(&mut coordinator, 1, 1), Some(1));
}

#[test]
fn the_last_server_is_tried_again_while_that_gets_the_job_anywhere() {
    let mut coordinator = running(1);
    for completed_prefix in (1..10).chain([9, 9]) {
        assert_eq!(lose_first_server(&mut coordinator, completed_prefix), Ok(Some(1)));
    }
    let cause = lose_first_server(&mut coordinator, 9).unwrap_err();
    assert!(cause.contains("no reduction server is left") && cause.contains("stalled"), "{cause}");
}
