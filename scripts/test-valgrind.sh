#!/usr/bin/env bash
# Usage: test-valgrind.sh [NAME...]
#
# Run the SQL tests with the server under valgrind's memcheck.
# shellcheck source=scripts/lib/common.sh
source "$(dirname "$0")/lib/common.sh"

need_program valgrind
# An unpacked valgrind would look for its tools where an installed one has them.
if [[ $(command -v valgrind) == "$TOOLS"/* ]]; then
    export VALGRIND_LIB=$TOOLS/usr/libexec/valgrind
fi
scripts/with-server.sh test python3 -m harness.suites valgrind "$@"
