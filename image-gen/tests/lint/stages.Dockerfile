ARG SERIES=12.8
ARG CUDA_VERSION=12.8.1
FROM nvidia/cuda:${CUDA_VERSION}-runtime-ubuntu24.04 AS builder
RUN echo $CUDA_VERSION ${SERIES:-12}
# expect: arg-scope
RUN apt-get install -y libnccl2=2.26.2-1+cuda${SERIES}
ARG SERIES
RUN apt-get install -y libpmix-dev nvidia-driver-550

FROM builder AS slurm
# expect: missing-pmix
RUN ./configure --prefix=/opt/slurm-$SERIES --with-pmix

FROM ubuntu:24.04 AS perftest
ARG PERFTEST_VERSION=25.10
COPY build.sh /
RUN /build.sh

FROM ubuntu:24.04 AS test-amd64

FROM ubuntu:24.04 AS final-arm64
COPY --from=test-amd64 /a /a

FROM ubuntu:24.04 AS final-amd64
COPY --from=slurm /opt /opt
COPY --from=busybox /bin/sh /sh
# expect: unknown-stage
COPY --from=biulder /a /a

FROM final-${TARGETARCH}
# expect: driver-in-image
RUN apt-get install -y nvidia-driver-550 nvidia-container-toolkit
# expect: cuda-stubs
ENV LD_LIBRARY_PATH=/usr/local/cuda/lib64/stubs:$LD_LIBRARY_PATH
ENV LD_LIBRARY_PATH=/opt/lib:$LD_LIBRARY_PATH
