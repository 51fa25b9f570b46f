#!/usr/bin/env bash
# Install the release build into $DESTDIR and the directories of $PG_CONFIG.
# shellcheck source=scripts/lib/common.sh
source "$(dirname "$0")/lib/common.sh"

use_installed_server
library=$(library_path release)
# After `make`, cargo is not run again: `sudo make install` rarely has it.
if [[ ! -f $library || -n $(find src crates build.rs Cargo.toml Cargo.lock -newer "$library") ]]; then
    build_library release
fi
install_files "$library" "${DESTDIR:-}"
say "Installed warm_am $(extension_version) in ${DESTDIR:-}$(library_directory)" \
    "and ${DESTDIR:-}$(extension_directory)"
