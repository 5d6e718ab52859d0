# expect: end-of-life
FROM centos:7
# expect: centos-vault
RUN yum install -y make

# expect: end-of-life
FROM centos:7
RUN sed -i s/mirror.centos.org/vault.centos.org/ /etc/yum.repos.d/* && yum install -y make

# expect: end-of-life no-such-tag
FROM nvidia/cuda:11.0-runtime-ubuntu18.04
# expect: retired-key
RUN apt-get update

FROM registry.access.redhat.com/ubi9/ubi:9.4
# expect: package-manager
RUN apt-get update
# expect: retired-key
RUN rpm --import https://developer.download.nvidia.com/compute/cuda/repos/rhel7/x86_64/7fa2af80.pub

# expect: no-such-tag
FROM nvcr.io/nvidia/cuda:12.4-runtime-ubuntu22.04
# expect: no-such-tag
FROM nvidia/cuda:12.7.0-runtime-ubuntu22.04
# expect: no-such-tag
FROM nvidia/cuda:11.7.0-runtime-ubuntu22.04
FROM registry.example/cuda:12.4-runtime-ubuntu22.04

FROM nvcr.io/nvidia/pytorch:25.10-py3
# expect: cuda-arch
ENV TORCH_CUDA_ARCH_LIST=7.0
# expect: cuda-mismatch
RUN tar -xf ucx-1.18.1.tar.gz && ./configure --with-cuda=/usr/local/cuda
RUN if [ "$A" = 12 ]; then pip install nixl-cu12; else pip install nixl-cu13; fi
RUN [ "$A" = 12 ] && pip install cupy-cuda12x || true
# expect: cuda-mismatch
RUN case "$A" in 12) true;; esac; pip install nixl-cu12

FROM rockylinux:9
RUN command -v apt-get && apt-get update || dnf makecache
FROM rockylinux:9
RUN case "$KIND" in deb) apt-get update;; esac

# expect: moving-base
FROM --platform=linux/arm64 debian
# expect: cpu-arch
ADD --checksum=sha256:0123 https://example.invalid/tool-x86_64.tar.gz /
