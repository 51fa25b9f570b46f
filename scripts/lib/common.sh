# shellcheck shell=bash
# Sourced by every script: strict mode, the project's directories, and the other libraries.

set -euo pipefail
shopt -s inherit_errexit

REPO=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
WARM_CACHE=$(realpath -m "${WARM_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/warm_am}")
CARGO_TARGET_DIR=$(realpath -m "${CARGO_TARGET_DIR:-$REPO/target}")
export WARM_CACHE CARGO_TARGET_DIR
cd "$REPO"

say() { printf '==> %s\n' "$*" >&2; }

die() {
    printf 'error: %s\n' "$*" >&2
    exit 1
}

have() { command -v "$1" >/dev/null; }

# prepend VARIABLE DIRECTORY: put a directory at the front of a search path, once.
prepend() {
    local old=${!1:-}
    [[ :$old: == *":$2:"* ]] || export "$1=$2${old:+:$old}"
}

# Set SCRATCH to a directory that is removed when the script ends.
make_scratch() {
    SCRATCH=$(mktemp -d -t warm-scratch-XXXXXX)
    trap 'rm -rf "$SCRATCH"' EXIT
}

# quietly COMMAND...: show a command's output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) || {
        tail -n 40 <<<"$output" >&2
        die "failed: $*"
    }
}

extension_version() { sed -n "s/^default_version *= *'\(.*\)'/\1/p" warm_am.control; }

source scripts/lib/debian.sh
source scripts/lib/python.sh
source scripts/lib/server.sh
source scripts/lib/rust.sh
source scripts/lib/install.sh
