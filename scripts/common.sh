# shellcheck shell=bash
# Sourced by the other scripts.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
deps=$root/.deps

say() { printf '== %s\n' "$*" >&2; }

die() {
  printf 'error: %s\n' "$*" >&2
  exit 2
}

has() { command -v "$1" >/dev/null 2>&1; }

# cuda where there is an NVIDIA driver, and otherwise cpu.
default_flavor() {
  if [[ -e /proc/driver/nvidia/version ]] || nvidia-smi -L >/dev/null 2>&1; then
    echo cuda
  else
    echo cpu
  fi
}

# Prints the conda tool to use, or nothing. CAIRN_CONDA names another, or is "none".
conda_tool() {
  local tool
  [[ ${CAIRN_CONDA:-} == none ]] && return
  for tool in "${CAIRN_CONDA:-}" micromamba "${MAMBA_EXE:-}" mamba conda "${CONDA_EXE:-}"; do
    if has "$tool"; then
      command -v "$tool"
      return
    fi
  done
}

# conda_environment NAME FILE...: makes .deps/NAME hold the packages of those files.
conda_environment() {
  local prefix=$deps/$1 packages wanted
  shift
  mapfile -t packages < <(cd "$root" && sed -sEn '/^dependencies:/,$ s/^  - ([^ ]+).*/\1/p' "$@")
  # Packages have their prefix built in, so a checkout that moved needs them again.
  wanted="$prefix ${packages[*]}"
  [[ $(cat "$prefix/.installed" 2>/dev/null) == "$wanted" ]] && return
  say "Installing packages from conda-forge into $prefix"
  rm -rf "$prefix"
  mkdir -p "$deps"
  # The override lets the CUDA build be made on a host with no GPU, such as a login node.
  CONDA_OVERRIDE_CUDA=${CONDA_OVERRIDE_CUDA:-13.0} "$(conda_tool)" create --yes --quiet \
    --prefix "$prefix" --override-channels --channel conda-forge "${packages[@]}" >&2
  echo "$wanted" >"$prefix/.installed"
}

# wheel_environment PACKAGE...: installs them into the virtual environment .deps/wheel.
wheel_environment() {
  if [[ ! -x $deps/wheel/bin/pip ]]; then
    python3 -m venv --system-site-packages "$deps/wheel" ||
      die "cannot make a virtual environment; install python3-venv, or micromamba"
  fi
  "$deps/wheel/bin/python" -m pip install --quiet "$@" >&2
}

# Prints the folder of the PyTorch, 2.10 or later, that this Python has, or fails.
torch_folder() {
  "$1" - 2>/dev/null <<'PYTHON'
import importlib.metadata, importlib.util
version = importlib.metadata.version("torch").split(".")
assert (int(version[0]), int(version[1])) >= (2, 10)
print(importlib.util.find_spec("torch").submodule_search_locations[0])
PYTHON
}

# Installs the tests' Python packages if need be, and prints the folder of their programs.
test_tools() {
  if [[ -n $(conda_tool) ]]; then
    conda_environment test environment-test.yml
    echo "$deps/test/bin"
  else
    wheel_environment torch==2.11.0 torchvision==0.26.0 timm==1.0.27 safetensors==0.8.0 pytest==9.1.1 \
      pytest-xdist==3.8.0 tensorboard==2.20.0 h5py==3.16.0 pycocotools==2.0.11
    echo "$deps/wheel/bin"
  fi
}
