#!/usr/bin/env bash
# Run the Rust unit tests.
# shellcheck source=scripts/lib/common.sh
source "$(dirname "$0")/lib/common.sh"

use_any_server
run_cargo test --workspace --features testing
