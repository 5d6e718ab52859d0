//! The split of the data that finishes soonest.
//!
//! With n ranks, let inputs keep u of their size and results d. A server that reduces the fraction s
//! of the data takes in n·s·u and sends n·s·d. A worker that reduces w sends (1 - w)·u + (n - 1)·w·d
//! and receives (1 - w)·d + (n - 1)·w·u. On equal links and with u = d = 1 the best split is that of
//! BytePS (Jiang et al., OSDI 2020).

/// Workers that would together reduce less than this are not worth their n² connections.
const NEGLIGIBLE: f64 = 0.01;

/// Inputs and results that shrink this much alike are taken as equal, which keeps the plan steady.
const ALIKE: f64 = 0.9;

/// The shares of their size that inputs and results keep on the wire.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shrinkage {
    pub inputs: f64,
    pub results: f64,
}

impl Default for Shrinkage {
    fn default() -> Self {
        Self::NONE
    }
}

impl Shrinkage {
    pub const NONE: Self = Self { inputs: 1.0, results: 1.0 };

    /// The lesser and the greater.
    fn bounds(self) -> (f64, f64) {
        let [u, d] = [self.inputs, self.results].map(|share| share.clamp(1e-3, 1.0));
        let (low, high) = (u.min(d), u.max(d));
        (if low > ALIKE * high { high } else { low }, high)
    }
}

/// Link rates in bits per second.
#[derive(Clone, Debug)]
pub struct Cluster {
    /// Each rank's, and whether it can host a shard.
    pub workers: Vec<(u64, bool)>,
    /// One of rate zero gets nothing.
    pub servers: Vec<u64>,
}

/// Fractions of the data, which add up to 1 unless nobody can host a shard.
#[derive(Clone, Debug)]
pub struct Shares {
    pub workers: Vec<f64>,
    pub servers: Vec<f64>,
    /// Bits of input all-reduced per second.
    pub rate: f64,
    /// The same after compression, in the busier direction.
    pub wire_rate: f64,
}

impl Cluster {
    pub fn shares(&self, shrinkage: Shrinkage) -> Shares {
        // One rank moves as much as two.
        let ranks = self.workers.len().max(2) as f64;
        let (low, high) = shrinkage.bounds();
        let link = |rate: u64| rate.max(1) as f64;
        let server_links: f64 = self.servers.iter().map(|&rate| rate as f64).sum();
        let server_rate = server_links / self.workers.len().max(1) as f64 / high;

        // The least and the most that a worker may reduce at a rate. Hosting can relieve the busier
        // direction of its link, so the least is not always nothing.
        let range = |&(own, hosts): &(u64, bool), rate: f64| {
            let (mut least, mut most) = (0.0_f64, f64::from(u8::from(hosts)));
            for (base, other) in [(high, low), (low, high)] {
                let (slope, room) = ((ranks - 1.0) * other - base, link(own) / rate - base);
                match slope {
                    0.0 if room < 0.0 => most = -1.0,
                    0.0 => {}
                    ..0.0 => least = least.max(room / slope),
                    _ => most = most.min(room / slope),
                }
            }
            (least, most)
        };
        let totals = |rate: f64| {
            self.workers
                .iter()
                .map(|worker| range(worker, rate))
                .try_fold((0.0, 0.0), |sum, own| {
                    (own.0 <= own.1).then_some((sum.0 + own.0, sum.1 + own.1))
                })
        };
        let is_reachable = |rate: f64| {
            totals(rate)
                .is_some_and(|(least, most)| least <= 1.0 && most + server_rate / rate >= 1.0)
        };
        let slowest = link(self.workers.iter().map(|&(rate, _)| rate).min().unwrap_or(1));
        let (mut rate, mut too_fast) = (slowest / 1e9, slowest / low * (1.0 + 1e-12));
        for _ in 0..52 {
            let middle = (rate * too_fast).sqrt();
            *(if is_reachable(middle) { &mut rate } else { &mut too_fast }) = middle;
        }

        // Servers take all that they can at that rate, since their cores do not feed a GPU.
        let (least, most) = totals(rate).unwrap_or_default();
        let mut left = (1.0 - server_rate / rate).max(least).min(most);
        if left < NEGLIGIBLE {
            (left, rate) = (0.0, rate.min(server_rate));
        } else if left > 1.0 - 1e-9 {
            left = 1.0;
        }
        let filled = if most - least > 1e-12 { (left - least) / (most - least) } else { 0.0 };
        let worker_share = |worker| {
            let (least, most) = range(worker, rate);
            if left > 0.0 { least + filled * (most - least) } else { 0.0 }
        };
        let server_share = |&own: &u64| (1.0 - left) * own as f64 / server_links.max(1.0);
        Shares {
            workers: self.workers.iter().map(worker_share).collect(),
            servers: self.servers.iter().map(server_share).collect(),
            rate,
            wire_rate: rate * high,
        }
    }

