#!/usr/bin/env bash
# In a clone of HEAD, run the cargo commands that docs/building.md promises, and that editors run.
# shellcheck source=scripts/lib/common.sh
source "$(dirname "$0")/lib/common.sh"

need_program git
need_rust
make_scratch
git clone --quiet "file://$REPO" "$SCRATCH/clone"
REPO=$SCRATCH/clone
cd "$REPO"

# As from a user's shell: without what our scripts add to the environment.
plain_cargo() {
    say "cargo $*"
    env -u PGRX_PG_CONFIG_PATH -u BINDGEN_EXTRA_CLANG_ARGS -u PG_CONFIG cargo "$@"
}

claim_target_directory
plain_cargo test --quiet -p warm_format
make dev
plain_cargo metadata --format-version 1 >/dev/null
plain_cargo check --quiet --workspace --all-targets
plain_cargo clippy --quiet -- -D warnings
[[ -z $(git status --porcelain) ]] || die "the checkout was changed: $(git status --porcelain)"
