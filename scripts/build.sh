#!/usr/bin/env bash
# Installs what is missing and builds build/cpu/bin/cairn or build/cuda/bin/cairn, whose path it
# prints. docs/building.md has the details.
#
# usage: scripts/build.sh [cpu|cuda] [--tests] [--configure-only] [--into DIR] [-DNAME=VALUE]...
set -euo pipefail
shopt -s inherit_errexit
# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

flavor=$(default_flavor)
targets=(cairn)
options=()
build=
while (($#)); do
  case $1 in
    cpu | cuda) flavor=$1 ;;
    --tests)
      options+=(-DCAIRN_TESTS=ON)
      ((${#targets[@]} == 0)) || targets+=(cairn_test_programs)
      ;;
    --configure-only) targets=() ;;
    --into)
      build=${2:?--into needs a folder}
      shift
      ;;
    -D*) options+=("$1") ;;
    *) die "usage: $0 [cpu|cuda] [--tests] [--configure-only] [--into DIR] [-DNAME=VALUE]..." ;;
  esac
  shift
done
build=${build:-$root/build/$flavor}
toolchain=("-DCAIRN_CUDA=$([[ $flavor == cuda ]] && echo ON || echo OFF)")

use_conda() {
  local prefix=$deps/$flavor
  conda_environment "$flavor" environment.yml "environment-$flavor.yml"
  # Flags meant for another compiler, as an activated environment leaves them, do not apply.
  unset CFLAGS CXXFLAGS CPPFLAGS LDFLAGS LIBRARY_PATH CPATH LD_LIBRARY_PATH
  export PATH=$prefix/bin:$PATH CCACHE_DIR=${CCACHE_DIR:-$deps/ccache}
  toolchain+=(-GNinja "-DCMAKE_PREFIX_PATH=$prefix" "-DCMAKE_CXX_COMPILER_LAUNCHER=$prefix/bin/ccache"
    "-DCMAKE_CXX_COMPILER=$prefix/bin/x86_64-conda-linux-gnu-g++" "-DCMAKE_BUILD_RPATH=$prefix/lib")
  if [[ $flavor == cuda ]]; then toolchain+=("-DCUDAToolkit_ROOT=$prefix/targets/x86_64-linux"); fi
}

install_system_packages() {
  local package missing=()
  has dpkg-query || return 0 # Elsewhere, CMake names what it cannot find.
  for package in g++ cmake make libcli11-dev libspdlog-dev libyaml-cpp-dev nlohmann-json3-dev \
    libxxhash-dev libjpeg-dev libpng-dev libwebp-dev libcurl4-openssl-dev libhdf5-dev libpugixml-dev \
    zlib1g-dev catch2; do
    has "$package" || [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || die "install micromamba, which needs no root, or run: sudo apt-get install ${missing[*]}"
  say "Installing ${missing[*]}"
  apt-get update -qq >&2
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "${missing[@]}" >&2
}

use_wheel() {
  local torch carried=$deps/carry
  if ! torch=$(torch_folder "$deps/wheel/bin/python" || torch_folder python3); then
    say "No conda tool and no PyTorch: installing PyTorch's wheel into $deps/wheel"
    wheel_environment torch==2.11.0
    torch=$(torch_folder "$deps/wheel/bin/python")
  fi
  if [[ -d $carried ]]; then
    toolchain+=("-DCMAKE_PREFIX_PATH=$torch;$carried" "-DCMAKE_EXE_LINKER_FLAGS=-L\"$carried/lib\""
      "-DCMAKE_BUILD_RPATH=$carried/lib")
  else
    install_system_packages
    toolchain+=("-DCMAKE_PREFIX_PATH=$torch")
  fi
}

if [[ -n $(conda_tool) ]]; then use_conda; else use_wheel; fi

# CMake's cache remembers what it found, so another toolchain or set of packages starts afresh.
identity="$root ${toolchain[*]} $(cat "$deps/$flavor/.installed" 2>/dev/null || true)"
if [[ $(cat "$build/.toolchain" 2>/dev/null) != "$identity" ]]; then
  rm -rf "$build/CMakeCache.txt" "$build/CMakeFiles"
fi
if [[ ! -f $build/CMakeCache.txt || ${#options[@]} -gt 0 ]]; then
  rm -f "$build/.toolchain"
  cmake -S "$root" -B "$build" --log-level=WARNING "${toolchain[@]}" "${options[@]}" >&2
  echo "$identity" >"$build/.toolchain"
fi
((${#targets[@]})) || exit 0

# A compiler takes up to 2 GiB on LibTorch's headers.
jobs=$(awk -v cores="$(nproc)" '/^MemAvailable/ { n = int($2 / 2097152)
  print (n < 1 ? 1 : n < cores ? n : cores) }' /proc/meminfo)
cmake --build "$build" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$jobs}" --target "${targets[@]}" >&2
echo "$build/bin/cairn"
