# shellcheck shell=bash
# Finding the server to build for. Each function that picks one sets PG_CONFIG and PG_MAJOR.

# Print the user's pg_config: $PG_CONFIG, the one on the PATH, or Debian's newest. Or nothing.
users_pg_config() {
    if [[ -n ${PG_CONFIG:-} ]]; then
        command -v "$PG_CONFIG" || die "PG_CONFIG=$PG_CONFIG is not a program"
    elif ! command -v pg_config; then
        { compgen -G '/usr/lib/postgresql/*/bin/pg_config' || true; } | sort -V | tail -n 1
    fi
}

major_of() { "$1" --version | sed -E 's/^PostgreSQL ([0-9]+).*/\1/'; }

is_supported() { [[ $(major_of "$1") =~ ^1[5-8]$ ]]; }

has_headers() { [[ -f $("$1" --includedir-server)/postgres.h ]]; }

can_run_tests() {
    has_headers "$1" && [[ -x $("$1" --bindir)/initdb ]] &&
        [[ -x $(dirname "$("$1" --pgxs)")/../test/isolation/pg_isolation_regress ]]
}

use_server() {
    is_supported "$1" ||
        die "warm_am supports PostgreSQL 15 to 18, but $1 belongs to $("$1" --version);" \
            "set PG_CONFIG to the pg_config of a supported server"
    PG_MAJOR=$(major_of "$1")
    # The same server has the same name however it was found, which spares cargo a rebuild.
    PG_CONFIG=$("$1" --bindir)/pg_config
    [[ -x $PG_CONFIG ]] || PG_CONFIG=$(realpath "$1")
    export PG_CONFIG
}

# Print a name that tells the chosen server from others, for the directories of its builds.
server_name() {
    local key
    key=$("$PG_CONFIG" --bindir --version | sha256sum)
    echo "pg$PG_MAJOR-${key:0:8}"
}

# The user's own server, to build for and install into.
use_installed_server() {
    local found
    found=$(users_pg_config)
    [[ -n $found ]] ||
        die "found no pg_config: install PostgreSQL 15 to 18, or set PG_CONFIG" \
            "('make demo' and 'make test' fetch a server of their own)"
    use_server "$found"
}

# Debian's server, unpacked into the cache. Installing it would start a cluster, or upgrade and
# restart one that the user depends on.
use_unpacked_server() {
    local root=$WARM_CACHE/debian-server major libraries
    if [[ ! -e $root/complete ]]; then
        major=$(cached_apt install --reinstall --simulate postgresql 2>/dev/null |
            sed -nE 's/^Inst postgresql .*\(([0-9]+)\+.*/\1/p')
        [[ -n $major ]] || die "found no PostgreSQL here and none in apt; set PG_CONFIG"
        libraries=$(missing_dependencies "postgresql-$major" "postgresql-$major-repack" |
            sed -n '/^lib/p')
        rm -rf "$root"
        # shellcheck disable=SC2086 # A list of package names.
        unpack "$root" "postgresql-"{"$major","client-$major","server-dev-$major"} \
            "postgresql-$major-"{repack,partman} $libraries
        touch "$root/complete"
    fi
    use_server "$(compgen -G "$root/usr/lib/postgresql/*/bin/pg_config")"
}

# A server for throwaway clusters: the user's if it is complete, or else Debian's.
use_any_server() {
    local found
    found=$(users_pg_config)
    if [[ -n ${PG_CONFIG:-} ]]; then
        use_server "$found"
        [[ -x $("$PG_CONFIG" --bindir)/initdb ]] || die "$PG_CONFIG belongs to no server"
    elif [[ -n $found ]] && is_supported "$found" && can_run_tests "$found"; then
        use_server "$found"
    else
        use_unpacked_server
    fi
}

# Print a pg_config that leads to the headers of the chosen server. If Debian's package of them
# is missing, the one of exactly the server's version is unpacked into the cache.
pg_config_with_headers() {
    if has_headers "$PG_CONFIG"; then
        echo "$PG_CONFIG"
        return
    fi
    local dev=postgresql-server-dev-$PG_MAJOR version root
    version=$("$PG_CONFIG" --version | sed -nE 's/.*\((Debian|Ubuntu) (.*)\)/\2/p')
    root=$WARM_CACHE/headers/$version
    if [[ -z $version ]] || ! { [[ -e $root/complete ]] ||
        (unpack "$root" "$dev=$version" "postgresql-client-$PG_MAJOR=$version"); }; then
        die "the server headers of $PG_CONFIG are missing; on Debian, install $dev"
    fi
    touch "$root/complete"
    echo "$root/usr/lib/postgresql/$PG_MAJOR/bin/pg_config"
}
