#!/usr/bin/env bash
# Run the Rust unit tests, and check the model of the protocols.
# shellcheck source=scripts/lib/common.sh
source "$(dirname "$0")/lib/common.sh"

use_any_server
run_cargo test --workspace --exclude warm_protocol --features testing
# Apart, since the model checker would change the features of crates that pgrx is built on.
cargo test --locked --package warm_protocol
