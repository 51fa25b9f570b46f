#!/usr/bin/env bash
# Usage: test-package.sh binaries|sources|image [KIND]
#
# Make packages, unpack them outside the checkout, and run the README's SQL on each, in a private
# copy of the server.
#   binaries  The .deb, the .rpm, and what `make install` builds from the PGXN archive.
#   sources   The .deb and the .rpm, compiled anew from their source packages with no network.
#   image     The extension image, around the release build or another KIND.
# shellcheck source=scripts/lib/common.sh
source "$(dirname "$0")/lib/common.sh"
source scripts/lib/package.sh

# try_files LIBDIR SHAREDIR README: the server gets the files that a package has in these places.
try_files() {
    local overlay=$SCRATCH/overlay file
    for file in warm_am.control sql/*.sql; do
        git show "HEAD:$file" | cmp - "$2/extension/${file##*/}"
    done
    rm -rf "$overlay"
    install -D -t "$overlay$("$PG_CONFIG" --pkglibdir)" "$1/warm_am.so"
    install -D -t "$overlay$("$PG_CONFIG" --sharedir)/extension" "$2"/extension/*
    in_private_server "$overlay" python3 -m harness.packaged "$3" "$PACKAGE_VERSION"
}

try_deb() {
    say "Checking ${1##*/}"
    local root=$SCRATCH/deb
    if [[ $("$PG_CONFIG" --version) == *Debian* ]]; then
        cached_apt install --simulate "$1" >/dev/null || die "the package's Depends cannot be met"
    fi
    [[ $(dpkg-deb --field "$1" Depends) == *"postgresql-$PG_MAJOR (>= $PG_MAJOR."* ]] ||
        die "the package does not depend on the server's minor release"
    mkdir -p "$root/var/lib/dpkg"
    # The empty root has none of the dependencies, nor the machine's rules about leaving out docs.
    PATH=$PATH:/usr/sbin:/sbin quietly dpkg --root="$root" --log=/dev/null --force-depends \
        --force-not-root --path-include='*' --install "$1"
    try_files "$root/usr/lib/postgresql/$PG_MAJOR/lib" "$root/usr/share/postgresql/$PG_MAJOR" \
        "$root/usr/share/doc/postgresql-$PG_MAJOR-warm-am/README.md"
}

try_rpm() {
    say "Checking ${1##*/}"
    local root=$SCRATCH/rpm-root requires
    requires=$(rpm --dbpath "$SCRATCH/rpm/db" --query --requires --package "$1")
    [[ $requires == *"postgresql$PG_MAJOR-server >= $PG_MAJOR."* ]] ||
        die "the package does not depend on the server's minor release"
    mkdir "$root"
    rpm2archive - <"$1" | tar -xz -C "$root"
    try_files "$root/usr/pgsql-$PG_MAJOR"/{lib,share} "$root"/usr/share/doc/warm_am_*/README.md
}

try_pgxn() {
    say "Checking ${1##*/}"
    local root=$SCRATCH/installed tree=$SCRATCH/$RELEASE
    need_program unzip
    rm -rf "$tree"
    unzip -q "$1" -d "$SCRATCH"
    (cd "$tree" && python3 -m harness.metadata)
    make -C "$tree"
    make -C "$tree" install DESTDIR="$root"
    try_files "$root$("$PG_CONFIG" --pkglibdir)" "$root$("$PG_CONFIG" --sharedir)" "$tree/README.md"
    make -C "$tree" uninstall DESTDIR="$root"
    [[ -z $(find "$root" -type f) ]] || die "make uninstall left files behind"
}

test_binaries() {
    package_deb
    try_deb "$DIST"/*.deb
    package_rpm
    try_rpm "$DIST"/*."$(uname -m)".rpm
    package_pgxn
    try_pgxn "$DIST"/*.zip

    say "Checking that the source package has every crate"
    quietly dpkg-source --extract "$DIST"/*.dsc "$SCRATCH/source"
    (cd "$SCRATCH/source" && CARGO_HOME=$SCRATCH/cargo quietly \
        cargo metadata --locked --format-version 1 "${VENDORED[@]}")
}

# offline FUNCTION ARGUMENT...: with no network, and nothing that was fetched or compiled before.
offline() {
    env -u CARGO_TARGET_DIR -u WARM_CACHE SCRATCH="$SCRATCH" PG_MAJOR="$PG_MAJOR" \
        unshare --net --map-current-user bash -euc "$(declare -f "$1"); \"\$@\"" - "$@"
}

test_sources() {
    package_deb
    package_rpm
    rm -r "$SCRATCH"/*.deb "$SCRATCH/rpm"
    quietly dpkg-source --extract "$DIST"/*.dsc "$SCRATCH/source"
    (cd "$SCRATCH/source" && offline dpkg_buildpackage --build=binary)
    try_deb "$SCRATCH/postgresql-$PG_MAJOR-warm-am_"*.deb
    offline rpm_build --rebuild "$DIST"/*.src.rpm
    try_rpm "$SCRATCH"/rpm/RPMS/*/*.rpm
}

# The server's own directories lack the extension, and two settings lead to the image's.
test_image() {
    local mount=$SCRATCH/bundle/rootfs sample
    sample=$("$PG_CONFIG" --sharedir)/postgresql.conf.sample
    package_image "$@"
    find "$DIST" -type f -size +100k -exec tar -tf {} + | grep -x lib/warm_am.so # The layer is whole.
    umoci unpack --rootless --image "$DIST/warm_am-$PG_MAJOR-oci:$PACKAGE_VERSION" "$SCRATCH/bundle"
    chmod a+x "$SCRATCH" "$SCRATCH/bundle"
    mkdir -p "$SCRATCH/settings${sample%/*}"
    cat "$sample" - >"$SCRATCH/settings$sample" <<SETTINGS
extension_control_path = '\$system:$mount/share'
dynamic_library_path = '\$libdir:$mount/lib'
SETTINGS
    in_private_server "$SCRATCH/settings" python3 -m harness.packaged README.md "$PACKAGE_VERSION"
}

need_python
if [[ $1 == image && -z ${PG_CONFIG:-} ]]; then PG_CONFIG=$(scripts/conda-server.sh 18); fi
use_any_server
make_scratch
umask 022
DIST=$SCRATCH/dist
"test_$1" "${@:2}"
