#!/usr/bin/env bash
# Build the release library for $PG_CONFIG.
# shellcheck source=scripts/lib/common.sh
source "$(dirname "$0")/lib/common.sh"

use_installed_server
build_library release
