#!/usr/bin/env bash
# Usage: assert-server.sh MAJOR
#
# Print the build tree of an assertion-enabled PostgreSQL, made in the cache from the upstream
# tarball in the Debian source package. The patches of Debian are left out: they hard-code paths.
# shellcheck source=scripts/lib/common.sh
source "$(dirname "$0")/lib/common.sh"

major=$1
home=$WARM_CACHE/assert/pg$major

unpack_source() {
    local suite
    case $major in
    15) suite=bookworm ;;
    17) suite=trixie ;;
    18) suite=sid ;;
    *) suite= ;;
    esac
    suite=${WARM_SOURCE_SUITE:-$suite}
    [[ -n $suite ]] || die "no Debian suite is known to have PostgreSQL $major; set WARM_SOURCE_SUITE"
    fetch_source "$home" "$suite" --download-only "postgresql-$major"
    mkdir "$home/source"
    tar -xf "$home"/postgresql-*.orig.tar.bz2 --strip-components=1 --no-same-owner -C "$home/source"
    rm "$home"/postgresql-*
}

if [[ ! -e $home/complete ]]; then
    need_rust
    need_packages bison flex bzip2 perl libicu-dev
    rm -rf "$home"
    mkdir -p "$home/build"
    unpack_source
    say "Building PostgreSQL $major with assertions in $home (a few minutes, once)"
    cd "$home/build"
    unset MAKEFLAGS MAKELEVEL DESTDIR # The server's makefiles must take themselves for the top.
    quietly ../source/configure --prefix="$home/install" --enable-cassert --without-readline \
        --without-zlib --with-icu ICU_CFLAGS=' ' ICU_LIBS='-licui18n -licuuc' CFLAGS=-O0
    quietly make -j "$(nproc)"
    quietly make install
    touch "$home/complete"
fi
echo "$home/build"
