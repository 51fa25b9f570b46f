# shellcheck shell=bash
# Running cargo for the chosen server.

need_rust() {
    if ! have cargo && [[ -x $HOME/.cargo/bin/cargo ]]; then prepend PATH "$HOME/.cargo/bin"; fi
    have cargo || die "cargo not found: install Rust 1.95 or later"
    local minor
    minor=$(rustc --version | cut -d. -f2)
    ((minor >= 95)) || die "Rust 1.95 or later is needed, but this is $(rustc --version)"
    have cc || need_packages gcc libc6-dev
    have cc || die "Rust needs a C compiler to link with: install gcc"
}

# Cargo judges sources by their age alone, so a target directory that was last used by another
# checkout could pass that checkout's code off as ours.
claim_target_directory() {
    local stamp=$CARGO_TARGET_DIR/checkout
    mkdir -p "$CARGO_TARGET_DIR"
    if [[ -f $stamp && $(<"$stamp") != "$REPO" ]]; then
        find build.rs crates src tests -name target -prune -o -name '*.rs' -exec touch {} +
    fi
    echo "$REPO" >"$stamp"
}

# Set up what pgrx needs to generate its bindings to the server.
prepare_cargo() {
    need_rust
    claim_target_directory
    PGRX_PG_CONFIG_PATH=$(pg_config_with_headers)
    export PGRX_PG_CONFIG_PATH
    [[ -n ${LIBCLANG_PATH:-} ]] || need_packages libclang-dev
    rustfmt --version &>/dev/null || export RUSTFMT=true # It only prettifies the bindings.

    local config
    config=$("$PGRX_PG_CONFIG_PATH" --includedir-server)/pg_config.h
    if grep -q '^#define USE_ICU' "$config" && [[ $("$PG_CONFIG" --cc) != *conda* ]]; then
        need_packages libicu-dev
    fi
    # conda-forge builds against a C library old enough to have <xlocale.h>. Every server gets
    # the flag, since cargo compiles bindgen anew whenever it changes.
    mkdir -p "$WARM_CACHE/include"
    echo '#include <locale.h>' >"$WARM_CACHE/include/xlocale.h"
    local flag="-idirafter '$WARM_CACHE/include'" given=${BINDGEN_EXTRA_CLANG_ARGS:-}
    [[ $given == *"$flag"* ]] || export BINDGEN_EXTRA_CLANG_ARGS="$given $flag"
}

# A source package brings the crates, in vendor/.
VENDORED=(--offline --config 'source.crates-io.replace-with="vendor"'
    --config 'source.vendor.directory="vendor"')

# run_cargo COMMAND ARGUMENT...: pgrx declares Rust 1.96, but builds with 1.95.
run_cargo() {
    local options=(--locked --ignore-rust-version --no-default-features --features "pg$PG_MAJOR")
    [[ ! -d vendor ]] || options+=("${VENDORED[@]}")
    prepare_cargo
    cargo "$1" "${options[@]}" "${@:2}"
}

# library_path KIND: where the library for the chosen server is kept.
library_path() { echo "$REPO/build/$(server_name)/$1/warm_am.so"; }

# build_library release|switches|test: the second is the first with `warm.test_disable`, and shares
# its dependencies. A test build also has debug assertions and the pause points.
build_library() {
    local flags=(--release) output=release library
    case $1 in
    switches) flags+=(--features switches) ;;
    test) flags=(--features testing) output=debug ;;
    esac
    library=$(library_path "$1")
    say "Building warm_am ($1) for $("$PG_CONFIG" --version)"
    prepare_cargo
    # All versions share the target directory, and so the dependencies, but also this file name.
    {
        flock 9
        run_cargo build "${flags[@]}"
        put_file 755 "$CARGO_TARGET_DIR/$output/libwarm_am.so" "$library"
    } 9>"$CARGO_TARGET_DIR/$output.lock"
}
