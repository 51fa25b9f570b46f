# shellcheck shell=bash
# Debian packages. Root installs tools; anybody else gets them unpacked into the cache.

TOOLS=$WARM_CACHE/tools

is_installed() { [[ $(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null) == installed ]]; }

# private_apt STATE ARGUMENT...: apt-get with lists and downloads of its own, which needs no root.
private_apt() {
    local state=$1
    shift
    mkdir -p "$state/lists/partial" "$state/archives/partial"
    apt-get -qq -y -o Debug::NoLocking=1 -o APT::Sandbox::User="$(id -un)" -o Acquire::Retries=3 \
        -o Dir::State::Lists="$state/lists" -o Dir::Cache="$state" "$@"
}

# apt-get on the machine's own sources, with lists that are at most an hour old.
cached_apt() {
    local state=$WARM_CACHE/apt
    have apt-get || die "this is not Debian; install the equivalent of: $*"
    if [[ -z $(find "$state/updated" -mmin -60 2>/dev/null) ]]; then
        # One unreachable third-party source must not stop us; a missing package will.
        private_apt "$state" update >&2 || say "some package lists could not be updated"
        touch "$state/updated"
    fi
    private_apt "$state" "$@"
}

# unpack ROOT PACKAGE...: extract packages, without their dependencies, under ROOT.
unpack() {
    local root=$1 downloads deb link
    shift
    say "Unpacking into $root: $*"
    mkdir -p "$root/usr/lib" "$root/usr/bin"
    ln -sfn usr/lib "$root/lib"
    ln -sfn usr/bin "$root/bin"
    downloads=$(mktemp -d "$root/downloads-XXXXXX")
    (cd "$downloads" && cached_apt download "$@") || die "could not download $*"
    for deb in "$downloads"/*.deb; do
        dpkg-deb --fsys-tarfile "$deb" | tar -x --keep-directory-symlink --no-same-owner -C "$root"
    done
    rm -r "$downloads"
    # A link into a package that the machine already has must lead to the machine's file.
    find "$root/usr" -xtype l | while read -r link; do
        local target
        target=$(realpath -m "$link")
        if [[ -e ${target#"$root"} ]]; then ln -sfn "${target#"$root"}" "$link"; fi
    done
}

# fetch_source DIRECTORY SUITE ARGUMENT...: `apt-get source` from a Debian suite, into DIRECTORY.
# The archive is the one that the machine uses, but the sources list is a private one.
fetch_source() {
    local directory=$1 suite=$2 state=$1/apt archive apt
    shift 2
    archive=$(cached_apt update --print-uris -q=1 | sed -nE "s|^'(.*/debian)/dists/.*|\1|p" | sed -n 1p)
    [[ -n $archive ]] || die "found no Debian archive among apt's sources"

    need_packages debian-archive-keyring
    mkdir -p "$state"
    echo "deb-src [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $archive $suite main" \
        >"$state/sources.list"
    apt=(private_apt "$state" -o Dir::Etc::SourceList="$state/sources.list" -o Dir::Etc::SourceParts=-)
    say "Fetching from Debian $suite: apt-get source $*"
    quietly "${apt[@]}" --error-on=any update
    (cd "$directory" && quietly "${apt[@]}" source "$@")
    rm -r "$state"
}

# Print what `apt-get install PACKAGE...` would add to this machine.
missing_dependencies() {
    cached_apt install --simulate --no-install-recommends "$@" | awk '$1 == "Inst" { print $2 }'
}

# Let the programs, libraries and headers under $TOOLS be found.
use_unpacked_tools() {
    [[ -d $TOOLS/usr ]] || return 0
    local usr=$TOOLS/usr directory
    prepend PATH "$usr/bin"
    prepend CPATH "$usr/include"
    for directory in "$usr"/share/perl5 "$usr"/{share,lib/*-linux-gnu*}/perl/*; do
        if [[ -d $directory ]]; then prepend PERL5LIB "$directory"; fi
    done
    for directory in "$usr"/lib/*-linux-gnu*; do
        [[ -d $directory ]] || continue
        prepend LD_LIBRARY_PATH "$directory"
        prepend LIBRARY_PATH "$directory"
    done
    for directory in "$usr"/lib/llvm-*/lib; do
        if compgen -G "$directory/libclang*.so*" >/dev/null; then
            export LIBCLANG_PATH=${LIBCLANG_PATH:-$directory}
        fi
    done
    if [[ -d $usr/lib/python3/dist-packages ]]; then
        prepend PYTHONPATH "$usr/lib/python3/dist-packages"
    fi
    if [[ -x $usr/bin/m4 ]]; then export M4=$usr/bin/m4; fi
    if [[ -d $usr/share/bison ]]; then export BISON_PKGDATADIR=$usr/share/bison; fi
    if [[ -f $usr/share/dpkg/cputable ]]; then export DPKG_DATADIR=$usr/share/dpkg; fi
}

# need_packages PACKAGE...: make sure of these packages. Off Debian, that is left to the user.
need_packages() {
    have dpkg-query || return 0
    local package missing=() closure
    for package; do
        is_installed "$package" || [[ -e $TOOLS/has-$package ]] || missing+=("$package")
    done
    ((${#missing[@]})) || return 0

    if ((EUID == 0)); then
        say "Installing Debian packages: ${missing[*]}"
        apt-get -qq update >&2 || say "some package lists could not be updated"
        DEBIAN_FRONTEND=noninteractive quietly \
            apt-get -y install --no-install-recommends "${missing[@]}"
    else
        closure=$(missing_dependencies "${missing[@]}")
        # shellcheck disable=SC2086 # A list of package names.
        unpack "$TOOLS" $closure
        for package in "${missing[@]}"; do touch "$TOOLS/has-$package"; done
        use_unpacked_tools
    fi
}

# need_installed PACKAGE...: the same, for tools that look for their files under /usr alone.
need_installed() {
    local package
    if ((EUID != 0)) && have dpkg-query; then
        for package; do
            is_installed "$package" || die "$package is missing: as root, run 'apt-get install $*'"
        done
    fi
    need_packages "$@"
}

# need_program PROGRAM [PACKAGE]: get the package unless the program is there already.
need_program() {
    have "$1" || need_packages "${2:-$1}"
    have "$1" || die "$1 is needed but not installed"
}

use_unpacked_tools
