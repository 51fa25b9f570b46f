#!/usr/bin/env bash
# Usage: test-server.sh MAJOR...
#
# Run the suites of the server itself with warm as the default access method. $WARM_SERVER_BUILD_15
# and the like may name the build tree of an assertion-enabled server that is already installed.
# shellcheck source=scripts/lib/common.sh
source "$(dirname "$0")/lib/common.sh"

for major; do
    given=WARM_SERVER_BUILD_$major
    tree=${!given:-$(scripts/assert-server.sh "$major")}
    prefix=$(sed -n 's/^prefix := //p' "$tree/src/Makefile.global")
    PG_CONFIG=$prefix/bin/pg_config scripts/with-server.sh test python3 -m harness.server_suites "$tree"
done
