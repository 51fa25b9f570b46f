#!/usr/bin/env bash
# Usage: assert-server.sh MAJOR
#
# Print the build tree of an assertion-enabled PostgreSQL, made in the cache from the upstream
# tarball in the Debian source package. The patches of Debian are left out: they hard-code paths.
# shellcheck source=scripts/lib/common.sh
source "$(dirname "$0")/lib/common.sh"

major=$1
home=$WARM_CACHE/assert/pg$major

# The archive is the one that the machine uses, but the sources list is a private one.
fetch_source() {
    local suite archive apt
    case $major in
    15) suite=bookworm ;;
    17) suite=trixie ;;
    18) suite=sid ;;
    *) suite= ;;
    esac
    suite=${WARM_SOURCE_SUITE:-$suite}
    [[ -n $suite ]] || die "no Debian suite is known to have PostgreSQL $major; set WARM_SOURCE_SUITE"
    archive=$(cached_apt update --print-uris -q=1 | sed -nE "s|^'(.*/debian)/dists/.*|\1|p" | sed -n 1p)
    [[ -n $archive ]] || die "found no Debian archive among apt's sources"

    need_packages debian-archive-keyring
    echo "deb-src [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $archive $suite main" \
        >"$home/sources.list"
    apt=(private_apt "$home/apt" -o Dir::Etc::SourceList="$home/sources.list" -o Dir::Etc::SourceParts=-)
    say "Fetching the source package postgresql-$major from Debian $suite"
    quietly "${apt[@]}" --error-on=any update
    (cd "$home" && quietly "${apt[@]}" source --download-only "postgresql-$major")
    mkdir "$home/source"
    tar -xf "$home"/postgresql-*.orig.tar.bz2 --strip-components=1 --no-same-owner -C "$home/source"
    rm -r "$home/apt" "$home"/postgresql-*
}

if [[ ! -e $home/complete ]]; then
    need_rust
    need_packages bison flex bzip2 perl libicu-dev
    rm -rf "$home"
    mkdir -p "$home/build"
    fetch_source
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
