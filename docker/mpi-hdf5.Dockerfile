# hadolint global ignore=DL3008,DL3033,DL3041
# Written by image-gen from mpi-hdf5.toml. Change the recipe, not this file.
#
#   docker build --platform linux/amd64 -t IMAGE -f THIS_FILE .
#   docker run --rm -it --cap-add IPC_LOCK --device /dev/infiniband --ipc host \
#     --network host --ulimit memlock=-1:-1 IMAGE

# What every build stage starts from.
FROM docker.io/rockylinux/rockylinux:9 AS toolchain
RUN if [ "$(uname -m)" != x86_64 ]; then \
        echo "The recipe's arch is x86_64." >&2; exit 1; fi
RUN dnf install -y --setopt=install_weak_deps=False \
        --enablerepo=crb \
        bzip2 \
        diffutils \
        file \
        findutils \
        gcc \
        gcc-c++ \
        gcc-gfortran \
        gzip \
        libgfortran \
        libgomp \
        make \
        pkgconfig \
        tar \
    && dnf clean all

# PMIx 5.0.10
FROM toolchain AS pmix
RUN dnf install -y --setopt=install_weak_deps=False \
        --enablerepo=crb \
        hwloc-devel \
        libevent-devel \
        perl \
        python3 \
        zlib-devel \
    && dnf clean all
WORKDIR /opt/image-gen/build/pmix
RUN curl -fsSL --retry 3 --proto '=https' -o pmix-5.0.10.tar.bz2 \
        https://github.com/openpmix/openpmix/releases/download/v5.0.10/pmix-5.0.10.tar.bz2 \
    && echo '78663f6b932589d68e24feaf7f8a948d60be68d91965f3effbacb4cd88cf9a95  pmix-5.0.10.tar.bz2' \
        > pmix-5.0.10.tar.bz2.sha256 \
    && sha256sum -c pmix-5.0.10.tar.bz2.sha256 \
    && tar -xf pmix-5.0.10.tar.bz2 --strip-components=1 --no-same-owner
RUN ./configure --prefix=/opt/pmix --disable-static --without-munge \
    && make -j"$(nproc)" \
    && make install-strip \
    && find /opt/pmix -name '*.la' -delete

# UCX 1.20.1
FROM toolchain AS ucx
RUN dnf install -y --setopt=install_weak_deps=False \
        --enablerepo=crb \
        libibumad \
        libibverbs \
        librdmacm \
        numactl-devel \
        rdma-core-devel \
    && dnf clean all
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
        --without-rocm \
        --without-go \
        --without-java \
    && make -j"$(nproc)" \
    && make install-strip \
    && find /opt/ucx -name '*.la' -delete

# Open MPI 5.0.10
FROM toolchain AS openmpi
RUN dnf install -y --setopt=install_weak_deps=False \
        --enablerepo=crb \
        hwloc-devel \
        hwloc-libs \
        libevent \
        libevent-devel \
        libgomp \
        libibumad \
        libibverbs \
        librdmacm \
        numactl-libs \
        perl \
        python3 \
        rdma-core-devel \
        zlib-devel \
    && dnf clean all
COPY --from=pmix /opt/pmix /opt/pmix
COPY --from=ucx /opt/ucx /opt/ucx
ENV PATH="/opt/ucx/bin:/opt/pmix/bin:$PATH" \
    CPATH="/opt/ucx/include:/opt/pmix/include${CPATH:+:$CPATH}" \
    CMAKE_PREFIX_PATH="/opt/ucx:/opt/pmix${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}" \
    LIBRARY_PATH="/opt/ucx/lib:/opt/pmix/lib${LIBRARY_PATH:+:$LIBRARY_PATH}" \
    PKG_CONFIG_PATH="/opt/ucx/lib/pkgconfig:/opt/pmix/lib/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}"
RUN printf '%s\n' /opt/pmix/lib /opt/ucx/lib > /etc/ld.so.conf.d/00-image-gen.conf \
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
        --enable-mpi-fortran \
        --with-hwloc=external \
        --with-libevent=external \
        --with-pmix=/opt/pmix \
        --with-slurm \
        --without-ofi \
        --with-ucx=/opt/ucx \
        --disable-sphinx \
        --with-prrte=internal \
    && make -j"$(nproc)" \
    && make install-strip \
    && find /opt/openmpi -name '*.la' -delete \
    && rm -rf /opt/openmpi/share/doc /opt/openmpi/share/man

# FFTW 3.3.10
FROM toolchain AS fftw
RUN dnf install -y --setopt=install_weak_deps=False \
        --enablerepo=crb \
        hwloc-devel \
        hwloc-libs \
        libevent \
        libevent-devel \
        libgomp \
        libibumad \
        libibverbs \
        librdmacm \
        numactl-libs \
        openssh-clients \
        rdma-core-devel \
        zlib-devel \
    && dnf clean all
