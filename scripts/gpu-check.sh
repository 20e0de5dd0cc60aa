#!/usr/bin/env bash
# Builds for CUDA, and shows on this host's GPUs that a stopped run equals an unbroken one, that
# resuming needs no more memory than starting, and that `cairn plan` is right. Ranks with a GPU each
# use NCCL. Where there are more ranks than GPUs, they share over Gloo.
#
# usage: scripts/gpu-check.sh [PYTEST ARGUMENTS]
#        scripts/gpu-check.sh --prepare    on a host with a network, for a GPU host without one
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
  local packages
  packages=$("$(test_tools)/python" -c 'import site; print(site.getsitepackages()[0])')
  rm -rf "$carried"
  mkdir -p "$carried/python"
  # The C++ runtime comes too, since these libraries may need a newer one than the host's.
  (cd "$deps/cpu" && cp -a --parents -t "$carried" \
    include/{CLI,spdlog,fmt,yaml-cpp,nlohmann,xxhash.h,j{config,error,morecfg,peglib}.h,zconf.h,zlib.h} \
    include/{libpng16,png*.h,webp,pugi*.hpp} lib/cmake/{spdlog,fmt,yaml-cpp} share/cmake/{CLI11,nlohmann_json} \
    lib/lib{spdlog,fmt,yaml-cpp,xxhash,jpeg,png,png16,webp,sharpyuv,pugixml,z,stdc++}.so* lib/libgcc_s.so.1)
  strip --strip-debug "$carried"/lib/libstdc++.so.6.*
  (cd "$packages" && cp -a -t "$carried/python" pytest _pytest py.py pluggy iniconfig packaging pygments)
  find "$carried" -name __pycache__ -prune -exec rm -r {} +
  say "Copy $carried ($(du -sm "$carried" | cut -f1) MiB) with the checkout"
}

if [[ ${1:-} == --prepare ]]; then
  prepare
  exit
fi

CAIRN=$("$root/scripts/build.sh" cuda)
"$CAIRN" doctor
if [[ -d $carried && -z $(conda_tool) ]]; then
  export PYTHONPATH=$carried/python
else
  PATH=$(test_tools):$PATH
fi

gpus=$(nvidia-smi -L 2>/dev/null | grep -c '^GPU' || true)
if [[ -v CUDA_VISIBLE_DEVICES ]] && ((gpus > 0)); then
  gpus=$(awk -F, '{ print NF }' <<<"$CUDA_VISIBLE_DEVICES")
fi
((gpus > 0)) || die "built $CAIRN, but this host has no GPU to check it on"

cd "$root"
CAIRN=$CAIRN CAIRN_TEST_GPUS=$gpus PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 \
  python3 -m pytest -v tests/cli/test_exact_resume.py tests/cli/test_memory_promise.py \
  tests/cli/test_any_layout.py tests/cli/test_speed.py "$@"
