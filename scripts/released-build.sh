#!/usr/bin/env bash
# Print a directory with the library, control file and SQL scripts of the last release, for
# $PG_CONFIG. They are built in the cache, from git's history, by that release's own scripts.
# shellcheck source=scripts/lib/common.sh
source "$(dirname "$0")/lib/common.sh"

commit=fd28ac20dc3a14510737c9ec532be6f4a5366d36 # 0.1.0

use_any_server
files=$WARM_CACHE/released/${commit:0:12}/$(server_name)
if [[ ! -d $files ]]; then
    need_program git
    git cat-file -e "$commit" 2>/dev/null ||
        die "this checkout lacks the released commit $commit; try 'git fetch --unshallow'"
    make_scratch
    git archive "$commit" | tar -x --touch -C "$SCRATCH"
    # It shares our target directory, in which pgrx is compiled already.
    "$SCRATCH/scripts/with-server.sh" test true >&2
    rm -rf "$files.partial"
    install -D -t "$files.partial" "$SCRATCH"/{build/*/test/warm_am.so,warm_am.control,sql/*.sql}
    mv "$files.partial" "$files"
fi
echo "$files"