COPY --from=pmix /opt/pmix /opt/pmix
COPY --from=ucx /opt/ucx /opt/ucx
COPY --from=openmpi /opt/openmpi /opt/openmpi
ENV PATH="/opt/openmpi/bin:/opt/ucx/bin:/opt/pmix/bin:$PATH" \
    CPATH="/opt/openmpi/include:/opt/ucx/include:/opt/pmix/include${CPATH:+:$CPATH}" \
    CMAKE_PREFIX_PATH="/opt/openmpi:/opt/ucx:/opt/pmix${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}" \
    LIBRARY_PATH="/opt/openmpi/lib:/opt/ucx/lib:/opt/pmix/lib${LIBRARY_PATH:+:$LIBRARY_PATH}" \
    PKG_CONFIG_PATH="/opt/openmpi/lib/pkgconfig:/opt/ucx/lib/pkgconfig:/opt/pmix/lib/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}"
RUN printf '%s\n' \
        /opt/pmix/lib \
        /opt/ucx/lib \
        /opt/openmpi/lib \
        > /etc/ld.so.conf.d/00-image-gen.conf \
    && ldconfig
WORKDIR /opt/image-gen/build/fftw
RUN curl -fsSL --retry 3 --proto '=https' -o fftw-3.3.10.tar.gz \
        https://www.fftw.org/fftw-3.3.10.tar.gz \
    && echo '56c932549852cddcfafdab3820b0200c7742675be92179e59e6215b340e26467  fftw-3.3.10.tar.gz' \
        > fftw-3.3.10.tar.gz.sha256 \
    && sha256sum -c fftw-3.3.10.tar.gz.sha256 \
    && tar -xf fftw-3.3.10.tar.gz --strip-components=1 --no-same-owner
RUN ./configure --prefix=/opt/fftw --disable-float --enable-shared --disable-static --disable-doc \
        --enable-openmp --enable-threads --enable-mpi \
        --enable-sse2 --enable-avx --enable-avx2 \
    && make -j"$(nproc)" \
    && make install-strip \
    && make distclean \
    && ./configure --prefix=/opt/fftw --enable-float --enable-shared --disable-static --disable-doc \
        --enable-openmp --enable-threads --enable-mpi \
        --enable-sse2 --enable-avx --enable-avx2 \
    && make -j"$(nproc)" \
    && make install-strip \
    && make distclean \
    && find /opt/fftw -name '*.la' -delete

# HDF5 1.14.6
FROM toolchain AS hdf5
RUN dnf install -y --setopt=install_weak_deps=False \
        --enablerepo=crb \
        hwloc-devel \
        hwloc-libs \
        libevent \
        libevent-devel \
        libgomp \
        libibumad \
        libibverbs \
        librdmacm \
        numactl-libs \
        openssh-clients \
        perl \
        rdma-core-devel \
        zlib-devel \
    && dnf clean all
COPY --from=pmix /opt/pmix /opt/pmix
COPY --from=ucx /opt/ucx /opt/ucx
COPY --from=openmpi /opt/openmpi /opt/openmpi
ENV PATH="/opt/openmpi/bin:/opt/ucx/bin:/opt/pmix/bin:$PATH" \
    CPATH="/opt/openmpi/include:/opt/ucx/include:/opt/pmix/include${CPATH:+:$CPATH}" \
    CMAKE_PREFIX_PATH="/opt/openmpi:/opt/ucx:/opt/pmix${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}" \
    LIBRARY_PATH="/opt/openmpi/lib:/opt/ucx/lib:/opt/pmix/lib${LIBRARY_PATH:+:$LIBRARY_PATH}" \
    PKG_CONFIG_PATH="/opt/openmpi/lib/pkgconfig:/opt/ucx/lib/pkgconfig:/opt/pmix/lib/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}"
RUN printf '%s\n' \
        /opt/pmix/lib \
        /opt/ucx/lib \
        /opt/openmpi/lib \
        > /etc/ld.so.conf.d/00-image-gen.conf \
    && ldconfig
WORKDIR /opt/image-gen/build/hdf5
RUN curl -fsSL --retry 3 --proto '=https' -o hdf5-1.14.6.tar.gz \
        https://support.hdfgroup.org/releases/hdf5/v1_14/v1_14_6/downloads/hdf5-1.14.6.tar.gz \
    && echo 'e4defbac30f50d64e1556374aa49e574417c9e72c6b1de7a4ff88c4b1bea6e9b  hdf5-1.14.6.tar.gz' \
        > hdf5-1.14.6.tar.gz.sha256 \
    && sha256sum -c hdf5-1.14.6.tar.gz.sha256 \
    && tar -xf hdf5-1.14.6.tar.gz --strip-components=1 --no-same-owner
RUN ./configure \
        --prefix=/opt/hdf5 \
        --disable-static \
        --disable-tests \
        --enable-fortran \
        --enable-parallel \
        CC=mpicc \
        FC=mpif90 \
    && make -j"$(nproc)" \
    && make install-strip \
    && find /opt/hdf5 -name '*.la' -delete

# OpenBLAS 0.3.33
FROM toolchain AS openblas
RUN dnf install -y --setopt=install_weak_deps=False --enablerepo=crb perl \
    && dnf clean all
