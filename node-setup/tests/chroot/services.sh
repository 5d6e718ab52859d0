# Runs inside the provisioned chroot, as process 1 of namespaces that have only a loopback.
set -eu
fail() { echo "FAILED: $*" >&2; tail -n 25 /root/*.log >&2; exit 1; }
eventually() {
    limit=$(($(date +%s) + 180))
    until "$@" >/root/wait.log 2>&1; do
        [ "$(date +%s)" -lt "$limit" ] || fail "never true: $*"
        sleep 0.2
    done
}
export HOME=/tmp
cd /root
mount -t proc proc /proc
mount -t tmpfs -o size=2g tmpfs /dev/shm
hostname node1
printf '127.0.0.1 localhost node1\n' >/etc/hosts
ip link set lo up
# With 127.0.0.1 alone, Slurm's name lookup finds no address family in use.
ip address add 127.0.0.2/8 dev lo

echo "LDAP"
mkdir ldap
certificate() {
    openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1 \
        -keyout "$1.key" -out "$1.pem" 2>openssl.log || fail "openssl"
}
certificate server
certificate stranger
cp server.pem /etc/ldap-ca.pem
cat >slapd.conf <<END
include /etc/ldap/schema/core.schema
include /etc/ldap/schema/cosine.schema
include /etc/ldap/schema/nis.schema
TLSCertificateFile /root/server.pem
TLSCertificateKeyFile /root/server.key
security simple_bind=128
modulepath /usr/lib/ldap
moduleload back_mdb
database mdb
suffix dc=test
rootdn cn=reader,dc=test
rootpw "p%ss word"
directory /root/ldap
access to * by users read by * auth
END
slapadd -f slapd.conf <<END
dn: dc=test
objectClass: domain
dc: test

dn: ou=people,dc=test
objectClass: organizationalUnit
ou: people

dn: ou=groups,dc=test
objectClass: organizationalUnit
ou: groups

dn: uid=trainer,ou=people,dc=test
objectClass: account
objectClass: posixAccount
objectClass: shadowAccount
cn: trainer
uid: trainer
uidNumber: 5001
gidNumber: 5000
homeDirectory: /tmp
loginShell: /bin/sh

dn: cn=research,ou=groups,dc=test
objectClass: posixGroup
cn: research
gidNumber: 5000
memberUid: trainer
END
slapd -f slapd.conf -h ldap://127.0.0.1 -d 0 >slapd.log 2>&1 &
slapd=$!
eventually sh -c 'ss -ltn | grep 127.0.0.1:389'
! getent passwd trainer || fail "the user exists before the cache does"
# On the running system, a change of the LDAP settings fills the cache.
echo 'shadow = true' | cat /etc/node-setup/node.toml - >node.toml
# Debian's files, laid out as in a release, stand in for nsscache's source.
mkdir source && cp -r /usr/lib/python3/dist-packages/nss_cache "$(command -v nsscache)" source
tar -czf nsscache.tar.gz source
echo 'nsscache.url = "file:///root/nsscache.tar.gz"' >>node.toml
node-setup apply --spec node.toml >apply.log 2>&1 || fail "apply"
[ -x /usr/local/bin/nsscache ] || fail "nsscache was not built"
cp stranger.pem /etc/ldap-ca.pem
! nsscache update --full >stranger.log 2>&1 || fail "a server that the authority does not know was trusted"
cp server.pem /etc/ldap-ca.pem
kill $slapd
wait $slapd || true
getent passwd trainer | grep -q '^trainer:.*:5001:5000:' || fail "getent passwd"
[ "$(id -Gn trainer)" = research ] || fail "getent group"
node-setup check --only nss | grep -q '^1 pass' || fail "$(node-setup check --only nss)"

echo "Slurm"
port=/sys/class/infiniband/mlx5_0/ports/1
mkdir -p $port /dev/infiniband /run/munge /var/spool/slurmd ctld
touch /dev/infiniband/uverbs0
echo '4: ACTIVE' >$port/state
echo '400 Gb/sec (4X NDR)' >$port/rate
echo InfiniBand >$port/link_layer
# The real ib_write_bw finds no such device, and a stand-in does.
loopback() { node-setup check --active --only active.rdma-loopback --deadline 180s >loopback.log || true; }
loopback
grep -q '^fail .*ib_write_bw' loopback.log || fail "the loopback passed without a device"
install ib_write_bw.sh /usr/local/bin/ib_write_bw
loopback
grep -q '^pass .*mlx5_0:1: 390 Gbit/s' loopback.log || fail "the loopback"

cat >/etc/slurm/slurm.conf <<END
ClusterName=test
SlurmctldHost=node1(127.0.0.1)
SlurmUser=root
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SlurmdParameters=config_overrides
StateSaveLocation=/root/ctld
SlurmdSpoolDir=/var/spool/slurmd
MessageTimeout=60
GresTypes=gpu
NodeName=node1 NodeAddr=127.0.0.1 CPUs=2 Gres=gpu:2
PartitionName=all Nodes=node1 Default=YES
END
sed 's/HealthCheckInterval=.*/HealthCheckInterval=2/' /etc/slurm/node-setup.conf >>/etc/slurm/slurm.conf
chown munge /run/munge
setpriv --reuid munge --regid munge --clear-groups munged --foreground >munged.log 2>&1 &
eventually munge --no-input
slurmctld -D >slurmctld.log 2>&1 &
eventually scontrol ping
slurmd -D >slurmd.log 2>&1 &
state_is() { sinfo --noheader --format='%T %E' | tee /root/state.log | grep -x "$1"; }
eventually state_is 'idle none'

node-setup check --only slurm.pmix | grep -q '^1 pass' || fail "$(node-setup check --only slurm.pmix)"
mpicc world.c -o /usr/local/bin/world
# The RDMA port is only files, so MPI must not look for it.
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,sm
cd /tmp
setpriv --reuid 5001 --regid 5000 --init-groups srun --mpi=pmix -n 2 --gres=gpu:2 world >/root/job.log 2>&1 || fail "srun"
[ "$(grep '^rank' /root/job.log | sort | xargs)" = 'rank 0 of 2 rank 1 of 2' ] || fail "the world's size"

# A report is longer than the pieces that srun passes on whole.
srun --label -n 2 node-setup check --format json --deadline 180s >/root/fleet.log 2>&1 || true
node-setup compare --format json /root/fleet.log | grep -q '"nodes":2' || fail "compare"

echo "the health check"
echo '1: DOWN' >$port/state
eventually state_is 'drained node-setup: rdma.port: mlx5_0:1 is DOWN.*'
echo '4: ACTIVE' >$port/state
eventually state_is 'idle none'

# A check that saw the fault may still be on its way.
is_settled() { ! grep -qx node-setup /proc/[0-9]*/comm && state_is 'idle none'; }
eventually is_settled
scontrol update NodeName=node1 State=DRAIN Reason='new fans'
for state in '1: DOWN' '4: ACTIVE'; do
    echo "$state" >$port/state
    env -i SLURMD_NODENAME=node1 /usr/local/bin/node-setup >/root/health.log 2>&1 || true
    grep -q 'somebody else' /root/health.log || fail "the health check did not see the drain"
    state_is 'drained.* new fans' >/dev/null || fail "somebody else's drain was touched"
done

echo "a booted host"
# A stand-in for systemctl, which has lost the unit that it is asked to stop.
mkdir -p /run/systemd/system
printf '#!/bin/sh\necho "$*" >>/root/systemctl.log\n[ "$1" != stop ]\n' >/usr/local/bin/systemctl
chmod 755 /usr/local/bin/systemctl
cd /root
printf '[sumcast]\nplugin = "/usr/bin/true"\nserver.program = "/usr/bin/true"\n' | cat node.toml - >server.toml
for spec in server.toml node.toml; do node-setup apply --spec $spec >apply.log 2>&1 || fail "apply of $spec"; done
[ "$(xargs <systemctl.log)" = 'daemon-reload restart reduce-server.service stop reduce-server.service daemon-reload' ] ||
    fail "the calls of systemctl"
rm -r /run/systemd/system /usr/local/bin/systemctl
