//! Names the nodes and links that are slow beside their like.

use std::collections::{BTreeMap, BTreeSet};

use sumcast_units::format_rate;

use crate::results::{Finding, distinct};
use crate::statistics::percentile;
use crate::transfer::MTU_HINT;

/// One slow node of three slows two thirds of the links, so the median would not do.
pub const USUAL_PERCENTILE: usize = 75;

/// Two rates are told as one if the lower is at least this share of the higher.
const ALIKE: f64 = 0.75;

/// Bits per second by sender and receiver. A link that failed has 0.
pub type Rates = BTreeMap<[usize; 2], f64>;

pub struct Fabric<'a> {
    rates: &'a Rates,
    /// By rank.
    hosts: &'a [String],
    /// The share of the usual rate below which a link is slow.
    threshold: f64,
    /// Between hosts, and within one.
    usual: [f64; 2],
    /// The links that connected, and then moved no large transfer.
    pub stalled: BTreeSet<[usize; 2]>,
}

impl<'a> Fabric<'a> {
    pub fn new(rates: &'a Rates, hosts: &'a [String], threshold: f64) -> Self {
        let mut fabric =
            Self { rates, hosts, threshold, usual: [0.0; 2], stalled: BTreeSet::new() };
        fabric.usual = [false, true].map(|is_local| {
            let alike = rates
                .iter()
                .filter(|&(&link, &rate)| fabric.is_local(link) == is_local && rate > 0.0);
            let alike: Vec<_> = alike.map(|(_, &rate)| rate).collect();
            if alike.is_empty() { 0.0 } else { percentile(&alike, USUAL_PERCENTILE) }
        });
        fabric
    }

    pub fn is_slow(&self, link: [usize; 2]) -> bool {
        self.rates
            .get(&link)
            .is_some_and(|&rate| rate == 0.0 || rate < self.threshold * self.usual(link))
    }

    /// As few findings as account for every slow link.
    pub fn findings(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        let mut unexplained: Vec<[usize; 2]> =
            self.rates.keys().copied().filter(|&link| self.is_slow(link)).collect();
        let all = 0..self.hosts.len();
        let on = |host: &String| {
            all.clone().filter(|&rank| self.hosts[rank] == *host).collect::<Vec<_>>()
        };
        let whole_hosts = distinct(self.hosts).into_iter().map(on).filter(|ranks| ranks.len() > 1);
        for ranks in whole_hosts.chain(all.clone().map(|rank| vec![rank])) {
            if let Some((finding, links)) = self.blame(&ranks, &unexplained) {
                findings.push(finding);
                unexplained.retain(|link| !links.contains(link));
            }
        }
        for &[from, to] in &unexplained {
            let (there, back) = ([[from, to]], [[to, from]]);
            let is_mutual = unexplained.contains(&back[0]) && self.are_alike(&there, &back);
            let (a, b) = (self.name(from), self.name(to));
            let (ends, links) = match is_mutual {
                true if from > to => continue,
                true => (format!("between {a} and {b}"), [there, back].concat()),
                false => (format!("from {a} to {b}"), there.into()),
            };
            let text = format!("Slow link: {ends}, {}", self.evidence(&links, links.len()));
            findings.push(self.finding(&[from, to], &text, &links));
        }
        findings
    }

    /// A node is at fault if its links out, or those in, are slow with nearly all of several partners.
    fn blame(
        &self,
        ranks: &[usize],
        unexplained: &[[usize; 2]],
    ) -> Option<(Finding, Vec<[usize; 2]>)> {
        let is_one_host = self.hosts.iter().all(|host| *host == self.hosts[0]);
        let [(sent, outward), (received, inward)] = [0, 1].map(|end| {
            let is_its = |link: &[usize; 2]| {
                ranks.contains(&link[end])
                    && !ranks.contains(&link[1 - end])
                    && self.is_local(*link) == is_one_host
            };
            let links: Vec<_> = self.rates.keys().copied().filter(is_its).collect();
            let slow = links.iter().filter(|&&link| self.is_slow(link)).count();
            let new: Vec<_> = unexplained.iter().copied().filter(is_its).collect();
            let partners =
                distinct(new.iter().map(|link| self.partner(link[1 - end], is_one_host)));
            let is_at_fault = partners.len() > 1 && 4 * slow >= 3 * links.len();
            (if is_at_fault { new } else { Vec::new() }, links.len())
        });
        let links = [&sent[..], &received].concat();
        let (out, into) = (self.evidence(&sent, outward), self.evidence(&received, inward));
        let fault = match (sent.is_empty(), received.is_empty()) {
            (true, true) => return None,
            (false, true) => format!("sends {out}"),
            (true, false) => format!("receives {into}"),
            _ if self.are_alike(&sent, &received) => {
                format!("sends and receives {}", self.evidence(&links, outward + inward))
            }
            _ if self.rate(&sent) == 0.0 || self.rate(&received) == 0.0 => {
                format!("receives {into}, and sends {out}")
            }
            _ => format!("sends and receives unevenly: out {out}; in {into}"),
        };
        let name = if let [rank] = *ranks { self.name(rank) } else { self.hosts[ranks[0]].clone() };
        Some((self.finding(ranks, &format!("Slow node: {name} {fault}"), &links), links))
    }

