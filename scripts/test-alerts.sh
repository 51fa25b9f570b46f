#!/usr/bin/env bash
# Check the alert rules with promtool. It needs no server.
# shellcheck source=scripts/lib/common.sh
source "$(dirname "$0")/lib/common.sh"

# Unpacked, since installing it would start a service.
have promtool || unpack "$TOOLS" prometheus
use_unpacked_tools
promtool check rules contrib/prometheus_alerts.yaml
promtool test rules tests/alerts.yaml
