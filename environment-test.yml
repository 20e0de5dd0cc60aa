# The tests' oracle (PyTorch and timm) and the linters. Cairn itself needs none of this.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pytorch=2.10.0=cpu_mkl*
  - torchvision=0.25.0
  - timm=1.0.27
  - safetensors=0.8.0
  - pytest=9.1.1
  - pytest-xdist=3.8.0
  - tensorboard=2.20.0
  - h5py=3.16.0
  - pycocotools=2.0.11
  - minio-server=2025.01.20.14.49.07
  - boto3=1.43.107
  - pyarrow-core=24.0.0
  - libparquet=24.0.0
  - webdataset=1.0.2
  - onnx=1.21.0
  - onnxruntime=1.24.2=*cpu
  - onnxscript=0.5.6
  - hatchling=1.32.4
  - clang-tools=22.1.0
  - clang-22=22.1.0  # for the fuzzers, and the headers that clang-tidy needs
  - compiler-rt22=22.1.0
  - shellcheck=0.11.0
  - ruff=0.16.9
  - mypy=1.20.0
