ARG CUDA=12.3.2
FROM nvidia/cuda:13.1.2-devel-ubuntu24.04 AS other
# expect: cuda-arch
ENV TORCH_CUDA_ARCH_LIST="7.0;9.0+PTX"
# expect: cuda-arch
RUN cmake -DCMAKE_CUDA_ARCHITECTURES:STRING="70;90" .
RUN sed -i -e 's|-arch=sm_70||' -e /-march=native/d Makefile && pip uninstall -y cupy-cuda12x
LABEL description="Not for sm_70"
ENV EXCLUDED_ARCHS="sm_70;compute_70"

FROM debian:13 AS latest

FROM nvidia/cuda:${CUDA}-devel-ubuntu24.04 AS tools
ARG CUDA
RUN apt-get install -y \
    "libnccl2=*+cuda${CUDA%.*}" \
    # expect: cuda-mismatch
    libnccl-dev \
    # expect: cuda-mismatch
    cuda-nvcc-12-9 \
    cuda-compat-13-0 \
    # expect: cuda-gcc
    g++-13

FROM tools AS build
# expect: cuda-arch
RUN make NVCC_GENCODE="-gencode=arch=compute_90,code=sm_90 -gencode=arch=compute_103,code=sm_103"
# expect: cuda-arch
RUN nvcc -arch=sm_100f kernel.cu
# expect: not-portable
RUN cmake -DCMAKE_C_FLAGS=-march=native .

# expect: skipped-stage
FROM build AS checks
RUN ctest

# expect: devel-base
FROM nvidia/cuda:12.9.0-devel-ubuntu24.04
COPY --from=build /a /a
# expect: cuda-mismatch
COPY --from=other /b /b
# expect: cuda-mismatch
RUN apt-get install -y libnccl2=2.28.3-1+cuda13.0
# expect: cuda-mismatch
RUN pip install cupy-cuda13x==14.2.0
ENV NCCL_DEBUG=WARN \
    # expect: nccl-tuning
    NCCL_PROTO=Simple \
    # expect: nic-names
    NCCL_IB_HCA=mlx5_0
# expect: gid-index
RUN echo NCCL_IB_GID_INDEX=3 >> /etc/nccl.conf
ARG INDEX=
# expect: index-in-image
ENV PIP_INDEX_URL=$INDEX
