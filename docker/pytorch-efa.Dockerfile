# hadolint global ignore=DL3008,DL3033,DL3041
# Written by image-gen from pytorch-efa.toml. Change the recipe, not this file.
#
#   docker build --platform linux/amd64 -t IMAGE -f THIS_FILE .
#   docker run --rm -it --cap-add IPC_LOCK --device /dev/gdrdrv --device /dev/infiniband \
#     --gpus all --ipc host --network host --ulimit memlock=-1:-1 IMAGE

# What every build stage starts from.
FROM nvcr.io/nvidia/cuda:13.0.2-devel-ubuntu24.04 AS toolchain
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

# rdma-core 60.1
FROM toolchain AS rdma-core
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        cmake \
        libnl-3-dev \
        libnl-route-3-dev \
        libudev-dev \
        python3 \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /opt/image-gen/build/rdma-core
RUN curl -fsSL --retry 3 --proto '=https' -o rdma-core-60.1.tar.gz \
        https://github.com/linux-rdma/rdma-core/releases/download/v60.1/rdma-core-60.1.tar.gz \
    && echo '3c83b75d952e96461338ed6320360580660ff897c62c773bc52c36c481ed8304  rdma-core-60.1.tar.gz' \
        > rdma-core-60.1.tar.gz.sha256 \
    && sha256sum -c rdma-core-60.1.tar.gz.sha256 \
    && tar -xf rdma-core-60.1.tar.gz --strip-components=1 --no-same-owner
RUN cmake -S . -B _build -DCMAKE_BUILD_TYPE=Release -DCMAKE_INSTALL_LIBDIR=lib \
        -DCMAKE_INSTALL_PREFIX=/opt/rdma-core \
        -DCMAKE_INSTALL_RUNDIR=/run \
        -DCMAKE_INSTALL_SYSCONFDIR=/opt/rdma-core/etc \
        -DNO_MAN_PAGES=1 \
        -DNO_PYVERBS=1 \
    && cmake --build _build --parallel "$(nproc)" \
    && cmake --install _build --strip

# GDRCopy 2.5.1
FROM toolchain AS gdrcopy
WORKDIR /opt/image-gen/build/gdrcopy
RUN curl -fsSL --retry 3 --proto '=https' -o v2.5.1.tar.gz \
        https://github.com/NVIDIA/gdrcopy/archive/v2.5.1.tar.gz \
    && echo 'c6d5ebb7dabb89d798f27609511735595004da73af28d93ac041bb5290c4cbec  v2.5.1.tar.gz' \
        > v2.5.1.tar.gz.sha256 \
    && sha256sum -c v2.5.1.tar.gz.sha256 \
    && tar -xf v2.5.1.tar.gz --strip-components=1 --no-same-owner
RUN mkdir -p /opt/gdrcopy/include /opt/gdrcopy/lib \
    && make prefix=/opt/gdrcopy lib lib_install

