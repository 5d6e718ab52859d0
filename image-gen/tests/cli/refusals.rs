//! What `check` refuses or warns of: the line, the rule, and a piece of the words.

use crate::support::{CUDA_13, DEBIAN, Folder, SUM};

#[track_caller]
fn assert_finds(cases: &[(&str, &str, &str, &str)]) {
    for (base, rest, start, piece) in cases {
        let findings = Folder::with(&format!("{base}{rest}")).findings(&["check", "image.toml"]);
        let is_it = |found: &String| found.starts_with(start) && found.contains(piece);
        assert!(findings.iter().any(is_it), "{base}{rest}\n{findings:#?}");
    }
}

const CUDA_11: &str = "base = 'nvidia/cuda:11.8.0-devel-ubuntu22.04'\n";
const BARE: &str = "base = 'nvidia/cuda:12.9.0-base-ubuntu24.04'\n";
const SLURMD: &str = "base = 'ghcr.io/slinkyproject/slurmd:25.11.5-ubuntu24.04'\n";

#[test]
fn what_does_not_go_together() {
    assert_finds(&[
        (CUDA_11, "gpu-archs = [\n'sm_90',\n'sm_103']", "4 error cuda-arch", "needs CUDA 12.9"),
        (CUDA_13, "gpu-archs = ['sm_70']", "2 error cuda-arch", "dropped sm_70"),
        (CUDA_13, "gpu-archs = ['sm_101']", "2 error cuda-arch", "calls it sm_110"),
        (CUDA_13, "gpu-archs = ['sm_101f']", "2 error cuda-arch", "calls it sm_110f"),
        (CUDA_11, "gpu-archs = ['sm_30']", "2 error cuda-arch", "CUDA 11 dropped"),
        (CUDA_13, "gpu-archs = ['gfx942']", "2 error gpu-arch", "needs ROCm"),
        (CUDA_11, "components.gcc = 12", "2 error cuda-gcc", "use gcc 11"),
        (CUDA_13, "components.cuda = '12.9'", "2 error cuda-mismatch", "the base has CUDA 13.1.2"),
        (CUDA_13, "components.nccl = '2.21.5'", "2 error cuda-mismatch", "2.27.7 or later"),
        (CUDA_13, "components.nccl = '2.27.7'", "2 error cuda-mismatch", "for CUDA 13.1"),
        ("base = 'ubuntu:24.04'\n", "components.cuda = 12.4", "2 error distribution", "newer CUDA"),
        (BARE, "components.cupy = {}", "2 error needs", "runtime flavour"),
        (BARE, "components.cuda.libraries = true", "2 error needs", "runtime flavour"),
        (DEBIAN, "components.nixl = '1.3.2'", "2 warning needs", "PyTorch"),
        (DEBIAN, "components = { openmpi = '4.1.4', pmix = {} }", "2 error openmpi-pmix", "4.2.2"),
        (DEBIAN, "components = { openmpi = {}, ucx = '1.8.1' }", "2 error openmpi-ucx", "1.9"),
        (
            "base = 'rocm/dev-ubuntu-24.04:7.2'\n",
            "runtime-base = 'rocm/dev-ubuntu-24.04:6.4'",
            "2 error base-mismatch",
            "its ROCm",
        ),
        (CUDA_13, "components.cupy = '12.3.0'", "2 error cuda-mismatch", "no wheel"),
        (CUDA_13, "components.uccl = {}", "2 error cuda-mismatch", "libcudart.so.12"),
        (
            CUDA_13,
            "runtime-base = 'nvidia/cuda:12.9.0-base-ubuntu24.04'",
            "2 error base-mismatch",
            "CUDA",
        ),
        (DEBIAN, "runtime-base = 'debian:12'", "2 error base-mismatch", "distribution"),
        (
            DEBIAN,
            "[components]\npmix = '4.2.2'\nopenmpi = '5.0.7'",
            "4 error openmpi-pmix",
            "4.2.4",
        ),
        (DEBIAN, "[components]\nslurm-pmi2 = {}\nopenmpi = {}", "4 error openmpi-pmi:", "mpi=pmix"),
        (DEBIAN, "components.openmpi.args = ['--with-pmi=/usr']", "2 error openmpi-pmi:", "no PMI"),
        (
            CUDA_13,
            "components.gdrcopy.args = 'PREFIX=/x'",
            "2 error gdrcopy-prefix",
            "write prefix=",
        ),
        (DEBIAN, "components.pyxis = {}", "2 error pyxis-slurm", "slurmd base"),
        (SLURMD, "components.pyxis.slurm = '24.11'", "2 error pyxis-slurm", "25.11.5"),
        (
            CUDA_13,
            "[components]\ndoca-ofed = {}\nrdma-core = {}",
            "4 error verbs-stacks",
            "keep one",
        ),
        (
            DEBIAN,
            "[components]\nrdma-core = '56.1'\nperftest.from = 'distribution'",
            "4 error verbs-stacks",
            "second",
        ),
        (DEBIAN, "[components]\nmpich = {}\nopenmpi = {}", "4 error mpi-stacks", "keep one"),
        (DEBIAN, "components.rdma-core.from = 'rpm'", "2 error package-manager", "RPMs"),
        (DEBIAN, "components.doca-ofed = {}", "2 error repository", "[repositories.doca]"),
    ]);
}

