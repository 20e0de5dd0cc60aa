# shellcheck shell=bash
# Sourced by the other scripts.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
deps=$root/.deps
# What is kept here goes by content, so all checkouts share it.
# shellcheck disable=SC2034
user_cache=${XDG_CACHE_HOME:-$HOME/.cache}/cairn

say() { printf '== %s\n' "$*" >&2; }

die() {
  printf 'error: %s\n' "$*" >&2
  exit 2
}

has() { command -v "$1" >/dev/null 2>&1; }

# cuda where there is an NVIDIA driver that some version of CUDA can use, and otherwise cpu.
default_flavor() {
  local problem
  if [[ ! -e /proc/driver/nvidia/version ]] && ! nvidia-smi -L >/dev/null 2>&1; then
    echo cpu
  elif problem=$(cuda_version 2>&1); then
    echo cuda
  else
    say "WARNING: building for the CPU, since ${problem#error: }"
    echo cpu
  fi
}

# Prints the lowest value of a field of nvidia-smi's over this host's GPUs, or nothing.
lowest_of_gpus() {
  nvidia-smi "--query-gpu=$1" --format=csv,noheader 2>/dev/null | grep -E '^[0-9]+\.[0-9]' |
    sort -V | head -n 1 || true
}

# Prints the oldest GPU's compute capability, as 75 for 7.5, or nothing.
lowest_capability() { lowest_of_gpus compute_cap | tr -cd '0-9'; }

# Prints the major version of CUDA that this host's driver and GPUs can run: 13 where they can, or
# where there are none, and otherwise 12. CAIRN_CUDA_VERSION chooses by hand.
cuda_version() {
  local driver capability
  case ${CAIRN_CUDA_VERSION:-} in
    12 | 13) echo "$CAIRN_CUDA_VERSION" && return ;;
    ?*) die "CAIRN_CUDA_VERSION must be 12 or 13, not $CAIRN_CUDA_VERSION" ;;
  esac
  driver=$(lowest_of_gpus driver_version)
  driver=${driver%%.*}
  capability=$(lowest_capability)
  ((${driver:-580} >= 525)) ||
    die "the NVIDIA driver ($driver) is too old for CUDA 12; install 525 or later"
  ((${capability:-75} >= 50)) ||
    die "a GPU here is older than Maxwell, and LibTorch has no kernels for it"
  if ((${driver:-580} < 580 || ${capability:-75} < 75)); then echo 12; else echo 13; fi
}

