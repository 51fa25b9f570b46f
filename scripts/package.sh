#!/usr/bin/env bash
# Build dist/postgresql-NN-warm-am_VERSION_ARCH.deb, and print its path.
# shellcheck source=scripts/lib/common.sh
source "$(dirname "$0")/lib/common.sh"

have dpkg-deb || die "making a Debian package needs dpkg-deb"
need_program dpkg-shlibdeps dpkg-dev
# The package depends on the minor release that it is built for, so prefer the machine's own.
if [[ -n $(users_pg_config) ]]; then use_installed_server; else use_unpacked_server; fi
build_library release
make_scratch
umask 022

name=postgresql-$PG_MAJOR-warm-am
version=$(extension_version)-1
architecture=$(dpkg --print-architecture)
root=$SCRATCH/debian/$name
library=$root/usr/lib/postgresql/$PG_MAJOR/lib/warm_am.so

put_file 644 "$(library_path release)" "$library"
strip --strip-unneeded "$library"
install -D -m 644 -t "$root/usr/share/postgresql/$PG_MAJOR/extension" warm_am.control sql/*.sql
install -D -m 644 -t "$root/usr/share/doc/$name" README.md
install -m 644 LICENSE "$root/usr/share/doc/$name/copyright"
cp -r --no-preserve=mode docs contrib "$root/usr/share/doc/$name"

mkdir "$root/DEBIAN"
touch "$SCRATCH/debian/control" # dpkg-shlibdeps wants one, and reads nothing from it.
libraries=$(cd "$SCRATCH" && dpkg-shlibdeps -O --warnings=0 "$library")
# Headers may refer to symbols that a minor release added, so an older server will not do.
server_version=$("$PG_CONFIG" --version | sed -E 's/^PostgreSQL ([0-9.]+).*/\1/')
cat >"$root/DEBIAN/control" <<CONTROL
Package: $name
Version: $version
Architecture: $architecture
Maintainer: ${DEBFULLNAME:-The warm_am authors}${DEBEMAIL:+ <$DEBEMAIL>}
Installed-Size: $(du -sk "$root/usr" | cut -f1)
Depends: postgresql-$PG_MAJOR (>= $server_version), ${libraries#shlibs:Depends=}
Section: database
Priority: optional
Description: PostgreSQL tables whose updates skip unchanged indexes
 The warm table access method stores rows as heap does, but an update that
 stays on its page writes only to the indexes whose entry changed. It needs
 no preloading and no restart.
CONTROL
(cd "$root" && find usr -type f -exec md5sum {} + | sort -k 2 >DEBIAN/md5sums)

mkdir -p dist
package=$REPO/dist/${name}_${version}_$architecture.deb
dpkg-deb --root-owner-group --build "$root" "$package" >&2
echo "$package"
