#!/usr/bin/env bash
# `cairn run` with this checkout's build: scripts/launch.sh --nproc-per-node gpu train -c run.yaml
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

# It does not rebuild, since several nodes may start at once from one checkout.
for cairn in "${CAIRN:-}" "$root"/build/{"$(default_flavor)",cpu,cuda}/bin/cairn; do
  if [[ -x $cairn ]]; then exec "$cairn" run "$@"; fi
done
die "Cairn is not built yet; run $root/scripts/build.sh"
