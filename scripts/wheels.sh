#!/usr/bin/env bash
# Builds the wheels of a release into dist/, and checks them with auditwheel. cairn-train gets a program
# for CPUs and one for CUDA for each release of PyTorch, by default for all in torch-releases.txt.
#
# usage: scripts/wheels.sh [RELEASE]...
set -euo pipefail
shopt -s inherit_errexit
# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
cd "$root"

[[ -n $(conda_tool) ]] || die "a manylinux wheel needs conda's compiler; install micromamba"
conda_packages wheels python=3.12 pip hatchling=1.32.4 auditwheel=6.6.0
export PATH=$deps/wheels/bin:$PATH CAIRN_TORCH_RELEASES=${*:-$(<torch-releases.txt)}

rm -f dist/cairn_*.whl
hatchling build --target wheel --directory dist
(cd python && hatchling build --target wheel --directory ../dist)

python scripts/check_wheel.py dist/cairn_train-*.whl
ls -lh dist/cairn_*.whl
