//! The job's name, for status and metrics.

use super::Lookup;

const MAX_CHARS: usize = 64;

/// `SUMCAST_JOB`, or else what the scheduler or launcher calls the job: one short line of text.
pub fn from_lookup(lookup: Lookup<'_>) -> Option<String> {
    let get = |name: &str| Some(lookup(name)?.trim().to_owned()).filter(|text| !text.is_empty());
    let slurm = || {
        let id = get("SLURM_JOB_ID")?;
        // Cut here, so that the id survives.
        let name = get("SLURM_JOB_NAME").map_or("slurm".into(), |name| cut(&name, MAX_CHARS - 16));
        Some(format!("{name}-{id}"))
    };
    let kubernetes = || Some(workload(&get("KUBERNETES_SERVICE_HOST").and(get("HOSTNAME"))?));
    let torchrun = || get("TORCHELASTIC_RUN_ID").filter(|id| id != "none");
    let name = get("SUMCAST_JOB").or_else(slurm).or_else(|| get("SKYPILOT_TASK_ID"));
    name.or_else(kubernetes).or_else(torchrun).map(|name| cut(&name, MAX_CHARS))
}

/// A pod's host name without what an indexed Job, a TrainJob or a PyTorchJob adds for each pod.
fn workload(pod: &str) -> String {
    fn without_index(name: &str) -> Option<&str> {
        name.rsplit_once('-').filter(|(_, index)| index.parse::<u32>().is_ok()).map(|it| it.0)
    }
    let Some(set) = without_index(pod) else { return pod.into() };
    let roles = ["-node-0", "-master", "-worker"];
    roles.iter().find_map(|role| set.strip_suffix(role)).unwrap_or(set).into()
}

fn cut(text: &str, chars: usize) -> String {
    text.chars().map(|c| if c.is_control() { ' ' } else { c }).take(chars).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(variables: &str) -> Option<String> {
        let mut pairs = Vec::from_iter(variables.split(';').filter_map(|it| it.split_once('=')));
        pairs.push(("TORCHELASTIC_RUN_ID", "none"));
        from_lookup(&|name| pairs.iter().find(|pair| pair.0 == name).map(|pair| pair.1.into()))
    }

    #[test]
    fn every_scheduler_gives_all_ranks_one_name() {
        let pod = |host| format!("KUBERNETES_SERVICE_HOST=x;HOSTNAME={host}");
        for (variables, expected) in [
            ("SUMCAST_JOB= my\nrun\r;SLURM_JOB_ID=7", "my run"),
            ("SUMCAST_JOB=;SLURM_JOB_ID=7;SLURM_JOB_NAME=gpt;TORCHELASTIC_RUN_ID=9", "gpt-7"),
            ("HOSTNAME=gpu-1;TORCHELASTIC_RUN_ID=9", "9"),
            (&pod("llama-3-12"), "llama-3"),
            (&pod("llama-3-node-0-12"), "llama-3"),
            (&pod("llama-3-master-0"), "llama-3"),
            (&pod("notebook"), "notebook"),
        ] {
            assert_eq!(name(variables).as_deref(), Some(expected));
        }
        assert_eq!(name("HOSTNAME=gpu-1"), None);
        let long = name(&format!("SLURM_JOB_ID=7;SLURM_JOB_NAME={}", "é".repeat(999))).unwrap();
        assert!(long.chars().count() <= MAX_CHARS && long.ends_with("é-7"));
    }
}
