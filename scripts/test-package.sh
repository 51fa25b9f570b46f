#!/usr/bin/env bash
# Install the package, and then a clone of HEAD, outside the checkout and into private copies of
# the Debian server, and run the example of the README that each brings.
# shellcheck source=scripts/lib/common.sh
source "$(dirname "$0")/lib/common.sh"

need_program git
need_python
use_any_server
bindir=$("$PG_CONFIG" --bindir)
[[ $bindir == */usr/lib/postgresql/* ]] || die "the package is for Debian's server, not $PG_CONFIG"
make_scratch

# has_scripts ROOT: the server under ROOT has every SQL script, those for upgrades included.
has_scripts() {
    local file
    for file in sql/*.sql; do
        cmp "$file" "$1$("$PG_CONFIG" --sharedir)/extension/${file##*/}"
    done
}

say "Checking META.json"
python3 -m harness.metadata

say "Checking the package"
package=$(scripts/package.sh)
cached_apt install --simulate "$package" >/dev/null || die "the package's Depends cannot be met"
root=$SCRATCH/package${bindir%/usr/lib/postgresql/*}
mkdir -p "$root/var/lib/dpkg"
# The empty root has none of the dependencies, nor the machine's rules about leaving out docs.
PATH=$PATH:/usr/sbin:/sbin quietly dpkg --root="$root" --log=/dev/null --force-depends \
    --force-not-root --path-include='*' --install "$package"
has_scripts "$SCRATCH/package"
in_private_server "$SCRATCH/package" \
    python3 -m harness.suites readme "$root/usr/share/doc/postgresql-$PG_MAJOR-warm-am/README.md"

say "Checking a clone"
git clone --quiet "file://$REPO" "$SCRATCH/clone"
make -C "$SCRATCH/clone"
make -C "$SCRATCH/clone" install DESTDIR="$SCRATCH/installed"
(cd "$SCRATCH/clone" && has_scripts "$SCRATCH/installed")
in_private_server "$SCRATCH/installed" python3 -m harness.suites readme "$SCRATCH/clone/README.md"
make -C "$SCRATCH/clone" uninstall DESTDIR="$SCRATCH/installed"
[[ -z $(find "$SCRATCH/installed" -type f) ]] || die "make uninstall left files behind"
