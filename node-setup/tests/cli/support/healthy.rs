//! A node on which every check passes.

use super::{Tree, compile_library};

pub const PYXIS: &str = "usr/local/lib/slurm/spank_pyxis.so";
pub const SPEC: &str = "etc/node-setup/node.toml";
pub const DPKG: &str = "var/lib/dpkg/status";
const PACKAGES: [(&str, &str); 3] = [
    ("libnccl2", "2.27.3-1+cuda12.9"),
    ("nvidia-fabricmanager-580", "580.65.06-1"),
    ("slurmd", "25.11.2-1"),
];

pub fn healthy() -> Tree {
    let tree = Tree::with_hardware(6);
    let stanza = |(name, version)| {
        format!("Package: {name}\nStatus: install ok installed\nVersion: {version}\n\n")
    };
    tree.write(DPKG, PACKAGES.map(stanza).concat());
    let tools = "curl git ib_write_bw ibstat ip jq lspci mpirun nano numactl nvcc python3 rdma rsync \
                 screen ssh tmux vim wget nvidia-container-cli scontrol slurmd";
    tools.split(' ').for_each(|tool| tree.program(&format!("usr/bin/{tool}"), ""));
    for hook in ["etc/enroot/hooks.d/98-nvidia.sh", "usr/share/enroot/hooks.d/50-slurm-pmi.sh"] {
        tree.program(hook, "");
    }
    tree.link("etc/enroot/hooks.d/50-slurm-pmi.sh", "/usr/share/enroot/hooks.d/50-slurm-pmi.sh");
    compile_library("const unsigned plugin_version = 0x190b05;", &tree.path(PYXIS));
    for (path, content) in [
        (SPEC, "version = 1\n[gpu]\ncount = 8\n[nccl]\ngid_index = 3\n"),
        ("usr/local/cuda/version.json", r#"{"cuda": {"version": "12.9.1"}}"#),
        ("etc/nccl.conf", "# site\nNCCL_IB_GID_INDEX=3\nNCCL_IB_HCA=mlx5_\n"),
        ("etc/profile.d/ucx.sh", "export UCX_NET_DEVICES=\"mlx5_0:1,mlx5_2:1\"\n"),
        ("etc/enroot/enroot.conf", "#ENROOT_DATA_PATH /x\nENROOT_RUNTIME_PATH /scratch/$(id -u)\n"),
        ("etc/slurm/slurm.conf", "GresTypes=gpu\nTaskPlugin=task/cgroup\nInclude more.conf\n"),
        ("etc/slurm/more.conf", "propagateresourcelimitsexcept=MEMLOCK\n"),
        ("etc/slurm/cgroup.conf", "ConstrainDevices=yes\n"),
        (
            "etc/slurm/gres.conf",
            "NodeName=gpu[01-08] Name=gpu File=/dev/nvidia[0-7]\nNodeName=big Name=gpu File=/dev/nvidia9\n",
        ),
        ("etc/slurm/plugstack.conf", "include /etc/slurm/plugstack.conf.d/*.conf\n"),
        ("etc/slurm/plugstack.conf.d/pyxis.conf", "required /usr/local/lib/slurm/spank_pyxis.so\n"),
        ("usr/lib64/slurm/mpi_pmix_v5.so", "\0/opt/pmix/lib\0"),
        ("opt/pmix/lib/libpmix.so.2", ""),
        ("sys/class/net/eth0/operstate", "up\n"),
        ("sys/kernel/iommu_groups/0/type", "identity\n"),
        ("etc/nsswitch.conf", "passwd: files cache\n"),
        ("etc/passwd.cache", ""),
        ("etc/passwd.cache.ixname", ""),
        ("etc/passwd.cache.ixuid", ""),
        ("var/log/fabricmanager.log", "NVSwitch fatal error 1\nFabric Manager version 580\n"),
        ("proc/sys/user/max_user_namespaces", "1000\n"),
        ("proc/sys/user/max_mnt_namespaces", "1000\n"),
        ("proc/self/limits", "Max locked memory  65536  65536  bytes\n"),
        ("proc/7/comm", "slurmd\n"),
        ("proc/7/limits", "Max locked memory  unlimited  unlimited  bytes\n"),
        ("proc/mounts", "tmpfs /dev/shm tmpfs rw,size=16777216k,inode64 0 0\n"),
    ] {
        tree.write(path, content);
    }
    tree
}
