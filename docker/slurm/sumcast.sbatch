#!/bin/bash
# Runs a command on a job's nodes, with reduction servers that live as long as it does.
# Ask for the workers before the colon, and after it for the servers, one to a node:
#
#   sbatch --nodes=8 --gpus-per-node=8 --exclusive : --nodes=8 --partition=cpu --exclusive --no-kill \
#       sumcast.sbatch torchrun --nproc-per-node=gpu train.py
#
# The arguments go to srun. reduce-server and the plugin must be at the same path on all nodes.
set -euo pipefail

# What the servers' node names need in order to mean the fast network, such as -ib.
name_suffix=
# For `reduce-server serve` and `reduce-server run`, such as (--link-rate 100G) and (--link 100G).
serve_flags=()
run_flags=()
start_seconds=120

fail() {
    echo "sumcast.sbatch: $*" >&2
    exit 1
}
(($# > 0)) || fail "name the command to run after the script"
[[ ${SLURM_HET_SIZE:-} == 2 ]] ||
    fail "ask for workers and servers, as in: sbatch --nodes=8 : --nodes=8 sumcast.sbatch COMMAND"
program=$(command -v reduce-server) || fail "reduce-server is not on PATH"
mapfile -t workers < <(scontrol show hostnames "$SLURM_JOB_NODELIST_HET_GROUP_0")
mapfile -t servers < <(scontrol show hostnames "$SLURM_JOB_NODELIST_HET_GROUP_1")

# It travels in the environment, which other users cannot read.
SUMCAST_TOKEN=$(head -c 32 /dev/urandom | base64)
export SUMCAST_TOKEN
unset SUMCAST_TOKEN_FILE

# Each server says where it is, and then which free port it took. One that dies ends no other.
# shellcheck disable=SC2016 # The server's own shell expands these.
announce='echo "$SLURMD_NODENAME $SLURM_STEP_ID" && exec "$@"'
exec {news}< <(
    exec srun --het-group=1 --nodes="${#servers[@]}" --ntasks="${#servers[@]}" --ntasks-per-node=1 \
        --job-name=reduce-server --export=ALL --cpu-bind=none --mpi=none --input=none --label \
        --no-kill --kill-on-bad-exit=0 --wait=0 \
        sh -c "$announce" sh "$program" serve --listen 0.0.0.0:0 "${serve_flags[@]}"
)
launcher=$!
step=

stop_servers() {
    # Told through srun, they would be killed with no time to drain.
    [[ -n $step ]] && scancel --signal=TERM "$step" || kill "$launcher" || true
    # This ends with the last of them. Slurm kills any that outlast the script.
    timeout 30 cat <&"$news" || true
} 2>/dev/null
trap stop_servers EXIT
trap 'exit 143' TERM

nodes=() addresses=()
while ((${#addresses[@]} < ${#servers[@]})); do
    read -r -t "$start_seconds" -u "$news" task first second third ||
        fail "only ${#addresses[@]} of ${#servers[@]} servers started"
    task=${task%:}
    if [[ $first == listening ]]; then
        addresses+=("${nodes[task]}$name_suffix:${third##*:}")
    elif [[ $first == "${servers[task]}" ]]; then
        nodes[task]=$first step=$SLURM_JOB_ID_HET_GROUP_1.$second
    fi
done

# torchrun takes these in place of flags that it is not given.
export PET_NNODES=${PET_NNODES:-${#workers[@]}} PET_RDZV_ID=${PET_RDZV_ID:-$SLURM_JOB_ID}
export PET_RDZV_BACKEND=${PET_RDZV_BACKEND:-c10d} PET_RDZV_ENDPOINT=${PET_RDZV_ENDPOINT:-${workers[0]}}

# Slurm signals the command itself, so on scancel this only waits. Its status is the job's.
list=$(IFS=, && echo "${addresses[*]}")
"$program" run --servers "$list" "${run_flags[@]}" -- \
    srun --het-group=0 "$@" {news}<&-
