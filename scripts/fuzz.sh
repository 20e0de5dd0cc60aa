#!/usr/bin/env bash
# Fuzzes each reader of users' files with libFuzzer, under ASan and UBSan. An input that breaks one is
# left in build/fuzz/READER.
#
# usage: scripts/fuzz.sh [SECONDS FOR EACH READER] [SEED]
set -euo pipefail
shopt -s inherit_errexit
# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

[[ -n $(conda_tool) ]] || die "clang and its sanitizers come from conda-forge; install micromamba"
tools=$(test_tools)
build=$root/build/fuzz
# clang takes the C++ library and the linker of the CPU build's GCC.
"$root/scripts/build.sh" cpu >/dev/null
triple=x86_64-conda-linux-gnu
flags="--target=$triple --gcc-toolchain=$deps/cpu --sysroot=$deps/cpu/$triple/sysroot -O1 -g1"
flags+=" -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all"
flags+=" -fclang-abi-compat=17" # Later versions name some templates otherwise than GCC did in LibTorch.
# The folders that parse no bytes of these files need no sanitizers, and come from the CPU build.
reused=$(printf 'cairn_%s;' device dist hub interpreter kernels launch models storage tasks weights)
"$root/scripts/build.sh" cpu --tests --configure-only --into "$build" -DCMAKE_BUILD_TYPE=None \
  "-DCMAKE_CXX_COMPILER=$tools/clang++-22" "-DCMAKE_CXX_FLAGS=$flags" \
  "-DCMAKE_PROJECT_INCLUDE=$root/cmake/reuse_objects.cmake" "-DCAIRN_CPU_BUILD=$root/build/cpu" \
  "-DCAIRN_REUSED=${reused%;}"
PATH=$deps/cpu/bin:$PATH CCACHE_DIR=${CCACHE_DIR:-$deps/ccache} \
  cmake --build "$build" --parallel "$(nproc)" --target cairn_fuzz >&2

"$tools/python" "$root/tests/fuzz/seeds.py" "$build/corpus"
fuzz() {
  local reader=$1
  mkdir -p "$build/$reader"
  cd "$build/$reader"
  if ! FUZZ_READER=$reader "$build/bin/cairn_fuzz" -max_total_time="$seconds" -seed="$seed" \
    -timeout=10 -max_len=8192 -malloc_limit_mb=512 "$build/corpus/$reader" &>log; then
    tail -n 60 log >&2
    say "The $reader reader failed; its input is in $PWD"
    return 1
  fi
  say "$reader: $(grep ^Done log)"
}
export -f fuzz say
export build seconds=${1:-10} seed=${2:-1}
# shellcheck disable=SC2016
find "$build/corpus" -mindepth 1 -maxdepth 1 -printf '%f\n' |
  xargs --max-procs="$(nproc)" --max-args=1 bash -ec 'fuzz "$0"'
