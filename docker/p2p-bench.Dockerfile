# hadolint global ignore=DL3008,DL3033,DL3041
# Written by image-gen from p2p-bench.toml. Change the recipe, not this file.
#
#   docker build --platform linux/amd64 -t IMAGE -f THIS_FILE .
#   docker run --rm -it --cap-add IPC_LOCK --device /dev/dri --device /dev/infiniband \
#     --device /dev/kfd --group-add video --ipc host --network host \
#     --security-opt seccomp=unconfined --ulimit memlock=-1:-1 IMAGE

# What every build stage starts from.
FROM docker.io/rocm/primus:v26.2 AS toolchain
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

# Abseil 20250814.1
FROM toolchain AS abseil
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends cmake \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /opt/image-gen/build/abseil
RUN curl -fsSL --retry 3 --proto '=https' -o abseil-cpp-20250814.1.tar.gz \
        https://github.com/abseil/abseil-cpp/releases/download/20250814.1/abseil-cpp-20250814.1.tar.gz \
    && echo '1692f77d1739bacf3f94337188b78583cf09bab7e420d2dc6c5605a4f86785a1  abseil-cpp-20250814.1.tar.gz' \
        > abseil-cpp-20250814.1.tar.gz.sha256 \
    && sha256sum -c abseil-cpp-20250814.1.tar.gz.sha256 \
    && tar -xf abseil-cpp-20250814.1.tar.gz --strip-components=1 --no-same-owner
RUN cmake -S . -B _build -DCMAKE_BUILD_TYPE=Release -DCMAKE_INSTALL_LIBDIR=lib \
        -DCMAKE_INSTALL_PREFIX=/opt/abseil \
        -DABSL_ENABLE_INSTALL=ON \
        -DABSL_PROPAGATE_CXX_STD=ON \
        -DBUILD_SHARED_LIBS=ON \
        -DCMAKE_CXX_STANDARD=17 \
    && cmake --build _build --parallel "$(nproc)" \
    && cmake --install _build --strip

# etcd-cpp-apiv3 0.15.4
FROM toolchain AS etcd-cpp
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        cmake \
        libcpprest-dev \
        libgrpc++-dev \
        libprotobuf-dev \
        libssl-dev \
        protobuf-compiler \
        protobuf-compiler-grpc \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /opt/image-gen/build/etcd-cpp
RUN curl -fsSL --retry 3 --proto '=https' -o v0.15.4.tar.gz \
        https://github.com/etcd-cpp-apiv3/etcd-cpp-apiv3/archive/refs/tags/v0.15.4.tar.gz \
    && echo '4516ecfa420826088c187efd42dad249367ca94ea6cdfc24e3030c3cf47af7b4  v0.15.4.tar.gz' \
        > v0.15.4.tar.gz.sha256 \
    && sha256sum -c v0.15.4.tar.gz.sha256 \
    && tar -xf v0.15.4.tar.gz --strip-components=1 --no-same-owner
RUN cmake -S . -B _build -DCMAKE_BUILD_TYPE=Release -DCMAKE_INSTALL_LIBDIR=lib \
        -DCMAKE_INSTALL_PREFIX=/opt/etcd-cpp \
        -DBUILD_ETCD_CORE_ONLY=OFF \
    && cmake --build _build --parallel "$(nproc)" \
    && cmake --install _build --strip

