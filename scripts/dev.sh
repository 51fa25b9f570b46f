#!/usr/bin/env bash
# Write .cargo/config.toml, with which plain cargo and rust-analyzer work in this checkout.
# shellcheck source=scripts/lib/common.sh
source "$(dirname "$0")/lib/common.sh"

CONFIG=.cargo/config.toml
HEADER='# Written by "make dev".'

# Cargo's configuration cannot choose a feature, so the server must suit the default one.
use_default_server() {
    local major
    major=$(sed -n 's/^default = \["pg\(.*\)"\]/\1/p' Cargo.toml)
    use_any_server
    if ((PG_MAJOR != major)); then
        say "Plain cargo builds for PostgreSQL $major, but $PG_CONFIG belongs to $PG_MAJOR"
        PG_CONFIG=$(scripts/conda-server.sh "$major")
        use_server "$PG_CONFIG"
    fi
}

# Nor can it say --ignore-rust-version. Print the paths of copies, without that declaration, of the
# dependencies that ask for a newer Rust than this one. They leave Cargo.lock as it is.
copy_demanding_crates() {
    local crates crate copy
    crates=$(cargo metadata --locked --format-version 1 | python3 -m harness.demanding_crates)
    while read -r crate; do
        [[ -n $crate ]] || continue
        copy=$WARM_CACHE/crates/${crate##*/}
        if [[ ! -d $copy ]]; then
            rm -rf "$copy.partial"
            mkdir -p "$WARM_CACHE/crates"
            cp -r "$crate" "$copy.partial"
            sed -i '/^rust-version *=/d' "$copy.partial/Cargo.toml"
            mv "$copy.partial" "$copy"
        fi
        echo "$copy"
    done <<<"$crates"
}

toml_string() {
    local text=${1//\\/\\\\}
    printf '"%s"' "${text//\"/\\\"}"
}

[[ ! -e $CONFIG || $(head -n 1 $CONFIG) == "$HEADER" ]] || die "$CONFIG is your own; move it away"
rm -f $CONFIG
need_python
use_default_server
prepare_cargo
copies=$(copy_demanding_crates)

mkdir -p .cargo
{
    echo "$HEADER"
    echo "paths = ["
    while read -r copy; do
        [[ -z $copy ]] || echo "    $(toml_string "$copy"),"
    done <<<"$copies"
    printf ']\n\n[env]\n'
    # The last three lead to packages that were unpacked in the cache.
    for name in PGRX_PG_CONFIG_PATH BINDGEN_EXTRA_CLANG_ARGS RUSTFMT LIBCLANG_PATH CPATH LIBRARY_PATH; do
        [[ -z ${!name:-} ]] || echo "$name = $(toml_string "${!name}")"
    done
} >$CONFIG
say "Wrote $CONFIG, for $("$PG_CONFIG" --version)"
