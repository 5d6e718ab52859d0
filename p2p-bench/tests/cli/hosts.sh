#!/bin/bash
# hosts.sh SETUP HOSTS P2P_BENCH ARGUMENT...
# Makes the hosts h1 and h2, runs the script SETUP, and starts p2p-bench on HOSTS. Each host has eth0 and eth1
# on one subnet, and mgmt for MPI. All of it lies in namespaces that end with this script.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
if [[ $1 == h[12] ]]; then
    # mpirun calls it in place of ssh.
    exec ip netns exec "$1" unshare --uts sh -c "hostname $1; ${*:2}"
elif [ $$ != 1 ]; then
    exec unshare --net --mount-proc --pid --fork --kill-child "$0" "$@"
fi

mount -t tmpfs run /run
ip link add data up type bridge
ip link add control up type bridge
for n in 1 2; do
    ip netns add h$n
    ip -n h$n link set lo up
    ip netns exec h$n sh -c 'cd /proc/sys/net/ipv4/conf; echo 1 >all/arp_ignore; echo 2 >all/rp_filter'
    for nic in "eth0 data 10.1.0.$n" "eth1 data 10.1.0.1$n" "mgmt control 10.2.0.$n"; do
        read -r name bridge address <<<"$nic"
        ip link add "h$n$name" up master "$bridge" type veth peer name "$name" netns h$n
        ip -n h$n address add "$address/24" dev "$name"
        ip -n h$n link set "$name" up
    done
done
eval "$1"
"$0" h1 mpirun --allow-run-as-root --bind-to none --timeout 300 --host "$2" --mca plm_rsh_agent "$0" \
    --mca rtc ^hwloc --mca pml ob1 --mca btl self,tcp --mca mpi_yield_when_idle 1 \
    --mca oob_tcp_if_include mgmt --mca btl_tcp_if_include mgmt "${@:3}"
