#!/usr/bin/env bash
# Builds Cairn and runs the tests on the CPU. Arguments go to pytest: scripts/test.sh -k resume
# With --long, it runs the long campaigns too.
set -euo pipefail
shopt -s inherit_errexit
# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

CAIRN=$("$root/scripts/build.sh" --tests)
tools=$(test_tools)
# MLflow needs older libraries than the other tools do, so it has an environment of its own.
if [[ -n $(conda_tool) ]]; then conda_packages mlflow python=3.12 mlflow=3.10.1; fi
cd "$root"
export CAIRN CUDA_VISIBLE_DEVICES='' PATH=$tools:$PATH

"$(dirname "$CAIRN")/cairn_unit_tests"
ASAN_OPTIONS=detect_leaks=0 "$(dirname "$CAIRN")/cairn_kernel_tests" # LibTorch frees little at exit.
python -m pytest --numprocesses logical --maxprocesses 4 --dist worksteal "$@"
