set(avx2_sources avx2/depthwise.cpp avx2/products.cpp avx2/rows.cpp avx2/tiles.cpp)
cairn_folder(kernels
  SOURCES batch_norm.cpp channel_scale.cpp conv_backward.cpp convolution.cpp support.cpp winograd.cpp
          ${avx2_sources}
  PUBLIC cairn_device)

# These are called only after a check of the processor. They share no inline function with the rest,
# since the linker could then choose their copy of it for all.
set_source_files_properties(${avx2_sources} PROPERTIES
  COMPILE_OPTIONS "-mavx2;-mfma;-ffp-contract=off;-O3" SKIP_UNITY_BUILD_INCLUSION ON)
