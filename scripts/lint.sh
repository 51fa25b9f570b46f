#!/usr/bin/env bash
# Usage: lint.sh [clippy]
#
# Check formatting, lints and types; or only run clippy, which sees the code for $PG_CONFIG.
# shellcheck source=scripts/lib/common.sh
source "$(dirname "$0")/lib/common.sh"

# What `cargo clippy` does, but on the dependencies that the tests build, where `cargo clippy`
# would generate and check all of pgrx once more for every version.
clippy() {
    RUSTC_WORKSPACE_WRAPPER=$(command -v clippy-driver) run_cargo rustc -p warm_am --lib "$@" -- \
        -D warnings -C opt-level=0 -C debuginfo=0
}

need_rust
for component in rustfmt clippy; do
    if ! cargo "${component#rust}" --version &>/dev/null; then
        say "Installing the Rust component $component"
        rustup component add "$component"
    fi
done

use_any_server
say "clippy, for PostgreSQL $PG_MAJOR"
clippy --crate-type rlib
clippy --features testing --profile test
[[ ${1:-} != clippy ]] || exit 0

say "rustfmt, and clippy for the crates that need no server"
cargo fmt --all --check
cargo clippy --locked --workspace --exclude warm_am --all-targets -- -D warnings
(cd tests/model && cargo fmt --check && cargo clippy --locked --all-targets -- -D warnings)

say "the C compiler's warnings, shellcheck, ruff, mypy"
need_program valgrind
cc -fsyntax-only -Wall -Wextra -Werror harness/*.c
need_program shellcheck
shellcheck --external-sources --check-sourced scripts/*.sh .ci/run
need_python_packages scripts/lint-requirements.txt {harness,bench}/requirements.txt
ruff check
ruff format --check
python3 -m mypy