    fn finding(&self, ranks: &[usize], text: &str, links: &[[usize; 2]]) -> Finding {
        let has_stalled = links.iter().any(|link| self.stalled.contains(link));
        let text = if has_stalled { format!("{text}. {MTU_HINT}.") } else { format!("{text}.") };
        Finding { ranks: ranks.into(), text }
    }

    /// Between two hosts either may be at fault, so partners on one host count once if more could tell.
    fn partner(&self, rank: usize, is_one_host: bool) -> String {
        let has_third_host =
            self.hosts.iter().any(|it| *it != self.hosts[0] && Some(it) != self.second_host());
        if is_one_host || !has_third_host { rank.to_string() } else { self.hosts[rank].clone() }
    }

    fn second_host(&self) -> Option<&String> {
        self.hosts.iter().find(|host| **host != self.hosts[0])
    }

    /// The median of the links that work, or else 0.
    fn rate(&self, links: &[[usize; 2]]) -> f64 {
        let rates: Vec<_> =
            links.iter().map(|link| self.rates[link]).filter(|&it| it > 0.0).collect();
        if rates.is_empty() { 0.0 } else { percentile(&rates, 50) }
    }

    fn are_alike(&self, one: &[[usize; 2]], other: &[[usize; 2]]) -> bool {
        let (one, other) = (self.rate(one), self.rate(other));
        one.min(other) >= ALIKE * one.max(other)
    }

    /// What the `slow` ones among `all` links carry.
    fn evidence(&self, slow: &[[usize; 2]], all: usize) -> String {
        let (rate, dead) =
            (self.rate(slow), slow.iter().filter(|it| self.rates[*it] == 0.0).count());
        let nothing = match dead == all {
            true => "nothing at all".into(),
            false => format!("nothing on {dead} of {all} links"),
        };
        let Some(&link) = slow.first().filter(|_| rate > 0.0) else { return nothing };
        let usual = self.usual(link);
        let (shown, percent) = (format_rate(rate), 100.0 * rate / usual);
        let working = format!("at {shown}, {percent:.0}% of the usual {}", format_rate(usual));
        if dead > 0 { format!("{working}, and {nothing}") } else { working }
    }

    fn name(&self, rank: usize) -> String {
        format!("{} (rank {rank})", self.hosts[rank])
    }

    fn is_local(&self, [from, to]: [usize; 2]) -> bool {
        self.hosts[from] == self.hosts[to]
    }

