# LibTorch for the CPU build, installed together with environment.yml.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - libtorch=2.10.0=cpu_mkl*
