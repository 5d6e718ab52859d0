#!/bin/sh
# clean.sh DIST_FOLDER: installs the tarball and the .deb in a bare container with no network.
set -eu
dist=$1
fail() { echo "FAILED: $*" >&2; exit 1; }
! ldconfig -p | grep -E 'libcuda|libibverbs|libmpi' || fail "the container is not bare"
! command -v cargo || fail "the container has Rust"

# works BIN_FOLDER PLUGIN
works() {
    "$1/reduce-server" -q demo --workers 3 --size 1MiB --rounds 2 >/dev/null
    found=$("$1/reduce-server" -q run -- printenv SUMCAST_PLUGIN)
    [ "$found" = "$2" ] || fail "run found $found"
    ! ldd -r "$2" 2>&1 | grep -E 'not found|undefined' || fail "the plugin would not load"
    "$1/image-gen" list >/dev/null
    "$1/node-setup" inventory >/dev/null
    "$1/p2p-bench" --version 2>&1 | grep -q 'libmpi.* cannot open' || fail "p2p-bench lacks more than MPI"
}

echo "the tarball"
mkdir '/tmp/any place'
tar -xf "$dist"/*.tar.gz -C '/tmp/any place' --strip-components=1
works '/tmp/any place/bin' '/tmp/any place/lib/libnccl-net-sumcast.so'
for program in reduce-server p2p-bench image-gen node-setup; do
    grep -q '^.SH EXAMPLES' "/tmp/any place/share/man/man1/$program.1" || fail "the manual of $program"
done

echo "the .deb"
install_deb() { apt-get -qq install --reinstall -y "$dist"/*.deb >/tmp/log 2>&1 || fail "$(cat /tmp/log)"; }
install_deb
works /usr/bin "/usr/lib/$(uname -m)-linux-gnu/libnccl-net-sumcast.so"
[ -z "$(LD_PRELOAD=libnccl-net-sumcast.so /bin/true 2>&1)" ] || fail "NCCL_NET_PLUGIN=sumcast would find nothing"
bash -c '. /usr/share/bash-completion/completions/reduce-server; complete -p reduce-server' >/dev/null

echo "the unit's command"
[ -z "$(find /etc/systemd -name reduce-server.service)" ] || fail "the service was enabled"
export CREDENTIALS_DIRECTORY=/etc/sumcast
head -c 32 /dev/urandom | base64 >/etc/sumcast/token
# With every setting that the file suggests.
mkdir /run/sumcast
sed -i 's/^# \([a-z_]* = \)/\1/' /etc/sumcast/reduce-server.toml
mkfifo /tmp/output
sh -c "exec $(sed -n 's/^ExecStart=//p' /usr/lib/systemd/system/reduce-server.service)" >/tmp/output &
server=$!
[ "$(head -n 1 /tmp/output)" = 'listening on 0.0.0.0:8918' ] || fail "the server did not start"
reduce-server status --token-file /etc/sumcast/token >/dev/null
kill $server
wait $server

echo "upgrading and purging"
install_deb
grep -q ^metrics /etc/sumcast/reduce-server.toml || fail "an upgrade undid the settings"
dpkg --purge sumcast >/tmp/log 2>&1 || fail "$(cat /tmp/log)"
left=$(find /etc /usr /var/lib ! -type d \( -path '*sumcast*' -o -name '*reduce-server*' \))
[ "$left" = /etc/sumcast/token ] || fail "a purge left: $left"