    fn usual(&self, link: [usize; 2]) -> f64 {
        self.usual[usize::from(self.is_local(link))]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each letter is a rank's host. Links that `is_slow` picks run at half the rate, and all jitter.
    fn findings(hosts: &str, is_slow: impl Fn(usize, usize) -> bool) -> Vec<String> {
        let hosts: Vec<_> = hosts.chars().map(String::from).collect();
        let mut random = fastrand::Rng::with_seed(hosts.len() as u64);
        let mut rates = Rates::new();
        for (from, to) in
            (0..hosts.len()).flat_map(|from| (0..hosts.len()).map(move |to| (from, to)))
        {
            let rate =
                if hosts[from] == hosts[to] { 80e9 } else { 10e9 } * (1.0 - 0.1 * random.f64());
            rates.extend(
                (from != to)
                    .then_some(([from, to], if is_slow(from, to) { rate / 2.0 } else { rate })),
            );
        }
        let findings = Fabric::new(&rates, &hosts, 0.8).findings();
        findings
            .iter()
            .map(|it| it.text.split(" at ").next().unwrap().trim_end_matches(',').into())
            .collect()
    }

    #[test]
    fn any_one_slow_node_or_link_is_named_and_nothing_else() {
        for count in 3..12 {
            let hosts = &"abcdefghijkl"[..count];
            assert_eq!(findings(hosts, |_, _| false), [""; 0]);
            for (rank, host) in hosts.chars().enumerate() {
                let node = |when: &str| [format!("Slow node: {host} (rank {rank}) {when}")];
                assert_eq!(
                    findings(hosts, |from, to| from == rank || to == rank),
                    node("sends and receives")
                );
                assert_eq!(findings(hosts, |from, _| from == rank), node("sends"));
                assert_eq!(findings(hosts, |_, to| to == rank), node("receives"));
            }
            let link = findings(hosts, |from, to| from.min(to) == 0 && from.max(to) == 2);
            assert_eq!(link, ["Slow link: between a (rank 0) and c (rank 2)"]);
            assert_eq!(
                findings(hosts, |from, to| (from, to) == (2, 1)),
                ["Slow link: from c (rank 2) to b (rank 1)"]
            );
        }
    }

    #[test]
    fn hosts_with_several_ranks_are_judged_by_the_links_between_them() {
        let crosses = |from: usize, to: usize| from / 2 != to / 2;
        assert_eq!(findings("aabbccdd", |_, _| false), [""; 0]);
        let host =
            findings("aabbccdd", |from, to| crosses(from, to) && (from / 2 == 1 || to / 2 == 1));
        assert_eq!(host, ["Slow node: b sends and receives"]);
        for hosts in ["aabb", "aabbcc"] {
            let nic = findings(hosts, |from, to| crosses(from, to) && (from == 3 || to == 3));
            assert_eq!(nic, ["Slow node: b (rank 3) sends and receives"]);
        }
    }

    /// Five hosts, on which `gbps` gives the links that do not run at 10. Those with 0 have stalled.
    fn whole_findings(gbps: impl Fn(usize, usize) -> Option<f64>) -> String {
        let hosts = ["a", "b", "c", "d", "e"].map(String::from);
        let links = (0..25).map(|link| [link / 5, link % 5]).filter(|[from, to]| from != to);
        let rates: Rates = links.map(|it| (it, 1e9 * gbps(it[0], it[1]).unwrap_or(10.0))).collect();
        let mut fabric = Fabric::new(&rates, &hosts, 0.8);
        fabric.stalled = rates.iter().filter(|it| *it.1 == 0.0).map(|it| *it.0).collect();
        Vec::from_iter(fabric.findings().into_iter().map(|it| it.text)).join(" ")
    }

    #[test]
    fn a_finding_contradicts_no_link() {
        let node = |out: f64, into: f64| {
            whole_findings(|from, to| (from == 2).then_some(out).or((to == 2).then_some(into)))
        };
        let half = "at 5 Gbit/s, 50% of the usual 10 Gbit/s";
        let of_c = |fault: &str| format!("Slow node: c (rank 2) {fault}.");
        assert_eq!(
            node(5.0, 0.0),
            of_c(&format!("receives nothing at all, and sends {half}. {MTU_HINT}"))
        );
        assert_eq!(node(0.0, 0.0), of_c(&format!("sends and receives nothing at all. {MTU_HINT}")));
        assert_eq!(node(5.0, 5.0), of_c(&format!("sends and receives {half}")));
        assert!(node(5.0, 1.0).contains(&format!("out {half}; in at 1 Gbit/s")));
        assert_eq!(
            whole_findings(|from, to| (to == 2 && from > 0).then_some(0.0)),
            of_c(&format!("receives nothing on 3 of 4 links. {MTU_HINT}"))
        );
        let link = whole_findings(|from, to| (from + to == 1).then_some(5.0 * from as f64));
        assert!(
            link.contains("to b (rank 1), nothing at all.")
                && link.ends_with(&format!("to a (rank 0), {half}."))
        );
    }

    #[test]
    fn two_faults_are_both_named() {
        let found = findings("abcdefgh", |from, to| from == 5 || to == 5 || (from, to) == (0, 1));
        assert_eq!(
            found,
            [
                "Slow node: f (rank 5) sends and receives",
                "Slow link: from a (rank 0) to b (rank 1)"
            ]
        );
    }
}
