# Finds LibTorch (conda, a wheel or the zip) and defines cairn::torch, and cairn::torch_cuda when
# CAIRN_WITH_CUDA comes out true.
#
# TorchConfig.cmake is located but not loaded. With a CUDA LibTorch it demands nvcc and a list of
# GPU architectures, and Cairn's CPU build has to work against PyPI's wheel, which is a CUDA one, on
# hosts with no toolkit.

find_path(Torch_DIR TorchConfig.cmake PATH_SUFFIXES share/cmake/Torch cmake/Torch Torch)
if(NOT EXISTS "${Torch_DIR}/TorchConfigVersion.cmake")
  message(FATAL_ERROR "LibTorch was not found. Set CMAKE_PREFIX_PATH to its folder or to "
                      "torch.utils.cmake_prefix_path, or run scripts/build.sh, which installs it.")
endif()
get_filename_component(torch_root "${Torch_DIR}/../../.." ABSOLUTE)

file(STRINGS "${Torch_DIR}/TorchConfigVersion.cmake" torch_version REGEX "^set\\(PACKAGE_VERSION ")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" CAIRN_TORCH_VERSION "${torch_version}")
# Cairn uses parts of LibTorch that may change without a compiler's noticing.
string(REGEX MATCH "^[0-9]+\\.[0-9]+" torch_release "${CAIRN_TORCH_VERSION}")
if(NOT CAIRN_TRIED_TORCH)
  file(STRINGS "${CMAKE_CURRENT_LIST_DIR}/../torch-releases.txt" CAIRN_TRIED_TORCH)
endif()
if(NOT torch_release IN_LIST CAIRN_TRIED_TORCH)
  list(JOIN CAIRN_TRIED_TORCH ", " tried)
  message(FATAL_ERROR "${torch_root} is LibTorch ${CAIRN_TORCH_VERSION}, and Cairn has been tried only "
                      "with ${tried}. Build against one of those, as scripts/build.sh does.")
endif()

add_library(cairn::torch INTERFACE IMPORTED GLOBAL)
target_include_directories(cairn::torch INTERFACE
  "${torch_root}/include" "${torch_root}/include/torch/csrc/api/include")
target_compile_definitions(cairn::torch INTERFACE USE_DISTRIBUTED USE_C10D_GLOO)
target_link_libraries(cairn::torch INTERFACE
  "${torch_root}/lib/libtorch_cpu.so" "${torch_root}/lib/libc10.so")
# LibTorch's own dependencies are found at run time through its RPATH, or come with the driver.
target_link_options(cairn::torch INTERFACE "LINKER:--allow-shlib-undefined")

if(CAIRN_CUDA STREQUAL "AUTO")
  set(CAIRN_WITH_CUDA OFF)
  if(EXISTS "${torch_root}/lib/libtorch_cuda.so")
    find_package(CUDAToolkit QUIET)
    set(CAIRN_WITH_CUDA ${CUDAToolkit_FOUND})
  endif()
else()
  set(CAIRN_WITH_CUDA ${CAIRN_CUDA})
endif()
message(STATUS "LibTorch ${CAIRN_TORCH_VERSION} in ${torch_root}; CUDA: ${CAIRN_WITH_CUDA}")

if(CAIRN_WITH_CUDA)
  if(NOT EXISTS "${torch_root}/lib/libtorch_cuda.so")
    message(FATAL_ERROR "The CUDA build needs a CUDA LibTorch, and ${torch_root} is a CPU one.")
  endif()
  find_package(CUDAToolkit REQUIRED)
  # The size of c10d's NCCL classes depends on nccl.h, so take the copy that came with LibTorch.
  find_path(CAIRN_NCCL_INCLUDE_DIR nccl.h NO_DEFAULT_PATH
    PATHS "${torch_root}/../nvidia/nccl/include" "${torch_root}/include")
  find_path(CAIRN_NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS} REQUIRED)
  # A wheel lists its CUDA version. With another major version's headers, Cairn would link and crash.
  if(EXISTS "${torch_root}/version.py")
    file(STRINGS "${torch_root}/version.py" torch_cuda REGEX "^cuda")
    string(REGEX MATCH "[0-9]+\\.[0-9]+" torch_cuda "${torch_cuda}")
    if(torch_cuda AND NOT torch_cuda MATCHES "^${CUDAToolkit_VERSION_MAJOR}\\.")
      message(FATAL_ERROR "${torch_root} is for CUDA ${torch_cuda}, but the CUDA Toolkit is "
        "${CUDAToolkit_VERSION}. Set CUDAToolkit_ROOT to a toolkit for CUDA ${torch_cuda}.")
    endif()
  endif()
  # Likewise the runtime: a process loads only one, and it should be the one a wheel was built for.
  file(GLOB wheel_cudart "${torch_root}/../nvidia/*/lib/libcudart.so.${CUDAToolkit_VERSION_MAJOR}")
  if(NOT wheel_cudart)
    set(wheel_cudart CUDA::cudart)
  endif()

  # cuDNN opens NVRTC by name to compile kernels, and finds a wheel's copy only if that is loaded.
  set(wheel_libraries "${torch_root}/../nvidia/*/lib")
  file(GLOB wheel_nvrtc "${wheel_libraries}/libnvrtc.so.${CUDAToolkit_VERSION_MAJOR}"
       "${wheel_libraries}/libnvrtc-builtins.so.${CUDAToolkit_VERSION_MAJOR}.*"
       "${wheel_libraries}/libnvJitLink.so.${CUDAToolkit_VERSION_MAJOR}")

  # A wheel has the headers of cuBLAS and its like, so the toolkit needs no more than its compiler.
  file(GLOB wheel_headers "${torch_root}/../nvidia/*/include")

  add_library(cairn::torch_cuda INTERFACE IMPORTED GLOBAL)
  target_include_directories(cairn::torch_cuda INTERFACE
    "${CAIRN_NCCL_INCLUDE_DIR}" ${CUDAToolkit_INCLUDE_DIRS} ${wheel_headers})
  target_compile_definitions(cairn::torch_cuda INTERFACE USE_C10D_NCCL)
  target_link_libraries(cairn::torch_cuda INTERFACE cairn::torch
    "${torch_root}/lib/libtorch_cuda.so" "${torch_root}/lib/libc10_cuda.so" ${wheel_cudart}
    ${wheel_nvrtc})
  # libtorch_cuda registers its kernels on loading, whether or not a symbol of it is used.
  target_link_options(cairn::torch_cuda INTERFACE "LINKER:--no-as-needed")
endif()