# Mooncake 0.3.13.post1
FROM toolchain AS mooncake
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        cmake \
        git \
        ibverbs-providers \
        libasio-dev \
        libboost-all-dev \
        libcurl4-openssl-dev \
        libgflags-dev \
        libgoogle-glog-dev \
        libgtest-dev \
        libhiredis-dev \
        libibumad-dev \
        libibumad3 \
        libibverbs-dev \
        libibverbs1 \
        libjemalloc-dev \
        libjsoncpp-dev \
        libmsgpack-dev \
        libnuma-dev \
        librdmacm-dev \
        librdmacm1 \
        libssl-dev \
        libunwind-dev \
        liburing-dev \
        libxxhash-dev \
        libyaml-cpp-dev \
        libzstd-dev \
        patchelf \
    && rm -rf /var/lib/apt/lists/*
ENV PATH="/opt/rocm/bin:$PATH" \
    PIP_BREAK_SYSTEM_PACKAGES="1"
RUN printf '%s\n' /opt/rocm/lib > /etc/ld.so.conf.d/00-image-gen.conf \
    && ldconfig
WORKDIR /opt/image-gen/build/mooncake
RUN git init -q \
    && git remote add origin https://github.com/kvcache-ai/Mooncake.git \
    && git fetch -q --depth 1 origin 719735896c86b56fabec6cf3e825fb2ea640597a \
    && git checkout -q 719735896c86b56fabec6cf3e825fb2ea640597a \
    && git submodule update -q --init --recursive
RUN if [ -f extern/yalantinglibs/CMakeLists.txt ]; then \
        cmake -S extern/yalantinglibs -B _yalanting \
        -DBUILD_BENCHMARK=OFF -DBUILD_EXAMPLES=OFF -DBUILD_UNIT_TESTS=OFF; \
        cmake --install _yalanting; fi \
    && cmake -S . -B build -DCMAKE_BUILD_TYPE=Release -DBUILD_SHARED_LIBS=ON -DBUILD_UNIT_TESTS=OFF \
        -DUSE_ETCD=OFF -DUSE_HIP=ON -DWITH_P2P_STORE=OFF -DWITH_STORE=OFF -DWITH_STORE_RUST=OFF \
        -DBUILD_BENCHMARK=ON -DWITH_TE=ON \
    && cmake --build build --parallel "$(nproc)" \
    && mkdir -p /opt/mooncake/bin /opt/mooncake/lib /opt/image-gen/staged/mooncake \
    && install build/mooncake-transfer-engine/benchmark/tebench /opt/mooncake/bin \
    && find build/mooncake-common build/mooncake-transfer-engine -name 'lib*.so*' \
        -exec cp -P -t /opt/mooncake/lib {} + \
    && bash scripts/build_wheel.sh "$(python3 -c 'import sysconfig; print(sysconfig.get_python_version())')" dist \
    && mv mooncake-wheel/dist/*.whl /opt/image-gen/staged/mooncake
# buildah 1.28 mounts a cached stage as it was before its last instruction.
WORKDIR /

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

# MORI 1.2.3.post1
FROM toolchain AS mori
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        cmake \
        git \
        ibverbs-providers \
        libibumad-dev \
        libibumad3 \
        libibverbs-dev \
        libibverbs1 \
        libnuma-dev \
        libopenmpi-dev \
        libpci-dev \
        librdmacm-dev \
        librdmacm1 \
        ninja-build \
        openmpi-bin \
        openssh-client \
    && rm -rf /var/lib/apt/lists/*
ENV PATH="/opt/rocm/bin:$PATH" \
    PIP_BREAK_SYSTEM_PACKAGES="1"
RUN printf '%s\n' /opt/rocm/lib > /etc/ld.so.conf.d/00-image-gen.conf \
    && ldconfig
WORKDIR /opt/image-gen/build/mori
RUN git init -q \
    && git remote add origin https://github.com/ROCm/mori.git \
    && git fetch -q --depth 1 origin 67632e80e2e492184b589904b63225f82d45537c \
    && git checkout -q 67632e80e2e492184b589904b63225f82d45537c \
    && git submodule update -q --init --recursive
RUN export MORI_GPU_ARCHS='gfx942;gfx950' \
    && python3 -m pip wheel --no-cache-dir --no-deps . -w /opt/image-gen/staged/mori
# buildah 1.28 mounts a cached stage as it was before its last instruction.
WORKDIR /

# NIXL 1.3.2
FROM toolchain AS nixl
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        cmake \
        git \
        ibverbs-providers \
        libasio-dev \
        libcpprest-dev \
        libcpprest2.10 \
        libgflags-dev \
        libgomp1 \
        libgrpc++-dev \
        libgrpc++1.51t64 \
        libibumad-dev \
        libibumad3 \
        libibverbs-dev \
        libibverbs1 \
        libnuma1 \
        libprotobuf-dev \
        libprotobuf32t64 \
        librdmacm-dev \
        librdmacm1 \
        libtomlplusplus-dev \
        liburing-dev \
        meson \
        ninja-build \
        protobuf-compiler-grpc \
        pybind11-dev \
    && rm -rf /var/lib/apt/lists/*
COPY --from=abseil /opt/abseil /opt/abseil
COPY --from=etcd-cpp /opt/etcd-cpp /opt/etcd-cpp
COPY --from=ucx /opt/ucx /opt/ucx
ENV PATH="/opt/ucx/bin:/opt/rocm/bin:$PATH" \
    CPATH="/opt/ucx/include:/opt/etcd-cpp/include:/opt/abseil/include${CPATH:+:$CPATH}" \
    CMAKE_PREFIX_PATH="/opt/ucx:/opt/etcd-cpp:/opt/abseil${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}" \
    LIBRARY_PATH="/opt/ucx/lib:/opt/etcd-cpp/lib:/opt/abseil/lib${LIBRARY_PATH:+:$LIBRARY_PATH}" \
    PKG_CONFIG_PATH="/opt/ucx/lib/pkgconfig:/opt/etcd-cpp/lib/pkgconfig:/opt/abseil/lib/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}" \
    PIP_BREAK_SYSTEM_PACKAGES="1"
RUN printf '%s\n' \
        /opt/abseil/lib \
        /opt/etcd-cpp/lib \
        /opt/rocm/lib \
        /opt/ucx/lib \
        > /etc/ld.so.conf.d/00-image-gen.conf \
    && ldconfig
WORKDIR /opt/image-gen/build/nixl
RUN git init -q \
    && git remote add origin https://github.com/ai-dynamo/nixl.git \
    && git fetch -q --depth 1 origin de8115ca97d3f8fb63a4988e9b4d4a038b2e0f72 \
    && git checkout -q de8115ca97d3f8fb63a4988e9b4d4a038b2e0f72 \
    && git submodule update -q --init --recursive
RUN meson setup _build --buildtype=release --strip --libdir=lib \
        --prefix=/opt/nixl \
        -Dbuild_examples=false \
        -Dbuild_tests=false \
        -Ddisable_gds_backend=true \
        -Detcd_inc_path=/opt/etcd-cpp/include \
        -Detcd_lib_path=/opt/etcd-cpp/lib \
        -Ducx_path=/opt/ucx \
        -Dwerror=false \
        -Dwheel_variant=rocm \
    && ninja -C _build install \
    && meson setup _bench benchmark/nixlbench --buildtype=release --libdir=lib --prefix=/opt/nixl \
        -Detcd_inc_path=/opt/etcd-cpp/include -Detcd_lib_path=/opt/etcd-cpp/lib \
        -Dnixl_path=/opt/nixl -Dwerror=false -Drocm_path=/opt/rocm -Duse_rocm=true \
    && ninja -C _bench install \
    && python3 -m pip wheel --no-cache-dir --no-deps . -w /opt/image-gen/staged/nixl \
        -Csetup-args=-Dbuild_examples=false -Csetup-args=-Dbuild_tests=false \
        -Csetup-args=-Ducx_path=/opt/ucx -Csetup-args=-Dwerror=false \
        -Csetup-args=-Dwheel_variant=rocm
# buildah 1.28 mounts a cached stage as it was before its last instruction.
WORKDIR /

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

# UCCL
FROM toolchain AS uccl
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        git \
        ibverbs-providers \
        libelf-dev \
        libgflags-dev \
        libgoogle-glog-dev \
        libgtest-dev \
        libibumad-dev \
        libibumad3 \
        libibverbs-dev \
        libibverbs1 \
        libnuma-dev \
        librdmacm-dev \
        librdmacm1 \
        python3-dev \
        zlib1g-dev \
    && rm -rf /var/lib/apt/lists/*
ENV PATH="/opt/rocm/bin:$PATH" \
    PIP_BREAK_SYSTEM_PACKAGES="1"
RUN printf '%s\n' /opt/rocm/lib > /etc/ld.so.conf.d/00-image-gen.conf \
    && ldconfig
WORKDIR /opt/image-gen/build/uccl
RUN git init -q \
    && git remote add origin https://github.com/uccl-project/uccl.git \
    && git fetch -q --depth 1 origin 0cdb740cf369a4f4dd63b9b773c8937f187b179a \
    && git checkout -q 0cdb740cf369a4f4dd63b9b773c8937f187b179a \
    && git submodule update -q --init --recursive
RUN python3 -m pip install --no-cache-dir nanobind==2.12.0 pybind11==3.0.1 \
    && make -C p2p -f Makefile.rocm -j"$(nproc)" \
    && mkdir -p uccl/lib \
    && cp p2p/libuccl_p2p.so uccl/lib \
    && cp p2p/utils.py uccl \
    && cp p2p/p2p.*.so uccl/p2p.abi3.so \
    && python3 -m pip wheel --no-cache-dir --no-deps . -w /opt/image-gen/staged/uccl
# buildah 1.28 mounts a cached stage as it was before its last instruction.
WORKDIR /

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
RUN cargo build --locked --release --all-features \
        -p p2p-bench \
    && install -D -s target/release/p2p-bench /opt/sumcast/bin/p2p-bench

# The image itself.
FROM docker.io/rocm/primus:v26.2 AS runtime
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        etcd-client \
        etcd-server \
        ibverbs-providers \
        ibverbs-utils \
        infiniband-diags \
        iproute2 \
        libcpprest2.10 \
        libcurl4t64 \
        libelf1t64 \
        libgflags2.2 \
        libgomp1 \
        libgoogle-glog0v6t64 \
        libgrpc++1.51t64 \
        libhiredis1.1.0 \
        libibumad3 \
        libibverbs1 \
        libjsoncpp25 \
        libnuma1 \
        libpci3 \
        libprotobuf32t64 \
        librdmacm1 \
        libtomlplusplus3t64 \
        liburing2 \
        libyaml-cpp0.8 \
        openmpi-bin \
        openssh-client \
        pciutils \
        rdma-core \
        rdmacm-utils \
    && rm -rf /var/lib/apt/lists/*
COPY --from=abseil /opt/abseil /opt/abseil
COPY --from=etcd-cpp /opt/etcd-cpp /opt/etcd-cpp
COPY --from=mooncake /opt/mooncake /opt/mooncake
COPY --from=ucx /opt/ucx /opt/ucx
COPY --from=nixl /opt/nixl /opt/nixl
COPY --from=sumcast /opt/sumcast /opt/sumcast
ENV PATH="/opt/sumcast/bin:/opt/nixl/bin:/opt/ucx/bin:/opt/mooncake/bin:/opt/rocm/bin:$PATH" \
    PIP_BREAK_SYSTEM_PACKAGES="1" \
    NIXL_PLUGIN_DIR="/opt/nixl/lib/plugins" \
    P2P_BENCH_ENGINE_DIR="/opt/sumcast/engines"
RUN printf '%s\n' \
        /opt/abseil/lib \
        /opt/etcd-cpp/lib \
        /opt/rocm/lib \
        /opt/mooncake/lib \
        /opt/ucx/lib \
        /opt/nixl/lib \
        > /etc/ld.so.conf.d/00-image-gen.conf \
    && ldconfig
RUN python3 -m pip install --no-cache-dir 'numpy<3'
RUN --mount=type=bind,from=mooncake,source=/opt/image-gen/staged/mooncake,target=/opt/image-gen/staged/mooncake \
    python3 -m pip install --no-cache-dir /opt/image-gen/staged/mooncake/*.whl
RUN --mount=type=bind,from=mori,source=/opt/image-gen/staged/mori,target=/opt/image-gen/staged/mori \
    python3 -m pip install --no-cache-dir --no-deps --no-index /opt/image-gen/staged/mori/*.whl
RUN --mount=type=bind,from=nixl,source=/opt/image-gen/staged/nixl,target=/opt/image-gen/staged/nixl \
    ln -sf -t /usr/local/bin /opt/nixl/bin/nixlbench \
    && python3 -m pip install --no-cache-dir --no-deps --no-index /opt/image-gen/staged/nixl/*.whl
RUN --mount=type=bind,from=uccl,source=/opt/image-gen/staged/uccl,target=/opt/image-gen/staged/uccl \
    python3 -m pip install --no-cache-dir /opt/image-gen/staged/uccl/*.whl
RUN python="$(command -v python3)" \
    && packages="$(python3 -c 'import sysconfig; print(sysconfig.get_path("platlib"))')" \
    && mkdir -p /opt/sumcast/engines/mooncake \
    && ln -sfn "$packages" /opt/sumcast/engines/mooncake/packages \
    && printf '{"format_version": 1, "python": "%s", "requirements": ["%s"]}\n' "$python" \
        mooncake==0.3.13.post1 > /opt/sumcast/engines/mooncake/engine.json \
    && mkdir -p /opt/sumcast/engines/mori \
    && ln -sfn "$packages" /opt/sumcast/engines/mori/packages \
    && printf '{"format_version": 1, "python": "%s", "requirements": ["%s"]}\n' "$python" \
        mori==1.2.3.post1 > /opt/sumcast/engines/mori/engine.json \
    && mkdir -p /opt/sumcast/engines/nixl \
    && ln -sfn "$packages" /opt/sumcast/engines/nixl/packages \
    && printf '{"format_version": 1, "python": "%s", "requirements": ["%s"]}\n' "$python" \
        nixl==1.3.2 > /opt/sumcast/engines/nixl/engine.json \
    && mkdir -p /opt/sumcast/engines/uccl \
    && ln -sfn "$packages" /opt/sumcast/engines/uccl/packages \
    && printf '{"format_version": 1, "python": "%s", "requirements": ["%s"]}\n' "$python" \
        uccl > /opt/sumcast/engines/uccl/engine.json

FROM runtime AS test
WORKDIR /opt/image-gen/test
# Every library is there, but for those that the host's driver brings.
RUN { find /opt/abseil /opt/etcd-cpp /opt/mooncake /opt/ucx /opt/nixl -type f \( -name '*.so*' -o -path '*/bin/*' \) \
        -exec ldd {} + > libraries 2> /dev/null || true; } \
    && awk '/not found/ && !/libcuda[.]|libnvidia/ { print; missing = 1 } END { exit missing }' \
        libraries
RUN etcd --version
RUN python3 -c 'import ssl'
RUN python3 -c 'import mooncake'
RUN ucx_info -d > transports \
    && grep -q 'Transport: self' transports \
    && ls /opt/ucx/lib/ucx/libuct_ib.so.0
RUN mpirun --allow-run-as-root --oversubscribe -n 2 true
RUN python3 -m pip show -q amd-mori
RUN ldd /opt/nixl/bin/nixlbench > linked \
    && grep -F libetcd-cpp-api linked
RUN command -v ibstat \
    && command -v ibv_devinfo
RUN python3 -m pip show -q uccl
RUN p2p-bench --version
RUN touch /etc/image-gen-tested

FROM runtime
# A builder skips any stage from which the last one takes nothing.
COPY --from=test /etc/image-gen-tested /etc/image-gen-tested
LABEL org.opencontainers.image.title="p2p-bench with NIXL, Mooncake, UCCL and MORI"
WORKDIR /workspace
CMD ["bash"]
