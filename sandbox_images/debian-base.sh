#!/bin/sh
# Makes a root file system for `docker import` from Debian's packages, with no image registry.
# Usage: debian-base.sh OUTPUT.tar [PACKAGE...]
set -eu

output=$1
shift
packages="python3 python3-venv python3-pip python-is-python3 git procps patch libstdc++6 $*"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

if ! command -v apt-get >/dev/null; then
    echo "This needs apt, as on Debian or Ubuntu. Elsewhere, unset CHAOS_PULL to pull a base." >&2
    exit 1
fi

# On Debian, use the machine's own release and package sources, which are known to be reachable.
suite=bookworm
sources=
. /etc/os-release
if [ "${ID:-}" = debian ]; then
    suite=${VERSION_CODENAME:-$suite}
    for file in /etc/apt/sources.list /etc/apt/sources.list.d/debian.sources; do
        if grep -qs '^[^#]' "$file"; then sources=$file; fi
    done
fi

# mmdebstrap is a script, so a missing one is unpacked here and nothing is installed.
if ! mmdebstrap=$(command -v mmdebstrap); then
    echo "I: fetching mmdebstrap..."
    mkdir -p "$work/lists/partial"
    set -- -qq -o "Dir::State::lists=$work/lists" -o "Dir::Cache=$work" -o APT::Sandbox::User=root
    apt-get "$@" update || true
    (cd "$work" && apt-get "$@" download mmdebstrap && dpkg-deb -x mmdebstrap_*.deb unpacked)
    mmdebstrap=$work/unpacked/usr/bin/mmdebstrap
fi

"$mmdebstrap" --variant=essential --include="$packages" "$suite" "$output" ${sources:+"$sources"}
