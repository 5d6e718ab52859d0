//! Finds nodes that differ. NCCL sets CollNet up as if they were alike, and may hang if they are not.

use std::ops::Range;

use sumcast_hardware::{Distance, PciDevice, Sysfs};
use sumcast_nccl_abi::tables::{HANDLE_LEN, Handle};
use sumcast_nccl_settings::{Lookup, integer};

use crate::devices::Device;
use crate::gpus;

/// The variables for this node's ranks, the job's ranks and its nodes: torchrun's and Open MPI's.
const LAUNCHERS: [[&str; 3]; 2] = [
    ["LOCAL_WORLD_SIZE", "WORLD_SIZE", "GROUP_WORLD_SIZE"],
    ["OMPI_COMM_WORLD_LOCAL_SIZE", "OMPI_COMM_WORLD_SIZE", "OMPI_MCA_orte_num_nodes"],
];
/// It writes equal nodes as one run, such as 8(x4).
const SLURM_TASKS: &str = "SLURM_STEP_TASKS_PER_NODE";
const LOCAL_RANKS: [&str; 3] = ["LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID"];
/// The bytes of a CollNet handle that reach its peers. Older NCCL, such as 2.22, loses the last eight.
pub const CARRIED_LEN: usize = HANDLE_LEN - 8;
/// A group's handle ends well before it.
const LAYOUT: Range<usize> = CARRIED_LEN - size_of::<Layout>()..CARRIED_LEN;

/// What decides whether a node's ranks get CollNet's chain. It travels in the head's handle.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Layout([u8; 10]);

impl Layout {
    pub const SEVERAL_NICS: Self = Self([u8::MAX; _]);

    /// Of a node whose only NIC is `device`, as its head sees it.
    pub fn around(device: &Device, lookup: Lookup<'_>) -> Self {
        let (nic, visible) = (device.pci_path().map(PciDevice::at), gpus::visible());
        let mut own = Sysfs::default().gpus();
        own.retain(|gpu| visible.iter().any(|address| address == gpu.address()));
        let distances = own.iter().filter_map(|gpu| Some(gpu.distance(nic.as_ref()?)));
        Self::new(LOCAL_RANKS.into_iter().find_map(|name| integer(lookup, name)), distances)
    }

    /// `distances` are from each GPU to the NIC. The chain takes no more than eight GPUs.
    pub fn new(head: Option<i64>, distances: impl Iterator<Item = Distance>) -> Self {
        let mut bytes = [1, head.unwrap_or(0) as u8, 0, 0, 0, 0, 0, 0, 0, 0];
        bytes[2..].iter_mut().zip(distances).for_each(|(byte, it)| *byte = 1 + it as u8);
        Self(bytes)
    }

    pub fn mark(self, mut handle: Handle) -> Handle {
        handle[LAYOUT].copy_from_slice(&self.0);
        handle
    }

    /// A rank whose layout is not rank 0's. Every rank sees all handles, so all agree.
    pub fn odd_rank(handles: &[Handle]) -> Option<usize> {
        // Another plugin's handle has no layout, and gets its own message later.
        let are_ours = handles.iter().all(|it| sumcast_fabric::Handle::decode(it).is_ok());
        handles.iter().position(|it| are_ours && it[LAYOUT] != handles[0][LAYOUT])
    }
}

/// Only torchrun's processes are sure to be one rank each. Another may drive all the GPUs it sees.
pub fn has_several_ranks(lookup: Lookup<'_>, count_gpus: impl FnOnce() -> usize) -> bool {
    let [by_torchrun, by_mpi] = LAUNCHERS.map(|[own, ..]| integer(lookup, own));
    let by_slurm = || lookup(SLURM_TASKS)?.split(['(', ',']).next()?.parse().ok();
    match by_torchrun {
        Some(ranks) => ranks > 1,
        None => by_mpi.or_else(by_slurm) > Some(1) || count_gpus() > 1,
    }
}

