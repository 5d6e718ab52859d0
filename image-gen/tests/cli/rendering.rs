//! What it works out, and how it writes it.

use std::process::Command;

use crate::support::{
    CUDA_13, DEBIAN, Folder, SUM, assert_has, assert_lacks, render, render_unpinned, stage,
};

const EXAMPLE: &str = include_str!("../recipes/example.toml");

#[test]
fn components_find_one_another() {
    let text = render(&format!("{EXAMPLE}pmix = {{}}\ngdrcopy = {{}}"));
    let flags = ["--with-cuda=/usr/local/cuda", "--with-pmix=/opt/pmix", "--with-ucx=/opt/ucx"];
    assert_has(stage(&text, "openmpi"), &flags);
    assert_has(
        stage(&text, "openmpi"),
        &["COPY --from=ucx /opt/ucx", "libibverbs-dev", "libhwloc-dev"],
    );
    assert_has(stage(&text, "ucx"), &["--with-gdrcopy=/opt/gdrcopy", "--disable-optimizations"]);
    assert_has(stage(&text, "ucx"), &["find /opt/ucx -name '*.la' -delete"]);
    let tests =
        ["MPI_HOME=/opt/openmpi", "code=sm_90 ", "code=compute_103'", "'libnccl-dev=*+cuda13.1'"];
    assert_has(stage(&text, "nccl-tests"), &tests);
}

#[test]
fn the_image_is_slim_and_its_tests_cannot_be_skipped() {
    let text = render(EXAMPLE);
    let runtime = stage(&text, "runtime");
    assert_has(
        runtime,
        &["13.1.2-runtime-ubuntu24.04", "ibverbs-providers", "'libnccl2=*+cuda13.1'"],
    );
    assert_lacks(runtime, &["-dev", "gcc", "curl"]);
    assert_has(text.rsplit("\nFROM ").next().unwrap(), &["COPY --from=test "]);
    assert_lacks(&text, &["# syntax", "<<"]);
}

#[test]
fn the_order_of_keys_does_not_matter() {
    let swapped = EXAMPLE.replace("ucx = {}\n", "") + "ucx = true\n";
    assert_eq!(render(&swapped), render(EXAMPLE));
}

#[test]
fn a_runtime_base_builds_in_its_devel_flavour() {
    let text = render("base = 'nvidia/cuda:12.9.0-runtime-rockylinux9'\ncomponents.ucx = {}");
    assert_has(stage(&text, "toolchain"), &["12.9.0-devel-rockylinux9", "dnf install"]);
    assert_has(stage(&text, "ucx"), &["--enablerepo=crb", "rdma-core-devel"]);
    assert_lacks(&text, &["apt-get"]);
}

#[test]
fn old_bases_and_releases_get_their_own_treatment() {
    let old = "base = 'nvidia/cuda:11.2.2-devel-centos7'\n[components]\nnccl = {}\ngdrcopy = '2.1'";
    let pieces =
        ["vault.centos.org/7.9.2009", "'cuda*.repo'", "rhel7/x86_64/D42D0685.pub", "make PREFIX="];
    assert_has(&render(old), &pieces);
    assert_has(&render(&old.replace("'2.1'", "'2.2'")), &["make prefix="]);
    assert_has(
        &render("base = 'ubuntu:24.04'\nbase-cuda = 12.3\ncomponents.ucx = {}"),
        &["gcc-12"],
    );
}

#[test]
fn wheels_get_what_they_need_and_no_more() {
    let text = render_unpinned(&format!("{CUDA_13}components = {{ cupy = {{}}, nixl = {{}} }}"));
    assert_has(
        stage(&text, "runtime"),
        &["cuda-cudart-dev-13-1", "nixl-cu13==1.5.1", "nixl==1.5.1"],
    );
    assert_has(stage(&text, "test"), &["'import nixl'"]);
    let text = render_unpinned("base = 'ubuntu:24.04'\nbase-cuda = 12.8\ncomponents.cupy = {}");
    assert_lacks(&text, &["cuda-cudart"]);
}

