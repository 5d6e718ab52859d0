# hadolint global ignore=DL3008,DL3033,DL3041
# Written by image-gen from rocm-rccl.toml. Change the recipe, not this file.
#
#   docker build --platform linux/amd64 -t IMAGE -f THIS_FILE .
#   docker run --rm -it --cap-add IPC_LOCK --device /dev/dri --device /dev/infiniband \
#     --device /dev/kfd --group-add video --ipc host --network host \
#     --security-opt seccomp=unconfined --ulimit memlock=-1:-1 IMAGE

# What every build stage starts from.
FROM docker.io/rocm/dev-ubuntu-24.04:7.2 AS toolchain
RUN if [ "$(uname -m)" != x86_64 ]; then \
        echo "The recipe's arch is x86_64." >&2; exit 1; fi
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        bzip2 \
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

# UCX 1.20.1
FROM toolchain AS ucx
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        ibverbs-providers \
        libibumad-dev \
        libibumad3 \
        libibverbs-dev \
        libibverbs1 \
        libnuma-dev \
        librdmacm-dev \
        librdmacm1 \
    && rm -rf /var/lib/apt/lists/*
ENV PATH="/opt/rocm/bin:$PATH"
RUN printf '%s\n' /opt/rocm/lib > /etc/ld.so.conf.d/00-image-gen.conf \
    && ldconfig
WORKDIR /opt/image-gen/build/ucx
RUN curl -fsSL --retry 3 --proto '=https' -o ucx-1.20.1.tar.gz \
        https://github.com/openucx/ucx/releases/download/v1.20.1/ucx-1.20.1.tar.gz \
    && echo '545c419a7b5e04643cb8bff5a19b3b5071a8f8f0605f1e8efb36f8f3d7bfb9d3  ucx-1.20.1.tar.gz' \
        > ucx-1.20.1.tar.gz.sha256 \
    && sha256sum -c ucx-1.20.1.tar.gz.sha256 \
    && tar -xf ucx-1.20.1.tar.gz --strip-components=1 --no-same-owner
RUN ./configure \
        --prefix=/opt/ucx \
        --disable-assertions \
        --disable-debug \
        --disable-doxygen-doc \
        --disable-logging \
        --disable-optimizations \
        --disable-params-check \
        --disable-static \
        --enable-mt \
        --with-rdmacm=/usr \
        --with-verbs=/usr \
        --without-cuda \
        --with-rocm=/opt/rocm \
        --without-go \
        --without-java \
    && make -j"$(nproc)" \
    && make install-strip \
    && find /opt/ucx -name '*.la' -delete

# Open MPI 5.0.10
FROM toolchain AS openmpi
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        ibverbs-providers \
        libgomp1 \
        libibumad-dev \
        libibumad3 \
        libibverbs-dev \
        libibverbs1 \
        libnuma1 \
        librdmacm-dev \
        librdmacm1 \
        perl \
        python3 \
        zlib1g-dev \
    && rm -rf /var/lib/apt/lists/*
COPY --from=ucx /opt/ucx /opt/ucx
ENV PATH="/opt/ucx/bin:/opt/rocm/bin:$PATH" \
    CPATH="/opt/ucx/include${CPATH:+:$CPATH}" \
    CMAKE_PREFIX_PATH="/opt/ucx${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}" \
    LIBRARY_PATH="/opt/ucx/lib${LIBRARY_PATH:+:$LIBRARY_PATH}" \
    PKG_CONFIG_PATH="/opt/ucx/lib/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}"
RUN printf '%s\n' /opt/rocm/lib /opt/ucx/lib > /etc/ld.so.conf.d/00-image-gen.conf \
    && ldconfig
WORKDIR /opt/image-gen/build/openmpi
RUN curl -fsSL --retry 3 --proto '=https' -o openmpi-5.0.10.tar.bz2 \
        https://download.open-mpi.org/release/open-mpi/v5.0/openmpi-5.0.10.tar.bz2 \
    && echo '0acecc4fc218e5debdbcb8a41d182c6b0f1d29393015ed763b2a91d5d7374cc6  openmpi-5.0.10.tar.bz2' \
        > openmpi-5.0.10.tar.bz2.sha256 \
    && sha256sum -c openmpi-5.0.10.tar.bz2.sha256 \
    && tar -xf openmpi-5.0.10.tar.bz2 --strip-components=1 --no-same-owner
RUN ./configure \
        --prefix=/opt/openmpi \
        --disable-oshmem \
        --disable-static \
        --enable-mca-no-build=btl-uct \
        --disable-mpi-fortran \
        --with-hwloc=internal \
        --with-libevent=internal \
        --with-pmix=internal \
        --with-slurm \
        --without-ofi \
        --with-ucx=/opt/ucx \
        --disable-sphinx \
        --with-prrte=internal \
        --with-rocm=/opt/rocm \
    && make -j"$(nproc)" \
    && make install-strip \
    && find /opt/openmpi -name '*.la' -delete \
    && rm -rf /opt/openmpi/share/doc /opt/openmpi/share/man

# rccl-tests
FROM toolchain AS rccl-tests
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        git \
        hipify-clang \
        ibverbs-providers \
        libgomp1 \
        libibumad-dev \
        libibumad3 \
        libibverbs-dev \
        libibverbs1 \
        libnuma1 \
        librdmacm-dev \
        librdmacm1 \
        openssh-client \
        perl \
        rccl \
        rccl-dev \
    && rm -rf /var/lib/apt/lists/*
COPY --from=ucx /opt/ucx /opt/ucx
COPY --from=openmpi /opt/openmpi /opt/openmpi
ENV PATH="/opt/openmpi/bin:/opt/ucx/bin:/opt/rocm/bin:$PATH" \
    CPATH="/opt/openmpi/include:/opt/ucx/include${CPATH:+:$CPATH}" \
    CMAKE_PREFIX_PATH="/opt/openmpi:/opt/ucx${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}" \
    LIBRARY_PATH="/opt/openmpi/lib:/opt/ucx/lib${LIBRARY_PATH:+:$LIBRARY_PATH}" \
    PKG_CONFIG_PATH="/opt/openmpi/lib/pkgconfig:/opt/ucx/lib/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}"
RUN printf '%s\n' \
        /opt/rocm/lib \
        /opt/ucx/lib \
        /opt/openmpi/lib \
        > /etc/ld.so.conf.d/00-image-gen.conf \
    && ldconfig
WORKDIR /opt/image-gen/build/rccl-tests
RUN git init -q \
    && git remote add origin https://github.com/ROCm/rccl-tests.git \
    && git fetch -q --depth 1 origin 40b1b17901370a7880d4a56854b5361c89f8d324 \
    && git checkout -q 40b1b17901370a7880d4a56854b5361c89f8d324 \
    && git submodule update -q --init --recursive
RUN make -j"$(nproc)" ROCM_PATH=/opt/rocm NCCL_HOME=/opt/rocm \
        MPI=1 MPI_HOME=/opt/openmpi \
        GPU_TARGETS='gfx942 gfx950' \
    && mkdir -p /opt/rccl-tests/bin \
    && install build/*_perf /opt/rccl-tests/bin

# The image itself.
FROM docker.io/rocm/dev-ubuntu-24.04:7.2 AS runtime
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        ibverbs-providers \
        ibverbs-utils \
        infiniband-diags \
        iproute2 \
        libgomp1 \
        libibumad3 \
        libibverbs1 \
        libnuma1 \
        librdmacm1 \
        openssh-client \
        rccl \
        rdma-core \
        rdmacm-utils \
    && rm -rf /var/lib/apt/lists/*
COPY --from=ucx /opt/ucx /opt/ucx
COPY --from=openmpi /opt/openmpi /opt/openmpi
COPY --from=rccl-tests /opt/rccl-tests /opt/rccl-tests
ENV PATH="/opt/rccl-tests/bin:/opt/openmpi/bin:/opt/ucx/bin:/opt/rocm/bin:$PATH"
RUN printf '%s\n' \
        /opt/rocm/lib \
        /opt/ucx/lib \
        /opt/openmpi/lib \
        > /etc/ld.so.conf.d/00-image-gen.conf \
    && ldconfig
RUN ln -sf -t /usr/local/bin /opt/rccl-tests/bin/*

FROM runtime AS test
WORKDIR /opt/image-gen/test
# Every library is there, but for those that the host's driver brings.
RUN { find /opt/ucx /opt/openmpi -type f \( -name '*.so*' -o -path '*/bin/*' \) \
        -exec ldd {} + > libraries 2> /dev/null || true; } \
    && awk '/not found/ && !/libcuda[.]|libnvidia/ { print; missing = 1 } END { exit missing }' \
        libraries
RUN ucx_info -d > transports \
    && grep -q 'Transport: self' transports \
    && ls /opt/ucx/lib/ucx/libuct_ib.so.0
RUN mpirun --allow-run-as-root --oversubscribe -n 2 true \
    && ompi_info > components \
    && grep -q 'pml: ucx' components
RUN test -e /opt/rocm/lib/librccl.so.1
RUN test -x /usr/local/bin/all_reduce_perf
RUN command -v ibstat \
    && command -v ibv_devinfo
RUN touch /etc/image-gen-tested

FROM runtime
# A builder skips any stage from which the last one takes nothing.
COPY --from=test /etc/image-gen-tested /etc/image-gen-tested