/// Whether the launcher shows that the nodes have unequal numbers of ranks. A node of average size
/// may not see that, and need not: one rank without CollNet turns it off for all.
pub fn has_unequal_ranks(lookup: Lookup<'_>) -> bool {
    let judge = |names: [&str; 3]| {
        let [own, all, nodes] = names.map(|name| integer(lookup, name).filter(|&count| count > 0));
        let (own, all) = own.zip(all)?;
        Some(own < all && (all % own != 0 || nodes.is_some_and(|nodes| nodes != all / own)))
    };
    // Slurm's tasks may be the other launchers.
    let by_slurm = || lookup(SLURM_TASKS).is_some_and(|runs| runs.contains(','));
    LAUNCHERS.into_iter().find_map(judge).unwrap_or_else(by_slurm)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judge(variables: &[(&str, String)]) -> bool {
        has_unequal_ranks(&|name| variables.iter().find(|it| it.0 == name).map(|it| it.1.clone()))
    }

    #[test]
    fn some_node_notices_exactly_if_they_differ() {
        let mut random = fastrand::Rng::with_seed(1);
        for names in LAUNCHERS {
            for _ in 0..2000 {
                let sizes = Vec::from_iter((0..random.usize(1..5)).map(|_| random.usize(1..5)));
                let notices = |&own: &usize| {
                    let counts = [own, sizes.iter().sum(), sizes.len()];
                    judge(&Vec::from_iter(names.into_iter().zip(counts.map(|it| it.to_string()))))
                };
                let differ = sizes.iter().any(|&size| size != sizes[0]);
                assert_eq!(sizes.iter().any(notices), differ, "{sizes:?}");
            }
        }
    }

    #[test]
    fn slurm_counts_only_where_its_tasks_are_the_ranks() {
        let slurm = |runs: &str| ("SLURM_STEP_TASKS_PER_NODE", runs.to_owned());
        assert_eq!(
            ["8(x4)", "8", "8(x3),4"].map(|runs| judge(&[slurm(runs)])),
            [false, false, true]
        );
        let torchrun = [("LOCAL_WORLD_SIZE", "8".to_owned()), ("WORLD_SIZE", "16".to_owned())];
        assert!(!judge(&[&torchrun[..], &[slurm("2,1")]].concat()));
        assert!(!judge(&[("LOCAL_WORLD_SIZE", "0".to_owned()), torchrun[1].clone()]));
    }

    #[test]
    fn one_process_a_node_is_one_rank_only_under_torchrun_or_with_one_gpu() {
        for (name, value, expected) in [
            ("LOCAL_WORLD_SIZE", "1", [false, false]),
            ("LOCAL_WORLD_SIZE", "2", [true, true]),
            ("OMPI_COMM_WORLD_LOCAL_SIZE", "1", [false, true]),
            (SLURM_TASKS, "1(x4)", [false, true]),
            (SLURM_TASKS, "8(x4)", [true, true]),
            ("", "", [false, true]),
        ] {
            let lookup = |it: &str| (it == name).then(|| value.to_owned());
            assert_eq!([1, 8].map(|gpus| has_several_ranks(&lookup, || gpus)), expected, "{name}");
        }
    }

    #[test]
    fn a_marked_handle_still_decodes_and_only_a_mix_counts() {
        let address = ([10, 0, 0, 5], 1).into();
        let handle = sumcast_fabric::Handle { address, secret: [7; 32], listener: u64::MAX };
        let layout =
            |head, distances: [Distance; 2]| Layout::new(Some(head), distances.into_iter());
        let layouts = [
            Layout::default(),
            Layout::SEVERAL_NICS,
            layout(0, [Distance::OneSwitch, Distance::System]),
            layout(1, [Distance::OneSwitch, Distance::System]),
            layout(0, [Distance::OneSwitch, Distance::OneSwitch]),
        ];
        let marked = layouts.map(|layout| layout.mark(handle.encode()));
        for (index, &usual) in marked.iter().enumerate() {
            assert_eq!(sumcast_fabric::Handle::decode(&usual), Ok(handle));
            let found = marked.map(|last| Layout::odd_rank(&[usual, usual, last]));
            assert_eq!(found, std::array::from_fn(|last| (last != index).then_some(2)));
        }
    }
}