#[test]
fn mpich_is_built_for_the_gpus_and_with_no_driver() {
    let recipe = EXAMPLE.replace("openmpi = \"5.0.7\"", "mpich = {}");
    let text = render(&recipe.replace("\"sm_103\"", "\"sm_90a\", \"sm_103f\""));
    assert_has(stage(&text, "mpich"), &["--with-cuda-sm=90,103 ", "stubs/libcuda.so.1"]);
    for name in ["nccl-tests", "test"] {
        assert_has(stage(&text, name), &["LD_LIBRARY_PATH=\"/opt/mpich/stubs$"]);
    }
    assert_lacks(stage(&text, "runtime"), &["stubs", "MPIR_CVAR"]);
}

#[test]
fn arm64_gets_its_own_files() {
    let text = render(
        "base = 'ubuntu:24.04'\narch = 'arm64'\ncomponents = { cuda = 12.9, etcd = '3.5.21' }",
    );
    assert_has(&text, &["linux/arm64", "ubuntu2404/sbsa", "linux-arm64.tar.gz", "95bf6918623a"]);
    assert_lacks(&text, &["x86_64", "amd64"]);
}

#[test]
fn a_checksum_admits_a_version_that_is_not_on_record() {
    let text =
        render(&format!("{DEBIAN}components.ucx = {{ version = '1.99.0', sha256 = '{SUM}' }}"));
    assert_has(&text, &["v1.99.0/ucx-1.99.0.tar.gz", &format!("{SUM}  ucx-1.99.0.tar.gz")]);
}

#[test]
fn mirrors_reach_every_download_but_not_the_image() {
    let mirrors = "[mirrors]\napt = 'http://mirror.invalid/apt'\npip = 'https://mirror.invalid/pip'\n\
                   sources = 'https://mirror.invalid/src/'\nca-certificates = 'site.pem'";
    let text =
        render_unpinned(&format!("{DEBIAN}components = {{ ucx = {{}}, nixl = {{}} }}\n{mirrors}"));
    assert_has(stage(&text, "ucx"), &["https://mirror.invalid/src/ucx/ucx-1."]);
    assert_lacks(stage(&text, "runtime"), &["mirror.invalid", "site.pem", "PIP_"]);
    let steps = text.split_once("AS toolchain").unwrap().1.split("\nRUN ");
    for step in
        steps.filter(|step| ["apt-get", "pip install", "curl -"].iter().any(|it| step.contains(it)))
    {
        assert_has(step, &["from=site", "site/enter.sh"]);
    }
}

#[test]
fn check_tells_how_to_run_it() {
    let report = Folder::with(EXAMPLE).ok(&["check", "image.toml"]);
    assert_has(&report, &["driver 580", "--gpus all", "--device /dev/infiniband", "memlock=-1:-1"]);
    let report = Folder::with(&format!("{DEBIAN}expose = 80")).ok(&["check", "image.toml"]);
    assert_has(&report, &["docker run --publish 80:80 IMAGE"]);
}

#[test]
fn a_cuda_image_on_another_base_has_the_key_and_no_other() {
    let text = render("base = 'debian:12'\ncomponents.cuda = '12.9'");
    assert_has(
        stage(&text, "cuda-repository"),
        &["--export EB693B3035CD5710E231E123A4B469963BF863CC"],
    );
    assert_has(&text, &["signed-by=/etc/apt/keyrings/image-gen-cuda.asc"]);
    assert_lacks(stage(&text, "runtime"), &["gpg"]);
    assert_lacks(&render(&format!("{CUDA_13}components.nccl = {{}}")), &["cuda-repository"]);
}

