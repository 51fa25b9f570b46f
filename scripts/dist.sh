#!/usr/bin/env bash
# Usage: dist.sh deb|rpm|pgxn|image
#
# Make that kind of package in dist/.
# shellcheck source=scripts/lib/common.sh
source "$(dirname "$0")/lib/common.sh"
source scripts/lib/package.sh

make_scratch
umask 022
# A binary package depends on the minor release that it is built for, so prefer the machine's own.
if [[ $1 != pgxn ]]; then
    if [[ -n $(users_pg_config) ]]; then use_installed_server; else use_unpacked_server; fi
fi
"package_$1"
say "Packaged warm_am $PACKAGE_VERSION in $DIST"
