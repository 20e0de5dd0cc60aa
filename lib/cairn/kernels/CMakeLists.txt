set(avx2_sources avx2/depthwise.cpp avx2/products.cpp avx2/rows.cpp avx2/tiles.cpp avx2/tokens.cpp)
cairn_folder(kernels
  SOURCES attention.cpp batch_norm.cpp channel_scale.cpp conv_backward.cpp convolution.cpp
          deterministic_gradients.cpp flat_update.cpp
          gpu/batch_norm.cpp gpu/channel_scale.cpp gpu/features.cpp gpu/input.cpp gpu/launcher.cpp
          gpu/tokens.cpp layer_norm.cpp linear.cpp span_loops.cpp support.cpp upsampled_convolution.cpp weight_casts.cpp winograd.cpp ${avx2_sources} avx512/products.cpp
  PUBLIC cairn_device)

# These are called only after a check of the processor. They share no inline function with the rest,
# since the linker could then choose their copy of it for all.
set_source_files_properties(${avx2_sources} PROPERTIES
  COMPILE_OPTIONS "-mavx2;-mfma;-ffp-contract=off;-O3" SKIP_UNITY_BUILD_INCLUSION ON)
set_source_files_properties(avx512/products.cpp PROPERTIES
  COMPILE_OPTIONS "-mavx512f;-mavx512vl;-ffp-contract=off;-O3" SKIP_UNITY_BUILD_INCLUSION ON)
# A square root that may set errno is not vectorised.
set_source_files_properties(span_loops.cpp PROPERTIES
  COMPILE_OPTIONS "-fno-math-errno;-ffp-contract=off;-O3" SKIP_UNITY_BUILD_INCLUSION ON)

if(CAIRN_WITH_CUDA AND CAIRN_GPU_KERNELS AND CUDAToolkit_NVCC_EXECUTABLE)
  target_sources(cairn_kernels PRIVATE gpu/cuda_launcher.cpp)
  cairn_add_cuda_source(cairn_kernels grid/launch.cu)
else()
  target_sources(cairn_kernels PRIVATE gpu/no_cuda_launcher.cpp)
  # cmake/reuse_objects.cmake leaves its object out.
  set_source_files_properties(gpu/no_cuda_launcher.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endif()
