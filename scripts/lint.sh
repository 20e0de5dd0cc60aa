#!/usr/bin/env bash
# Checks the format of all C++, Python and shell, and lints it. With --fix, formats it first.
set -euo pipefail
shopt -s inherit_errexit
# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

[[ -n $(conda_tool) ]] || die "the linters come from conda-forge; install micromamba"
PATH=$(test_tools):$PATH
cd "$root"
mapfile -t cpp < <(find lib apps tests examples -name '*.h' -o -name '*.cpp' -o -name '*.cu')

if [[ ${1:-} == --fix ]]; then
  clang-format -i "${cpp[@]}"
  ruff format --quiet .
fi
clang-format --dry-run --Werror "${cpp[@]}"
shellcheck --external-sources .ci/run scripts/*.sh scripts/*.sbatch
ruff format --check --quiet .
ruff check --quiet .
mypy scripts benchmarks python lib

lint_build=(--tests --configure-only -DCAIRN_UNITY=ON)
scripts/build.sh cpu "${lint_build[@]}" --into "$root/build/lint-cpu"
# Between them, the two have every optional source.
scripts/build.sh cuda "${lint_build[@]}" --into "$root/build/lint-cuda" \
  -DCMAKE_DISABLE_FIND_PACKAGE_CURL=ON -DCMAKE_DISABLE_FIND_PACKAGE_HDF5=ON \
  -DCMAKE_DISABLE_FIND_PACKAGE_AWS=ON -DCMAKE_DISABLE_FIND_PACKAGE_TIFF=ON \
  -DCMAKE_DISABLE_FIND_PACKAGE_LibArchive=ON -DCMAKE_DISABLE_FIND_PACKAGE_Plotly=ON
# clang-tidy allocates gigabytes in small pieces, which is faster in huge pages.
export GLIBC_TUNABLES=glibc.malloc.hugetlb=1
python scripts/tidy.py build/lint-cpu build/lint-cuda --cache "${CAIRN_TIDY_CACHE:-$deps/tidy-cache}"

# What nvcc compiles is in no build's list of commands.
toolkit=$deps/cuda
[[ $(cuda_version) == 13 ]] || toolkit=$deps/cuda12
mapfile -t kernels < <(find lib -name '*.cu')
clang-tidy --quiet "${kernels[@]}" -- -x cuda --cuda-host-only -nocudalib -Wno-unknown-cuda-version \
  "--cuda-path=$toolkit/targets/x86_64-linux" --target=x86_64-conda-linux-gnu \
  "--gcc-toolchain=$toolkit" -std=c++20 -Ilib -isystem "$toolkit/include"