#[test]
fn packages_that_pip_would_not_find() {
    const ROCKY: &str = "base = 'nvidia/cuda:12.9.0-devel-rockylinux9'\n";
    const CUDA_11_0: &str = "base = 'nvidia/cuda:11.0.3-devel-ubuntu20.04'\n";
    const NO_WHEEL: &str = "2 error no-wheel";
    let with_conda = |rest, python| format!("{rest}\ncomponents.python.conda = 'python={python}'");
    assert_finds(&[
        (ROCKY, "components.cupy = {}", NO_WHEEL, "3.10 to 3.14, and the image has 3.9"),
        (ROCKY, "components.nixl = {}", NO_WHEEL, "conda = [\"python=3.12\"]"),
        (ROCKY, &with_conda("components.uccl = {}", "3.12"), NO_WHEEL, "rocky9 has 2.34"),
        (DEBIAN, &with_conda("components.mooncake = {}", "3.14.1"), NO_WHEEL, "has 3.14"),
        (DEBIAN, "components.mori = {}\nbase-rocm = '7.2'", NO_WHEEL, "3.10 and 3.12"),
        (
            "base = 'rocm/dev-ubuntu-22.04:7.2'\n",
            &with_conda("components.mori = {}", "3.12"),
            NO_WHEEL,
            "python=3.10",
        ),
        (CUDA_11_0, &with_conda("components.cupy = '8.4.0'", "3.9"), NO_WHEEL, "python=3.8"),
        (CUDA_11_0, "components.cupy = {}\narch = 'arm64'", NO_WHEEL, "only for x86_64"),
        (DEBIAN, "components.uccl = {}\narch = 'arm64'", NO_WHEEL, "only for x86_64"),
        ("base = 'rockylinux:8'\n", "components.mpi4py = {}", NO_WHEEL, "3.8 or later"),
    ]);
    for rest in [
        "components.cupy = '13.6.0'",
        "components.nccl = '2.27.7'",
        "components.nccl = { version = '2.26.6', trust-version = true }",
        "components.cupy = {}\ncomponents.python.from = 'base'",
        &with_conda("components.cupy = {}", "3.14"),
        &format!("components.cupy = {{ version = '14.9.9', sha256 = '{SUM}' }}"),
    ] {
        Folder::with(&format!("{ROCKY}{rest}")).ok(&["check", "image.toml", "--allow-unpinned"]);
    }
}

