# cairn_bundle(PROGRAM MODULE WITH_TORCH) runs at install time. It copies the shared libraries that
# the built program and its module need into the installation's lib, and makes the installed ones
# look only there. Without WITH_TORCH, it leaves LibTorch and CUDA to a torch package.

if(POLICY CMP0207)
  cmake_policy(SET CMP0207 NEW)
endif()

function(cairn_bundle program module with_torch)
  set(prefix "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}")
  # The C library and the GPU's driver belong to the machine.
  set(excluded "^ld-linux" "^lib(c|dl|m|mvec|pthread|resolv|rt|util)\\.so" "^lib(cuda\\.so|nvidia-)")
  if(NOT with_torch)
    list(APPEND excluded "^lib(torch|c10|cudart|nvrtc|nvJitLink)")
  endif()
  file(GET_RUNTIME_DEPENDENCIES EXECUTABLES "${program}" MODULES ${module} PRE_EXCLUDE_REGEXES ${excluded}
       RESOLVED_DEPENDENCIES_VAR libraries CONFLICTING_DEPENDENCIES_PREFIX twice)
  # A torch package asks for the system's C++ runtime, which may be older than the compiler's.
  foreach(name IN LISTS twice_FILENAMES)
    set(own ${twice_${name}})
    list(FILTER own EXCLUDE REGEX "^(/usr)?/lib")
    list(APPEND own ${twice_${name}})
    list(GET own 0 chosen)
    list(APPEND libraries "${chosen}")
  endforeach()

  # These open their other parts by name, when they first need them.
  set(parts_of_libmkl_core libmkl_def.so.* libmkl_mc3.so.* libmkl_avx*.so.* libmkl_vml_*.so.*)
  set(parts_of_libcudnn libcudnn_*.so.?)
  set(parts_of_libnvrtc libnvrtc-builtins.so.*)
  set(parts_of_libtorch_cuda libtorch_cuda_linalg.so libcaffe2_nvrtc.so)
  foreach(library IN LISTS libraries)
    get_filename_component(folder "${library}" DIRECTORY)
    get_filename_component(stem "${library}" NAME_WE)
    foreach(pattern IN LISTS parts_of_${stem})
      file(GLOB parts "${folder}/${pattern}")
      list(APPEND libraries ${parts})
    endforeach()
  endforeach()

  file(MAKE_DIRECTORY "${prefix}/lib")
  foreach(library IN LISTS libraries)
    get_filename_component(name "${library}" NAME)
    file(REAL_PATH "${library}" contents)
    file(COPY_FILE "${contents}" "${prefix}/lib/${name}")
  endforeach()

  # A torch beside the package may not be the one that Python finds, so its command names that.
  file(RPATH_SET FILE "${prefix}/bin/cairn" NEW_RPATH "$ORIGIN/../lib")
  if(module)
    file(RPATH_SET FILE "${prefix}/lib/libcairn_parquet.so" NEW_RPATH "$ORIGIN")
  endif()
endfunction()
