#!/usr/bin/env bash
# Rewrite the published figures and plots from the saved results. It needs no server.
# shellcheck source=scripts/lib/common.sh
source "$(dirname "$0")/lib/common.sh"

need_python_packages {harness,bench}/requirements.txt
python3 -m bench.report "$@"
