# Two servers and a job of four ranks on one machine, with no GPU. It shows the parts at work,
# and nothing of speed.
#
#   export SUMCAST_TOKEN=$(head -c 32 /dev/urandom | base64)
#   docker compose -f docker/compose.yaml run --rm job
#   docker compose -f docker/compose.yaml down
name: sumcast

x-token: &token
  SUMCAST_TOKEN: ${SUMCAST_TOKEN:?export one line of random text as SUMCAST_TOKEN}

services:
  server:
    image: localhost/sumcast-server:0.2.0
    build: { context: .., dockerfile: docker/server.Dockerfile }
    command: serve --listen 0.0.0.0:8918 --threads 1 --max-memory 512MiB
    environment: *token
    deploy:
      replicas: 2
    healthcheck:
      test: [CMD, reduce-server, status]
      interval: 2s
    # SIGTERM drains the server, for up to 60 s.
    stop_grace_period: 90s
    read_only: true
    cap_drop: [ALL]

  job:
    image: localhost/sumcast-cpu:0.2.0
    build: { context: .., dockerfile: docker/cpu.Dockerfile }
    # The name `server` stands for both.
    command: >-
      reduce-server run --servers server --workers 4 --
      mpirun --allow-run-as-root --oversubscribe --bind-to none -n 4
      p2p-bench allreduce --backend plugin --expect left-fold -b 256K -e 4M -f 4 -n 5
    environment:
      <<: *token
      # Everything goes through the servers.
      SUMCAST_WORKER_SHARDS: "off"
    depends_on:
      server:
        condition: service_healthy

# Nothing outside can reach the servers.
networks:
  default:
    internal: true
