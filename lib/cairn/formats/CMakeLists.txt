cairn_folder(formats
  SOURCES bmp.cpp csv.cpp exported_graph.cpp idx.cpp image.cpp jpeg.cpp levels.cpp npy.cpp
          orientation.cpp raster.cpp
          parquet_module.cpp pickle.cpp png.cpp pt2_file.cpp safetensors.cpp tensor_file.cpp
          torch_archive.cpp torch_file.cpp torch_writer.cpp webp.cpp
  PUBLIC cairn_device
  PRIVATE JPEG::JPEG PNG::PNG ZLIB::ZLIB cairn::isal cairn::webp ${CMAKE_DL_LIBS})

# Selects FORMAT.cpp if its library was found, and otherwise no_FORMAT.cpp.
function(cairn_optional_format format library)
  if(TARGET ${library})
    target_sources(cairn_formats PRIVATE ${format}.cpp)
    target_link_libraries(cairn_formats PRIVATE ${library})
  else()
    target_sources(cairn_formats PRIVATE no_${format}.cpp)
  endif()
endfunction()
cairn_optional_format(hdf5 cairn::hdf5)
cairn_optional_format(tar cairn::archive)
cairn_optional_format(tiff cairn::tiff)

if(TARGET cairn::arrow AND cairn_parquet_version GREATER_EQUAL 24)
  add_library(cairn_parquet MODULE parquet.cpp)
  target_include_directories(cairn_parquet PRIVATE "${PROJECT_SOURCE_DIR}/lib")
  target_link_libraries(cairn_parquet PRIVATE cairn::parquet cairn::arrow nlohmann_json::nlohmann_json)
  cairn_configure_target(cairn_parquet)
  set_target_properties(cairn_parquet PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/modules")
  add_dependencies(cairn_formats cairn_parquet)
  # Programs find the module on their library path. The one that is installed has a path of its own.
  set(is_in_build "$<NOT:$<BOOL:$<TARGET_PROPERTY:BUILD_WITH_INSTALL_RPATH>>>")
  target_link_options(cairn_formats INTERFACE
    "$<BUILD_INTERFACE:$<${is_in_build}:LINKER:-rpath=${PROJECT_BINARY_DIR}/modules>>"
    "$<INSTALL_INTERFACE:LINKER:-rpath=$<INSTALL_PREFIX>/lib>")
endif()
