//! The choice on nodes with several GPUs, against what NCCL's own search and model gave.

use serde::Deserialize;
use sumcast_nccl_abi::loader::{self, Costs};
use sumcast_nccl_abi::tables::tuner::{ALL_GATHER, BROADCAST, LL, PROTOCOLS, RING, TREE};

use super::*;

const SIZES: [usize; 4] = [4 << 10, 1 << 20, 25 << 20, 1 << 30];
const NODES: usize = 4;
const CALLERS: [Caller; 3] = [Caller::Unknown, Caller::Nccl(22_809), Caller::Nccl(23_007)];

/// A line of layouts.jsonl: what NCCL 2.28.9 works out for 4 nodes of a made-up topology file.
#[derive(Deserialize)]
struct Layout {
    name: String,
    gpus: usize,
    nics: usize,
    /// Those that its rings use.
    ring_nics: usize,
    /// The GPUs that it connects to CollNet, each through one NIC.
    heads: Vec<usize>,
    /// The GPUs at which its chains start.
    chain_heads: Vec<usize>,
    /// For each of `SIZES`.
    costs: [Costs; 4],
}

fn layouts() -> impl Iterator<Item = Layout> {
    include_str!("layouts.jsonl").lines().map(|line| serde_json::from_str(line).unwrap())
}

fn tuner(ranks: usize, caller: Caller) -> Tuner {
    let (nodes, warned, is_unequal) = (NODES, Once::new(), false);
    Tuner {
        ranks,
        nodes,
        caller,
        is_unequal,
        has_one_nic: true,
        has_servers: true,
        rounds: false,
        limit: None,
        warned,
    }
}

impl Layout {
    fn is_chain_connected(&self) -> bool {
        self.chain_heads.iter().all(|head| self.heads.contains(head))
    }

    /// The algorithm that NCCL then runs.
    fn tune(&self, caller: Caller, ranks: usize, size: usize) -> (usize, Option<Bypass>) {
        let tuner = Tuner { has_one_nic: self.nics == 1, ..tuner(ranks, caller) };
        let mut costs = self.costs[size];
        if caller.is_at_least(CHECKS_CHAINS) && !self.is_chain_connected() {
            costs[COLLNET_CHAIN] = [UNAVAILABLE; PROTOCOLS];
        }
        let bypass = tuner.choose(SIZES[size], costs.as_flattened_mut(), PROTOCOLS);
        (loader::Tuner::choice(&costs).unwrap().0, bypass)
    }
}

#[test]
fn no_choice_lacks_a_connection_or_is_slower_than_nccl_alone() {
    assert!(layouts().any(|layout| !layout.is_chain_connected()));
    for layout in layouts() {
        let cases = CALLERS.into_iter().flat_map(|it| (0..SIZES.len()).map(move |size| (it, size)));
        for (caller, size) in cases {
            let costs = &layout.costs[size];
            let (chosen, _) = layout.tune(caller, NODES * layout.gpus, size);
            let case = format!("{}, {caller:?}, {} bytes", layout.name, SIZES[size]);
            assert!(chosen != COLLNET_CHAIN || layout.is_chain_connected(), "{case}");
            if !COLLNET.contains(&chosen) || SIZES[size] < HUGE {
                continue;
            }
            let used = if chosen == COLLNET_CHAIN { &layout.chain_heads } else { &layout.heads };
            assert!(used.len() >= layout.ring_nics, "{case}");
            let mut alone = *costs;
            COLLNET.iter().for_each(|&row| alone[row] = [UNAVAILABLE; PROTOCOLS]);
            let (row, column) = loader::Tuner::choice(&alone).unwrap();
            // The model charges two crossings of the link. With no servers there are 2(n-1)/n.
            let at_worst = costs[chosen][SIMPLE] * (NODES - 1) as f32 / NODES as f32;
            assert!(at_worst <= alone[row][column], "{case}");
        }
    }
}

#[test]
fn a_bucket_takes_collnet_where_it_safely_gains_and_else_the_cause_is_named() {
    use Bypass::{SeveralNics, UncheckedChain};
    for (name, before, since) in [
        ("8 PCIe, 1 x 25G on socket 0", Err(UncheckedChain), Ok(COLLNET_CHAIN)),
        ("8 PCIe, 1 x 25G on socket 1", Err(UncheckedChain), Err(Bypass::NotOffered)),
        ("8 PCIe, 2 x 25G on sockets", Err(UncheckedChain), Err(SeveralNics)),
        ("8 A100, 2 x 25G on sockets", Ok(COLLNET_DIRECT), Ok(COLLNET_DIRECT)),
        ("8 H100, 1 x 100G on socket 0", Err(UncheckedChain), Ok(COLLNET_CHAIN)),
        ("8 H100, 2 x 100G on switches", Ok(NVLS), Ok(NVLS)),
        ("8 H100, 8 x 200G with GPUDirect", Ok(COLLNET_DIRECT), Ok(COLLNET_DIRECT)),
    ] {
        let layout = layouts().find(|layout| layout.name == name).expect(name);
        let outcomes = CALLERS.map(|caller| {
            let (chosen, bypass) = layout.tune(caller, NODES * layout.gpus, 2);
            assert_eq!(COLLNET.contains(&chosen), bypass.is_none(), "{name}");
            bypass.map_or(Ok(chosen), Err)
        });
        assert_eq!(outcomes, [before, before, since], "{name}");
    }
}

#[test]
fn unequal_nodes_get_no_collnet_at_any_size() {
    for layout in layouts() {
        for size in 0..SIZES.len() {
            let (chosen, _) = layout.tune(CALLERS[2], NODES * layout.gpus - 1, size);
            assert!(!COLLNET.contains(&chosen), "{}", layout.name);
        }
    }
}

