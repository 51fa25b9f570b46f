#!/usr/bin/env bash
# Print a list of directories, as in $PATH. Each has the library, control file and SQL scripts of
# one release, for $PG_CONFIG. They are built in the cache, from git's history, by that release's
# own scripts.
# shellcheck source=scripts/lib/common.sh
source "$(dirname "$0")/lib/common.sh"

commits=(
    fd28ac20dc3a14510737c9ec532be6f4a5366d36 # 0.1.0
    f1aab46f49971387487ed2a4ef089289b3f0d159 # 0.2.0
)

use_any_server
make_scratch
list=
for commit in "${commits[@]}"; do
    files=$WARM_CACHE/released/${commit:0:12}/$(server_name)
    list+=${list:+:}$files
    [[ ! -d $files ]] || continue
    need_program git
    git cat-file -e "$commit" 2>/dev/null ||
        die "this checkout lacks the released commit $commit; try 'git fetch --unshallow'"
    tree=$SCRATCH/$commit
    mkdir "$tree"
    git archive "$commit" | tar -x --touch -C "$tree"
    # It shares our target directory, in which pgrx is compiled already.
    "$tree/scripts/with-server.sh" test true >&2
    rm -rf "$files.partial"
    install -D -t "$files.partial" "$tree"/{build/*/test/warm_am.so,warm_am.control,sql/*.sql}
    mv "$files.partial" "$files"
done
echo "$list"
