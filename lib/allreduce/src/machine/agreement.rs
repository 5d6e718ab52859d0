//! Whether the ranks' hellos allow a group.

use crate::wire::control::Hello;
use crate::wire::{GroupFailure, RankName};

pub fn disagreement(hellos: &[Option<Hello>]) -> Option<GroupFailure> {
    let name = |hello: &Hello| RankName { rank: hello.rank, place: Some(hello.host_name.clone()) };
    let (mut first, ranks) = (None, hellos.len() as u32);
    for hello in hellos.iter().flatten() {
        let rank = name(hello);
        let settings = match &hello.settings {
            Ok(settings) => settings,
            Err(cause) => return Some(GroupFailure::AtRank(rank, cause.clone())),
        };
        if hello.ranks != ranks {
            return Some(GroupFailure::SizeDiffers { rank, theirs: hello.ranks, ours: ranks });
        }
        let (leader, expected) = *first.get_or_insert((hello, settings));
        let mut pairs = settings.iter().zip(expected);
        if let Some(((variable, theirs), (_, ours))) = pairs.find(|(theirs, ours)| theirs != ours) {
            let [theirs, ours] =
                [(rank, theirs.clone()), (name(leader), ours.clone())].map(Box::new);
            return Some(GroupFailure::SettingDiffers { variable: variable.clone(), theirs, ours });
        }
    }
    None
}
