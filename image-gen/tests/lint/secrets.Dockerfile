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
# expect: secret-in-image secret-in-image secret-in-image secret-in-image
ENV WANDB_KEY=made-up GITHUB_PAT=made-up MYSQL_PWD=made-up HF_TOKEN_READ=made-up
ENV GPG_KEY=A4B469963BF863CC SSH_PUBLIC_KEY=ssh-ed25519 DOCA_KEY=https://example.invalid/key
# expect: secret-in-image
ENV MODEL_ACCESS=sk-made-up-made-up-made-up-made-up-made-up
# expect: secret-in-image
RUN git config --global url.https://made-up-made-up-made-up@example.invalid/.insteadOf a
RUN git config --global url.ssh://git@example.invalid/.insteadOf a
# expect: secret-in-image
RUN fetch -H 'Authorization: Bearer made-up'
RUN --mount=type=secret,id=token fetch -H "Authorization: Bearer $(cat /run/secrets/token)"
# expect: secret-in-image
RUN --mount=type=secret,id=token hf auth login --token "$(cat /run/secrets/token)"
RUN --mount=type=secret,id=token hf auth login --token "$(cat /run/secrets/token)" && hf auth logout
# expect: secret-in-image
RUN aws configure set aws_secret_access_key made-up
# expect: secret-in-image
RUN echo 'machine example.invalid password made-up' >>/root/.netrc
RUN cat /run/secrets/netrc > /root/.netrc && fetch && rm /root/.netrc
# expect: secret-in-image
RUN useradd -p made-up alice
RUN usermod -p '*' alice
# expect: secret-in-image
COPY .ssh/ /root/.ssh/
COPY authorized_keys /root/.ssh/
# expect: secret-in-image
RUN ssh-keygen -A && rm -rf /root/.cache /etc/config
# expect: secret-in-image
RUN echo root:made-up | chpasswd && rm /etc/ssh/ssh_host_*
RUN cat /run/secrets/aws > /root/.aws/credentials && fetch && rm -r /root/.aws