#[test]
fn slips_of_the_pen() {
    assert_finds(&[
        (DEBIAN, "gpu_archs = []", "2 error unknown-key", "`gpu-archs`?"),
        (DEBIAN, "[components]\nopenmip = {}", "3 error unknown-component", "`openmpi`?"),
        (DEBIAN, "[components.ucx]\nverison = '1'", "3 error unknown-key", "`version`?"),
        (DEBIAN, "components.ucx.from = 'sorce'", "2 error bad-value", "`source`?"),
        (CUDA_13, "gpu-archs = ['sm90']", "2 error gpu-arch", "`sm_90`?"),
        (DEBIAN, "components.ucx = '99.99'", "2 error unknown-version", "give its `sha256`"),
        (DEBIAN, "components.cuda = '12.7'", "2 error unknown-version", "trust-version"),
        (DEBIAN, "components.gcc = 7", "2 error unknown-version", "12, 13, 14"),
        (DEBIAN, "components.nixl = '99.99'", "2 error unknown-version", "1.5.1"),
        (DEBIAN, "components.mpi4py = '4.1.0'", "2 error unknown-version", "give its `sha256`"),
        (DEBIAN, "components.python.release = '3.12'", "2 error no-effect", "python=3.12"),
        (DEBIAN, "components.python.provided = 'torch'", "2 error no-effect", "base"),
        (DEBIAN, "components.python = '3.12'", "2 error bad-value", "python=3.12"),
        (
            DEBIAN,
            "components.python = { from = 'base', version = '3.12' }",
            "2 error no-effect",
            "`version`",
        ),
        (CUDA_13, "components.nccl = '2.29.3-1'", "2 error bad-value", "write 2.29.3"),
        (
            DEBIAN,
            "components.openmpi = { git = 'https://example.invalid/ompi', tag = 'v4.1.8' }",
            "2 warning unknown-version",
            "names 4.1.8",
        ),
        (DEBIAN, "components.rust = {}", "2 warning no-effect", "develop = true"),
        (DEBIAN, "components.rdma-tools = '1'", "2 error unknown-key", "drop it"),
        (DEBIAN, "[components]\npackages = ['vim']", "3 error unknown-component", "move it"),
        (DEBIAN, "cmd = 'python3 a.py'", "2 error bad-value", r#"["python3","a.py"]"#),
        (DEBIAN, "expose = 65536", "2 error bad-value", "65535"),
        (
            DEBIAN,
            "builds.image-gen = { system = 'cargo', path = '.' }",
            "2 error bad-value",
            "taken",
        ),
        (
            DEBIAN,
            "builds.a = { system = 'cmake', url = 'https://example.invalid/a.zip' }",
            "2 error bad-value",
            "zip",
        ),
        (DEBIAN, "components.ucx.sha256 = 'abc'", "2 error bad-value", "64 hex"),
        (
            DEBIAN,
            "components.openmpi = { from = 'distribution', version = '5.0.7' }",
            "2 error no-effect",
            "`version`",
        ),
        (
            DEBIAN,
            &format!("components.enroot.sha256 = '{SUM}'"),
            "2 error bad-value",
            "2 downloads",
        ),
        (
            DEBIAN,
            "components.ucx.git = 'https://example.invalid/ucx'",
            "2 error moving-branch",
            "`commit`",
        ),
        (DEBIAN, "builds.a = { system = 'cmake' }", "2 error source", "exactly one"),
        (
            DEBIAN,
            "builds.a = { system = 'cmake', path = '.', needs = ['a'] }",
            "2 error cycle",
            "itself",
        ),
        (
            DEBIAN,
            "builds.a = { system = 'cmake', path = '.', needs = ['uxc'] }",
            "2 error unknown-component",
            "uxc",
        ),
        (DEBIAN, "builds.test = { system = 'cmake', path = '.' }", "2 error bad-value", "taken"),
        (DEBIAN, "env.PATH = '/a:$PATH'", "2 error bad-value", "`path`"),
        (DEBIAN, "user = “root”", "2 error syntax", "curly quote"),
        (DEBIAN, "format-version = 2\nnovelty = 1", "2 error format-version", "newer image-gen"),
        ("", "", "1 error missing-key", "`base`"),
    ]);
}

#[test]
fn an_address_is_not_taken_for_a_version() {
    for url in ["http://127.0.0.1", "http://127.0.0.1/v2.0/ucx-1.20.1%2b1.tar.gz"] {
        let folder = Folder::with(&format!("{DEBIAN}components.ucx.url = '{url}'"));
        assert_eq!(folder.findings(&["check", "image.toml"]), [""; 0]);
    }
}

#[test]
fn it_asks_for_what_the_name_does_not_tell() {
    assert_finds(&[
        ("base = 'rocm/primus:v26.2'", "", "1 error distribution", "distribution = "),
        ("base = 'ubuntu:23.10'", "", "1 error distribution", "not supported"),
        ("base = 'debian'\n", "distribution = 'debian13'", "1 error moving-base", "tag"),
        (DEBIAN, "distribution = 'rocky9'", "2 error base-mismatch", "debian13"),
        (DEBIAN, "components.nccl-tests = {}", "2 error missing-key", "base-cuda"),
        (DEBIAN, "components.mori = {}", "2 error missing-key", "base-rocm"),
    ]);
}

#[test]
fn what_is_unsafe_or_unwise() {
    assert_finds(&[
        ("base = 'centos:7'", "", "1 warning end-of-life", "2024-06-30"),
        (DEBIAN, "env.NCCL_IB_GID_INDEX = 3", "2 warning gid-index", "unset"),
        (DEBIAN, "run = 'echo NCCL_IB_GID_INDEX=3 > /etc/nccl.conf'", "2 warning gid-index", ""),
        (
            DEBIAN,
            "builds.a = { system = 'cmake', url = 'http://example.invalid/a' }",
            "2 error unpinned-download",
            "lock",
        ),
        (DEBIAN, "env.NCCL_ALGO = 'Ring'", "2 warning nccl-tuning", "NCCL_ALGO"),
        (DEBIAN, "env.UCX_NET_DEVICES = 'mlx5_0:1'", "2 warning nic-names", ""),
        (DEBIAN, "env.GIT_SSL_NO_VERIFY = true", "2 error tls-off", ""),
        (
            DEBIAN,
            "run = ['true', 'curl -fsSLk https://example.invalid/a']",
            "2 error tls-off",
            "curl -k",
        ),
        (DEBIAN, "run = 'yum install a'", "2 error package-manager", "apt-get"),
        (
            DEBIAN,
            "mirrors.apt-options = 'Acquire::https::Verify-Peer=false'",
            "2 error tls-off",
            "",
        ),
        (DEBIAN, "mirrors.pip = 'http://example.invalid/simple'", "2 error tls-off", "https"),
        (
            DEBIAN,
            "mirrors.pip = 'https://me:secret@example.invalid'",
            "2 error bad-value",
            "no password",
        ),
        (
            DEBIAN,
            "repositories.own.url = 'https://example.invalid'",
            "2 error repository",
            "fingerprint",
        ),
        (DEBIAN, "components.ucx.args = ['--enable-optimizations']", "2 warning not-portable", ""),
        (DEBIAN, "components.ucx.args = ['CFLAGS=-march=native']", "2 warning not-portable", ""),
        (DEBIAN, "components.python.pip = ['numpy']", "2 error unpinned-package", "image-gen lock"),
        (DEBIAN, &format!("components.ucx.sha256 = '{SUM}'"), "2 warning checksum-differs", ""),
    ]);
}

#[test]
fn values_that_would_not_stay_text() {
    assert_finds(&[
        (DEBIAN, "env.A = \"a\\nRUN b\"", "2 error bad-value", "one line"),
        (DEBIAN, "env.'A B' = 'c'", "2 error bad-value", "letters"),
        (DEBIAN, "packages = ['a; b']", "2 error bad-value", "package"),
        (DEBIAN, "packages = ['--force-yes']", "2 error bad-value", "package"),
        (DEBIAN, "files = { '/a' = '../b' }", "2 error bad-value", "build context"),
        (DEBIAN, "files = { '/$a' = 'b' }", "2 error bad-value", "absolute path"),
        (DEBIAN, "components.ucx = '1$(a)'", "2 error bad-value", "version"),
        ("base = \"debian:13\\n\"", "", "1 error bad-value", "image"),
    ]);
}

#[test]
fn a_refused_recipe_leaves_the_old_output() {
    let folder = Folder::with(&format!("{CUDA_13}gpu-archs = ['sm_70']"));
    folder.write("Dockerfile", "old");
    let outcome = folder.run(&["render", "image.toml", "-o", "Dockerfile"]);
    assert_eq!((outcome.code, folder.read("Dockerfile")), (Some(1), "old".into()));
    assert!(outcome.stderr.starts_with("image.toml:2: error[cuda-arch]"), "{}", outcome.stderr);
    assert!(outcome.stderr.contains("| gpu-archs = ['sm_70']"), "{}", outcome.stderr);
}

#[test]
fn what_would_not_build_or_run_on_a_gpu() {
    const TORCH: &str = "[components]\npython.pip = 'torch==2.9.0'\nnccl.from = 'source'";
    assert_finds(&[
        (CUDA_13, "components.ucx = '1.18.1'", "2 error cuda-mismatch", "UCX 1.19"),
        (CUDA_13, "components.perftest = '25.01.0-0.80'", "2 error cuda-mismatch", "cuCtxCreate"),
        (CUDA_13, "components.nccl-tests = '2.16.3'", "2 error cuda-mismatch", "C++17"),
        ("base = 'nvidia/cuda:12.4-devel-ubuntu22.04'", "", "1 error no-such-tag", "three numbers"),
        (CUDA_13, TORCH, "4 warning torch-own-nccl", "preload"),
        (
            CUDA_13,
            "components = { pytorch = {}, nccl.from = 'source' }",
            "2 warning torch-own-nccl",
            "preload",
        ),
        (CUDA_13, "packages = 'cuda-drivers'", "2 warning driver-in-image", "runtime mounts"),
        (CUDA_13, "library-path = '/usr/local/cuda/lib64/stubs'", "2 warning cuda-stubs", "stubs"),
        (CUDA_13, "components.kokkos = {}", "2 error gpu-arch", "exactly one GPU"),
        (CUDA_13, "components = { efa = {}, doca-ofed = {} }", "2 error verbs-stacks", "EFA"),
        (CUDA_13, "components.enroot = {}", "2 error unpinned-download", "image-gen lock"),
        (DEBIAN, "components.pytorch = {}", "2 error unpinned-package", "torch==2.14.0+cpu"),
    ]);
}

#[test]
fn secrets_are_found_and_not_repeated() {
    const SECRET: &str = "2 warning secret-in-image";
    assert_finds(&[
        (DEBIAN, "env.HF_TOKEN = 'made-up'", SECRET, "HF_TOKEN"),
        (DEBIAN, "labels.source = 'https://a:made-up@example.invalid'", SECRET, "password"),
        (DEBIAN, "files.'/etc/munge/munge.key' = 'key'", SECRET, "munge.key"),
        (DEBIAN, "run = 'ssh-keygen -A'", SECRET, "private key"),
    ]);
    let folder = Folder::with(&format!("{DEBIAN}env.HF_TOKEN = 'made-up'"));
    assert!(!folder.ok(&["check", "image.toml"]).contains("made-up"));
}