    /// Bits of input per second that any split reaches.
    pub fn rate(&self, shares: &Shares, Shrinkage { inputs, results }: Shrinkage) -> f64 {
        let ranks = self.workers.len() as f64;
        let workers = self.workers.iter().zip(&shares.workers).map(|(&(link, _), share)| {
            let load = |out: f64, back: f64| (1.0 - share) * out + (ranks - 1.0) * share * back;
            link as f64 / load(inputs, results).max(load(results, inputs))
        });
        let servers = self.servers.iter().zip(&shares.servers);
        let servers =
            servers.map(|(&link, share)| link as f64 / (ranks * share * inputs.max(results)));
        // A server with no link and no share gives a NaN, which `min` passes over.
        workers.chain(servers).fold(f64::INFINITY, f64::min)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_links_give_the_published_formula() {
        for n in 2..=16_u32 {
            for k in 0..=n {
                let workers = vec![(1000, true); n as usize];
                let shares =
                    Cluster { workers, servers: vec![1000; k as usize] }.shares(Shrinkage::NONE);
                let (n, k) = (f64::from(n), f64::from(k));
                let d = n * n + k * n - 2.0 * k;
                let close = |found: f64, expected: f64| (found - expected).abs() < 1e-9;
                assert!(shares.servers.iter().all(|&share| close(share, 2.0 * (n - 1.0) / d)));
                assert!(shares.workers.iter().all(|&share| close(share, (n - k) / d)));
                assert!(close(shares.rate, 1000.0 * d / (2.0 * n * (n - 1.0))));
            }
        }
    }

    #[test]
    fn no_split_of_equal_links_beats_the_one_for_shrunk_data() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let (n, k) = (random.usize(2..10), random.usize(0..10));
            let d = 0.1 + 0.9 * random.f64();
            let u = d * (0.1 + 0.79 * random.f64());
            let (u, d) = if random.bool() { (u, d) } else { (d, u) };
            let cluster = Cluster { workers: vec![(1000, true); n], servers: vec![1000; k] };
            let shares = cluster.shares(Shrinkage { inputs: u, results: d });
            let rate_with = |w: f64| {
                let (n, k) = (n as f64, k as f64);
                let on_server = if k == 0.0 { 0.0 } else { n * (1.0 - n * w) / k * u.max(d) };
                let on_worker = |out: f64, back: f64| (1.0 - w) * out + (n - 1.0) * w * back;
                1000.0 / on_server.max(on_worker(u, d)).max(on_worker(d, u))
            };
            let all: f64 = shares.workers.iter().chain(&shares.servers).sum();
            assert!((all - 1.0).abs() < 1e-6, "{n} + {k} at {u}, {d}: {shares:?}");
            let steps = if k == 0 { 100..=100 } else { 0..=100 };
            let best =
                steps.map(|step| rate_with(f64::from(step) / 100.0 / n as f64)).fold(0.0, f64::max);
            let ours = rate_with(shares.workers[0]);
            assert!(
                (cluster.rate(&shares, Shrinkage { inputs: u, results: d }) / ours - 1.0).abs()
                    < 1e-6
            );
            assert!(
                ours > 0.98 * best && (shares.rate / ours - 1.0).abs() < 0.02,
                "{n} + {k} at {u}, {d}"
            );
        }
    }

    #[test]
    fn unequal_links_are_never_overloaded_and_no_faster_split_exists() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let workers: Vec<_> = (0..random.usize(3..12))
                .map(|_| (random.u64(50..400), random.u8(..4) > 0))
                .collect();
            let servers: Vec<_> = (0..random.usize(0..12)).map(|_| random.u64(1..800)).collect();
            if servers.is_empty() && workers.iter().all(|&(_, hosts)| !hosts) {
                continue;
            }
            let cluster = Cluster { workers, servers };
            let shares = cluster.shares(Shrinkage::NONE);
            let n = cluster.workers.len() as f64;
            let all = || shares.workers.iter().chain(&shares.servers);
            assert!((all().sum::<f64>() - 1.0).abs() < 1e-9 && all().all(|&share| share >= 0.0));
            for (&(link, hosts), share) in cluster.workers.iter().zip(&shares.workers) {
                assert!(hosts || *share == 0.0);
                assert!((1.0 + (n - 2.0) * share) * shares.rate <= link as f64 + 1e-6);
            }
            for (&link, share) in cluster.servers.iter().zip(&shares.servers) {
                assert!(n * share * shares.rate <= link as f64 + 1e-6);
            }

            let faster = shares.rate * (1.0 + 2.0 * NEGLIGIBLE);
            let hosting = cluster.workers.iter().filter(|&&(_, hosts)| hosts);
            let capacity =
                hosting.map(|&(link, _)| (link as f64 / faster - 1.0) / (n - 2.0)).sum::<f64>()
                    + cluster.servers.iter().map(|&link| link as f64 / faster / n).sum::<f64>();
            let too_slow = cluster.workers.iter().any(|&(link, _)| (link as f64) < faster);
            assert!(too_slow || capacity < 1.0, "{cluster:?}");
        }
    }
}
