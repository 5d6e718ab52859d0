//! Applies `run`'s rules for standing aside where it could not see the node, as from a login node.

use std::sync::LazyLock;

use sumcast_allreduce::Settings;
use sumcast_hardware::Sysfs;
use sumcast_nccl_settings::{Environment, Lookup, NO_SERVERS_ON_RDMA, RDMA_LIMIT, parse_integer};

use crate::{devices, log};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Withheld {
    Nothing,
    /// Nodes may differ in their rates, and need not agree on CollNet as they must on the network.
    CollNet,
    /// NCCL answers a failed `init` by using its own RDMA transport.
    Everything,
}

/// Needs the devices. It tells the user the first time.
pub fn withheld() -> Withheld {
    static WITHHELD: LazyLock<Withheld> = LazyLock::new(|| {
        let environment = Environment::load();
        if environment.get(RDMA_LIMIT).is_some()
            && let Some(network) = Sysfs::default().network_with_own_plugin()
        {
            tracing::warn!(
                target: log::WHOLE_JOB,
                "{network} needs its own NCCL plugin, which Sumcast's has replaced: put `run` \
                 after the launcher, or leave it out"
            );
        }
        let withheld = judge(devices::rdma_rate(), &|name| environment.get(name));
        if withheld == Withheld::Everything {
            tracing::warn!(
                target: log::WHOLE_JOB,
                "{NO_SERVERS_ON_RDMA}, so the job runs without Sumcast; --plugin uses it all the same"
            );
        }
        withheld
    });
    *WITHHELD
}

fn judge(rdma_rate: Option<u64>, lookup: Lookup<'_>) -> Withheld {
    let (Some(rate), Some(limit)) = (rdma_rate, lookup(RDMA_LIMIT)) else {
        return Withheld::Nothing;
    };
    let settings = Settings::from_lookup(lookup).ok().filter(Settings::asks_for_nothing_special);
    let Some(settings) = settings else { return Withheld::Nothing };
    let limit = parse_integer(&limit).and_then(|it| u64::try_from(it).ok());
    if settings.servers.is_empty() {
        Withheld::Everything
    } else if limit.is_some_and(|gigabits| rate / devices::GIGABIT >= gigabits) {
        Withheld::CollNet
    } else {
        Withheld::Nothing
    }
}

#[cfg(test)]
mod tests {
    use super::Withheld::{CollNet, Everything, Nothing};
    use super::*;

    #[test]
    fn only_rdma_that_run_could_not_see_is_judged_and_only_at_the_defaults() {
        let (servers, limit) = (("SUMCAST_SERVERS", "a"), |value| (RDMA_LIMIT, value));
        let cases = [
            (Some(100), &[limit("none")][..], Everything),
            (Some(100), &[], Nothing),
            (None, &[limit("none")], Nothing),
            (Some(100), &[limit("none"), ("SUMCAST_WIRE", "bf16")], Nothing),
            (Some(100), &[limit("none"), servers], Nothing),
            (Some(100), &[limit("101"), servers], Nothing),
            (Some(100), &[limit("100"), servers], CollNet),
            (Some(0), &[limit("0"), servers], CollNet),
        ];
        for (gigabits, variables, expected) in cases {
            let lookup = |name: &str| Some(variables.iter().find(|it| it.0 == name)?.1.to_owned());
            let rate = gigabits.map(|it| it * devices::GIGABIT);
            assert_eq!(judge(rate, &lookup), expected, "{gigabits:?} {variables:?}");
        }
    }
}