# The half precision that this host's GPUs are fast in.
gpu_precision() {
  local capability
  capability=$(lowest_capability)
  if ((${capability:-80} < 80)); then echo fp16; else echo bf16; fi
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

say_what_is_left_out() {
  [[ -z $(conda_tool) ]] || return 0
  echo "There is no micromamba, mamba or conda, so this build uses the system's packages."
  echo "It will lack s3:// paths and Parquet shards, unless you have aws-c-s3 and Arrow."
  echo "To get both, put micromamba on the PATH and build again. That needs no root."
}

# conda_environment NAME FILE...: makes .deps/NAME hold the packages of those files.
conda_environment() {
  local packages
  mapfile -t packages < <(cd "$root" && sed -sEn '/^dependencies:/,$ s/^  - ([^ ]+).*/\1/p' "${@:2}")
  conda_packages "$1" "${packages[@]}"
}

# conda_packages NAME PACKAGE...: makes .deps/NAME hold those packages.
conda_packages() {
  local prefix=$deps/$1 packages=("${@:2}") wanted
  # Packages have their prefix built in, so a checkout that moved needs them again.
  wanted="$prefix ${packages[*]}"
  [[ $(cat "$prefix/.installed" 2>/dev/null) == "$wanted" ]] && return
  say "Installing packages from conda-forge into $prefix"
  rm -rf "$prefix"
  mkdir -p "$deps"
  # The override lets the CUDA build be made on a host with no GPU, such as a login node.
  local cuda=13.0
  [[ $prefix != *cuda12 ]] || cuda=12.9
  CONDA_OVERRIDE_CUDA=${CONDA_OVERRIDE_CUDA:-$cuda} "$(conda_tool)" create --yes --quiet \
    --prefix "$prefix" --override-channels --channel conda-forge "${packages[@]}" >&2
  echo "$wanted" >"$prefix/.installed"
}

# Only its JavaScript is used, for the pages of `cairn report`.
conda_plotly() { conda_packages plotly --no-deps plotly=7.1.0; }

# wheel_environment PACKAGE...: installs them into the virtual environment .deps/wheel.
wheel_environment() {
  if [[ ! -x $deps/wheel/bin/pip ]]; then
    python3 -m venv --system-site-packages "$deps/wheel" ||
      die "cannot make a virtual environment; install python3-venv, or micromamba"
  fi
  "$deps/wheel/bin/python" -m pip install --quiet "$@" >&2
}

# Prints the folder of this Python's PyTorch, or fails unless Cairn has been tried with its release.
torch_folder() {
  "$1" - "$root/torch-releases.txt" 2>/dev/null <<'PYTHON'
import importlib.metadata, importlib.util, sys
assert ".".join(importlib.metadata.version("torch").split(".")[:2]) in open(sys.argv[1]).read().split()
print(importlib.util.find_spec("torch").submodule_search_locations[0])
PYTHON
}

# Prints the newest release of PyTorch whose default wheel suits this host. That of 2.10 is the last
# for CUDA 12, and works from Volta on.
default_torch_release() {
  if [[ $(cuda_version 2>/dev/null) == 12 ]]; then echo 2.10; else tail -n 1 "$root/torch-releases.txt"; fi
}

# Prints the version of CUDA that the PyTorch in this folder is for, as 13.0, or nothing.
torch_cuda_release() { sed -En "s/^cuda.*= *'([0-9]+\.[0-9]+).*/\1/p" "$1/version.py"; }

# Prints only its major version.
torch_cuda_version() { torch_cuda_release "$1" | cut -d. -f1; }

# Installs the tests' Python packages if need be, and prints the folder of their programs.
test_tools() {
  if [[ -n $(conda_tool) ]]; then
    conda_environment test environment-test.yml
    if ! cmp -s "$root/requirements-test.txt" "$deps/test/.requirements"; then
      "$deps/test/bin/python" -m pip install --quiet --root-user-action ignore -r "$root/requirements-test.txt" >&2
      cp "$root/requirements-test.txt" "$deps/test/.requirements"
    fi
    echo "$deps/test/bin"
  else
    local wheels=(torch==2.11.0 torchvision==0.26.0)
    # A build may be using the wheel that is there.
    [[ $(cuda_version 2>/dev/null) != 12 ]] || wheels=(torch==2.10.0 torchvision==0.25.0)
    wheel_environment "${wheels[@]}" timm==1.0.27 safetensors==0.8.0 pytest==9.1.1 \
      pytest-xdist==3.8.0 tensorboard==2.20.0 h5py==3.16.0 pycocotools==2.0.11 \
      pyarrow==24.0.0 webdataset==1.0.2 scikit-learn==1.9.1 onnx==1.24.0 onnxruntime==1.32.0 onnxscript==0.7.2 hatchling==1.32.4 \
      -r "$root/requirements-test.txt"
    echo "$deps/wheel/bin"
  fi
}

# MLflow needs older libraries than the other tools do, so it has an environment of its own.
conda_mlflow() { conda_packages mlflow python=3.12 mlflow=3.10.1; }

# Many tests wait for a timeout or a server, so there is one more of them at a time than cores.
run_pytest() {
  local tools workers
  tools=$(test_tools)
  workers=$(($(nproc) + 1))
  PATH=$tools:$PATH python -m pytest --numprocesses "$((workers < 5 ? workers : 5))" \
    --dist worksteal "$@"
}
