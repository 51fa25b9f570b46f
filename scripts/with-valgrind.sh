#!/usr/bin/env bash
# Usage: with-valgrind.sh COMMAND...
#
# Run a command that needs valgrind.
# shellcheck source=scripts/lib/common.sh
source "$(dirname "$0")/lib/common.sh"

need_program valgrind
# An unpacked valgrind would look for its tools where an installed one has them.
if [[ $(command -v valgrind) == "$TOOLS"/* ]]; then
    export VALGRIND_LIB=$TOOLS/usr/libexec/valgrind
fi
"$@"
