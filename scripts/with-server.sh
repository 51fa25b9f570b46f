#!/usr/bin/env bash
# Usage: with-server.sh release|switches|test [-r REQUIREMENTS] COMMAND...
#
# Build the extension, and run a command whose $PG_CONFIG is a private copy of the server with
# the extension in it. With $OLD_PG_CONFIG, that server is copied too, as $WARM_OLD_PG_CONFIG.
# shellcheck source=scripts/lib/common.sh
source "$(dirname "$0")/lib/common.sh"

kind=$1
shift
if [[ $1 == -r ]]; then
    need_python_packages "$2"
    shift 2
fi
make_scratch

if [[ -n ${OLD_PG_CONFIG:-} ]]; then
    (
        use_server "$OLD_PG_CONFIG"
        build_library "$kind"
        install_files "$(library_path "$kind")" "$SCRATCH/old"
    )
    set -- python3 -m harness.stage --overlay "$SCRATCH/old" --export WARM_OLD_PG_CONFIG \
        "$OLD_PG_CONFIG" "$@"
fi

use_any_server
build_library "$kind"
install_files "$(library_path "$kind")" "$SCRATCH/new"
in_private_server "$SCRATCH/new" "$@"
