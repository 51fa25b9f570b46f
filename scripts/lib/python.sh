# shellcheck shell=bash
# Python, for the test harness and the benchmarks. Building and installing do not need it.

need_python() {
    python3 -c 'import json' 2>/dev/null || need_packages python3
    python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
        die "the tests and benchmarks need Python 3.11 or later"
}

# need_python_packages REQUIREMENTS...: install into the cache, and put them on the search paths.
need_python_packages() {
    need_python
    local key directory
    key=$({ python3 -VV && cat "$@"; } | sha256sum)
    directory=$WARM_CACHE/python/${key:0:12}
    if [[ ! -d $directory ]]; then
        python3 -m pip --version &>/dev/null || need_packages python3-pip
        say "Installing Python packages into $directory: $(sed '/^#/d' "$@" | xargs)"
        rm -rf "$directory.partial"
        quietly python3 -m pip install --target "$directory.partial" "${@/#/--requirement=}"
        mv "$directory.partial" "$directory"
    fi
    prepend PYTHONPATH "$directory"
    prepend PATH "$directory/bin"
}
