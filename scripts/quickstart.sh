#!/usr/bin/env bash
# Builds Cairn and trains one small run twice on two ranks: once unbroken, and once stopped part-way
# and resumed. Fails unless the two end with the same bits, above 83% top-1.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

cairn=$("$root/scripts/build.sh" "$@")
cd "$root"
mkdir -p runs
runs=$(mktemp -d runs/quickstart-XXXX)

command=("$cairn" run --nproc-per-node 2 train -c configs/quickstart.yaml)
# Both ranks use the first GPU, unless there is a second. On the CPU the map is not used.
gpus=$(nvidia-smi -L 2>/dev/null | grep -c '^GPU' || true)
if ((gpus == 1)) || [[ ${CUDA_VISIBLE_DEVICES:-,} != *,* ]]; then
  command+=(--set 'device_map=[0,0]')
fi

say "1/4: an unbroken run"
"${command[@]}" --output "$runs/unbroken"
say "2/4: the same run, stopped in the middle of an epoch"
"${command[@]}" --output "$runs/resumed" --stop-at-step 400
say "3/4: and resumed"
"${command[@]}" --output "$runs/resumed" --resume

say "4/4: the last checkpoints, byte for byte"
unbroken=("$runs"/unbroken/checkpoints/step-*)
resumed=("$runs"/resumed/checkpoints/step-*)
for file in {model,optimizer,ema}.safetensors; do
  cmp "${unbroken[-1]}/$file" "${resumed[-1]}/$file"
  echo "identical: $file"
done
top1=$("$cairn" eval "$runs/resumed" --json 2>/dev/null | sed -E 's/.*"top1":([0-9.]+).*/\1/')
echo "top-1: $top1% (the runs are in $root/$runs)"
awk -v top1="$top1" 'BEGIN { exit !(top1 + 0 > 83) }' || die "top-1 should be above 83%"