WORKDIR /opt/image-gen/build/openblas
RUN curl -fsSL --retry 3 --proto '=https' -o OpenBLAS-0.3.33.tar.gz \
        https://github.com/OpenMathLib/OpenBLAS/releases/download/v0.3.33/OpenBLAS-0.3.33.tar.gz \
    && echo '6761af1d9f5d353ab4f0b7497be2643313b36c8f31caec0144bfef198e71e6ab  OpenBLAS-0.3.33.tar.gz' \
        > OpenBLAS-0.3.33.tar.gz.sha256 \
    && sha256sum -c OpenBLAS-0.3.33.tar.gz.sha256 \
    && tar -xf OpenBLAS-0.3.33.tar.gz --strip-components=1 --no-same-owner
RUN make -j"$(nproc)" shared PREFIX=/opt/openblas DYNAMIC_ARCH=1 TARGET=PRESCOTT \
        NO_STATIC=1 NUM_THREADS=256 USE_OPENMP=1 \
    && make -j"$(nproc)" install PREFIX=/opt/openblas DYNAMIC_ARCH=1 TARGET=PRESCOTT \
        NO_STATIC=1 NUM_THREADS=256 USE_OPENMP=1

# The image itself.
FROM docker.io/rockylinux/rockylinux:9 AS runtime
RUN dnf install -y --setopt=install_weak_deps=False \
        --enablerepo=crb \
        diffutils \
        file \
        findutils \
        gcc \
        gcc-c++ \
        gcc-gfortran \
        hwloc-devel \
        hwloc-libs \
        libevent \
        libevent-devel \
        libgfortran \
        libgomp \
        libibumad \
        libibverbs \
        librdmacm \
        make \
        numactl-libs \
        openssh-clients \
        pkgconfig \
        zlib \
        zlib-devel \
    && dnf clean all
COPY --from=pmix /opt/pmix /opt/pmix
COPY --from=ucx /opt/ucx /opt/ucx
COPY --from=openmpi /opt/openmpi /opt/openmpi
COPY --from=fftw /opt/fftw /opt/fftw
COPY --from=hdf5 /opt/hdf5 /opt/hdf5
COPY --from=openblas /opt/openblas /opt/openblas
ENV PATH="/opt/hdf5/bin:/opt/fftw/bin:/opt/openmpi/bin:/opt/ucx/bin:/opt/pmix/bin:$PATH" \
    CPATH="/opt/openblas/include:/opt/hdf5/include:/opt/fftw/include:/opt/openmpi/include:/opt/pmix/include${CPATH:+:$CPATH}" \
    CMAKE_PREFIX_PATH="/opt/openblas:/opt/hdf5:/opt/fftw:/opt/openmpi:/opt/pmix${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}" \
    LIBRARY_PATH="/opt/openblas/lib:/opt/hdf5/lib:/opt/fftw/lib:/opt/openmpi/lib:/opt/pmix/lib${LIBRARY_PATH:+:$LIBRARY_PATH}" \
    PKG_CONFIG_PATH="/opt/openblas/lib/pkgconfig:/opt/hdf5/lib/pkgconfig:/opt/fftw/lib/pkgconfig:/opt/openmpi/lib/pkgconfig:/opt/pmix/lib/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}"
RUN printf '%s\n' \
        /opt/pmix/lib \
        /opt/ucx/lib \
        /opt/openmpi/lib \
        /opt/fftw/lib \
        /opt/hdf5/lib \
        /opt/openblas/lib \
        > /etc/ld.so.conf.d/00-image-gen.conf \
    && ldconfig

FROM runtime AS test
WORKDIR /opt/image-gen/test
# Every library is there, but for those that the host's driver brings.
RUN { find /opt/pmix /opt/ucx /opt/openmpi /opt/fftw /opt/hdf5 /opt/openblas -type f \( -name '*.so*' -o -path '*/bin/*' \) \
        -exec ldd {} + > libraries 2> /dev/null || true; } \
    && awk '/not found/ && !/libcuda[.]|libnvidia/ { print; missing = 1 } END { exit missing }' \
        libraries
RUN echo 'int main() { return 0; }' > main.cc \
    && g++ main.cc \
    && ./a.out
RUN pmix_info --version
RUN ucx_info -d > transports \
    && grep -q 'Transport: self' transports \
    && ls /opt/ucx/lib/ucx/libuct_ib.so.0
RUN mpirun --allow-run-as-root --oversubscribe -n 2 true \
    && ompi_info > components \
    && grep -q 'pml: ucx' components
RUN fftw-wisdom -n -e cof64 \
    && fftwf-wisdom -n -e cof64 \
    && test -e /opt/fftw/lib/libfftw3_mpi.so
RUN h5dump --version \
    && grep 'Parallel HDF5: yes' /opt/hdf5/lib/libhdf5.settings
RUN test -e /opt/openblas/lib/libopenblas.so.0
RUN touch /etc/image-gen-tested

FROM runtime
# A builder skips any stage from which the last one takes nothing.
COPY --from=test /etc/image-gen-tested /etc/image-gen-tested