#[test]
fn a_narrow_wire_keeps_small_all_reduces_away_from_collnet() {
    let chosen = [(false, 65_535), (true, 65_535), (true, 65_536)].map(|(rounds, bytes)| {
        let tuner = Tuner { rounds, ..tuner(NODES, Caller::Unknown) };
        let mut costs = [9.0; 4 * PROTOCOLS];
        tuner.choose(bytes, &mut costs, PROTOCOLS);
        costs[COLLNET_CHAIN * PROTOCOLS + SIMPLE] >= 0.0
    });
    assert_eq!(chosen, [true, false, true]);
}

#[test]
fn with_no_servers_nodes_agree_whatever_each_found_of_its_chain() {
    for layout in layouts() {
        let tuner = Tuner { has_servers: false, ..tuner(NODES * layout.gpus, CALLERS[2]) };
        for (bytes, connected) in SIZES.into_iter().zip(layout.costs) {
            let mut tables = [connected; 2];
            tables[1][COLLNET_CHAIN] = [UNAVAILABLE; PROTOCOLS];
            for costs in &mut tables {
                tuner.choose(bytes, costs.as_flattened_mut(), PROTOCOLS);
            }
            assert_eq!(tables[0], tables[1], "{}, {bytes} bytes", layout.name);
        }
    }
}

#[test]
fn with_no_cost_table_only_what_the_user_allows_is_named() {
    for (variable, list, expected) in [
        ("NCCL_ALGO", "^NVLS", Some((TREE, LL))),
        ("NCCL_ALGO", "ring,collnetchain", Some((RING, SIMPLE))),
        ("NCCL_PROTO", "^LL", Some((RING, SIMPLE))),
        ("NCCL_ALGO", "CollNetChain", None),
        ("NCCL_ALGO", "^CollNetChain", None),
        ("NCCL_PROTO", "LL", None),
    ] {
        let lookup = |name: &str| (name == variable).then(|| list.to_owned());
        let chooser = Chooser::with(tuner(8 * NODES, Caller::Nccl(22_105)), &lookup);
        assert_eq!(chooser.choose(ALL_REDUCE, 8, true), expected, "{variable}={list}");
    }
}

#[test]
fn added_channels_are_left_to_collnet_unless_the_ring_needs_them() {
    for layout in layouts() {
        let limit = ChannelLimit::new(NODES * layout.gpus, NODES);
        for (bytes, mut costs) in SIZES.into_iter().zip(layout.costs) {
            let case = format!("{}, {bytes} bytes", layout.name);
            let ask = |costs: &Costs| {
                limit.channels(ALL_REDUCE, bytes, 1, costs.as_flattened(), PROTOCOLS)
            };
            costs[COLLNET_CHAIN][SIMPLE] = 0.0;
            assert_eq!(ask(&costs), None, "{case}");
            costs[COLLNET_DIRECT..].fill([UNAVAILABLE; PROTOCOLS]);
            let is_large = bytes >= HUGE;
            match ask(&costs) {
                Some(channels) => {
                    // Every ring keeps as many as the others.
                    assert_eq!(channels as usize % layout.ring_nics, 0, "{case}");
                    let is_exact = is_large && layout.name.contains("x 25G") && layout.nics <= 2;
                    assert!(!is_exact || channels as usize == 2 * layout.ring_nics, "{case}");
                }
                None => assert!(!is_large || !layout.name.contains("1 x 25G"), "{case}"),
            }
        }
    }
}

#[test]
fn every_collective_of_one_gpu_a_node_keeps_nccls_two_channels() {
    let limit = ChannelLimit::new(NODES, NODES);
    for (collective, steps) in [(ALL_REDUCE, 6.0), (ALL_GATHER, 3.0), (BROADCAST, 4.0)] {
        for (rate, expected) in
            [(0.12, Some(2)), (1.2, Some(2)), (3.0, Some(2)), (24.0, Some(8)), (96.0, None)]
        {
            let bytes = 8 << 20;
            let mut costs = [[UNAVAILABLE; PROTOCOLS]; 2];
            costs[RING][SIMPLE] = 8.4 + 14.0 * steps + bytes as f32 * steps / (4000.0 * rate);
            let answer = limit.channels(collective, bytes, 1, costs.as_flattened(), PROTOCOLS);
            assert_eq!(answer, expected, "collective {collective} at {rate} GB/s");
        }
    }
}

#[test]
fn a_fast_ring_gets_eight_channels_unless_they_may_load_its_nics_unevenly() {
    let answers = [15.0, 20.0, 24.0, 36.0, 48.0, 96.0].map(|rate| {
        let (bytes, mut costs) = (256 << 20, [[UNAVAILABLE; PROTOCOLS]; 2]);
        costs[RING][SIMPLE] = 8.4 + 14.0 * 3.0 + bytes as f32 * 3.0 / (4000.0 * rate);
        let limit = ChannelLimit::new(NODES, NODES);
        limit.channels(ALL_GATHER, bytes, 1, costs.as_flattened(), PROTOCOLS)
    });
    assert_eq!(answers, [None, Some(8), Some(8), None, Some(8), None]);
}

#[test]
fn within_a_node_only_pcie_gets_fewer_channels() {
    let answers = [12.0, 40.0, 240.0].map(|rate| {
        let (bytes, mut costs) = (64 << 20, [[UNAVAILABLE; PROTOCOLS]; 2]);
        costs[RING][SIMPLE] = 8.4 + 7.0 * 5.7 + bytes as f32 * 7.0 / (8000.0 * rate);
        ChannelLimit::new(8, 1).channels(ALL_GATHER, bytes, 1, costs.as_flattened(), PROTOCOLS)
    });
    assert_eq!(answers, [Some(4), Some(8), None]);
}
