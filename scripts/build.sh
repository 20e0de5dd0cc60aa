#!/usr/bin/env bash
# Installs what is missing and builds build/cpu/bin/cairn or build/cuda/bin/cairn, whose path it
# prints. docs/installing.md has the details.
#
# usage: scripts/build.sh [cpu|cuda] [--tests] [--stand-in] [--target NAME]... [--configure-only]
#                         [--into DIR] [--torch DIR] [-DNAME=VALUE]...
set -euo pipefail
shopt -s inherit_errexit
# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

flavor=
targets=(cairn)
options=()
build=
torch=
while (($#)); do
  case $1 in
    cpu | cuda) flavor=$1 ;;
    --tests)
      options+=(-DCAIRN_TESTS=ON)
      ((${#targets[@]} == 0)) || targets+=(cairn_test_programs)
      ;;
    --stand-in)
      options+=(-DCAIRN_STANDIN=ON)
      ((${#targets[@]} == 0)) || targets+=(cairn_standin)
      ;;
    --configure-only) targets=() ;;
    --target)
      targets+=("${2:?--target needs a name}")
      shift
      ;;
    --into)
      build=${2:?--into needs a folder}
      shift
      ;;
    --torch)
      torch=${2:?--torch needs the folder of a torch package}
      shift
      ;;
    -D*) options+=("$1") ;;
    *) die "usage: $0 [cpu|cuda] [--tests] [--stand-in] [--target NAME] [--configure-only] [--into DIR] [--torch DIR] [-DNAME=VALUE]..." ;;
  esac
  shift
done
flavor=${flavor:-$(default_flavor)}
build=${build:-$root/build/$flavor}
toolchain=("-DCAIRN_CUDA=$([[ $flavor == cuda ]] && echo ON || echo OFF)")
cuda=
[[ $flavor == cpu ]] || cuda=$(if [[ -n $torch ]]; then torch_cuda_version "$torch"; else cuda_version; fi)
environment=$flavor
[[ $cuda != 12 ]] || environment=cuda12
[[ -z $torch ]] || environment=base

use_conda() {
  local prefix=$deps/$environment toolkit=$deps/$environment
  if [[ -z $torch ]]; then
    conda_environment "$environment" environment.yml "environment-$environment.yml"
  else
    conda_environment base environment.yml
    toolkit=$deps/nvcc$cuda
    [[ -z $cuda ]] || conda_packages "nvcc$cuda" "cuda-nvcc-impl=$(torch_cuda_release "$torch")" cuda-cudart-dev
  fi
  conda_plotly
  # Flags meant for another compiler, as an activated environment leaves them, do not apply.
  unset CFLAGS CXXFLAGS CPPFLAGS LDFLAGS LIBRARY_PATH CPATH LD_LIBRARY_PATH
  export PATH=$prefix/bin:$PATH CCACHE_DIR=${CCACHE_DIR:-$deps/ccache}
  toolchain+=(-GNinja "-DCMAKE_PREFIX_PATH=${torch:+$torch;}$prefix" "-DCMAKE_CXX_COMPILER_LAUNCHER=$prefix/bin/ccache"
    "-DCMAKE_CXX_COMPILER=$prefix/bin/x86_64-conda-linux-gnu-g++" "-DCMAKE_BUILD_RPATH=$prefix/lib")
  if [[ $flavor == cuda ]]; then toolchain+=("-DCUDAToolkit_ROOT=$toolkit/targets/x86_64-linux"); fi
}

install_system_packages() {
  local package missing=()
  has dpkg-query || return 0 # Elsewhere, CMake names what it cannot find.
  for package in g++ cmake make libcli11-dev libspdlog-dev libyaml-cpp-dev nlohmann-json3-dev \
    libxxhash-dev libjpeg-dev libpng-dev libwebp-dev libcurl4-openssl-dev libhdf5-dev libpugixml-dev \
    zlib1g-dev libfmt-dev libutfcpp-dev libisal-dev libfreetype-dev fonts-dejavu-core catch2 \
    libtiff-dev libarchive-dev libssl-dev libutf8proc-dev python3-plotly; do
    has "$package" || [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || die "install micromamba, which needs no root, or run: sudo apt-get install ${missing[*]}"
  say "Installing ${missing[*]}"
  apt-get update -qq >&2
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "${missing[@]}" >&2
}

# Prints the folder of this Python's PyTorch, if this host can run its CUDA. A host that can run
# CUDA 13 can run 12 too.
suitable_torch() {
  local torch version oldest
  torch=$(torch_folder "$1") || return 1
  version=$(torch_cuda_version "$torch")
  [[ -z $cuda ]] || ((${version:-99} <= cuda)) || return 1
  # Not every build for CUDA 12 has kernels for the GPUs before Turing.
  oldest=$(lowest_capability)
  if [[ -n $cuda ]] && ((${oldest:-75} < 75)); then
    grep -qa "code=sm_${oldest%?}0" "$torch/lib/libtorch_cuda.so" || return 1
  fi
  echo "$torch"
}

use_wheel() {
  local carried=$deps/carry
  if [[ -z $torch ]] && ! torch=$(suitable_torch "$deps/wheel/bin/python" || suitable_torch python3); then
    say "No conda tool and no PyTorch${cuda:+ for CUDA $cuda}: installing PyTorch's wheel into $deps/wheel"
    # The default wheel of 2.11 is for CUDA 13. That of 2.10 is for CUDA 12, from Volta on.
    wheel_environment "torch==$([[ $cuda == 12 ]] && echo 2.10.0 || echo 2.11.0)"
    torch=$(torch_folder "$deps/wheel/bin/python")
  fi
  if has ninja; then toolchain+=(-GNinja); fi
  if [[ -d $carried ]]; then
    toolchain+=("-DCMAKE_PREFIX_PATH=$torch;$carried" "-DCMAKE_EXE_LINKER_FLAGS=-L\"$carried/lib\""
      "-DCMAKE_BUILD_RPATH=$carried/lib")
  else
    say_what_is_left_out >&2
    install_system_packages
    toolchain+=("-DCMAKE_PREFIX_PATH=$torch")
  fi
}

[[ $cuda != 12 ]] || say "Building for CUDA 12"
if [[ -n $(conda_tool) ]]; then use_conda; else use_wheel; fi

# CMake's cache remembers what it found, so another toolchain or set of packages starts afresh.
identity="$root ${toolchain[*]} $(cat "$deps/$environment/.installed" 2>/dev/null || true)"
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
