# What comes before a page's blocks, in new namespaces and in its scratch folder.
set -euo pipefail
mkdir -p home tmp node/etc
export HOME=$PWD/home TMPDIR=$PWD/tmp

# The manual's hosts are all this one.
ip link set lo up
printf '127.0.0.%s\n' "1 localhost $(uname -n)" '11 red1' '12 red2' '13 red3' '14 red4' >hosts
mount --bind hosts /etc/hosts

# Only the scratch folder can be written to.
mount --bind . .
mount --rbind "$SOURCE" "$SOURCE"
mount -t tmpfs shm /dev/shm
mount -o remount,bind,ro "$SOURCE"
mount -o remount,bind,ro /
cd "$HOME"

export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export OMPI_MCA_rmaps_base_oversubscribe=1 OMPI_MCA_mpi_yield_when_idle=1
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader

# It works on an empty node. 1 and 2 are its verdicts on that, and no errors.
node-setup() { command node-setup --root "$HOME/../node" "$@" || [ $? -lt 3 ]; }

# await COMMAND...: where a reader would see that something has happened before typing on.
await() {
    local deadline=$((SECONDS + 120))
    until "$@" >/dev/null 2>&1; do
        ((SECONDS < deadline)) || { "$@"; return; }
        sleep 0.05
    done
}

# For a block that starts a server as if in a terminal of its own.
serve_in_background() {
    reduce-server() {
        [ "$1" = serve ] || { command reduce-server "$@"; return; }
        local output=$(mktemp)
        command reduce-server "$@" >"$output" &
        await grep 'listening on' "$output"
    }
}

# Stands in for a cluster's launcher, and fails unless `run` has prepared the job.
stand_in() {
    mkdir -p ../bin
    printf '#!/bin/sh\ntest -f "$SUMCAST_PLUGIN" && test -n "$SUMCAST_SERVERS$OPTCAST_REDUCTION_SERVERS"\n' >"../bin/$1"
    chmod +x "../bin/$1"
    PATH=$HOME/../bin:$PATH
}
echo
