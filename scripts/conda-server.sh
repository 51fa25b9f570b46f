#!/usr/bin/env bash
# Usage: conda-server.sh MAJOR
#
# Print the pg_config of that PostgreSQL from conda-forge, with pgvector, installed in the cache.
# shellcheck source=scripts/lib/common.sh
source "$(dirname "$0")/lib/common.sh"

prefix=$WARM_CACHE/conda/pg$1
if [[ ! -e $prefix/complete ]]; then
    conda=$(command -v micromamba || command -v mamba || command -v conda) ||
        die "PostgreSQL $1 comes from conda-forge: install micromamba"
    say "Installing postgresql $1 and pgvector from conda-forge into $prefix"
    rm -rf "$prefix"
    quietly "$conda" create -y -p "$prefix" --override-channels -c conda-forge \
        "postgresql=$1" pgvector
    touch "$prefix/complete"
fi
echo "$prefix/bin/pg_config"
