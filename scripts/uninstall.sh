#!/usr/bin/env bash
# Remove what install.sh installed.
# shellcheck source=scripts/lib/common.sh
source "$(dirname "$0")/lib/common.sh"

use_installed_server
rm -fv "${DESTDIR:-}$("$PG_CONFIG" --pkglibdir)/warm_am.so" \
    "${DESTDIR:-}$("$PG_CONFIG" --sharedir)"/extension/warm_am{.control,--*.sql}
