#!/usr/bin/env bash
# Check formatting, lints and types. Clippy sees the code for $PG_CONFIG; `lint.sh clippy` stops there.
# shellcheck source=scripts/lib/common.sh
source "$(dirname "$0")/lib/common.sh"

need_rust
for component in rustfmt clippy; do
    if ! cargo "${component#rust}" --version &>/dev/null; then
        say "Installing the Rust component $component"
        rustup component add "$component"
    fi
done

use_any_server
say "clippy, for PostgreSQL $PG_MAJOR"
run_cargo clippy -- -D warnings
run_cargo clippy --features testing --all-targets -- -D warnings
[[ ${1:-} != clippy ]] || exit 0

say "rustfmt, and clippy for the model test"
cargo fmt --check
(cd tests/model && cargo fmt --check && cargo clippy --locked --all-targets -- -D warnings)

say "shellcheck, ruff, mypy"
need_program shellcheck
shellcheck --external-sources --check-sourced scripts/*.sh .ci/run
need_python_packages scripts/lint-requirements.txt bench/requirements.txt
ruff check
ruff format --check
python3 -m mypy
