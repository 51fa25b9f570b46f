# shellcheck shell=bash
# Driving each ecosystem's packaging tool. These need make_scratch and a chosen server, and leave
# their results in $DIST. All but the image are made of HEAD.

PACKAGE_VERSION=$(extension_version)
RELEASE=warm_am-$PACKAGE_VERSION
DIST=$REPO/dist

# archive FILE [PATH...]: its name chooses the format.
archive() {
    need_program git
    git diff --quiet HEAD || say "Packaging HEAD, without the changes that are not committed"
    mkdir -p "${1%/*}"
    git archive --prefix="$RELEASE/" -o "$1" HEAD "${@:2}"
}

# The two tarballs of a source package: ours, and the crates that Cargo.lock names.
make_tarballs() {
    [[ ! -e $SCRATCH/$RELEASE-vendor.tar.gz ]] || return 0
    need_rust
    archive "$SCRATCH/$RELEASE.tar.gz" . ':!debian'
    fresh_tree
    (cd "$SCRATCH/$RELEASE" && quietly cargo vendor --locked "$SCRATCH/vendor")
    tar -czf "$SCRATCH/$RELEASE-vendor.tar.gz" --sort=name --owner=0 --group=0 --numeric-owner \
        --mtime="$(git log -1 --format=@%ct)" -C "$SCRATCH" vendor
}

# Every package is compiled at this one path, so that cargo compiles once for all of them.
fresh_tree() {
    rm -rf "${SCRATCH:?}/$RELEASE"
    tar -xf "$SCRATCH/$RELEASE.tar.gz" -C "$SCRATCH"
}

package_pgxn() { archive "$DIST/$RELEASE.zip"; }

# dpkg_buildpackage ARGUMENT...: in a Debian source tree, for the chosen server alone. Its
# Build-Depends are not checked: Rust may be rustup's, and the headers may be in the cache.
dpkg_buildpackage() {
    PG_SUPPORTED_VERSIONS=$PG_MAJOR PG_UPDATECONTROL=yes \
        env "PG_CONFIG_$PG_MAJOR=$PG_CONFIG" dpkg-buildpackage --no-sign --no-check-builddeps "$@"
}

package_deb() {
    have dpkg-query || die "a Debian package is made on Debian or Ubuntu"
    need_installed debhelper postgresql-common
    make_tarballs
    cp "$SCRATCH/$RELEASE.tar.gz" "$SCRATCH/warm-am_$PACKAGE_VERSION.orig.tar.gz"
    cp "$SCRATCH/$RELEASE-vendor.tar.gz" "$SCRATCH/warm-am_$PACKAGE_VERSION.orig-vendor.tar.gz"
    fresh_tree
    git archive HEAD debian | tar -x -C "$SCRATCH/$RELEASE"
    (
        cd "$SCRATCH/$RELEASE" || exit
        mv ../vendor .
        quietly dpkg_buildpackage --build=source
        mv vendor .. # Cargo has the same crates, perhaps compiled already.
        dpkg_buildpackage --build=binary
    )
    install -D -m 644 -t "$DIST" "$SCRATCH"/warm-am_*.{dsc,tar.*} \
        "$SCRATCH/postgresql-$PG_MAJOR-warm-am_"*.deb
}

# rpm_build ARGUMENT...: the same for rpmbuild.
rpm_build() {
    rpmbuild --nodeps -D "pgmajorversion $PG_MAJOR" -D "pg_config $PG_CONFIG" \
        -D "_topdir $SCRATCH/rpm" -D "_dbpath $SCRATCH/rpm/db" -D "_builddir $SCRATCH" "$@"
}

package_rpm() {
    have rpmbuild || need_installed rpm
    have rpmbuild || die "rpmbuild is needed: install rpm-build"
    make_tarballs
    fresh_tree
    cp "$SCRATCH/$RELEASE/packaging/warm_am.spec" "$SCRATCH"
    quietly rpm_build -D "_sourcedir $SCRATCH" -bs "$SCRATCH/warm_am.spec"
    rpm_build -D "_sourcedir $SCRATCH" -bb --without vendor "$SCRATCH/warm_am.spec"
    install -D -m 644 -t "$DIST" "$SCRATCH"/rpm/{SRPMS,RPMS/*}/*.rpm
}

# package_image [KIND]: /lib and /share/extension on an empty base, as CloudNativePG mounts it.
package_image() {
    local kind=${1:-release} root=$SCRATCH/image/rootfs layout=$DIST/warm_am-$PG_MAJOR-oci
    local image=$layout:$PACKAGE_VERSION label=org.opencontainers.image
    ((PG_MAJOR >= 18)) || die "an extension image needs PostgreSQL 18; set PG_CONFIG to its pg_config"
    need_program umoci
    build_library "$kind"
    rm -rf "$layout"
    mkdir -p "$DIST"
    umoci init --layout "$layout"
    umoci new --image "$image"
    # Not `umoci insert`, which in 0.4 writes a layer that ends too early.
    umoci unpack --rootless --image "$image" "$SCRATCH/image"
    chmod 755 "$root"
    WARM_PKGLIBDIR=/lib WARM_SHAREDIR=/share install_files "$(library_path "$kind")" "$root"
    strip --strip-unneeded "$root/lib/warm_am.so"
    install -D -m 644 -t "$root/licenses/warm_am" LICENSE
    umoci repack --image "$image" "$SCRATCH/image"
    umoci config --image "$image" --config.label "$label.title=warm_am" \
        --config.label "$label.version=$PACKAGE_VERSION" \
        --config.label "$label.description=Built for $("$PG_CONFIG" --version)"
    umoci gc --layout "$layout"
}
