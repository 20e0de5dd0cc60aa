#!/usr/bin/env bash
# Builds Cairn and trains one small run twice on two ranks: once unbroken, and once stopped part-way
# and resumed. Fails unless the two end with the same bits, above 83% top-1.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

cairn=$("$root/scripts/build.sh" "$@")
exec "$cairn" quickstart --output "$root/runs"
