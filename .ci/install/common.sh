# Sourced by each installer. Real components live outside the checkout, where tests/support/tools.py looks.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
TOOLS=${TEST_TOOLS:-$HOME/.cache/tracetap-tools}
mkdir -p "$TOOLS"

./run.sh true
UV=$PWD/.uv/bin/uv
[ -x "$UV" ] || UV=uv

# conda_install FOLDER PACKAGE...: programs from conda-forge, into $TOOLS/FOLDER/bin.
conda_install() {
    local prefix=$TOOLS/$1
    shift
    [ "$(cat "$prefix/.installed" 2>/dev/null)" != "$*" ] || return 0
    command -v micromamba >/dev/null || { echo "Install micromamba first: it fetches $*." >&2; exit 1; }
    rm -rf "$prefix"
    micromamba create -q -y -p "$prefix" -c conda-forge "$@"
    echo "$*" >"$prefix/.installed"
}

# apt_install PACKAGE...: Debian packages, unless they are there already.
apt_install() {
    [ "$(dpkg-query -W -f '${db:Status-Status}\n' "$@" 2>/dev/null | grep -cx installed)" != $# ] || return 0
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends \
        -o DPkg::Lock::Timeout=600 "$@" >/dev/null
}
