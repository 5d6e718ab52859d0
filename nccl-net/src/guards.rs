//! Keeps CollNet from nodes on which it may hang before the tuner has a say, or unseen by it.

use std::ffi::c_int;

use sumcast_allreduce::Settings;
use sumcast_nccl_settings::Lookup;

use crate::caller::{self, CHECKS_CHAINS, Caller, NEEDS_A_NIC_EACH, SHOWS_COSTS};
use crate::unequal::{self, Layout};
use crate::{devices, gpus};

/// What a rank knows of its node before any communicator exists.
pub struct Node {
    caller: Caller,
    nics: c_int,
    has_several_ranks: bool,
    is_unequal: bool,
    /// None if they are bad, which `connect` reports.
    settings: Option<Settings>,
}

impl Node {
    pub fn own(lookup: Lookup<'_>) -> Self {
        Self {
            caller: caller::get(),
            nics: devices::count(),
            has_several_ranks: unequal::has_several_ranks(lookup, || gpus::visible().len()),
            is_unequal: unequal::has_unequal_ranks(lookup),
            settings: Settings::from_lookup(lookup).ok(),
        }
    }

    /// Nodes need not agree: one rank without CollNet turns it off for its whole communicator.
    pub fn reason_to_withhold(&self) -> Option<&'static str> {
        let gains_little = self.settings.as_ref().is_some_and(Settings::reduces_as_a_ring_would);
        match self.caller {
            _ if self.is_unequal => Some("the job's nodes have unequal numbers of ranks"),
            _ if !self.has_several_ranks => None,
            Caller::Nccl(..SHOWS_COSTS) => {
                Some("before NCCL 2.22 no tuner can keep a node of several ranks from hanging")
            }
            // Such nodes may find different numbers of heads.
            _ if self.nics > 1 && gains_little => {
                Some("this node has several ranks and NICs, and no servers are listed")
            }
            _ => None,
        }
    }

    /// What must be alike on all nodes, if the tuner may leave NCCL the chain. Each node judges its
    /// own chain, and NCCL never compares their verdicts.
    pub fn layout(&self, around_nic: impl FnOnce() -> Layout) -> Layout {
        let has_servers = self.settings.as_ref().is_some_and(|it| !it.servers.is_empty());
        if !self.caller.is_at_least(CHECKS_CHAINS) || !has_servers {
            Layout::default()
        } else if self.nics > 1 {
            Layout::SEVERAL_NICS
        } else if self.has_several_ranks && !self.caller.is_at_least(NEEDS_A_NIC_EACH) {
            around_nic()
        } else {
            Layout::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(release: u32, nics: c_int, ranks: u8, (name, value): (&str, &str)) -> Node {
        let settings = Settings::from_lookup(&|it| (it == name).then(|| value.to_owned()));
        let (caller, settings) = (Caller::Nccl(release), Some(settings.unwrap()));
        Node { caller, nics, has_several_ranks: ranks > 1, is_unequal: false, settings }
    }

    const SERVERS: (&str, &str) = ("SUMCAST_SERVERS", "a");
    const NOTHING: (&str, &str) = ("", "");

    #[test]
    fn several_ranks_need_a_tuner_and_with_several_nics_a_reason() {
        for (node, is_offered) in [
            (node(22_105, 2, 1, NOTHING), true),
            (node(22_105, 1, 2, SERVERS), false),
            (node(22_809, 1, 2, NOTHING), true),
            (node(22_809, 2, 2, NOTHING), false),
            (node(22_809, 2, 2, SERVERS), true),
            (node(22_809, 2, 2, ("SUMCAST_WIRE", "bf16")), true),
            (node(22_809, 2, 2, ("SUMCAST_COMPRESS", "on")), true),
        ] {
            assert_eq!(node.reason_to_withhold().is_none(), is_offered, "{:?}", node.settings);
        }
    }

    #[test]
    fn layouts_count_only_where_the_chain_may_run() {
        let (own, any) = (Layout::new(Some(1), [].into_iter()), Layout::default());
        for (node, expected) in [
            (node(23_007, 1, 2, SERVERS), own),
            (node(23_007, 2, 1, SERVERS), Layout::SEVERAL_NICS),
            (node(23_007, 1, 1, SERVERS), any),
            (node(23_007, 1, 2, NOTHING), any),
            (node(22_809, 2, 2, SERVERS), any),
            (node(23_207, 1, 2, SERVERS), any),
        ] {
            assert_eq!(node.layout(|| own), expected, "{:?}", node.caller);
        }
    }
}
