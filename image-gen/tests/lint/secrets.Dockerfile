FROM ubuntu:24.04 AS build
ARG GITHUB_TOKEN
COPY id_rsa /root/.ssh/

FROM ubuntu:24.04
# expect: secret-in-image secret-in-image
ENV HF_TOKEN=made-up AWS_SECRET_ACCESS_KEY=made-up
ENV TOKENIZERS_PARALLELISM=false MAX_TOKENS=100 API_KEY=/run/secrets/key HF_TOKEN_PATH=token
# expect: secret-in-image
ARG WANDB_API_KEY
# expect: secret-in-image
ENV DATABASE=postgres://user:made-up@example.invalid/a
# expect: secret-in-image
COPY keys/id_ed25519 /root/.ssh/id_ed25519
COPY keys/id_ed25519.pub /root/.ssh/authorized_keys
# expect: secret-in-image
RUN ssh-keygen -q -N '' -f /root/.ssh/id_rsa
RUN ssh-keygen -A && rm /etc/ssh/ssh_host_*
# expect: secret-in-image
RUN echo root:made-up | chpasswd
RUN --mount=type=secret,id=token HF_TOKEN=$(cat /run/secrets/token) fetch
