# hadolint global ignore=DL3008,DL3033,DL3041
# Written by image-gen from sumcast.toml. Change the recipe, not this file.
#
#   docker build --platform linux/amd64 -t IMAGE -f THIS_FILE .
#   docker run --rm -it --cap-add IPC_LOCK --device /dev/infiniband --gpus all --ipc host \
#     --network host --ulimit memlock=-1:-1 IMAGE

# What every build stage starts from.
FROM nvcr.io/nvidia/cuda:13.1.2-devel-ubuntu24.04 AS toolchain
RUN if [ "$(uname -m)" != x86_64 ]; then \
        echo "The recipe's arch is x86_64." >&2; exit 1; fi
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        ca-certificates \
        curl \
        file \
        g++ \
        gcc \
        libc6-dev \
        libgomp1 \
        make \
        pkg-config \
    && rm -rf /var/lib/apt/lists/*

# nccl-tests 2.18.3
FROM toolchain AS nccl-tests
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        --allow-change-held-packages \
        --allow-downgrades \
        'libnccl-dev=*+cuda13.1' \
        'libnccl2=*+cuda13.1' \
        libopenmpi-dev \
        openmpi-bin \
        openssh-client \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /opt/image-gen/build/nccl-tests
RUN curl -fsSL --retry 3 --proto '=https' -o v2.18.3.tar.gz \
        https://github.com/NVIDIA/nccl-tests/archive/refs/tags/v2.18.3.tar.gz \
    && echo '9762d714518ea7d0f2f3f7133842b7ce7c48c04972acac1471fe9c226ba2071f  v2.18.3.tar.gz' \
        > v2.18.3.tar.gz.sha256 \
    && sha256sum -c v2.18.3.tar.gz.sha256 \
    && tar -xf v2.18.3.tar.gz --strip-components=1 --no-same-owner
RUN make -j"$(nproc)" CUDA_HOME=/usr/local/cuda NCCL_HOME=/usr \
        MPI=1 MPI_HOME=/usr/lib/x86_64-linux-gnu/openmpi \
        NVCC_GENCODE='-gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=sm_90 -gencode=arch=compute_100,code=sm_100 -gencode=arch=compute_103,code=sm_103 -gencode=arch=compute_103,code=compute_103' \
    && mkdir -p /opt/nccl-tests/bin \
    && install -s build/*_perf /opt/nccl-tests/bin

# Rust 1.95.0
FROM toolchain AS rust
WORKDIR /opt/image-gen/build/rust
RUN curl -fsSL --retry 3 --proto '=https' -o rustup-init \
        https://static.rust-lang.org/rustup/archive/1.29.3/x86_64-unknown-linux-gnu/rustup-init \
    && echo 'b1c8cb14e30889e7e2999e6b69e62d9e9b9ffc0f4df8180564d306d9680e6c55  rustup-init' \
        > rustup-init.sha256 \
    && sha256sum -c rustup-init.sha256
RUN chmod +x rustup-init \
    && RUSTUP_HOME="$PWD/rustup" CARGO_HOME="$PWD/cargo" ./rustup-init -y --no-modify-path \
        --profile minimal --default-toolchain 1.95.0 \
    && mv rustup/toolchains/1.95.0-x86_64-unknown-linux-gnu /opt/rust

# Sumcast
FROM toolchain AS sumcast
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        cmake \
        ibverbs-providers \
        libclang-dev \
        libibumad-dev \
        libibumad3 \
        libibverbs-dev \
        libibverbs1 \
        libnl-3-dev \
        libnl-route-3-dev \
        libopenmpi-dev \
        librdmacm-dev \
        librdmacm1 \
        openmpi-bin \
        openssh-client \
        python3 \
    && rm -rf /var/lib/apt/lists/*
COPY --from=rust /opt/rust /opt/rust
ENV PATH="/opt/rust/bin:$PATH"
WORKDIR /opt/image-gen/build/sumcast
COPY . .
RUN cargo test --locked --release --lib -p sumcast-kernels -p sumcast-allreduce \
    && cargo build --locked --release --all-features \
        -p reduce-server \
        -p nccl-net \
        -p p2p-bench \
    && install -D -s target/release/reduce-server /opt/sumcast/bin/reduce-server \
    && install -D -s target/release/libnccl_net_sumcast.so /opt/sumcast/lib/libnccl-net-sumcast.so \
    && install -D -s target/release/p2p-bench /opt/sumcast/bin/p2p-bench

# The image itself.
FROM nvcr.io/nvidia/cuda:13.1.2-runtime-ubuntu24.04 AS runtime
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        --allow-change-held-packages \
        --allow-downgrades \
        ibverbs-providers \
        libibumad3 \
        libibverbs1 \
        'libnccl2=*+cuda13.1' \
        librdmacm1 \
        openmpi-bin \
        openssh-client \
    && rm -rf /var/lib/apt/lists/*
COPY --from=nccl-tests /opt/nccl-tests /opt/nccl-tests
COPY --from=sumcast /opt/sumcast /opt/sumcast
ENV PATH="/opt/sumcast/bin:/opt/nccl-tests/bin:$PATH"
RUN printf '%s\n' /opt/sumcast/lib > /etc/ld.so.conf.d/00-image-gen.conf \
    && ldconfig
RUN apt-mark hold libnccl2
RUN ln -sf -t /usr/local/bin /opt/nccl-tests/bin/*

FROM runtime AS test
WORKDIR /opt/image-gen/test
# Every library is there, but for those that the host's driver brings.
RUN { find /opt/sumcast -type f \( -name '*.so*' -o -path '*/bin/*' \) \
        -exec ldd {} + > libraries 2> /dev/null || true; } \
    && awk '/not found/ && !/libcuda[.]|libnvidia/ { print; missing = 1 } END { exit missing }' \
        libraries
RUN ldconfig -p > cache \
    && grep -F libnccl.so.2 cache
RUN mpirun --allow-run-as-root --oversubscribe -n 2 true
RUN test -x /usr/local/bin/all_reduce_perf
RUN reduce-server --version \
    && p2p-bench --version \
    && reduce-server demo --workers 2 --size 1MiB --rounds 2
RUN touch /etc/image-gen-tested

FROM runtime
# A builder skips any stage from which the last one takes nothing.
COPY --from=test /etc/image-gen-tested /etc/image-gen-tested
LABEL org.opencontainers.image.licenses="Apache-2.0" \
    org.opencontainers.image.title="Sumcast"
