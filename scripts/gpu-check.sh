#!/usr/bin/env bash
# Checks Cairn on this host's GPUs within 9 minutes. It goes on after a failure, and writes each
# result to a report as it comes. CONTRIBUTING.md lists the checks.
#
# usage: scripts/gpu-check.sh [--report FILE] [--program FILE] [--minutes N | --all] [--benchmark]
#                             [PYTEST ARGUMENTS]
#        scripts/gpu-check.sh --stand-in [...]   the same on the stand-in accelerator, with no GPU
#        scripts/gpu-check.sh --prepare          on a host with a network, for a GPU host without one
#
# --prepare puts a program for PyTorch's 2.11 wheel, the small libraries and pytest into .deps/carry;
# copy that along. If the program does not suit the host, it is built there.
set -euo pipefail
shopt -s inherit_errexit
# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
carried=$deps/carry

most_mebibytes=55

# Prints a hash of what the program is built from, so that an outdated one is never checked.
source_digest() {
  (cd "$root" && find CMakeLists.txt apps cmake lib -type f -print0 | LC_ALL=C sort -z |
    xargs -0 sha256sum | sha256sum)
}

carry_libraries() {
  conda_environment cpu environment.yml environment-cpu.yml
  conda_plotly
  local packages
  packages=$("$(test_tools)/python" -c 'import site; print(site.getsitepackages()[0])')
  rm -rf "$carried"
  mkdir -p "$carried/python"
  # The C++ runtime comes too, since these libraries may need a newer one than the host's.
  (cd "$deps/cpu" && cp -a --parents -t "$carried" \
    include/{CLI,spdlog,fmt,yaml-cpp,nlohmann,xxhash.h,j{config,error,morecfg,peglib}.h,zconf.h,zlib.h} \
    include/{libpng16,png*.h,webp,pugi*.hpp} lib/cmake/{spdlog,fmt,yaml-cpp} share/cmake/{CLI11,nlohmann_json} \
    include/{freetype2,isa-l,utf8,utf8.h,utf8proc.h} fonts/DejaVuSans.ttf lib/lib{freetype,isal,utf8proc}.so* \
    lib/lib{spdlog,fmt,yaml-cpp,xxhash,jpeg,png,png16,webp,sharpyuv,pugixml,z,stdc++}.so* lib/libgcc_s.so.1)
  (cd "$deps/plotly" && cp -a --parents -t "$carried" plotly/package_data/plotly.min.js)
  strip --strip-debug "$carried"/lib/libstdc++.so.6.*
  (cd "$packages" && cp -a -t "$carried/python" pytest _pytest py.py pluggy iniconfig packaging pygments)
  find "$carried" -name __pycache__ -prune -exec rm -r {} +
}

# It is built as the offline host would build it, and with no library that is not carried.
carry_program() {
  local build=$root/build/carry digest package without=()
  digest=$(source_digest)
  for package in AWS CURL HDF5 LibArchive Parquet TIFF; do
    without+=("-DCMAKE_DISABLE_FIND_PACKAGE_$package=ON")
  done
  wheel_environment torch==2.11.0
  CAIRN_CONDA=none "$root/scripts/build.sh" cuda --into "$build" "${without[@]}" \
    --torch "$(torch_folder "$deps/wheel/bin/python")" >/dev/null
  mkdir "$carried/bin"
  strip -o "$carried/bin/cairn" "$build/for_install/cairn_for_install"
  echo "$digest" >"$carried/bin/sources"
}

prepare() {
  [[ -n $(conda_tool) ]] || die "--prepare needs micromamba, mamba or conda"
  has nvcc || die "--prepare needs the nvcc of CUDA 13 on the PATH, with g++ and CMake"
  carry_libraries
  carry_program
  local size
  size=$(cd "$root" && (git ls-files -z && printf '%s\0' "$carried") |
    du --files0-from=- --total --apparent-size --block-size=1M | tail -n 1 | cut -f 1)
  ((size <= most_mebibytes)) || die "$carried and the checkout take $size MiB, over $most_mebibytes"
  say "Copy $carried with the checkout; together they take $size MiB"
}

# Puts this Python's PyTorch on the library path, if the carried program is current and runs on it.
use_carried_program() {
  local torch folders
  [[ $(cat "$carried/bin/sources" 2>/dev/null) == "$(source_digest)" ]] || return 1
  torch=$(torch_folder "$1") || return 1
  grep -q "^__version__ = '2\.11\." "$torch/version.py" || return 1
  folders=$(printf '%s:' "$torch/lib" "$torch"/../nvidia/*/lib)${LD_LIBRARY_PATH:-}
  LD_LIBRARY_PATH=${folders%:} "$carried/bin/cairn" --version >&2 || return 1
  export LD_LIBRARY_PATH=${folders%:}
}

if [[ ${1:-} == --prepare ]]; then
  prepare
  exit
fi

# The benchmark's peer needs a PyTorch with CUDA, which the tests' own is not.
peer=$(command -v python3) || die "the checks need python3"
if [[ -d $carried && -z $(conda_tool) ]]; then
  export PYTHONPATH=$carried/python
  python=$peer
else
  python=$(test_tools)/python
fi
if [[ -d $carried && " $* " != *" --stand-in "* && " $* " != *" --program"[\ =]* ]]; then
  if use_carried_program "$peer"; then
    set -- --program "$carried/bin/cairn" "$@"
  else
    say "The carried program is for other sources, or does not run on the PyTorch of $peer"
  fi
fi
exec "$python" "$root/scripts/gpu_check.py" --peer-python "$peer" --precision "$(gpu_precision)" "$@"
