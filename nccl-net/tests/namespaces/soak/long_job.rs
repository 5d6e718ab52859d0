//! The one job that lives through the whole soak, as a long training run would.

use super::World;
use super::servers::{SURVIVOR, Servers};
use crate::support::*;

/// Queues and tables keep the largest size that they have had.
const HEAP_SLACK: usize = 256 << 10;

pub struct LongJob {
    pub job: Job,
    pub hosts: [Host; 3],
    first: Vec<Usage>,
}

impl LongJob {
    /// It leaves out the survivor, which it might end up barring, so its last plan is like its first.
    pub fn start(hosts: [Host; 3], servers: &Servers) -> Self {
        let listed = &servers.all[SURVIVOR + 1..];
        // The net table would add streams and threads once it has measured the path.
        let one_stream = ("NCCL_SOCKET_NTHREADS", "0");
        let job = Job::start_on(&hosts, listed, &[SHORT_TIMEOUT, PLAIN_ALLOCATOR, one_stream]);
        job.connect_ring();
        // The net table makes its buffers when it first needs them.
        job.run(&Order::Exchange);
        job.reduce([Work::f32_sum(1 << 20)]);
        Self { first: job.ranks.iter().map(Rank::usage).collect(), job, hosts }
    }

    pub fn finish(self, world: &mut World, servers: &Servers) {
        for server in &servers.all[SURVIVOR + 1..] {
            until("the long job to take a server back", || {
                server.status()["groups"].as_array().unwrap().first().map(drop)
            });
        }
        self.job.reduce([Work::f32_sum(1 << 20)]);
        for (index, (rank, first)) in self.job.ranks.iter().zip(self.first).enumerate() {
            let last = until(
                &format!("rank {index} to return to {first:?} from {:?}", rank.usage()),
                || {
                    let is_back = |now: &Usage| {
                        now.threads <= first.threads && now.descriptors <= first.descriptors
                    };
                    Some(rank.usage()).filter(is_back)
                },
            );
            println!("rank {index} of the longest job: from {first:?} to {last:?}");
            assert!(last.heap <= first.heap + HEAP_SLACK, "the rank's heap has grown");
        }
        world.note("rounds checked", self.job.ranks[0].rounds());
        self.job.run(&Order::Unload);
    }
}
