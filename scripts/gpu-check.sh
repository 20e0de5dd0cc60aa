#!/usr/bin/env bash
# Builds for CUDA, and checks Cairn on this host's GPUs within 8 minutes. It goes on after a failure,
# and writes each result to a report as it comes. docs/gpu.md lists the checks.
#
# usage: scripts/gpu-check.sh [--report FILE] [--program FILE] [--minutes N | --all] [PYTEST ARGUMENTS]
#        scripts/gpu-check.sh --stand-in [...]   the same on the stand-in accelerator, with no GPU
#        scripts/gpu-check.sh --prepare          on a host with a network, for a GPU host without one
#
# An offline host needs PyTorch's wheel (2.10 or later), the CUDA Toolkit, CMake and g++ 12 or
# later. --prepare puts the small libraries and pytest into .deps/carry; copy that along.
set -euo pipefail
shopt -s inherit_errexit
# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
carried=$deps/carry

prepare() {
  [[ -n $(conda_tool) ]] || die "--prepare needs micromamba, mamba or conda"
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
  say "Copy $carried ($(du -sm "$carried" | cut -f1) MiB) with the checkout"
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
exec "$python" "$root/scripts/gpu_check.py" --peer-python "$peer" --precision "$(gpu_precision)" "$@"