#[test]
fn values_stay_text_in_every_format() {
    const VALUE: &str = r#"it's "$HOME" `id` \ {{ a }} <<b %post # c"#;
    let value = serde_json::json!(VALUE);
    let folder =
        Folder::with(&format!("{DEBIAN}env.A = {value}\nentrypoint = ['printf', '%s|', {value}]"));
    let [docker, apptainer, bash] = ["docker", "apptainer", "bash"]
        .map(|it| folder.ok(&["render", "image.toml", "--format", it]));
    assert_has(&docker, &[r#"ENV A="it's \"\$HOME\" `id` \\ {{ a }} <<b %post # c""#]);
    assert_lacks(&apptainer, &["{{"]);

    let shell = |script: &str| {
        String::from_utf8(Command::new("sh").args(["-ec", script]).output().unwrap().stdout)
            .unwrap()
    };
    let section = |name| apptainer.split("\n%").find_map(|it| it.strip_prefix(name)).unwrap();
    assert_eq!(shell(section("runscript")), format!("{VALUE}|"));
    let export = bash.lines().find(|line| line.starts_with("export A=")).unwrap();
    for script in [section("environment"), export] {
        assert_eq!(shell(&format!("{script}\nprintenv A")), format!("{VALUE}\n"));
    }
}

#[test]
fn apptainer_takes_the_products_from_its_build_stage() {
    let text = Folder::with(EXAMPLE).ok(&["render", "image.toml", "--format", "apptainer"]);
    let last = text.rsplit("Bootstrap: ").next().unwrap();
    assert_has(last, &["13.1.2-runtime", "%files from build\n    /opt/nccl-tests\n", "%test"]);
    assert_lacks(last, &["./configure"]);
    assert_has(&text, &["apptainer run --nv"]);
}

#[test]
fn an_image_works_under_enroot_and_srun() {
    let text = render("base = 'ubuntu:24.04'\ncomponents = { cuda = '12.9', nccl-tests = {} }");
    let pieces =
        ["NVIDIA_VISIBLE_DEVICES=\"all\"", "ln -sf -t /usr/local/bin /opt/nccl-tests/bin/*"];
    assert_has(stage(&text, "runtime"), &pieces);
}

#[test]
fn nixl_has_the_wheel_for_whichever_cuda_pytorch_brings() {
    for torch in ["pytorch.from = 'pypi'", "python.pip = 'torch'"] {
        let text = render_unpinned(&format!("{DEBIAN}components = {{ {torch}, nixl = {{}} }}"));
        assert_has(&text, &["'nixl-cu12==1.5.1 --hash=", "'nixl-cu13==1.5.1 --hash="]);
    }
    assert!(!render_unpinned(&format!("{DEBIAN}components.nixl = {{}}")).contains("nixl-cu13"));
}

#[test]
fn nixl_from_source_finds_etcd_and_takes_either_kind_of_gpu() {
    let text = render_unpinned(&format!("{CUDA_13}components.nixl.from = 'source'"));
    let mut lines = stage(&text, "nixl").lines();
    assert_has(lines.find(|it| it.contains("CMAKE_PREFIX_PATH=")).unwrap(), &["/opt/etcd-cpp"]);
    assert_lacks(&text, &["rocm_path"]);
    assert_has(stage(&text, "test"), &["libetcd-cpp-api"]);
    // Older releases cannot be imported without PyTorch.
    assert_has(&text, &["nixl==1.4.0"]);
    assert_has(
        &render_unpinned("base = 'rocm/dev-ubuntu-24.04:7.2'\ncomponents.nixl = {}"),
        &["use_rocm"],
    );
}

#[test]
fn vllm_gets_a_compiler_and_rdma_and_each_wheel_its_hash() {
    let text =
        render_unpinned(&format!("{CUDA_13}components = {{ python.pip = 'vllm', nixl = {{}} }}"));
    let pieces = ["python3-dev", " gcc ", "ibverbs-providers", "'nixl-cu13==1.5.1 --hash=sha256:"];
    assert_has(stage(&text, "runtime"), &pieces);
    assert_has(&text, &["--device /dev/infiniband", "--ipc host"]);
}

#[test]
fn pytorch_takes_the_build_for_the_image() {
    for (base, build) in [
        ("nvidia/cuda:12.6.3-runtime-ubuntu24.04", "cu126"),
        ("rocm/dev-ubuntu-24.04:7.2", "rocm7.2"),
        ("debian:13", "cpu"),
    ] {
        let text = render_unpinned(&format!("base = '{base}'\ncomponents.pytorch = {{}}"));
        assert_has(
            &text,
            &[&format!("torch==2.14.0+{build}"), &format!("pytorch.org/whl/{build}")],
        );
    }
}

#[test]
fn ngcs_pytorch_keeps_its_own_python_nccl_and_mpi() {
    let components = "components = { pytorch = {}, nccl-tests = {} }";
    let text = render(&format!("base = 'nvcr.io/nvidia/pytorch:25.10-py3'\n{components}"));
    assert_has(&text, &["MPI_HOME=/opt/hpcx/ompi", "code=sm_103"]);
    assert_lacks(&text, &["libnccl2", "venv", "pip install", "AS openmpi"]);
}
