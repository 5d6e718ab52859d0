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
RUN release="$(python3 -c 'import sysconfig; print(sysconfig.get_python_version())')" \
    && if [ "$release" != 3.12 ]; then \
        echo "Give python the option release = $release, and lock again." >&2; exit 1; fi \
    && requirements="$(mktemp)" \
    && printf '%s\n' \
        'auditwheel==6.8.2 --hash=sha256:05fd2dd4b743217cd5f66066adc95b03a079424b1f0a878ad1e40fe2cdea4704' \
        'build==1.6.1 --hash=sha256:ecd351a4be9d35a9eaaba244a7687143c9c7d4aea6ac964e7e7ddab20cbcf4e7' \
        'numpy==2.6.0 --hash=sha256:9c1737987e8ec612b39a357447e3a6a4d5dbb385b05aa234ea913b2dacd3ecf4' \
        'packaging==26.4 --hash=sha256:81383611a09c1bc0b08b76e0fd5829d7c6824c65b27a6aee339da133f4233ea2' \
        'patchelf==0.19.3.0 --hash=sha256:1668a30fcc414debbb1604cd0a361b2f28a33a0ff6e74a74bc71766ee746e21f' \
        'pyelftools==0.33 --hash=sha256:f215ad5f47d3f1373a21496a6c9e0707c622840d0622f23ff7ce08678b020036' \
        'pyproject-hooks==1.3.3 --hash=sha256:5fc53fdac9f7bd63fbcdc868fb5f90b4784d78a53a3d3388cd738b807441a20b' \
        'setuptools==84.2.1 --hash=sha256:ca140b45d5325a9478f880e351484f62fef15f336462e449ca0c03c873d589c2' \
        'wheel==0.48.0 --hash=sha256:3217dcc807155e45db462d7ef2431f5ddda0d7273b700d05a67b271ceb1287ab' \
        > "$requirements" \
    && PIP_CONSTRAINT=/dev/null python3 -m pip wheel -w "$PWD-wheels" --no-cache-dir \
        --no-deps --require-hashes -r "$requirements" \
    && rm "$requirements" \
    && PIP_CONSTRAINT=/dev/null python3 -m pip install --no-cache-dir --no-deps --no-index \
        --target "$PWD-python" "$PWD-wheels"/*.whl \
    && if [ -f extern/yalantinglibs/CMakeLists.txt ]; then \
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
    && PATH="$PWD-python/bin:$PATH" PYTHONPATH="$PWD-python" PIP_NO_INDEX=1 PIP_FIND_LINKS="$PWD-wheels" \
        bash scripts/build_wheel.sh \
        "$(python3 -c 'import sysconfig; print(sysconfig.get_python_version())')" dist \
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
RUN release="$(python3 -c 'import sysconfig; print(sysconfig.get_python_version())')" \
    && if [ "$release" != 3.12 ]; then \
        echo "Give python the option release = $release, and lock again." >&2; exit 1; fi \
    && requirements="$(mktemp)" \
    && printf '%s\n' \
        'cmake==4.5.2 --hash=sha256:5e0d6b0a0e2a1feef1d9e6d5b902cc50778adffd5f1b0117981a50da08cb01cb' \
        'cython==3.3.2 --hash=sha256:15aec2b43368e9781a80e7e52ff470ffda8d93e1f115a47467b14fe189af1536 --hash=sha256:93ebae3f7d1cd0ce5e49cdc8df2e83c54596fe2f1971767738efb78f43e4032b' \
        'ninja==1.13.2 --hash=sha256:65a24341b5ac09fcadcc37082660be40a94174e51a937fabf6e2cae26225fa2c' \
        'packaging==26.4 --hash=sha256:81383611a09c1bc0b08b76e0fd5829d7c6824c65b27a6aee339da133f4233ea2' \
        'pybind11==3.1.0 --hash=sha256:b8488090f8acffbcb6b5d6a85571a6827a0a2981ffb75e5a0b27b87c4a6b7dd0' \
        'setuptools==83.0.0 --hash=sha256:29b23c360f22f414dc7336bb39178cc7bcbf6021ed2733cde173f09dba19abb3' \
        'setuptools-scm==10.3.4 --hash=sha256:82f34c3e3084fc2b57d397200637cc13f2338004052d2fee47baa5f0e902464e' \
        'vcs-versioning==2.6.0 --hash=sha256:f8bebd1302ebc12e67ceb30fc7dd698ec969414b6fa43b30c3f14ac9b1e72c41' \
        'wheel==0.48.0 --hash=sha256:3217dcc807155e45db462d7ef2431f5ddda0d7273b700d05a67b271ceb1287ab' \
        > "$requirements" \
    && PIP_CONSTRAINT=/dev/null python3 -m pip wheel -w "$PWD-wheels" --no-cache-dir \
        --no-deps --require-hashes -r "$requirements" \
    && rm "$requirements" \
    && PIP_CONSTRAINT=/dev/null python3 -m pip install --no-cache-dir --no-deps --no-index \
        --target "$PWD-python" "$PWD-wheels"/*.whl \
    && export MORI_GPU_ARCHS='gfx942;gfx950' \
    && PATH="$PWD-python/bin:$PATH" PYTHONPATH="$PWD-python" python3 -m pip wheel --no-cache-dir \
        --no-build-isolation --no-deps . -w /opt/image-gen/staged/mori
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
RUN release="$(python3 -c 'import sysconfig; print(sysconfig.get_python_version())')" \
    && if [ "$release" != 3.12 ]; then \
        echo "Give python the option release = $release, and lock again." >&2; exit 1; fi \
    && requirements="$(mktemp)" \
    && printf '%s\n' \
        'meson==1.13.1 --hash=sha256:a00d772ab99f1388b360f9641563927261b27856f61d0f34e3efee791967acf7' \
        'meson-python==0.22.1 --hash=sha256:258fde948cf45aab5df23fcc9e17a9050ee73d4e1002fe6cf86519f61c414778' \
        'packaging==26.4 --hash=sha256:81383611a09c1bc0b08b76e0fd5829d7c6824c65b27a6aee339da133f4233ea2' \
        'patchelf==0.19.3.0 --hash=sha256:1668a30fcc414debbb1604cd0a361b2f28a33a0ff6e74a74bc71766ee746e21f' \
        'pybind11==3.1.0 --hash=sha256:b8488090f8acffbcb6b5d6a85571a6827a0a2981ffb75e5a0b27b87c4a6b7dd0' \
        'pyproject-metadata==0.12.1 --hash=sha256:f7162d580a96386a8eb096da06215f981f547d1490f03055ef99e323bc2da427' \
        'pyyaml==6.0.5 --hash=sha256:16aa9de7f6e3f71936a4bd131b00fe968a35c5964ae7a2af6395c69686860426' \
        'setuptools==84.2.1 --hash=sha256:ca140b45d5325a9478f880e351484f62fef15f336462e449ca0c03c873d589c2' \
        > "$requirements" \
    && PIP_CONSTRAINT=/dev/null python3 -m pip wheel -w "$PWD-wheels" --no-cache-dir \
        --no-deps --require-hashes -r "$requirements" \
    && rm "$requirements" \
    && PIP_CONSTRAINT=/dev/null python3 -m pip install --no-cache-dir --no-deps --no-index \
        --target "$PWD-python" "$PWD-wheels"/*.whl \
    && meson setup _build --buildtype=release --strip --libdir=lib \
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
    && PATH="$PWD-python/bin:$PATH" PYTHONPATH="$PWD-python" python3 -m pip wheel --no-cache-dir \
        --no-build-isolation --no-deps . -w /opt/image-gen/staged/nixl \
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
RUN release="$(python3 -c 'import sysconfig; print(sysconfig.get_python_version())')" \
    && if [ "$release" != 3.12 ]; then \
        echo "Give python the option release = $release, and lock again." >&2; exit 1; fi \
    && requirements="$(mktemp)" \
    && printf '%s\n' \
        'nanobind==2.12.0 --hash=sha256:a10d3d88e691dcdf22696f9acd893fda3c5a05635763aea238829d274fcad480' \
        'packaging==26.4 --hash=sha256:81383611a09c1bc0b08b76e0fd5829d7c6824c65b27a6aee339da133f4233ea2' \
        'pybind11==3.0.1 --hash=sha256:aa8f0aa6e0a94d3b64adfc38f560f33f15e589be2175e103c0a33c6bce55ee89' \
        'setuptools==84.2.1 --hash=sha256:ca140b45d5325a9478f880e351484f62fef15f336462e449ca0c03c873d589c2' \
        'wheel==0.48.0 --hash=sha256:3217dcc807155e45db462d7ef2431f5ddda0d7273b700d05a67b271ceb1287ab' \
        > "$requirements" \
    && PIP_CONSTRAINT=/dev/null python3 -m pip wheel -w "$PWD-wheels" --no-cache-dir \
        --no-deps --require-hashes -r "$requirements" \
    && rm "$requirements" \
    && PIP_CONSTRAINT=/dev/null python3 -m pip install --no-cache-dir --no-deps --no-index \
        --target "$PWD-python" "$PWD-wheels"/*.whl \
    && PATH="$PWD-python/bin:$PATH" PYTHONPATH="$PWD-python" make -C p2p -f Makefile.rocm -j"$(nproc)" \
    && mkdir -p uccl/lib \
    && cp p2p/libuccl_p2p.so uccl/lib \
    && cp p2p/utils.py uccl \
    && cp p2p/p2p.*.so uccl/p2p.abi3.so \
    && PATH="$PWD-python/bin:$PATH" PYTHONPATH="$PWD-python" python3 -m pip wheel --no-cache-dir \
        --no-build-isolation --no-deps . -w /opt/image-gen/staged/uccl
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
RUN release="$(python3 -c 'import sysconfig; print(sysconfig.get_python_version())')" \
    && if [ "$release" != 3.12 ]; then \
        echo "Give python the option release = $release, and lock again." >&2; exit 1; fi \
    && wheels="$(mktemp -d)" \
    && requirements="$(mktemp)" \
    && printf '%s\n' \
        'aiohappyeyeballs==2.7.1 --hash=sha256:9243213661e29250eb41368e5daa826fc017156c3b8a11440826b2e3ed376472' \
        'aiohttp==3.14.5 --hash=sha256:20f085697d7e911f1f73c43ed03fafbed1e7121797e2eb5428efa80398060584 --hash=sha256:efc21a454892828368b11c2c780de0ff8bc991f73f6b99c6b66e56205470929b' \
        'aiosignal==1.4.0 --hash=sha256:053243f8b92b990551949e63930a839ff0cf0b0ebbe0597b0f3fb19e1a0fe82e' \
        'attrs==26.2.0 --hash=sha256:8ce5fc34601b12750c76ec11f80e940ae90a292b2f881d7f20a2a5a7a6a5f410' \
        'certifi==2026.10.19.post1 --hash=sha256:1324c476b4811eff41a8bc2122cd0bbd4d9c7234c725446d99ab1612b3a7fdd2' \
        'charset-normalizer==3.5.3 --hash=sha256:e5e4785d8a0adeadfbdf75f4efc357911842674651cbafd7e97f69b11ec3cbc6 --hash=sha256:26c6ad87bb79628954b52f8f7b9e18ab5cd9667546712ded9689fb7677e630d6 --hash=sha256:96e268b0cbda016ac519513294fcd17032264085b600abaac58b93049477e132' \
        'frozenlist==1.8.0 --hash=sha256:494a5952b1c597ba44e0e78113a7266e656b9794eec897b19ead706bd7074383 --hash=sha256:0c18a16eab41e82c295618a77502e17b195883241c563b00f0aa5106fc4eaa0d' \
        'idna==3.22 --hash=sha256:31a31af1332d71003834bba75d6ace36b5c68932a27e803d745d3fb0e78988e4' \
        'intervaltree==3.2.1 --hash=sha256:a8a8381bbd35d48ceebee932c77ffc988492d22fb1d27d0ba1d74a7694eb8f0b' \
        'msgpack==1.2.4 --hash=sha256:c4d5bbdbea8f5669b3a734d6c226772804fb120848f99cbe63a0ddee63b049c9' \
        'multidict==7.3.0 --hash=sha256:74345602d05f983cf0aace8a92f5bb47a33c4f3a7a5db57dbfe46850ec75b5b5 --hash=sha256:d1d864bdcc5bc0e1cbd1d0c2a4ade7ce7e5474955440a60fb1fd6d0196657fdb' \
        'numpy==2.6.0 --hash=sha256:9c1737987e8ec612b39a357447e3a6a4d5dbb385b05aa234ea913b2dacd3ecf4' \
        'propcache==0.5.4 --hash=sha256:2814ecd8e818f487bee4b0f921bc4d1c176cc5fc71ac0f072d0fa67eda4ac14b --hash=sha256:62c60aec739ed00124573cce1178138fd690c7676352d67a37328c1cf51d7468' \
        'requests==2.34.2 --hash=sha256:2a0d60c172f83ac6ab31e4554906c0f3b3588d37b5cb939b1c061f4907e278e0' \
        'sortedcontainers==2.4.0 --hash=sha256:a163dcaede0f1c021485e957a39245190e74249897e2ae4b2aa38595db237ee0' \
        'typing-extensions==4.16.0 --hash=sha256:481caa481374e813c1b176ada14e97f1f67a4539ce9cfeb3f350d78d6370c2e8' \
        'urllib3==2.8.1 --hash=sha256:12e17a1ecf5a4b92c85b50e43c624b039033bf0ffadb98f77cd8e53fa57b0435' \
        'yarl==1.25.1 --hash=sha256:c6f117789d22dce188e5754e8bc65b7e6ebf8cb73963b9fa761f672a5883769d --hash=sha256:681c758b0490f9e96b78e5fa8e8dc6e648e9185bb6eaebe73183c33ea0c445f3' \
        > "$requirements" \
    && PIP_CONSTRAINT=/dev/null python3 -m pip wheel -w "$wheels" --no-cache-dir \
        --no-deps --require-hashes -r "$requirements" \
    && rm "$requirements" \
    && printf '%s\n' \
        aiohttp \
        intervaltree \
        msgpack \
        'numpy<3' \
        requests \
        > "$wheels/wanted.txt" \
    && python3 -m pip install --no-cache-dir --no-index --find-links "$wheels" \
        -r "$wheels/wanted.txt" \
    && rm -r "$wheels"
RUN --mount=type=bind,from=mooncake,source=/opt/image-gen/staged/mooncake,target=/opt/image-gen/staged/mooncake \
    python3 -m pip install --no-cache-dir --no-index /opt/image-gen/staged/mooncake/*.whl
RUN --mount=type=bind,from=mori,source=/opt/image-gen/staged/mori,target=/opt/image-gen/staged/mori \
    python3 -m pip install --no-cache-dir --no-deps --no-index /opt/image-gen/staged/mori/*.whl
RUN --mount=type=bind,from=nixl,source=/opt/image-gen/staged/nixl,target=/opt/image-gen/staged/nixl \
    ln -sf -t /usr/local/bin /opt/nixl/bin/nixlbench \
    && python3 -m pip install --no-cache-dir --no-deps --no-index /opt/image-gen/staged/nixl/*.whl
RUN --mount=type=bind,from=uccl,source=/opt/image-gen/staged/uccl,target=/opt/image-gen/staged/uccl \
    python3 -m pip install --no-cache-dir --no-index /opt/image-gen/staged/uccl/*.whl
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
