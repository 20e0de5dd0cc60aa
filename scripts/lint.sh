#!/usr/bin/env bash
# Checks the format of all C++, Python and shell, and lints it.
#
# usage: scripts/lint.sh [--fix] [--quick | --tidy] [--deep]
#   --fix    formats the files first
#   --quick  leaves out clang-tidy, and --tidy all but that
#   --deep   lets the static analyser follow long paths in every folder, as before a release
set -euo pipefail
shopt -s inherit_errexit
# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

[[ -n $(conda_tool) ]] || die "the linters come from conda-forge; install micromamba"
PATH=$(test_tools):$PATH
cd "$root"
mapfile -t cpp < <(find lib apps tests examples -name '*.h' -o -name '*.cpp' -o -name '*.cu')

parts=(check_quickly check_with_tidy)
depth=()
for word; do
  case $word in
    --fix)
      clang-format -i "${cpp[@]}"
      ruff format --quiet .
      ;;
    --quick) parts=(check_quickly) ;;
    --tidy) parts=(check_with_tidy) ;;
    --deep) depth=(--deep) ;;
    *) die "usage: $0 [--fix] [--quick | --tidy] [--deep]" ;;
  esac
done

# finds FINDING COMMAND...: shows that a linter, as it is set up here, fails on a planted defect.
finds() {
  local output
  if output=$("${@:2}" 2>&1) || [[ $output != *"$1"* ]]; then
    die "$2 missed a planted defect ($1): $output"
  fi
}

check_quickly() {
  finds clang-format-violations clang-format --dry-run --Werror --assume-filename=lib/x.cpp <<<'int  x;'
  clang-format --dry-run --Werror "${cpp[@]}"
  finds SC2086 shellcheck --shell=bash - <<<"rm \$1"
  shellcheck --external-sources .ci/run scripts/*.sh scripts/*.sbatch examples/spot/*.sh
  finds 'x = 1' ruff format --diff --stdin-filename=scripts/x.py <<<'x=1'
  ruff format --check --quiet .
  finds F401 ruff check --stdin-filename=scripts/x.py <<<'import os'
  ruff check --quiet .
  finds no-untyped-def mypy --command 'def f(x): return x'
  mypy scripts benchmarks python lib examples
}

check_with_tidy() {
  local lint_build=(--tests --configure-only -DCAIRN_UNITY=ON)
  scripts/build.sh cpu "${lint_build[@]}" --into "$root/build/lint-cpu"
  # Between them, the two have every optional source.
  scripts/build.sh cuda "${lint_build[@]}" --into "$root/build/lint-cuda" \
    -DCMAKE_DISABLE_FIND_PACKAGE_CURL=ON -DCMAKE_DISABLE_FIND_PACKAGE_HDF5=ON \
    -DCMAKE_DISABLE_FIND_PACKAGE_AWS=ON -DCMAKE_DISABLE_FIND_PACKAGE_TIFF=ON \
    -DCMAKE_DISABLE_FIND_PACKAGE_LibArchive=ON -DCMAKE_DISABLE_FIND_PACKAGE_Plotly=ON
  # clang-tidy allocates gigabytes in small pieces, which is faster in huge pages.
  export GLIBC_TUNABLES=glibc.malloc.hugetlb=1
  python scripts/tidy.py build/lint-cpu build/lint-cuda "${depth[@]}" \
    --cache "${CAIRN_TIDY_CACHE:-$user_cache/tidy}"

  # What nvcc compiles is in no build's list of commands.
  local toolkit=$deps/cuda kernels
  [[ $(cuda_version) == 13 ]] || toolkit=$deps/cuda12
  mapfile -t kernels < <(find lib -name '*.cu')
  clang-tidy --quiet "${kernels[@]}" -- -x cuda --cuda-host-only -nocudalib -Wno-unknown-cuda-version \
    "--cuda-path=$toolkit/targets/x86_64-linux" --target=x86_64-conda-linux-gnu \
    "--gcc-toolchain=$toolkit" -std=c++20 -Ilib -isystem "$toolkit/include"
}

for part in "${parts[@]}"; do "$part"; done
