#!/usr/bin/env bash
# Checks the format of all C++, Python and shell, and lints it. With --fix, formats it first.
set -euo pipefail
shopt -s inherit_errexit
# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

[[ -n $(conda_tool) ]] || die "the linters come from conda-forge; install micromamba"
PATH=$(test_tools):$PATH
cd "$root"
mapfile -t cpp < <(find lib apps tests examples -name '*.h' -o -name '*.cpp')

if [[ ${1:-} == --fix ]]; then
  clang-format -i "${cpp[@]}"
  ruff format --quiet .
fi
clang-format --dry-run --Werror "${cpp[@]}"
shellcheck --external-sources .ci/run scripts/*.sh scripts/*.sbatch
ruff format --check --quiet .
ruff check --quiet .
mypy scripts benchmarks

# File by file, which also shows that no source leans on its neighbours in the unity build.
for flavor in cpu cuda; do
  scripts/build.sh "$flavor" --tests --configure-only --into "$root/build/lint-$flavor" -DCAIRN_UNITY=OFF
done
python scripts/tidy.py build/lint-cpu build/lint-cuda --cache "${CAIRN_TIDY_CACHE:-$deps/tidy-cache}"
