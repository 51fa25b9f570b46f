#!/usr/bin/env bash
# Run test_neighbours with TimescaleDB and pg_squeeze. Debian's binaries of them need a newer C
# library than bookworm has, so they are built in the cache from Debian's source packages.
# shellcheck source=scripts/lib/common.sh
source "$(dirname "$0")/lib/common.sh"

use_server "${PG_CONFIG:-$(scripts/conda-server.sh 17)}"
((PG_MAJOR == 17)) || die "Debian trixie has these extensions for PostgreSQL 17, not $PG_MAJOR"
neighbours=$WARM_CACHE/neighbours/$(server_name)
make_scratch

build_neighbours() (
    need_packages dpkg-dev gcc libc6-dev libicu-dev
    need_program cmake
    fetch_source "$SCRATCH" trixie timescaledb pg-squeeze
    say "Building TimescaleDB and pg_squeeze in $neighbours (once)"
    rm -rf "$neighbours.partial"
    unset MAKEFLAGS MAKELEVEL
    # The compiler and the flags that conda's server names are those of the machine that built it.
    quietly make -C "$SCRATCH"/pg-squeeze-*/ install PG_CONFIG="$PG_CONFIG" CC=cc with_llvm=no \
        CFLAGS='-fPIC -fwrapv -fno-strict-aliasing' DESTDIR="$neighbours.partial"
    quietly cmake -S "$SCRATCH"/timescaledb-*/ -B "$SCRATCH/timescaledb" -DPG_CONFIG="$PG_CONFIG" \
        -DCMAKE_BUILD_TYPE=Release -DCMAKE_C_FLAGS_RELEASE='-O0 -DNDEBUG' \
        -D{APACHE_ONLY=ON,{USE_TELEMETRY,USE_OPENSSL,REGRESS_CHECKS,TAP_CHECKS,WARNINGS_AS_ERRORS}=OFF}
    quietly make -C "$SCRATCH/timescaledb" -j "$(nproc)" install DESTDIR="$neighbours.partial"
    mv "$neighbours.partial" "$neighbours"
)

if [[ ! -d $neighbours ]]; then build_neighbours; fi
cp -r "$neighbours" "$SCRATCH/overlay"
for extension in timescaledb pg_squeeze; do # Or else its tests would pass by being skipped.
    [[ -f $SCRATCH/overlay$("$PG_CONFIG" --sharedir)/extension/$extension.control ]] ||
        die "$neighbours lacks $extension; delete it"
done
build_library test
install_files "$(library_path test)" "$SCRATCH/overlay"
need_python_packages tests/cluster/requirements.txt
in_private_server "$SCRATCH/overlay" \
    python3 -m pytest tests/cluster/test_neighbours.py -k 'timescaledb or pg_squeeze' "$@"
