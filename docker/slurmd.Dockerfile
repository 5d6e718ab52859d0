# hadolint global ignore=DL3008,DL3033,DL3041
# Written by image-gen from slurmd.toml. Change the recipe, not this file.
#
#   docker build --platform linux/amd64 -t IMAGE -f THIS_FILE .
#   docker run --rm -it --cap-add IPC_LOCK --device /dev/infiniband --gpus all --ipc host \
#     --network host --privileged --ulimit memlock=-1:-1 IMAGE

# What every build stage starts from.
FROM ghcr.io/slinkyproject/slurmd:25.11.5-ubuntu24.04 AS toolchain
RUN if [ "$(uname -m)" != x86_64 ]; then \
        echo "The recipe's arch is x86_64." >&2; exit 1; fi
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        ca-certificates \
        curl \
        file \
        g++ \
        gcc \
        gpg \
        libc6-dev \
        libgomp1 \
        make \
        pkg-config \
    && rm -rf /var/lib/apt/lists/*

# The repository cuda, with no key but its own.
FROM toolchain AS cuda-repository
WORKDIR /opt/image-gen/build/cuda-repository
RUN curl -fsSL --retry 3 --proto '=https' -o key \
        https://developer.download.nvidia.com/compute/cuda/repos/ubuntu2404/x86_64/3bf863cc.pub \
    && mkdir -m 700 gnupg \
    && gpg --batch --no-autostart --homedir gnupg --import key \
    && gpg --batch --no-autostart --homedir gnupg --armor --export EB693B3035CD5710E231E123A4B469963BF863CC \
        > key.asc \
    && { test -s key.asc \
        || { echo 'The key of cuda has another fingerprint.' >&2; exit 1; }; } \
    && install -D -m 644 key.asc /etc/apt/keyrings/image-gen-cuda.asc \
    && printf '%s\n' \
        'deb [signed-by=/etc/apt/keyrings/image-gen-cuda.asc] https://developer.download.nvidia.com/compute/cuda/repos/ubuntu2404/x86_64 /' \
        > /etc/apt/sources.list.d/image-gen-cuda.list

# The repository nvidia-container-toolkit, with no key but its own.
FROM toolchain AS nvidia-container-toolkit-repository
WORKDIR /opt/image-gen/build/nvidia-container-toolkit-repository
RUN curl -fsSL --retry 3 --proto '=https' -o key \
        https://nvidia.github.io/libnvidia-container/gpgkey \
    && mkdir -m 700 gnupg \
    && gpg --batch --no-autostart --homedir gnupg --import key \
    && gpg --batch --no-autostart --homedir gnupg --armor --export C95B321B61E88C1809C4F759DDCAE044F796ECB0 \
        > key.asc \
    && { test -s key.asc \
        || { echo 'The key of nvidia-container-toolkit has another fingerprint.' >&2; exit 1; }; } \
    && install -D -m 644 key.asc /etc/apt/keyrings/image-gen-nvidia-container-toolkit.asc \
    && printf '%s\n' \
        'deb [signed-by=/etc/apt/keyrings/image-gen-nvidia-container-toolkit.asc] https://nvidia.github.io/libnvidia-container/stable/deb/amd64 /' \
        > /etc/apt/sources.list.d/image-gen-nvidia-container-toolkit.list

# Enroot 4.0.1
FROM toolchain AS enroot
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        automake \
        git \
        libmd-dev \
        libtool \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /opt/image-gen/build/enroot
RUN git init -q \
    && git remote add origin https://github.com/NVIDIA/enroot.git \
    && git fetch -q --depth 1 origin 9b3a6fdae6275cd6576d0c0935f36a093a1ba58e \
    && git checkout -q 9b3a6fdae6275cd6576d0c0935f36a093a1ba58e \
    && git submodule update -q --init --recursive
RUN CPPFLAGS='' make install \
        prefix=/usr sysconfdir=/etc DESTDIR=/opt/image-gen/staged/enroot/root
# buildah 1.28 mounts a cached stage as it was before its last instruction.
WORKDIR /

# nccl-tests 2.18.3
FROM toolchain AS nccl-tests
COPY --from=cuda-repository /etc/apt/keyrings/image-gen-cuda.asc /etc/apt/keyrings/image-gen-cuda.asc
COPY --from=cuda-repository /etc/apt/sources.list.d/image-gen-cuda.list /etc/apt/sources.list.d/image-gen-cuda.list
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        --allow-change-held-packages \
        --allow-downgrades \
        cuda-cudart-13-1 \
        cuda-cudart-dev-13-1 \
        cuda-driver-dev-13-1 \
        cuda-nvcc-13-1 \
        cuda-nvml-dev-13-1 \
        'libnccl-dev=*+cuda13.1' \
        'libnccl2=*+cuda13.1' \
        libopenmpi-dev \
        openmpi-bin \
        openssh-client \
    && rm -rf /var/lib/apt/lists/*
ENV PATH="/usr/local/cuda/bin:$PATH" \
    NVIDIA_DRIVER_CAPABILITIES="compute,utility" \
    NVIDIA_VISIBLE_DEVICES="all"
RUN printf '%s\n' /usr/local/cuda-13.1/lib64 > /etc/ld.so.conf.d/00-image-gen.conf \
    && ldconfig \
    && ln -sfn /usr/local/cuda-13.1 /usr/local/cuda
WORKDIR /opt/image-gen/build/nccl-tests
RUN curl -fsSL --retry 3 --proto '=https' -o v2.18.3.tar.gz \
        https://github.com/NVIDIA/nccl-tests/archive/refs/tags/v2.18.3.tar.gz \
    && echo '9762d714518ea7d0f2f3f7133842b7ce7c48c04972acac1471fe9c226ba2071f  v2.18.3.tar.gz' \
        > v2.18.3.tar.gz.sha256 \
    && sha256sum -c v2.18.3.tar.gz.sha256 \
    && tar -xf v2.18.3.tar.gz --strip-components=1 --no-same-owner
RUN make -j"$(nproc)" CUDA_HOME=/usr/local/cuda NCCL_HOME=/usr \
        MPI=1 MPI_HOME=/usr/lib/x86_64-linux-gnu/openmpi \
        NVCC_GENCODE='-gencode=arch=compute_90,code=sm_90 -gencode=arch=compute_100,code=sm_100 -gencode=arch=compute_103,code=sm_103 -gencode=arch=compute_103,code=compute_103' \
    && mkdir -p /opt/nccl-tests/bin \
    && install -s build/*_perf /opt/nccl-tests/bin

# nsscache
FROM toolchain AS nsscache
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        git \
        python3-setuptools \
        python3-venv \
        python3-wheel \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /opt/image-gen/build/nsscache
RUN git init -q \
    && git remote add origin https://github.com/coreweave/nsscache.git \
    && git fetch -q --depth 1 origin a09a421d332c445f8f4862e2ee2bc6907e73fbbd \
    && git checkout -q a09a421d332c445f8f4862e2ee2bc6907e73fbbd \
    && git submodule update -q --init --recursive
RUN sed -i '/setup_requires=.*pytest-runner/d' setup.py \
    && /usr/bin/python3 -m venv --system-site-packages /opt/nsscache \
    && /opt/nsscache/bin/python3 -m pip install --no-cache-dir --no-build-isolation --no-deps --no-index .

# Pyxis 0.24.0
FROM toolchain AS pyxis
WORKDIR /opt/image-gen/build/pyxis
RUN curl -fsSL --retry 3 --proto '=https' -o v0.24.0.tar.gz \
        https://github.com/NVIDIA/pyxis/archive/refs/tags/v0.24.0.tar.gz \
    && echo '9c4cdb79a67301d8ea05951aa4d2c205f40cf6145e338214b0191add8b36d6c4  v0.24.0.tar.gz' \
        > v0.24.0.tar.gz.sha256 \
    && sha256sum -c v0.24.0.tar.gz.sha256 \
    && tar -xf v0.24.0.tar.gz --strip-components=1 --no-same-owner
RUN grep -ri 'define SLURM_VERSION_NUMBER 0x190b' /usr/include/slurm \
    && make -j"$(nproc)" install prefix=/opt/pyxis

# The image itself.
FROM ghcr.io/slinkyproject/slurmd:25.11.5-ubuntu24.04 AS runtime
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        ca-certificates \
    && rm -rf /var/lib/apt/lists/*
COPY --from=cuda-repository /etc/apt/keyrings/image-gen-cuda.asc /etc/apt/keyrings/image-gen-cuda.asc
COPY --from=cuda-repository /etc/apt/sources.list.d/image-gen-cuda.list /etc/apt/sources.list.d/image-gen-cuda.list
COPY --from=nvidia-container-toolkit-repository /etc/apt/keyrings/image-gen-nvidia-container-toolkit.asc /etc/apt/keyrings/image-gen-nvidia-container-toolkit.asc
COPY --from=nvidia-container-toolkit-repository /etc/apt/sources.list.d/image-gen-nvidia-container-toolkit.list /etc/apt/sources.list.d/image-gen-nvidia-container-toolkit.list
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        --allow-change-held-packages \
        --allow-downgrades \
        bsdmainutils \
        cuda-cudart-13-1 \
        cuda-cudart-dev-13-1 \
        cuda-driver-dev-13-1 \
        cuda-nvcc-13-1 \
        cuda-nvml-dev-13-1 \
        curl \
        file \
        g++ \
        gawk \
        gcc \
        git \
        ibverbs-providers \
        ibverbs-utils \
        infiniband-diags \
        iproute2 \
        jq \
        libc6-dev \
        libcap2-bin \
        libgomp1 \
        libibumad-dev \
        libibumad3 \
        libibverbs-dev \
        libibverbs1 \
        'libnccl-dev=*+cuda13.1' \
        'libnccl2=*+cuda13.1' \
        libnss-cache \
        libnvidia-container-tools \
        libnvidia-container1 \
        libopenmpi-dev \
        librdmacm-dev \
        librdmacm1 \
        make \
        nano \
        nfs-common \
        nvidia-container-toolkit \
        nvidia-container-toolkit-base \
        openmpi-bin \
        openssh-client \
        parallel \
        passwd \
        perftest \
        pigz \
        pkg-config \
        python3 \
        python3-ldap \
        python3-packaging \
        python3-pycurl \
        rdma-core \
        rdmacm-utils \
        rsync \
        s3cmd \
        squashfs-tools \
        sysstat \
        unzip \
        vim \
        wget \
        xz-utils \
        zstd \
    && rm -rf /var/lib/apt/lists/*
COPY --from=nccl-tests /opt/nccl-tests /opt/nccl-tests
COPY --from=nsscache /opt/nsscache /opt/nsscache
COPY --from=pyxis /opt/pyxis /opt/pyxis
ENV PATH="/opt/nccl-tests/bin:/usr/local/cuda/bin:$PATH" \
    NVIDIA_DRIVER_CAPABILITIES="compute,utility" \
    NVIDIA_VISIBLE_DEVICES="all"
RUN printf '%s\n' /usr/local/cuda-13.1/lib64 > /etc/ld.so.conf.d/00-image-gen.conf \
    && ldconfig \
    && ln -sfn /usr/local/cuda-13.1 /usr/local/cuda
RUN --mount=type=bind,from=enroot,source=/opt/image-gen/staged/enroot,target=/opt/image-gen/staged/enroot \
    cp -R /opt/image-gen/staged/enroot/root/etc /opt/image-gen/staged/enroot/root/usr / \
    && setcap cap_sys_admin+pe /usr/bin/enroot-mksquashovlfs \
    && setcap cap_sys_admin,cap_mknod+pe /usr/bin/enroot-aufs2ovlfs \
    && grep -q -e --ldconfig= /etc/enroot/hooks.d/98-nvidia.sh \
    && sed -i 's/"--ldconfig=[^"]*"//' /etc/enroot/hooks.d/98-nvidia.sh
RUN mkdir -p /etc/nsscache \
    && ln -sf -t /etc \
        /etc/nsscache/passwd.cache \
        /etc/nsscache/passwd.cache.ixname \
        /etc/nsscache/passwd.cache.ixuid \
        /etc/nsscache/group.cache \
        /etc/nsscache/group.cache.ixname \
        /etc/nsscache/group.cache.ixgid \
        /etc/nsscache/shadow.cache \
        /etc/nsscache/shadow.cache.ixname \
        /etc/nsscache/sshkey.cache \
        /etc/nsscache/sshkey.cache.ixname
RUN apt-mark hold libnccl2
RUN ln -sf -t /usr/local/bin /opt/nccl-tests/bin/*
RUN ln -sf /opt/nsscache/bin/nsscache /usr/local/bin/
RUN mkdir -p /usr/local/lib/slurm /usr/local/share/pyxis \
    && ln -sf /opt/pyxis/lib/slurm/spank_pyxis.so /usr/local/lib/slurm/ \
    && ln -sf /opt/pyxis/share/pyxis/pyxis.conf /usr/local/share/pyxis/

FROM runtime AS test
WORKDIR /opt/image-gen/test
RUN echo 'int main() { return 0; }' > main.cc \
    && g++ main.cc \
    && ./a.out
RUN enroot version
RUN ldconfig -p > cache \
    && grep -F libnss_cache.so.2 cache
RUN ldconfig -p > cache \
    && grep -F libnccl.so.2 cache
RUN mpirun --allow-run-as-root --oversubscribe -n 2 true
RUN test -x /usr/local/bin/all_reduce_perf
RUN nsscache --version
RUN nvidia-container-cli --version
RUN command -v ib_write_bw
RUN grep -q plugin_version /usr/local/lib/slurm/spank_pyxis.so
RUN command -v ibstat \
    && command -v ibv_devinfo
RUN touch /etc/image-gen-tested

FROM runtime
# A builder skips any stage from which the last one takes nothing.
COPY --from=test /etc/image-gen-tested /etc/image-gen-tested
