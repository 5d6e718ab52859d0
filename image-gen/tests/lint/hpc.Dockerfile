FROM example.invalid/slurmd:25.11.5-ubuntu24.04 AS build
ARG MPI=5.0.7
COPY sources .
RUN tar -xf pmix-4.2.2.tar.bz2 && ./configure
# expect: openmpi-pmix
RUN tar -xf openmpi-$MPI.tar.bz2 \
    && ./configure --with-ucx=/opt/ucx-1.19.1 \
    # expect: openmpi-pmi
    --with-pmi=/usr
# expect: gdrcopy-prefix
RUN tar -xf gdrcopy-2.5.tar.gz && make PREFIX=/opt/gdrcopy lib_install
# image-gen ignore=unpinned-download
RUN git clone -b v2.27.7-1 https://example.invalid/nccl && make PREFIX=/usr/local src.install
# expect: gdrcopy-prefix unpinned-download
RUN git clone -b v2.5.1 https://example.invalid/gdrcopy.git && make PREFIX=/opt/gdrcopy install
# expect: not-portable
RUN tar -xf ucx-1.19.1.tar.gz && ./configure --enable-optimizations
# expect: pyxis-slurm
RUN tar -xf slurm-24.11.5.tar.bz2 && make -C pyxis
# expect: silent-skip
RUN if [ -x bench ]; then cp bench /out; fi
RUN if [ "$FLAVOUR" = full ]; then cp bench /out; fi
RUN if [ -x bench ]; then cp bench /out; else exit 1; fi && test -f a && cp a /out && true

FROM example.invalid/slurmd:25.11.5-ubuntu24.04
COPY --from=build /out /
RUN echo https://linux.mellanox.com/public/repo/mlnx_ofed/24.10-1.1.4.0 > list
# expect: verbs-stacks
RUN tar -xf rdma-core-56.1.tar.gz
# expect: verbs-providers
RUN apt-get install -y --no-install-recommends libibverbs1
# expect: nss-index
RUN ln -s /var/cache/passwd.cache /etc/passwd.cache
