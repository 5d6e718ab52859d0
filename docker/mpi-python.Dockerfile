# hadolint global ignore=DL3008,DL3033,DL3041
# Written by image-gen from mpi-python.toml. Change the recipe, not this file.
#
#   docker build --platform linux/amd64 -t IMAGE -f THIS_FILE .
#   docker run --rm -it --cap-add IPC_LOCK --device /dev/gdrdrv --device /dev/infiniband \
#     --gpus all --ipc host --network host --ulimit memlock=-1:-1 IMAGE

# What every build stage starts from.
FROM nvcr.io/nvidia/cuda:12.9.0-devel-ubuntu24.04 AS toolchain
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
        gfortran \
        gpg \
        libc6-dev \
        libgfortran5 \
        libgomp1 \
        make \
        pkg-config \
    && rm -rf /var/lib/apt/lists/*

# The repository doca, with no key but its own.
FROM toolchain AS doca-repository
WORKDIR /opt/image-gen/build/doca-repository
RUN curl -fsSL --retry 3 --proto '=https' -o key \
        https://linux.mellanox.com/public/repo/doca/public_keys/nvidia-doca-rpm-gpg-public-key.asc \
    && mkdir -m 700 gnupg \
    && gpg --batch --no-autostart --homedir gnupg --import key \
    && gpg --batch --no-autostart --homedir gnupg --armor --export 70454E6BF5D9C2D3B78709E8DC726C5E41B9CC50 \
        > key.asc \
    && { test -s key.asc \
        || { echo 'The key of doca has another fingerprint.' >&2; exit 1; }; } \
    && install -D -m 644 key.asc /etc/apt/keyrings/image-gen-doca.asc \
    && printf '%s\n' \
        'deb [signed-by=/etc/apt/keyrings/image-gen-doca.asc] https://linux.mellanox.com/public/repo/doca/3.3.0/ubuntu24.04/x86_64 ./' \
        > /etc/apt/sources.list.d/image-gen-doca.list \
    && printf '%s\n' \
        'Package: *' \
        'Pin: origin linux.mellanox.com' \
        'Pin-Priority: 600' \
        > /etc/apt/preferences.d/image-gen-doca

# Python 26.3.2-3
FROM toolchain AS python
WORKDIR /opt/image-gen/build/python
RUN curl -fsSL --retry 3 --proto '=https' -o Miniforge3-26.3.2-3-Linux-x86_64.sh \
        https://github.com/conda-forge/miniforge/releases/download/26.3.2-3/Miniforge3-26.3.2-3-Linux-x86_64.sh \
    && echo '848194851a98903134187fbb4ab50efe87b003e0c0f808f97644b7524a62bf2c  Miniforge3-26.3.2-3-Linux-x86_64.sh' \
        > Miniforge3-26.3.2-3-Linux-x86_64.sh.sha256 \
    && sha256sum -c Miniforge3-26.3.2-3-Linux-x86_64.sh.sha256
RUN bash Miniforge3-26.3.2-3-Linux-x86_64.sh -b -p /opt/python \
    && /opt/python/bin/conda install -y python=3.12 pip \
    && /opt/python/bin/conda clean -afy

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

# Slurm PMI2 24.11.6
FROM toolchain AS slurm-pmi2
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        perl \
        python3 \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /opt/image-gen/build/slurm-pmi2
RUN curl -fsSL --retry 3 --proto '=https' -o slurm-24-11-6-1.tar.gz \
        https://github.com/SchedMD/slurm/archive/slurm-24-11-6-1.tar.gz \
    && echo '282708483326f381eb001a14852a1a82e65e18f37b62b7a5f4936c0ed443b600  slurm-24-11-6-1.tar.gz' \
        > slurm-24-11-6-1.tar.gz.sha256 \
    && sha256sum -c slurm-24-11-6-1.tar.gz.sha256 \
    && tar -xf slurm-24-11-6-1.tar.gz --strip-components=1 --no-same-owner
RUN ./configure --prefix=/opt/slurm-pmi2 --disable-static --without-munge \
    && make -C contribs/pmi2 install-strip

# UCX 1.20.1
FROM toolchain AS ucx
COPY --from=doca-repository /etc/apt/keyrings/image-gen-doca.asc /etc/apt/keyrings/image-gen-doca.asc
COPY --from=doca-repository /etc/apt/sources.list.d/image-gen-doca.list /etc/apt/sources.list.d/image-gen-doca.list
COPY --from=doca-repository /etc/apt/preferences.d/image-gen-doca /etc/apt/preferences.d/image-gen-doca
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        ibverbs-providers \
        ibverbs-utils \
        libibmad-dev \
        libibmad5 \
        libibumad-dev \
        libibumad3 \
        libibverbs-dev \
        libibverbs1 \
        libnuma-dev \
        librdmacm-dev \
        librdmacm1 \
    && rm -rf /var/lib/apt/lists/*
COPY --from=gdrcopy /opt/gdrcopy /opt/gdrcopy
ENV CPATH="/opt/gdrcopy/include${CPATH:+:$CPATH}" \
    CMAKE_PREFIX_PATH="/opt/gdrcopy${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}" \
    LIBRARY_PATH="/opt/gdrcopy/lib${LIBRARY_PATH:+:$LIBRARY_PATH}" \
    PKG_CONFIG_PATH="/opt/gdrcopy/lib/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}"
RUN printf '%s\n' /opt/gdrcopy/lib > /etc/ld.so.conf.d/00-image-gen.conf \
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
        --with-cuda=/usr/local/cuda \
        --with-gdrcopy=/opt/gdrcopy \
        --without-rocm \
        --without-go \
        --without-java \
    && make -j"$(nproc)" \
    && make install-strip \
    && find /opt/ucx -name '*.la' -delete

# Open MPI 4.1.8
FROM toolchain AS openmpi
COPY --from=doca-repository /etc/apt/keyrings/image-gen-doca.asc /etc/apt/keyrings/image-gen-doca.asc
COPY --from=doca-repository /etc/apt/sources.list.d/image-gen-doca.list /etc/apt/sources.list.d/image-gen-doca.list
COPY --from=doca-repository /etc/apt/preferences.d/image-gen-doca /etc/apt/preferences.d/image-gen-doca
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        ibverbs-providers \
        ibverbs-utils \
        libgomp1 \
        libibmad-dev \
        libibmad5 \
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
COPY --from=gdrcopy /opt/gdrcopy /opt/gdrcopy
COPY --from=slurm-pmi2 /opt/slurm-pmi2 /opt/slurm-pmi2
COPY --from=ucx /opt/ucx /opt/ucx
ENV PATH="/opt/ucx/bin:$PATH" \
    CPATH="/opt/ucx/include:/opt/slurm-pmi2/include:/opt/gdrcopy/include${CPATH:+:$CPATH}" \
    CMAKE_PREFIX_PATH="/opt/ucx:/opt/slurm-pmi2:/opt/gdrcopy${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}" \
    LIBRARY_PATH="/opt/ucx/lib:/opt/slurm-pmi2/lib:/opt/gdrcopy/lib${LIBRARY_PATH:+:$LIBRARY_PATH}" \
    PKG_CONFIG_PATH="/opt/ucx/lib/pkgconfig:/opt/slurm-pmi2/lib/pkgconfig:/opt/gdrcopy/lib/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}"
RUN printf '%s\n' \
        /opt/gdrcopy/lib \
        /opt/slurm-pmi2/lib \
        /opt/ucx/lib \
        > /etc/ld.so.conf.d/00-image-gen.conf \
    && ldconfig
WORKDIR /opt/image-gen/build/openmpi
RUN curl -fsSL --retry 3 --proto '=https' -o openmpi-4.1.8.tar.bz2 \
        https://download.open-mpi.org/release/open-mpi/v4.1/openmpi-4.1.8.tar.bz2 \
    && echo '466f68e3132a1dc02710cc2011fafced8336d98359fa2dae4dddcfd5719f12a9  openmpi-4.1.8.tar.bz2' \
        > openmpi-4.1.8.tar.bz2.sha256 \
    && sha256sum -c openmpi-4.1.8.tar.bz2.sha256 \
    && tar -xf openmpi-4.1.8.tar.bz2 --strip-components=1 --no-same-owner
RUN ./configure \
        --prefix=/opt/openmpi \
        --disable-oshmem \
        --disable-static \
        --enable-mca-no-build=btl-uct \
        --enable-mpi-fortran \
        --with-hwloc=internal \
        --with-libevent=internal \
        --with-pmix=internal \
        --with-slurm \
        --with-cuda=/usr/local/cuda \
        --without-ofi \
        --with-ucx=/opt/ucx \
        --enable-mpirun-prefix-by-default \
        --without-verbs \
        --with-pmi=/opt/slurm-pmi2 \
    && make -j"$(nproc)" \
    && make install-strip \
    && find /opt/openmpi -name '*.la' -delete \
    && rm -rf /opt/openmpi/share/doc /opt/openmpi/share/man

# mpi4py 4.1.1
FROM toolchain AS mpi4py
COPY --from=doca-repository /etc/apt/keyrings/image-gen-doca.asc /etc/apt/keyrings/image-gen-doca.asc
COPY --from=doca-repository /etc/apt/sources.list.d/image-gen-doca.list /etc/apt/sources.list.d/image-gen-doca.list
COPY --from=doca-repository /etc/apt/preferences.d/image-gen-doca /etc/apt/preferences.d/image-gen-doca
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        ibverbs-providers \
        ibverbs-utils \
        libgomp1 \
        libibmad-dev \
        libibmad5 \
        libibumad-dev \
        libibumad3 \
        libibverbs-dev \
        libibverbs1 \
        libnuma1 \
        librdmacm-dev \
        librdmacm1 \
        openssh-client \
    && rm -rf /var/lib/apt/lists/*
COPY --from=python /opt/python /opt/python
COPY --from=gdrcopy /opt/gdrcopy /opt/gdrcopy
COPY --from=slurm-pmi2 /opt/slurm-pmi2 /opt/slurm-pmi2
COPY --from=ucx /opt/ucx /opt/ucx
COPY --from=openmpi /opt/openmpi /opt/openmpi
ENV PATH="/opt/openmpi/bin:/opt/ucx/bin:/opt/python/bin:$PATH" \
    CPATH="/opt/openmpi/include:/opt/ucx/include:/opt/slurm-pmi2/include:/opt/gdrcopy/include${CPATH:+:$CPATH}" \
    CMAKE_PREFIX_PATH="/opt/openmpi:/opt/ucx:/opt/slurm-pmi2:/opt/gdrcopy${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}" \
    LIBRARY_PATH="/opt/openmpi/lib:/opt/ucx/lib:/opt/slurm-pmi2/lib:/opt/gdrcopy/lib${LIBRARY_PATH:+:$LIBRARY_PATH}" \
    PKG_CONFIG_PATH="/opt/openmpi/lib/pkgconfig:/opt/ucx/lib/pkgconfig:/opt/slurm-pmi2/lib/pkgconfig:/opt/gdrcopy/lib/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}"
RUN printf '%s\n' \
        /opt/gdrcopy/lib \
        /opt/slurm-pmi2/lib \
        /opt/ucx/lib \
        /opt/openmpi/lib \
        > /etc/ld.so.conf.d/00-image-gen.conf \
    && ldconfig \
    && ln -sf /opt/python/etc/profile.d/conda.sh /etc/profile.d/conda.sh
WORKDIR /opt/image-gen/build/mpi4py
RUN rm -f /opt/python/compiler_compat/ld \
    && echo 'mpi4py==4.1.1 --hash=sha256:eb2c8489bdbc47fdc6b26ca7576e927a11b070b6de196a443132766b3d0a2a22' \
        > requirements.txt \
    && python3 -m pip wheel --no-cache-dir --no-deps --no-binary mpi4py --require-hashes \
        -r requirements.txt -w /opt/image-gen/staged/mpi4py
# buildah 1.28 mounts a cached stage as it was before its last instruction.
WORKDIR /

# The image itself.
# image-gen ignore=devel-base
FROM nvcr.io/nvidia/cuda:12.9.0-devel-ubuntu24.04 AS runtime
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        ca-certificates \
    && rm -rf /var/lib/apt/lists/*
COPY --from=doca-repository /etc/apt/keyrings/image-gen-doca.asc /etc/apt/keyrings/image-gen-doca.asc
COPY --from=doca-repository /etc/apt/sources.list.d/image-gen-doca.list /etc/apt/sources.list.d/image-gen-doca.list
COPY --from=doca-repository /etc/apt/preferences.d/image-gen-doca /etc/apt/preferences.d/image-gen-doca
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        cuda-cudart-dev-12-9 \
        file \
        g++ \
        gcc \
        gfortran \
        ibverbs-providers \
        ibverbs-utils \
        libc6-dev \
        libgfortran5 \
        libgomp1 \
        libibmad5 \
        libibumad3 \
        libibverbs1 \
        libnuma1 \
        librdmacm1 \
        make \
        openssh-client \
        pkg-config \
    && rm -rf /var/lib/apt/lists/*
COPY --from=python /opt/python /opt/python
COPY --from=gdrcopy /opt/gdrcopy /opt/gdrcopy
COPY --from=slurm-pmi2 /opt/slurm-pmi2 /opt/slurm-pmi2
COPY --from=ucx /opt/ucx /opt/ucx
COPY --from=openmpi /opt/openmpi /opt/openmpi
ENV PATH="/opt/openmpi/bin:/opt/ucx/bin:/opt/python/bin:$PATH"
RUN printf '%s\n' \
        /opt/gdrcopy/lib \
        /opt/slurm-pmi2/lib \
        /opt/ucx/lib \
        /opt/openmpi/lib \
        > /etc/ld.so.conf.d/00-image-gen.conf \
    && ldconfig \
    && ln -sf /opt/python/etc/profile.d/conda.sh /etc/profile.d/conda.sh
RUN requirements="$(mktemp)" \
    && printf '%s\n' \
        'cupy-cuda12x==14.2.0 --hash=sha256:0d3205b1ac1093b6019530ba3b7f7080e2283820f452f0c543a3560d58e0b9bf --hash=sha256:5fe2366cc5c61a7ee4a527ce1e8951cb89092d0fb0b5830623cf114d1942c585 --hash=sha256:f82141761f2c81905d49387464ae29438887956d99063381c93a1d5d1b7d32e8 --hash=sha256:efc1da23505e88d9834a3ddd3c00352c34e58e301f512d9dd593cc4bfbbdf7dc --hash=sha256:db802e4b9a85ed84fd3e84790586c06e808ee45e0214cd4e80734c09fcf93073 --hash=sha256:8cbbd48c9cfd6b78d0a833ebbafda3e1b057c38d6acc3c6e54de0735a7364e27' \
        > "$requirements" \
    && python3 -m pip install --no-cache-dir --no-deps --require-hashes -r "$requirements" \
    && rm "$requirements" \
    && requirements="$(mktemp)" \
    && printf '%s\n' \
        'cuda-pathfinder==1.10.2 --hash=sha256:8852df4715c81592b3eda8aa51dc5c1303116507eda5f4e0250305628ae8c8af' \
        'cupy-cuda12x==14.2.0 --hash=sha256:f82141761f2c81905d49387464ae29438887956d99063381c93a1d5d1b7d32e8' \
        'llvmlite==0.50.0 --hash=sha256:d501e5103076b9a14be885d2574dc2f6793171aa54a853d1244e011d476f1399' \
        'numba==0.68.1 --hash=sha256:8b33fee239194b9b6cb9b176f3c2563b94e5882fd846748ad0cf960daeee5406' \
        'numpy==2.5.5 --hash=sha256:704d819265e5d1064d932968e9ee85fff2103ccc78c05b878c06943ba27b8507' \
        > "$requirements" \
    && python3 -m pip install --no-cache-dir --no-deps --require-hashes -r "$requirements" \
    && rm "$requirements"
RUN --mount=type=bind,from=mpi4py,source=/opt/image-gen/staged/mpi4py,target=/opt/image-gen/staged/mpi4py \
    python3 -m pip install --no-cache-dir --no-index /opt/image-gen/staged/mpi4py/*.whl
ENV OMPI_MCA_pml="ucx"

FROM runtime AS test
WORKDIR /opt/image-gen/test
# Every library is there, but for those that the host's driver brings.
RUN { find /opt/gdrcopy /opt/slurm-pmi2 /opt/ucx /opt/openmpi -type f \( -name '*.so*' -o -path '*/bin/*' \) \
        -exec ldd {} + > libraries 2> /dev/null || true; } \
    && awk '/not found/ && !/libcuda[.]|libnvidia/ { print; missing = 1 } END { exit missing }' \
        libraries
RUN python3 -c 'import ssl'
RUN python3 -m pip show -q cupy-cuda12x
RUN echo 'int main() { return 0; }' > main.cc \
    && g++ main.cc \
    && ./a.out
RUN test -f /opt/slurm-pmi2/lib/libpmi2.so.0
RUN ucx_info -d > transports \
    && grep -q 'Transport: self' transports \
    && ls /opt/ucx/lib/ucx/libuct_ib.so.0 /opt/ucx/lib/ucx/libuct_cuda.so.0
RUN mpirun --allow-run-as-root --oversubscribe -n 2 true \
    && ompi_info > components \
    && grep -q 'pml: ucx' components
RUN mpiexec --allow-run-as-root --oversubscribe -n 2 \
        python3 -c 'from mpi4py import MPI; assert MPI.COMM_WORLD.allreduce(1) == 2'
RUN touch /etc/image-gen-tested

FROM runtime
# A builder skips any stage from which the last one takes nothing.
COPY --from=test /etc/image-gen-tested /etc/image-gen-tested
