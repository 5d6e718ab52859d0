use std::os::unix::ffi::OsStringExt;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::Launcher::{self, Hydra, Local, OpenMpi, Slurm};
use super::{Job, OsString};

fn job(command: &str, inherited: &[(&str, &str)]) -> Job {
    let mut job = Job { words: command.split(' ').map(OsString::from).collect(), ..Job::default() };
    job.inherited.extend(inherited.iter().map(|&(name, value)| (name.into(), value.into())));
    job.set("NCCL_A", "1");
    job
}

fn forwarded(launcher: Launcher, command: &str) -> String {
    let mut job = job(command, &[("NCCL_HOSTID", "here"), ("HOME", "/")]);
    launcher.forward(&mut job);
    job.words.join(" ".as_ref()).into_string().unwrap()
}

#[test]
fn a_launcher_is_found_behind_wrappers_only() {
    let detect = |command| Launcher::detect(&job(command, &[]).words);
    assert_eq!(detect("/opt/slurm/bin/srun app"), Slurm(0));
    assert_eq!(detect("timeout 1h srun app"), Slurm(2));
    assert_eq!(detect("python train.py --launcher srun"), Local);
}

#[test]
fn srun_gets_the_names_only_where_it_would_drop_them() {
    for (command, expected) in [
        ("srun -N 2 app", "srun -N 2 app"),
        ("srun --export=all,X=1 app", "srun --export=all,X=1 app"),
        ("srun -p gpu -lN 2 --export=NONE app", "srun -p gpu -lN 2 --export=NCCL_A app"),
        ("srun -K1 --nodes 2 --export X=1,Y app", "srun -K1 --nodes 2 --export X=1,Y,NCCL_A app"),
        ("srun --export=NCCL_A=2 app", "srun --export=NCCL_A=2 app"),
        ("srun --label app --export model", "srun --label app --export model"),
        ("srun -K1 app --export=model", "srun -K1 app --export=model"),
        ("srun -n1 a : --export=X b", "srun -n1 a : --export=X,NCCL_A b"),
    ] {
        assert_eq!(forwarded(Slurm(0), command), expected);
    }
    let mut in_batch_job = job("srun app", &[("SLURM_EXPORT_ENV", "NONE")]);
    Slurm(0).forward(&mut in_batch_job);
    assert_eq!(in_batch_job.added["SLURM_EXPORT_ENV"], "NCCL_A");
}

#[test]
fn hydra_gets_the_names_only_where_it_would_drop_them() {
    for (command, expected) in [
        ("mpiexec -n 2 app", "mpiexec -n 2 app"),
        ("mpiexec -genvnone app", "mpiexec -genvlist NCCL_A app"),
        ("mpiexec --genvlist=X app", "mpiexec -genvlist X,NCCL_A app"),
        ("mpiexec -envlist X a : -envnone b", "mpiexec -envlist X,NCCL_A a : -envlist NCCL_A b"),
    ] {
        assert_eq!(forwarded(Hydra(0), command), expected);
    }
}

#[test]
fn open_mpi_gets_the_names_the_way_the_user_chose() {
    for (command, expected) in [
        ("mpirun -x NCCL_A=2 a : b", "mpirun -x NCCL_A=2 a : -x NCCL_A b"),
        ("mpirun --mca mca_base_env_list X a", "mpirun --mca mca_base_env_list X;NCCL_A a"),
    ] {
        assert_eq!(forwarded(OpenMpi(0), command), expected);
    }
}

#[test]
fn mpi_carries_a_search_path_only_where_it_already_would() {
    for (launcher, command, is_set, expected) in [
        (OpenMpi(0), "mpirun app", true, false),
        (OpenMpi(0), "mpirun -x P app", false, true),
        (OpenMpi(0), "mpirun -x P a : b", true, false),
        (OpenMpi(0), "mpirun --mca mca_base_env_list X app", true, false),
        (OpenMpi(0), "mpirun --mca mca_base_env_list X;P app", true, true),
        (Hydra(0), "mpiexec app", true, true),
        (Hydra(0), "mpiexec app", false, false),
        (Hydra(0), "mpiexec -genvnone app", true, false),
        (Hydra(0), "mpiexec --genvlist=P app", true, true),
    ] {
        let job = job(command, if is_set { &[("P", "/a")] } else { &[] });
        assert_eq!(launcher.may_carry(&job, "P"), expected, "{command}, set: {is_set}");
    }
}

#[test]
fn settings_in_the_command_are_seen() {
    for (launcher, command) in [
        (Local, "env NCCL_B=2 torchrun"),
        (Local, "nice env -u X Y=1 NCCL_B=2 python t.py NCCL_C=3"),
        (Slurm(0), "srun /usr/bin/env NCCL_B=2 app NCCL_C=3"),
        (OpenMpi(0), "mpirun -x NCCL_B=2 app NCCL_C=3"),
        (OpenMpi(0), "mpirun -mca mca_base_env_list NCCL_B=2;X app"),
        (Hydra(0), "mpiexec -genv NCCL_B 2 app"),
        (Hydra(0), "mpiexec -genv NCCL_B=2 app"),
        (Slurm(0), "srun --export=ALL,NCCL_B=2,X=3 app"),
    ] {
        let expected = [("NCCL_B".into(), "2".into())].into();
        assert_eq!(launcher.assignments(&job(command, &[])), expected, "{command}");
    }
}

#[test]
fn a_scripts_arguments_are_no_settings() {
    for command in ["python t.py NCCL_NET_PLUGIN=x", "python t.py env NCCL_B=2 -x NCCL_C=3"] {
        assert_eq!(Local.assignments(&job(command, &[])), [].into(), "{command}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_value_enters_a_command_and_forwarding_twice_adds_nothing(
        words in prop::collection::vec(
            "-x|:|--|-|-é|--export|--export=|--export=NONE|-envnone|-genvlist|--mca|\
             mca_base_env_list|-N|2|app|X=1|", 0..8),
        launcher in prop::sample::select(vec![OpenMpi(0), Hydra(0), Slurm(0)]),
    ) {
        let mut job = job(&format!("launch {} app", words.join(" ")), &[("SUMCAST_TOKEN", "secret")]);
        let not_utf8 = OsString::from_vec(vec![0xff]);
        job.words.push(not_utf8.clone());
        launcher.forward(&mut job);
        let once = job.words.clone();
        prop_assert!(!once.iter().any(|word| word.to_string_lossy().contains("secret")));
        prop_assert_eq!(once.last(), Some(&not_utf8));
        launcher.forward(&mut job);
        prop_assert_eq!(job.words, once);
    }
}
