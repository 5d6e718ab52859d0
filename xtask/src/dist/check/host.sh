#!/bin/sh
# host.sh DIST_FOLDER GLIBC: what Debian's, systemd's and Python's own tools make of the packages.
# It writes to the current folder alone.
set -eu
dist=$1 glibc=$2
fail() { echo "FAILED: $*" >&2; exit 1; }
(cd "$dist" && sha256sum --quiet --strict --check SHA256SUMS)

echo "the .deb"
lintian --allow-root --fail-on error,warning "$dist"/*.deb
dpkg-deb --field "$dist"/*.deb Depends | grep -qF "libc6 (>= $glibc)" || fail "the .deb's glibc"
dpkg-deb --extract "$dist"/*.deb deb
sed "s|=/usr/bin/|=$PWD/deb/usr/bin/|" deb/usr/lib/systemd/system/reduce-server.service >reduce-server.service
complaints=$(systemd-analyze verify --man=no ./reduce-server.service 2>&1) || fail "$complaints"
! echo "$complaints" | grep reduce-server || fail "systemd does not understand the unit"
# Its scale of exposure ends at 100.
systemd-analyze security --offline=yes --threshold=20 ./reduce-server.service >exposure || fail "$(cat exposure)"
tail -n 1 exposure

echo "the wheel"
python3 - "$dist"/*.whl <<'END'
import base64, csv, hashlib, sys, zipfile
wheel = zipfile.ZipFile(sys.argv[1])
record = wheel.namelist()[[name.endswith("/RECORD") for name in wheel.namelist()].index(True)]
def row(name):
    digest = base64.urlsafe_b64encode(hashlib.sha256(wheel.read(name)).digest()).decode().rstrip("=")
    return [name, "", ""] if name == record else [name, f"sha256={digest}", str(len(wheel.read(name)))]
assert sorted(csv.reader(wheel.read(record).decode().splitlines())) == sorted(map(row, wheel.namelist()))
END
finds_its_plugin() {
    found=$("$1/bin/reduce-server" -q run -- printenv SUMCAST_PLUGIN 2>/dev/null)
    [ "$found" = "$(pwd -P)/$1/libexec/sumcast/libnccl-net-sumcast.so" ] || fail "in $1, run found $found"
    enable='import sumcast; print(sumcast.enable()["SUMCAST_PLUGIN"])'
    [ "$(PYTHONUSERBASE=$PWD/user PYTHONPATH=${2:-} venv/bin/python -Bc "$enable")" = "$found" ] || fail "in $1, Python did not"
}
# Only an environment that sees the system's packages allows --user.
python3 -m venv --system-site-packages venv
pip() { PYTHONUSERBASE=$PWD/user PIP_ROOT_USER_ACTION=ignore venv/bin/python -m pip --quiet "$@"; }
add() { pip install --no-index --ignore-installed --no-warn-script-location "$@" "$dist"/*.whl; }
add
finds_its_plugin venv
pip uninstall --yes sumcast
[ -z "$(find venv -name '*sumcast*' -type f -o -name '*reduce-server*')" ] || fail "pip left files"
add --user
finds_its_plugin user
add --target target
finds_its_plugin target target
