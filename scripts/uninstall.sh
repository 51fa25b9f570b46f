#!/usr/bin/env bash
# Remove what install.sh installed.
# shellcheck source=scripts/lib/common.sh
source "$(dirname "$0")/lib/common.sh"

use_installed_server
rm -fv "${DESTDIR:-}$(library_directory)/warm_am.so" \
    "${DESTDIR:-}$(extension_directory)"/warm_am{.control,--*.sql}