# libfabric 2.5.1
FROM toolchain AS libfabric
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        libnl-3-200 \
        libnl-route-3-200 \
        libudev1 \
    && rm -rf /var/lib/apt/lists/*
COPY --from=rdma-core /opt/rdma-core /opt/rdma-core
COPY --from=gdrcopy /opt/gdrcopy /opt/gdrcopy
ENV PATH="/opt/rdma-core/bin:/opt/rdma-core/sbin:$PATH" \
    CPATH="/opt/gdrcopy/include:/opt/rdma-core/include${CPATH:+:$CPATH}" \
    CMAKE_PREFIX_PATH="/opt/gdrcopy:/opt/rdma-core${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}" \
    LIBRARY_PATH="/opt/gdrcopy/lib:/opt/rdma-core/lib${LIBRARY_PATH:+:$LIBRARY_PATH}" \
    PKG_CONFIG_PATH="/opt/gdrcopy/lib/pkgconfig:/opt/rdma-core/lib/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}"
RUN printf '%s\n' \
        /opt/rdma-core/lib \
        /opt/gdrcopy/lib \
        > /etc/ld.so.conf.d/00-image-gen.conf \
    && ldconfig
WORKDIR /opt/image-gen/build/libfabric
RUN curl -fsSL --retry 3 --proto '=https' -o libfabric-2.5.1.tar.bz2 \
        https://github.com/ofiwg/libfabric/releases/download/v2.5.1/libfabric-2.5.1.tar.bz2 \
    && echo 'ac34788a52b3e4a3a1ef712ec29bc4261c63dfbd9e5e4d6e202a0c3687be368d  libfabric-2.5.1.tar.bz2' \
        > libfabric-2.5.1.tar.bz2.sha256 \
    && sha256sum -c libfabric-2.5.1.tar.bz2.sha256 \
    && tar -xf libfabric-2.5.1.tar.bz2 --strip-components=1 --no-same-owner
RUN ./configure \
        --prefix=/opt/libfabric \
        --disable-opx \
        --disable-psm3 \
        --disable-static \
        --disable-usnic \
        --enable-verbs=/opt/rdma-core \
        --enable-cuda-dlopen \
        --with-cuda=/usr/local/cuda \
        --with-gdrcopy=/opt/gdrcopy \
    && make -j"$(nproc)" \
    && make install-strip \
    && find /opt/libfabric -name '*.la' -delete

# aws-ofi-nccl 1.19.0
FROM toolchain AS aws-ofi-nccl
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        libatomic1 \
        libhwloc-dev \
        libnl-3-200 \
        libnl-route-3-200 \
        libudev1 \
    && rm -rf /var/lib/apt/lists/*
COPY --from=rdma-core /opt/rdma-core /opt/rdma-core
COPY --from=gdrcopy /opt/gdrcopy /opt/gdrcopy
COPY --from=libfabric /opt/libfabric /opt/libfabric
ENV PATH="/opt/libfabric/bin:/opt/rdma-core/bin:/opt/rdma-core/sbin:$PATH" \
    CPATH="/opt/libfabric/include:/opt/gdrcopy/include:/opt/rdma-core/include${CPATH:+:$CPATH}" \
    CMAKE_PREFIX_PATH="/opt/libfabric:/opt/gdrcopy:/opt/rdma-core${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}" \
    LIBRARY_PATH="/opt/libfabric/lib:/opt/gdrcopy/lib:/opt/rdma-core/lib${LIBRARY_PATH:+:$LIBRARY_PATH}" \
    PKG_CONFIG_PATH="/opt/libfabric/lib/pkgconfig:/opt/gdrcopy/lib/pkgconfig:/opt/rdma-core/lib/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}"
RUN printf '%s\n' \
        /opt/rdma-core/lib \
        /opt/gdrcopy/lib \
        /opt/libfabric/lib \
        > /etc/ld.so.conf.d/00-image-gen.conf \
    && ldconfig
WORKDIR /opt/image-gen/build/aws-ofi-nccl
RUN curl -fsSL --retry 3 --proto '=https' -o aws-ofi-nccl-1.19.0.tar.gz \
        https://github.com/aws/aws-ofi-nccl/releases/download/v1.19.0/aws-ofi-nccl-1.19.0.tar.gz \
    && echo 'fd8ecd15f0de88e07b2194637938dadcf247ad3b5150651dfd0bb0c4bb32ff3c  aws-ofi-nccl-1.19.0.tar.gz' \
        > aws-ofi-nccl-1.19.0.tar.gz.sha256 \
    && sha256sum -c aws-ofi-nccl-1.19.0.tar.gz.sha256 \
    && tar -xf aws-ofi-nccl-1.19.0.tar.gz --strip-components=1 --no-same-owner
RUN ./configure \
        --prefix=/opt/aws-ofi-nccl \
        --disable-tests \
        --enable-platform-aws \
        --with-libfabric=/opt/libfabric \
        --with-cuda=/usr/local/cuda \
    && make -j"$(nproc)" \
    && make install-strip \
    && find /opt/aws-ofi-nccl -name '*.la' -delete

# Open MPI 5.0.10
FROM toolchain AS openmpi
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        libatomic1 \
        libnl-3-200 \
        libnl-route-3-200 \
        libudev1 \
        perl \
        python3 \
        zlib1g-dev \
    && rm -rf /var/lib/apt/lists/*
COPY --from=rdma-core /opt/rdma-core /opt/rdma-core
COPY --from=gdrcopy /opt/gdrcopy /opt/gdrcopy
COPY --from=libfabric /opt/libfabric /opt/libfabric
ENV PATH="/opt/libfabric/bin:/opt/rdma-core/bin:/opt/rdma-core/sbin:$PATH" \
    CPATH="/opt/libfabric/include:/opt/gdrcopy/include:/opt/rdma-core/include${CPATH:+:$CPATH}" \
    CMAKE_PREFIX_PATH="/opt/libfabric:/opt/gdrcopy:/opt/rdma-core${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}" \
    LIBRARY_PATH="/opt/libfabric/lib:/opt/gdrcopy/lib:/opt/rdma-core/lib${LIBRARY_PATH:+:$LIBRARY_PATH}" \
    PKG_CONFIG_PATH="/opt/libfabric/lib/pkgconfig:/opt/gdrcopy/lib/pkgconfig:/opt/rdma-core/lib/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}"
RUN printf '%s\n' \
        /opt/rdma-core/lib \
        /opt/gdrcopy/lib \
        /opt/libfabric/lib \
        > /etc/ld.so.conf.d/00-image-gen.conf \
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
        --with-cuda=/usr/local/cuda \
        --with-ofi=/opt/libfabric \
        --without-ucx \
        --disable-sphinx \
        --with-prrte=internal \
        --with-cuda-libdir=/usr/local/cuda/lib64/stubs \
    && make -j"$(nproc)" \
    && make install-strip \
    && find /opt/openmpi -name '*.la' -delete \
    && rm -rf /opt/openmpi/share/doc /opt/openmpi/share/man

# nccl-tests 2.18.3
FROM toolchain AS nccl-tests
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        --allow-change-held-packages \
        --allow-downgrades \
        libatomic1 \
        'libnccl-dev=*+cuda13.0' \
        'libnccl2=*+cuda13.0' \
        libnl-3-200 \
        libnl-route-3-200 \
        libudev1 \
        openssh-client \
    && rm -rf /var/lib/apt/lists/*
COPY --from=rdma-core /opt/rdma-core /opt/rdma-core
COPY --from=gdrcopy /opt/gdrcopy /opt/gdrcopy
COPY --from=libfabric /opt/libfabric /opt/libfabric
COPY --from=openmpi /opt/openmpi /opt/openmpi
ENV PATH="/opt/openmpi/bin:/opt/libfabric/bin:/opt/rdma-core/bin:/opt/rdma-core/sbin:$PATH" \
    CPATH="/opt/openmpi/include:/opt/libfabric/include:/opt/gdrcopy/include:/opt/rdma-core/include${CPATH:+:$CPATH}" \
    CMAKE_PREFIX_PATH="/opt/openmpi:/opt/libfabric:/opt/gdrcopy:/opt/rdma-core${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}" \
    LIBRARY_PATH="/opt/openmpi/lib:/opt/libfabric/lib:/opt/gdrcopy/lib:/opt/rdma-core/lib${LIBRARY_PATH:+:$LIBRARY_PATH}" \
    PKG_CONFIG_PATH="/opt/openmpi/lib/pkgconfig:/opt/libfabric/lib/pkgconfig:/opt/gdrcopy/lib/pkgconfig:/opt/rdma-core/lib/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}"
RUN printf '%s\n' \
        /opt/rdma-core/lib \
        /opt/gdrcopy/lib \
        /opt/libfabric/lib \
        /opt/openmpi/lib \
        > /etc/ld.so.conf.d/00-image-gen.conf \
    && ldconfig
WORKDIR /opt/image-gen/build/nccl-tests
RUN curl -fsSL --retry 3 --proto '=https' -o v2.18.3.tar.gz \
        https://github.com/NVIDIA/nccl-tests/archive/refs/tags/v2.18.3.tar.gz \
    && echo '9762d714518ea7d0f2f3f7133842b7ce7c48c04972acac1471fe9c226ba2071f  v2.18.3.tar.gz' \
        > v2.18.3.tar.gz.sha256 \
    && sha256sum -c v2.18.3.tar.gz.sha256 \
    && tar -xf v2.18.3.tar.gz --strip-components=1 --no-same-owner
RUN make -j"$(nproc)" CUDA_HOME=/usr/local/cuda NCCL_HOME=/usr \
        MPI=1 MPI_HOME=/opt/openmpi \
        NVCC_GENCODE='-gencode=arch=compute_90,code=sm_90 -gencode=arch=compute_100,code=sm_100 -gencode=arch=compute_100,code=compute_100' \
    && mkdir -p /opt/nccl-tests/bin \
    && install -s build/*_perf /opt/nccl-tests/bin

# The image itself.
FROM nvcr.io/nvidia/cuda:13.0.2-runtime-ubuntu24.04 AS runtime
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        --allow-change-held-packages \
        --allow-downgrades \
        ca-certificates \
        g++ \
        gcc \
        libatomic1 \
        libc6-dev \
        libhwloc15 \
        'libnccl2=*+cuda13.0' \
        libnl-3-200 \
        libnl-route-3-200 \
        libudev1 \
        openssh-client \
        python3 \
        python3-dev \
        python3-venv \
    && rm -rf /var/lib/apt/lists/*
COPY --from=rdma-core /opt/rdma-core /opt/rdma-core
COPY --from=gdrcopy /opt/gdrcopy /opt/gdrcopy
COPY --from=libfabric /opt/libfabric /opt/libfabric
COPY --from=aws-ofi-nccl /opt/aws-ofi-nccl /opt/aws-ofi-nccl
COPY --from=openmpi /opt/openmpi /opt/openmpi
COPY --from=nccl-tests /opt/nccl-tests /opt/nccl-tests
ENV PATH="/opt/nccl-tests/bin:/opt/openmpi/bin:/opt/python/bin:/opt/libfabric/bin:/opt/rdma-core/bin:/opt/rdma-core/sbin:$PATH"
RUN printf '%s\n' \
        /opt/rdma-core/lib \
        /opt/gdrcopy/lib \
        /opt/libfabric/lib \
        /opt/aws-ofi-nccl/lib \
        /opt/openmpi/lib \
        > /etc/ld.so.conf.d/00-image-gen.conf \
    && ldconfig \
    && /usr/bin/python3 -m venv /opt/python
RUN requirements="$(mktemp)" \
    && printf '%s\n' \
        'torch==2.14.0 --hash=sha256:d30207cb89e713dfd6afb5d592b30d9ef252acf80407c5543157ea7b07c4d9a0 --hash=sha256:8d9e232b6376c62f3090237889fb1cb6887c0ece9f73e6c1052e80fc1481f999 --hash=sha256:fecffb58f51fd643d213acd68da21cc3fc19bea05a3bc64b4ee55128f47a4963 --hash=sha256:84bf384779a10c02fc3c6bdbab71a9cb66b0dd93c652d1ed5d6dfc0cb37e5962 --hash=sha256:b2cd92bce63d40bf6fc2e5d840fc2f0063bd180a242daa761cb6088cc2f46e27 --hash=sha256:d2526f71e6638133b97b3cd2881ece3df521460a4727030e8ae2a72a7d3ae31d' \
        > "$requirements" \
    && python3 -m pip install --no-cache-dir \
        --no-deps --require-hashes -r "$requirements" \
    && rm "$requirements" \
    && requirements="$(mktemp)" \
    && printf '%s\n' \
        'cuda-bindings==13.5.1 --hash=sha256:fb2dc7ec757658eaa49cabb6cc940fef6c52e896dfd1c26e13f34f389240e31b' \
        'cuda-pathfinder==1.10.2 --hash=sha256:8852df4715c81592b3eda8aa51dc5c1303116507eda5f4e0250305628ae8c8af' \
        'cuda-toolkit==13.0.3.0 --hash=sha256:d693caaa261214ddd7dbb60d68e71cbed884e68c2be7509778f3051da0b91c3f' \
        'filelock==4.7.0 --hash=sha256:4683ff145006a0a568ae9ebcacedab5b7c36974ff1852beb8d24eb543b68769b' \
        'fsspec==2026.9.0 --hash=sha256:8dd6e646e99ea382bd85f97a45e6b526a442d79423a7dc673f1e2756d05fcb5f' \
        'jinja2==3.1.6 --hash=sha256:85ece4451f492d0c13c5dd7c13a64681a86afae63a5f347908daf103ce6d2f67' \
        'markupsafe==3.0.4 --hash=sha256:8e124f974786f831d6043728e38296969d3579db8896fe004682f5758e613581' \
        'mpmath==1.3.0 --hash=sha256:a0b2b9fe80bbcd81a6647ff13108738cfb482d481d826cc0e02f5b35e5c88d2c' \
        'networkx==3.7 --hash=sha256:e3fd2c13a7814cee3746340d8d7f8598a67f16a58bf47fb7f8793fab6efca1b0' \
        'numpy==2.6.0 --hash=sha256:9c1737987e8ec612b39a357447e3a6a4d5dbb385b05aa234ea913b2dacd3ecf4' \
        'nvidia-cublas==13.1.1.3 --hash=sha256:37936a16db8fe4ac1f065c2139360608a543a09275cb1a1af612e08cfa065436' \
        'nvidia-cuda-cupti==13.0.85 --hash=sha256:4eb01c08e859bf924d222250d2e8f8b8ff6d3db4721288cf35d14252a4d933c8' \
        'nvidia-cuda-nvrtc==13.0.88 --hash=sha256:ad9b6d2ead2435f11cbb6868809d2adeeee302e9bb94bcf0539c7a40d80e8575' \
        'nvidia-cuda-runtime==13.0.96 --hash=sha256:7f82250d7782aa23b6cfe765ecc7db554bd3c2870c43f3d1821f1d18aebf0548' \
        'nvidia-cudnn-cu13==9.24.0.43 --hash=sha256:71f181cd810e90f9b6023b01186fe82d13d65f0ec098581ee201d39fad769e4b' \
        'nvidia-cufft==12.0.0.61 --hash=sha256:6c44f692dce8fd5ffd3e3df134b6cdb9c2f72d99cf40b62c32dde45eea9ddad3' \
        'nvidia-cufile==1.15.1.6 --hash=sha256:08a3ecefae5a01c7f5117351c64f17c7c62efa5fffdbe24fc7d298da19cd0b44' \
        'nvidia-curand==10.4.0.35 --hash=sha256:1aee33a5da6e1db083fe2b90082def8915f30f3248d5896bcec36a579d941bfc' \
        'nvidia-cusolver==12.0.4.66 --hash=sha256:0a759da5dea5c0ea10fd307de75cdeb59e7ea4fcb8add0924859b944babf1112' \
        'nvidia-cusparse==12.6.3.3 --hash=sha256:2b3c89c88d01ee0e477cb7f82ef60a11a4bcd57b6b87c33f789350b59759360b' \
        'nvidia-cusparselt-cu13==0.8.1 --hash=sha256:786ce87568c303fadb5afcc7102d454cd3040d75f6f8626f5db460d1871f4dd0' \
        'nvidia-nccl-cu13==2.30.7 --hash=sha256:cefa7fdb9710efd0f39c5f1be1d61ff6fc9a996c451265bd7fbdcf9455ed4b50' \
        'nvidia-nvjitlink==13.5.79 --hash=sha256:a5921ccc7a3b110952e60bfac6b4886d296f526d51c07beeef7e51113651dcf0' \
        'nvidia-nvshmem-cu13==3.4.5 --hash=sha256:290f0a2ee94c9f3687a02502f3b9299a9f9fe826e6d0287ee18482e78d495b80' \
        'nvidia-nvtx==13.0.85 --hash=sha256:4936d1d6780fbe68db454f5e72a42ff64d1fd6397df9f363ae786930fd5c1cd4' \
        'setuptools==84.2.1 --hash=sha256:ca140b45d5325a9478f880e351484f62fef15f336462e449ca0c03c873d589c2' \
        'sympy==1.14.0 --hash=sha256:e091cc3e99d2141a0ba2847328f5479b05d94a6635cb96148ccb3f34671bd8f5' \
        'torch==2.14.0 --hash=sha256:fecffb58f51fd643d213acd68da21cc3fc19bea05a3bc64b4ee55128f47a4963' \
        'triton==3.8.0 --hash=sha256:e91ffa46d095b252248297292dd22bcbacd53a125a0c2eefbbbf74925a320bc3' \
        'typing-extensions==4.16.0 --hash=sha256:481caa481374e813c1b176ada14e97f1f67a4539ce9cfeb3f350d78d6370c2e8' \
        > "$requirements" \
    && python3 -m pip install --no-cache-dir \
        --no-deps --require-hashes -r "$requirements" \
    && rm "$requirements"
RUN apt-mark hold libnccl2
RUN ln -sf -t /usr/local/bin /opt/nccl-tests/bin/*

FROM runtime AS test
WORKDIR /opt/image-gen/test
# Every library is there, but for those that the host's driver brings.
RUN { find /opt/rdma-core /opt/gdrcopy /opt/libfabric /opt/aws-ofi-nccl /opt/openmpi -type f \( -name '*.so*' -o -path '*/bin/*' \) \
        -exec ldd {} + > libraries 2> /dev/null || true; } \
    && awk '/not found/ && !/libcuda[.]|libnvidia/ { print; missing = 1 } END { exit missing }' \
        libraries
RUN ls /opt/rdma-core/lib/libibverbs/libmlx5-rdmav*.so
RUN fi_info --list > providers \
    && grep -q '^verbs:' providers
RUN ldconfig -p > cache \
    && grep -F libnccl-net.so cache
RUN fi_info --list > providers \
    && grep -q '^efa:' providers
RUN python3 -c 'import ssl'
RUN python3 -c 'import torch'
RUN ldconfig -p > cache \
    && grep -F libnccl.so.2 cache
RUN mpirun --allow-run-as-root --oversubscribe -n 2 true
RUN test -x /usr/local/bin/all_reduce_perf
RUN touch /etc/image-gen-tested

FROM runtime
# A builder skips any stage from which the last one takes nothing.
COPY --from=test /etc/image-gen-tested /etc/image-gen-tested
